// atb.Context, and the memory of the work that it has enqueued.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>

#include "atb/context.h"
#include "atb/operation.h"
#include "python/bindings/arguments.h"

namespace atb::python {

/// Every member needs the GIL.
class PyContext {
 public:
  /// `stream_owner` is the object that options.stream came from, if any.
  explicit PyContext(ContextOptions options, nb::handle stream_owner = {});
  PyContext(const PyContext&) = delete;
  PyContext& operator=(const PyContext&) = delete;
  ~PyContext();

  const Context& get() const { return context_; }
  const ContextOptions& options() const { return options_; }
  /// On "cuda", its stream as DLPack numbers it.
  std::optional<std::int64_t> stream() const;

  /// Calls `work` without the GIL. Python may drop an array at any time, so on a device the
  /// memory of the other arguments is then kept until `synchronize`.
  void enqueue(const std::function<void()>& work, const TensorPack& pack,
               const Buffer& workspace = {}, const Plan& plan = {});
  void synchronize();

  /// Waits for what any context has enqueued on `device`, except on `stream`.
  static void wait_for_others(Device device, std::int64_t stream);

 private:
  void keep(const TensorPack& pack, const Buffer& workspace, const Plan& plan);

  nb::object stream_owner_;
  ContextOptions options_;
  Context context_;
  /// By address, so that a loop over the same tensors adds nothing.
  std::unordered_map<const void*, std::shared_ptr<const void>> kept_;
  int calls_that_kept_ = 0;
  int waiting_ = 0;
};

/// For None, a context that is made on first use and shared from then on.
PyContext& to_py_context(nb::handle value);

/// From None, an integer or an object with `cuda_stream`, to DLPack's number for it.
std::int64_t to_stream(nb::handle value);

/// Adds Buffer, Context, devices and schedule.
void bind_context(nb::module_& module);

}  // namespace atb::python
