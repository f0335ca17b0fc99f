#pragma once

#include <string_view>

#include "atb/context.h"
#include "atb/tensor.h"

namespace atb::graph {

/// How weight matrices are held.
struct WeightType {
  /// Of the option `weights`, where "int8" means `int8`. Throws for any other name.
  static WeightType named(std::string_view name, Layout int8);

  DataType dtype = DataType::kNone;  ///< kNone keeps a weight's own.
  Layout layout = Layout::kStrided;  ///< Or a quantised one.
  Layout table_layout = layout;      ///< For tables of embeddings, and heads.

  bool keeps_all() const { return dtype == DataType::kNone && layout == Layout::kStrided; }
  WeightType for_tables() const { return {dtype, table_layout}; }
  /// For a model's last few rows, where quantising would cost precision and gain nothing.
  WeightType unquantized() const { return {dtype}; }

  /// Whether the weight, dense or packed, needs no converting.
  bool holds(const Tensor& weight) const;
  /// Of a dense weight. Throws for a value that the type cannot hold.
  Tensor convert(const Tensor& weight, const Context& context) const;
};

/// "bf16", "int4_group32"
std::string_view held_as(const Tensor& weight);

}  // namespace atb::graph
