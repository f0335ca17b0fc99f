#include <algorithm>

#include "core/fail.h"
#include "graph/onnx/net.h"

namespace atb::graph::onnx {

Fact* Var::get() const {
  Fact* fact = fact_;
  while (fact != nullptr && fact->replaced_by != nullptr) fact = fact->replaced_by;
  return fact;
}

DataType Var::dtype() const {
  if (get()->dtype != DataType::kNone) return get()->dtype;
  core::fail(ErrorCode::kUnsupported, "needs to know the type of ", quoted(),
             " before the model runs");
}

const Sizes& Var::shape() const {
  if (const std::optional<Sizes>& shape = get()->shape) return *shape;
  Var first = *this;
  for (int i = 0; i < 64 && first->writer != nullptr && first[0] && !first[0]->shape; ++i)
    first = first[0];
  core::fail(
      ErrorCode::kUnsupported, "needs to know the rank of ", quoted(),
      " before the model runs, but ",
      first->writer != nullptr
          ? core::cat("that of node ", core::quote(first->writer->name), " depends on the inputs")
          : core::cat("input ", first.quoted(), " is declared without a shape"));
}

std::size_t Var::axis(std::int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    core::refuse("there is no axis ", axis, " in ", quoted(), ", which has rank ", rank());
  }
  return static_cast<std::size_t>(axis < 0 ? axis + rank() : axis);
}

std::optional<double> Var::number() const {
  if (fact_ == nullptr) return std::nullopt;
  const Tensor& tensor = get()->constant;
  if (!tensor.defined() || tensor.size() != 1) return std::nullopt;
  if (tensor.dtype() == DataType::kF32) return *tensor.data<const float>();
  const Tensor wide = net().run(*make_operation(CastParam{.to = DataType::kF64}), {tensor})[0];
  return *wide.data<const double>();
}

std::optional<Ints> Var::integers() const {
  if (fact_ == nullptr) return std::nullopt;
  const std::optional<Sizes>& entries = get()->entries;
  if (!entries || !std::ranges::all_of(*entries, &Size::is_number)) return std::nullopt;
  Ints numbers(entries->size());
  std::ranges::transform(*entries, numbers.begin(), &Size::factor);
  return numbers;
}

bool Var::is(ElementwiseOp op) const {
  const auto* param = from<ElementwiseParam>();
  return param != nullptr && param->op == op;
}

Var Var::operator[](std::size_t i) const {
  const auto& inputs = get()->writer->inputs;
  return i < inputs.size() ? inputs[i] : Var();
}

std::string Var::quoted() const {
  const Fact& fact = *get();
  if (!fact.name.empty()) return core::quote(fact.name);
  return fact.writer != nullptr ? core::quote(fact.writer->name) : "a constant";
}

}  // namespace atb::graph::onnx
