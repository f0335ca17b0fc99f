// A worker's vector instruction in OpenCL C's vector types, which a CPU's driver makes SIMD of.
#pragma once

#include "compiler/c/text.h"
#include "compiler/device/grid.h"

namespace atb::compiler::device {

/// True if it adds a product of floats to its target.
bool adds_product(const Routine& routine, const Stmt& store);

/// For the last range of a store.
class Simd {
 public:
  Simd(const Grid& grid, const Stmt& store, std::int64_t width, Names& names, c::Writer& out);

  /// True if all that varies is adjacent elements, casts and plain arithmetic.
  bool is_possible() const;

  /// A reduction keeps a sum in each lane. These come before and after all of its steps.
  void start();
  void finish();
  /// `width` iterations, from the counter's value on.
  void step();

 private:
  bool is_adjacent(const Access& access) const;
  bool is_register(const Access& access) const;
  bool has_vector_form(const expr::Node& node, DataType type) const;
  std::string type_name(DataType type) const;
  std::string load(const Access& access) const;
  std::string varying(const expr::Node& node, DataType type);
  const std::string& text_of(expr::Id id);

  const Grid& grid_;
  const Stmt& store_;
  const expr::Expr& expr_;
  Var var_;
  std::int64_t width_;
  Names& names_;
  c::Writer& out_;
  std::vector<DataType> types_;
  std::vector<bool> varies_;
  std::vector<std::string> texts_;
  std::string sums_;
};

}  // namespace atb::compiler::device
