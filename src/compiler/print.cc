#include <array>

#include "compiler/names.h"
#include "core/fail.h"
#include "expr/text.h"

namespace atb::compiler {
namespace {

using core::cat;
using Kind = Stmt::Kind;

class Printer {
 public:
  explicit Printer(const Routine& routine) : routine_(routine), names_(routine) {}

  std::string run() {
    text_ = cat("kernel ", core::escape(routine_.name), "\n");
    constexpr std::array kRoles{"input ", "output ", "param "};
    for (ArrayId id = 0; id < std::ssize(routine_.arrays); ++id) {
      const Array::Role role = routine_.arrays[id].role;
      if (role == Array::Role::kLocal) continue;
      text_ += cat("  ", kRoles.at(static_cast<std::size_t>(role)), declaration(id), "\n");
    }
    print(routine_.prologue, 1);
    print(routine_.body, 1);
    for (const std::string& note : routine_.notes) text_ += cat("  # ", note, "\n");
    return std::move(text_);
  }

 private:
  void print(const Block& block, std::size_t depth) {
    const std::size_t outside = names_.mark();
    for (const Stmt& stmt : block) {
      const std::size_t before = names_.mark();
      text_ += std::string(2 * depth, ' ') + line(stmt) + "\n";
      print(stmt.body, depth + 1);
      if (!stmt.ranges.empty()) names_.forget(before);
    }
    names_.forget(outside);
  }

  std::string line(const Stmt& stmt) {
    constexpr std::array kLoops{"for ", "unrolled for ", "vector for ", "groups ", "workers "};
    const std::string over = ranges(stmt);
    switch (stmt.kind) {
      case Kind::kLocal:
        return local(stmt.target.array);
      case Kind::kLet:
        if (routine_.variables[stmt.var].kind == Variable::Kind::kRunning) names_.define(stmt.var);
        return cat("let ", names_.variable(stmt.var), " = ", compute(stmt.value));
      case Kind::kFor:
        return cat(kLoops.at(static_cast<std::size_t>(stmt.loop)), over, ":");
      case Kind::kIf:
        return cat("if ", compute(stmt.value), ":");
      case Kind::kAsync:
        return "async:";
      case Kind::kStore:
        return cat(over.empty() ? "" : cat(stmt.is_matrix() ? "matrix " : "vector ", over, ": "),
                   access(stmt.target), " ",
                   !stmt.combine                    ? ""
                   : stmt.combine == expr::Op::kAdd ? "+"
                                                    : expr::to_string(*stmt.combine),
                   "= ", compute(stmt.value));
      case Kind::kCheck:
        return cat("check axis ", stmt.axis, " of ", access(stmt.target),
                   over.empty() ? "" : " for " + over);
      case Kind::kBarrier:
        break;
    }
    return "barrier";
  }

  std::string declaration(ArrayId id) const {
    const Array& array = routine_.arrays[id];
    return cat(names_.array(id), ": ", array.dtype, "[", names_.list(array.shape), "]");
  }

  std::string local(ArrayId id) {
    const Array& array = routine_.arrays[id];
    std::string text = "local " + declaration(id);
    for (const auto& [first, count] : array.windows) {
      text += cat(first == array.windows[0].first ? ", needing " : " and ", names_.define(count),
                  " from ", names_.define(first));
    }
    if (array.double_buffered) text += ", double-buffered";
    return array.slot < 0 ? text : cat(text, " in slot ", array.slot);
  }

  std::string ranges(const Stmt& stmt) {
    std::string text;
    for (const Range& range : stmt.ranges) {
      const std::string ends = names_.list(range.ends);
      text +=
          cat(text.empty() ? "" : ", ", names_.define(range.var), " in ", names_.index(range.begin),
              "..", range.ends.size() > 1 ? cat("min(", ends, ")") : ends,
              range.step == 1 ? "" : cat(" by ", range.step));
    }
    return text;
  }

  std::string access(const Access& element) const {
    std::string at = names_.list(element.at);
    if (element.array == kNoArray) return at;
    return at.empty() ? names_.array(element.array)
                      : cat(names_.array(element.array), "[", at, "]");
  }

  std::string compute(const Compute& value) const {
    std::vector<std::string> operands;
    operands.reserve(value.operands.size());
    for (const Access& operand : value.operands) operands.push_back(access(operand));
    return expr::to_string(value.expr, operands);
  }

  const Routine& routine_;
  Names names_;
  std::string text_;
};

}  // namespace

std::string to_string(const Routine& routine) { return Printer(routine).run(); }

}  // namespace atb::compiler
