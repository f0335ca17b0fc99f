#include "core/device_faults.h"

#include <map>
#include <mutex>
#include <vector>

#include "core/fail.h"

namespace atb::core {
namespace {

// A fault may be raised after its plan has gone, so the texts stay.
struct Checks {
  std::mutex mutex;
  std::map<std::string, std::int32_t> numbers;
  std::vector<const std::string*> texts;
};

Checks& checks() {
  static Checks& all = *new Checks;
  return all;
}

}  // namespace

std::int32_t number_check(const std::string& what) {
  Checks& all = checks();
  const std::scoped_lock lock(all.mutex);
  const auto [found, fresh] = all.numbers.try_emplace(what, all.texts.size() + 1);
  if (fresh) all.texts.push_back(&found->first);
  return found->second;
}

void raise(const DeviceFault& fault) {
  Checks& all = checks();
  const std::scoped_lock lock(all.mutex);
  const bool known = fault.check > 0 && fault.check <= std::ssize(all.texts);
  const std::string what = known ? *all.texts[fault.check - 1] : "an index";
  if (fault.least > fault.most) {
    fail(ErrorCode::kOutOfRange, what, " is ", fault.found, ", but nothing is in range");
  }
  fail(ErrorCode::kOutOfRange, what, " is ", fault.found, ", but must be from ", fault.least,
       " to ", fault.most);
}

}  // namespace atb::core
