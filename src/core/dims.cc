#include "atb/dims.h"

#include "core/fail.h"

namespace atb {

void Dims::refuse_rank() {
  core::fail(ErrorCode::kLimitExceeded, "a tensor's rank is at most ", kMaxRank,
             ", but this one has more axes");
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(dims[i]);
  }
  return text + "]";
}

}  // namespace atb
