#include "compiler/device/simd.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/types.h"
#include "expr/op_table.h"
#include "expr/rewrite.h"

namespace atb::compiler::device {

using core::cat;
using expr::Op;

bool adds_product(const Routine& routine, const Stmt& store) {
  const Op last = store.value.expr[store.value.expr.result()].op;
  return store.combine == Op::kAdd && routine.type_of(store.target) == DataType::kF32 &&
         (last == Op::kMul || last == Op::kSquare);
}

Simd::Simd(const Grid& grid, const Stmt& store, std::int64_t width, Names& names, c::Writer& out)
    : grid_(grid),
      store_(store),
      expr_(store.value.expr),
      var_(store.ranges.back().var),
      width_(width),
      names_(names),
      out_(out),
      types_(expr_.nodes().size()) {
  expr::infer_types(expr_, grid.routine.operand_types(store.value), types_);
  for (const expr::Node& node : expr_.nodes()) {
    const auto varies = [&](expr::Id arg) -> bool { return varies_[arg]; };
    varies_.push_back(node.op == Op::kInput ? store.value.operands[node.input].uses(var_)
                                            : std::ranges::any_of(expr::args_of(node), varies));
  }
}

bool Simd::is_adjacent(const Access& access) const {
  return access.array != kNoArray && !access.at.empty() && access.at.back().factor(var_) == 1 &&
         std::ranges::count_if(access.at, [&](const Index& at) { return at.uses(var_); }) == 1;
}

bool Simd::has_vector_form(const expr::Node& node, DataType type) const {
  if (type == DataType::kBool) return false;
  switch (node.op) {
    case Op::kInput:
      return is_adjacent(store_.value.operands[node.input]);
    case Op::kCast:
      // A cast to f16 has no vector form, so one from f16 is of an element.
      return type == DataType::kF32 ||
             (core::is_integer(type) && core::is_integer(types_[node.args[0]]));
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kNeg:
    case Op::kSquare:
      return true;
    case Op::kDiv:
    case Op::kMod:
    case Op::kFloorDiv: {
      if (type == DataType::kF32) return node.op == Op::kDiv;
      const expr::Node& divisor = expr_[node.args[1]];
      return divisor.op == Op::kConstant && divisor.value > 0 &&
             std::has_single_bit(static_cast<std::uint64_t>(divisor.value));
    }
    default:
      return false;
  }
}

bool Simd::is_possible() const {
  if (store_.ranges.back().step != 1 || store_.combine.value_or(Op::kAdd) != Op::kAdd ||
      types_.back() == DataType::kBool || !(store_.reduces() || is_adjacent(store_.target))) {
    return false;
  }
  for (expr::Id id = 0; id < expr_.size(); ++id) {
    if (varies_[id] && !has_vector_form(expr_[id], types_[id])) return false;
  }
  return true;
}

std::string Simd::type_name(DataType type) const {
  constexpr std::array kNames{"",     "uchar", "uchar", "char",   "ushort", "short",
                              "uint", "int",   "long",  "ushort", "ushort", "float"};
  return cat(kNames.at(static_cast<std::size_t>(type)), width_);
}

// PoCL's vload and vstore work in pieces, so a sum would be split and joined at every step.
bool Simd::is_register(const Access& access) const {
  const Array& array = grid_.routine.arrays[access.array];
  return grid_.homes[access.array].space == Space::kPrivate && array.dtype == DataType::kF32 &&
         access.at.back() == Index::of(var_) && store_.ranges.back().begin == Index(0) &&
         array.shape.back().is_constant() && array.shape.back().constant() % width_ == 0;
}

std::string Simd::load(const Access& access) const {
  if (is_register(access)) {
    return cat("(*(float", width_, "*)&", c::element(grid_.routine, names_, access), ")");
  }
  return cat("vload", width_, "(0, &", c::element(grid_.routine, names_, access), ")");
}

std::string Simd::varying(const expr::Node& node, DataType type) {
  if (node.op == Op::kInput) return load(store_.value.operands[node.input]);
  const DataType from = types_[node.args[0]];
  if (from == DataType::kF16) {
    const Access& access = store_.value.operands[expr_[node.args[0]].input];
    const Space space = grid_.homes[access.array].space;
    const char* const where = space == Space::kPrivate  ? "__private"
                              : space == Space::kShared ? "__local"
                                                        : "__global";
    return cat("vload_half", width_, "(0, (const ", where, " half*)&",
               c::element(grid_.routine, names_, access), ")");
  }
  const std::string a = text_of(node.args[0]);
  if (from == DataType::kBf16) {
    return cat("as_float", width_, "(convert_uint", width_, "(", a, ") << 16)");
  }
  if (node.op == Op::kCast) return cat("convert_", type_name(type), "(", a, ")");
  if (node.op == Op::kNeg) return "-" + a;
  if (node.op == Op::kSquare) return cat(a, " * ", a);
  if (node.op == Op::kMod || node.op == Op::kFloorDiv) {
    const auto divisor = static_cast<std::uint64_t>(expr_[node.args[1]].value);
    return node.op == Op::kMod ? cat(a, " & (", type_name(type), ")(", divisor - 1, ")")
                               : cat(a, " >> ", std::countr_zero(divisor));
  }
  return c::operation(node.op, DataType::kF32, std::array{a, text_of(node.args[1])});
}

const std::string& Simd::text_of(expr::Id id) {
  if (!texts_[id].empty()) return texts_[id];
  std::string text;
  if (varies_[id]) {
    text = varying(expr_[id], types_[id]);
  } else {
    expr::Extract part = expr::extract(expr_, id);
    Compute value{.expr = std::move(part.expr)};
    std::vector<std::string> operands;
    for (const expr::Id leaf : part.leaves) {
      value.operands.push_back(store_.value.operands[expr_[leaf].input]);
      operands.push_back(c::element(grid_.routine, names_, value.operands.back()));
    }
    text = c::expression(grid_.routine, value, operands, names_, out_, {.wraps_by_call = true});
    text = cat("(", type_name(types_[id]), ")(", text, ")");
  }
  texts_[id] = names_.fresh("v");
  out_.line("const ", type_name(types_[id]), " ", texts_[id], " = ", text, ";");
  return texts_[id];
}

void Simd::start() {
  if (!store_.reduces()) return;
  sums_ = names_.fresh("sums");
  out_.line(type_name(types_.back()), " ", sums_, " = (", type_name(types_.back()), ")(0);");
}

void Simd::step() {
  texts_.assign(types_.size(), "");
  const std::string own = store_.reduces() ? sums_ : load(store_.target);
  std::string value;
  if (adds_product(grid_.routine, store_)) {
    const std::span<const expr::Id> factors = expr::args_of(expr_[expr_.result()]);
    const std::string first = text_of(factors.front());
    value = cat("fma(", first, ", ", text_of(factors.back()), ", ", own, ")");
  } else {
    value = cat(store_.combine ? own + " + " : "", text_of(expr_.result()));
  }
  if (store_.reduces() || is_register(store_.target)) return out_.line(own, " = ", value, ";");
  out_.line("vstore", width_, "(", value, ", 0, &",
            c::element(grid_.routine, names_, store_.target), ");");
}

void Simd::finish() {
  if (!store_.reduces()) return;
  std::string half = sums_;
  for (std::int64_t lanes = width_; lanes > 1; lanes /= 2, half += ".lo") {
    out_.line(half, ".lo += ", half, ".hi;");
  }
  const std::array both{c::element(grid_.routine, names_, store_.target), sums_ + ".s0"};
  out_.line(both[0], " = ", c::operation(Op::kAdd, types_.back(), both, {.wraps_by_call = true}),
            ";");
}

}  // namespace atb::compiler::device
