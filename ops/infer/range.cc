#include <cmath>
#include <type_traits>

#include "core/shapes.h"
#include "ops/builtin.h"
#include "ops/device/indexing.h"

namespace atb {
BOOST_DESCRIBE_STRUCT(RangeParam, (), ())
}

namespace atb::ops {
namespace {

/// Calls f(std::type_identity<T>{}) with the C++ type of one that Range takes.
template <class F>
auto visit_type(DataType type, const F& f) {
  if (type == DataType::kF32) return f(std::type_identity<float>{});
  if (type == DataType::kI16) return f(std::type_identity<std::int16_t>{});
  if (type == DataType::kI32) return f(std::type_identity<std::int32_t>{});
  return f(std::type_identity<std::int64_t>{});
}

/// Floats are worked out in f64, so that each is rounded once.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;

template <class T>
Wide<T> known(const Value& value) {
  return *static_cast<const T*>(value.known);
}

/// Exact up to 2^53, which is past the size of any tensor.
double count_of(std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step > 0 ? end <= start : end >= start) return 0;
  const __int128_t short_of_end = __int128_t{end} - start - (step > 0 ? 1 : -1);
  const __int128_t count = short_of_end / step + 1;
  return static_cast<double>(count);
}

double count_of(double start, double end, double step) {
  if (!std::isfinite(start) || !std::isfinite(end) || !std::isfinite(step)) {
    refuse("start, end and step are ", start, ", ", end, " and ", step, ", but must be finite");
  }
  return std::fmax(std::ceil((end - start) / step), 0);
}

/// i·step may overflow where the sum does not, so this wraps.
std::uint64_t element(std::int64_t start, std::int64_t step, std::int64_t i) {
  return static_cast<std::uint64_t>(start) +
         static_cast<std::uint64_t>(step) * static_cast<std::uint64_t>(i);
}

double element(double start, double step, std::int64_t i) {
  return start + step * static_cast<double>(i);
}

class Range final : public Builtin<RangeParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const DataType type = inputs[0].dtype;
    for (const Value& input : inputs) {
      if (input.size() != 1) refuse(describe(input), " must have one element");
      if (input.dtype != type) {
        refuse(describe(input), " is ", input.dtype, ", but must be ", type, " like ",
               describe(inputs[0]));
      }
      if (input.known == nullptr) {
        refuse("the value of ", describe(input), " decides shapes, so setup needs its data");
      }
    }
    const std::int64_t size = visit_type(type, [&]<class T>(std::type_identity<T>) {
      const Wide<T> start = known<T>(inputs[0]);
      const Wide<T> end = known<T>(inputs[1]);
      const Wide<T> step = known<T>(inputs[2]);
      if (step == 0) refuse("step ", describe(inputs[2]), " is 0, but must be above or below 0");
      const double count = count_of(start, end, step);
      if (count > static_cast<double>(core::kMaxTensorBytes)) {
        core::fail(ErrorCode::kLimitExceeded, "the range from ", start, " to ", end,
                   " in steps of ", step, " is past the limit of 2^47 bytes");
      }
      return static_cast<std::int64_t>(count);
    });
    return {{type, {size}}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& y = outputs[0];
    visit_type(y.dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (std::is_integral_v<T>) {
        if (builder.on_device()) {
          return device::add_range(builder, known<T>(inputs[0]), known<T>(inputs[2]), y);
        }
      }
      const auto run = [start = known<T>(inputs[0]), step = known<T>(inputs[2]),
                        count = y.size()](const Call& call) {
        T* const to = call.write<T>();
        call.parallel().ranges(count, 1, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i)
            to[i] = static_cast<T>(element(start, step, i));
        });
      };
      builder.add({.kernel = core::cat("range_", y.dtype), .writes = {y}, .run = run});
    });
  }
};

}  // namespace

void register_range(Registry& registry) {
  const auto input = [](const char* name) {
    return InputInfo{.name = name,
                     .data_types = {DataType::kF32, DataType::kI16, DataType::kI32, DataType::kI64},
                     .decides_shape = true};
  };
  add_builtin<Range>(registry,
                     {.summary = "Counts in steps from a start up to, but without, an end.",
                      .inputs = {input("start"), input("end"), input("step")},
                      .outputs = {{.name = "y"}}});
}

}  // namespace atb::ops
