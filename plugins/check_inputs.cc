// Input 0 takes each of a list of shapes, and the others take shapes related to it until the
// operator accepts them.
#include "plugins/check_inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "atb/infer_op_params.h"
#include "atb/registry.h"
#include "core/shapes.h"
#include "core/types.h"

namespace atb::plugins {
namespace {

constexpr std::size_t kMostAttempts = 2000;
/// Accepted sets to keep for each shape of input 0. The later ones tend to broadcast.
constexpr std::size_t kSetsPerShape = 2;

std::vector<Dims> first_shapes() {
  return {{},     {1},      {67},       {0, 8},        {1, 1},  {5, 67},    {3, 64},
          {8, 8}, {67, 67}, {2, 3, 33}, {2, 3, 5, 16}, {70001}, {515, 258}, {7, 33, 256}};
}

std::vector<Dims> related_shapes(const Dims& shape) {
  constexpr std::int64_t kMostElements = 1 << 20;
  std::vector<Dims> shapes{shape};
  const auto add = [&](const Dims& other) {
    if (core::element_count(other) <= kMostElements && std::ranges::count(shapes, other) == 0) {
      shapes.push_back(other);
    }
  };
  if (!shape.empty()) {
    add({shape.back()});
    add({shape.back(), shape.back()});
    add(core::sub_dims(shape, 0, shape.size() - 1));
    add({shape[0]});
  }
  for (const Dims& other : {Dims{}, Dims{1}, Dims{2}}) add(other);
  return shapes;
}

/// Reals are mostly near 1, and some up to 100 in size. Integers are 0 or 1, to be valid indices,
/// and those that decide shapes are 2 or 3.
Tensor random_tensor(DataType dtype, const Dims& shape, bool decides_shape, std::mt19937& random) {
  const Tensor values = Tensor::empty(DataType::kF32, shape);
  const bool real = core::is_float(dtype) || dtype == DataType::kF64;
  for (float& value : values.values<float>()) {
    const std::uint32_t bits = random();
    const float uniform = static_cast<float>(bits >> 8) * 0x1p-23F - 1;
    value = real ? uniform * (bits % 8 == 0 ? 100.0F : 3.0F)
                 : static_cast<float>(bits % 2 + (decides_shape ? 2 : 0));
  }
  return converted(values, dtype);
}

DataType type_for(const InputInfo& input, DataType preferred) {
  const auto& types = input.data_types;
  if (types.empty() || std::ranges::count(types, preferred) > 0) return preferred;
  return std::ranges::count(types, DataType::kF32) > 0 ? DataType::kF32 : types[0];
}

class Generator {
 public:
  Generator(const Operation& operation, std::string& refusal)
      : operation_(operation), refusal_(refusal), declared_(operation.info().inputs) {
    if (!declared_.empty() && declared_.back().variadic) declared_.push_back(declared_.back());
  }

  std::vector<std::vector<Tensor>> run() {
    if (declared_.empty()) return {{}};
    std::vector<DataType> types;
    for (const InputInfo& input : declared_) {
      for (const DataType type : input.data_types) {
        if (std::ranges::count(types, type) == 0) types.push_back(type);
      }
    }
    if (types.empty()) types.push_back(DataType::kF32);
    for (const DataType type : types) {
      for (const Dims& shape : first_shapes()) {
        search(type, shape, true);
        if (std::ranges::any_of(declared_, &InputInfo::optional)) search(type, shape, false);
      }
    }
    return std::move(sets_);
  }

 private:
  void search(DataType type, const Dims& first, bool with_optional) {
    const std::vector<Dims> shapes = related_shapes(first);
    std::size_t found = 0;
    for (std::size_t attempt = 0; attempt < kMostAttempts && found < kSetsPerShape; ++attempt) {
      // The digits of `attempt` choose the shapes of the inputs after the first.
      std::size_t digits = attempt;
      std::vector<Tensor> inputs(declared_.size());
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const InputInfo& input = declared_[i];
        if (input.optional && !with_optional) continue;
        const Dims& shape = i == 0 ? first : shapes[digits % shapes.size()];
        if (i > 0) digits /= shapes.size();
        const DataType dtype = type_for(input, type);
        inputs[i] = input.decides_shape && core::element_count(shape) <= kMostDeciding
                        ? random_tensor(dtype, shape, true, random_)
                        : Tensor(dtype, shape, nullptr);
      }
      if (digits > 0) return;
      if (const Status status = operation_.validate({.inputs = inputs}); !status) {
        if (attempt == 0 && (refusal_.empty() || first.size() == 2)) refusal_ = status.message();
        continue;
      }
      ++found;
      keep(std::move(inputs));
    }
  }

  void keep(std::vector<Tensor> inputs) {
    const auto alike = [](const Tensor& a, const Tensor& b) {
      return a.dtype() == b.dtype() && a.shape() == b.shape();
    };
    for (const std::vector<Tensor>& earlier : sets_) {
      if (std::ranges::equal(earlier, inputs, alike)) return;
    }
    for (const TensorDesc& output : operation_.infer_shapes(inputs)) {
      if (core::element_count(output.shape) > kMostOutputs) return;
    }
    for (Tensor& input : inputs) {
      if (input.defined() && input.data() == nullptr) {
        input = random_tensor(input.dtype(), input.shape(), false, random_);
      }
    }
    sets_.push_back(std::move(inputs));
  }

  static constexpr std::int64_t kMostDeciding = kMaxRank;
  static constexpr std::int64_t kMostOutputs = 1 << 24;

  const Operation& operation_;
  std::string& refusal_;
  std::vector<InputInfo> declared_;
  std::mt19937 random_{0};
  std::vector<std::vector<Tensor>> sets_;
};

}  // namespace

std::vector<std::vector<Tensor>> generate_inputs(const Operation& operation, std::string& refusal) {
  return Generator(operation, refusal).run();
}

Tensor converted(const Tensor& tensor, DataType dtype) {
  return make_operation(CastParam{.to = dtype})->run({tensor}, Context({.threads = 1}))[0];
}

}  // namespace atb::plugins
