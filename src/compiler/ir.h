// The loop IR: statements around expressions. Schedules and the kernel builder write it, passes
// rewrite it, and the interpreter and the code generators read it.
//
// Who runs what: the iterations of a kGroups loop share nothing but the arrays declared outside it,
// and all have ended when the loop does. Within a group, or outside any, a leader runs the
// statements in order. It only starts the iterations of a kWorkers loop and the body of a kAsync,
// which may run at any time until its next kBarrier.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "atb/data_type.h"
#include "compiler/index.h"
#include "expr/expr.h"

namespace atb::compiler {

/// The interpreter keeps them all on the stack.
inline constexpr std::size_t kMaxVariables = 2048;
inline constexpr std::size_t kMaxArrays = 256;

/// A number in Routine::arrays.
using ArrayId = std::int32_t;
inline constexpr ArrayId kNoArray = -1;

using Shape = std::vector<Index>;

/// The types that formulas and kernels take.
constexpr bool computes_in(DataType type) {
  return type >= DataType::kBool && type <= DataType::kF32;
}
std::vector<DataType> computed_types();

struct Variable {
  enum class Kind : std::uint8_t {
    kSize,     ///< Of an axis of an input.
    kDerived,  ///< From sizes, in the prologue.
    kRunning,  ///< Set by a statement of the body.
  };
  std::string name;
  Kind kind = Kind::kRunning;
};

/// Row-major, without gaps.
struct Array {
  enum class Role : std::uint8_t { kInput, kOutput, kParam, kLocal };
  /// Variables that stand for the part of an axis that is needed, until bounds are inferred.
  struct Window {
    Var first;
    Var count;
  };

  std::string name{};
  Role role = Role::kLocal;
  DataType dtype = DataType::kF32;
  Shape shape{};             ///< Uses no running variable.
  double default_value = 0;  ///< Of a param.
  std::vector<Window> windows{};
  /// An output of the same shape, whose part under the windows is free until the last read.
  ArrayId lies_in = kNoArray;
  bool double_buffered = false;
  bool has_halves = false;  ///< Double buffering has given it its first axis.
  std::int32_t slot = -1;   ///< Of a local array, once it is allocated.
};

/// Memory for local arrays that are never alive at once. It is as large as the largest.
struct Slot {
  DataType dtype = DataType::kF32;
  bool per_group = false;
  bool per_worker = false;
  friend bool operator==(const Slot&, const Slot&) = default;
};

/// An element; or without an array, the integer at[0] itself.
struct Access {
  ArrayId array = kNoArray;
  std::vector<Index> at{};

  bool uses(Var var) const;
  friend bool operator==(const Access&, const Access&) = default;
};

/// An expression whose input i is operands[i].
struct Compute {
  expr::Expr expr{};
  std::vector<Access> operands{};

  static Compute of(Access access);
  static Compute of(const Index& index) { return of({.at = {index}}); }
  static Compute constant(double value, DataType type);
  static Compute apply(expr::Op op, const Compute& a, const Compute& b);
  static Compute cast(Compute value, DataType to);
  /// The least of one or more.
  static Compute least(const std::vector<Index>& indices);
};

/// var = begin, begin + step, ... while it is below all of `ends`.
struct Range {
  Var var = 0;
  Index begin{};
  std::vector<Index> ends{};
  std::int64_t step = 1;

  bool bounds_use(Var other) const;
  /// The most iterations, if a constant limits them.
  std::optional<std::int64_t> most() const;
  /// The iterations, if constants alone decide them.
  std::optional<std::int64_t> exactly() const;
  /// The number of iterations, given the other variables.
  std::int64_t count(const std::int64_t* values) const;
};

enum class LoopKind : std::uint8_t { kSerial, kUnrolled, kVector, kGroups, kWorkers };

struct Stmt;
using Block = std::vector<Stmt>;

/// What a statement declares or defines lasts to the end of its block. No variable is defined in
/// two places.
struct Stmt {
  enum class Kind : std::uint8_t {
    kLocal,  ///< Declares target.array, unwritten.
    kLet,    ///< var = value
    kFor,    ///< `body` over ranges[0]
    kIf,     ///< `body` if value
    kAsync,  ///< Starts `body`.
    /// target = value, or combine(target, value), over all of `ranges`: one or two make a vector
    /// instruction, and three, which are rows, depth and columns, one for the matrix unit.
    kStore,
    /// Fails unless target.at[axis] is within its array over all of `ranges`. For a device, `var`
    /// holds the number of its fault; and one without an array only reports, unless at[0] is from
    /// at[1] to at[2].
    kCheck,
    kBarrier,
  };

  Kind kind = Kind::kBarrier;
  Var var = 0;
  LoopKind loop = LoopKind::kSerial;
  std::vector<Range> ranges{};
  Access target{};
  std::size_t axis = 0;
  std::optional<expr::Op> combine{};  ///< kAdd, kMax or kMin.
  Compute value{};
  Block body{};

  static Stmt local(ArrayId array) { return {.kind = Kind::kLocal, .target = {array}}; }
  static Stmt let(Var var, Compute value);
  static Stmt loop_over(Range range, LoopKind kind, Block body);
  static Stmt store(Access target, Compute value, std::optional<expr::Op> combine = {});

  bool is_loop(LoopKind which) const { return kind == Kind::kFor && loop == which; }
  /// True for a loop that the leader runs in order.
  bool is_serial() const { return is_loop(LoopKind::kSerial) || is_loop(LoopKind::kUnrolled); }
  /// True for a check of what the next statement touches.
  bool guards() const { return kind == Kind::kCheck && target.array != kNoArray; }
  bool is_matrix() const { return kind == Kind::kStore && ranges.size() == 3; }
  /// True for a vector instruction that folds its last range into one element.
  bool reduces() const { return !ranges.empty() && !target.uses(ranges.back().var); }
};

struct Routine {
  std::string name{};
  std::vector<Variable> variables{};
  std::vector<Array> arrays{};
  /// The size "...". As an input's or output's first axis, it stands for any number of axes.
  std::optional<Var> leading{};
  Block prologue{};  ///< A kLet for each derived variable.
  Block body{};
  std::vector<Slot> slots{};
  /// True if every access is in bounds by construction.
  bool trusted = false;
  /// For explain(): what a pass could not do, and why.
  std::vector<std::string> notes{};

  /// These throw past the limits.
  Var add_variable(std::string label, Variable::Kind kind = Variable::Kind::kRunning);
  ArrayId add_array(Array array);

  std::vector<ArrayId> arrays_of(Array::Role role) const;
  bool is_leading(const Index& size) const { return leading && size == Index::of(*leading); }
  /// True if the shape starts with "...".
  bool is_open(const Shape& shape) const { return !shape.empty() && is_leading(shape[0]); }
  std::vector<DataType> array_types() const;
  DataType type_of(const Access& access) const;
  std::vector<DataType> operand_types(const Compute& value) const;
};

/// The result of `combine` over no elements.
Compute identity_of(expr::Op combine, DataType type);

void append(Block& to, Block more);

/// Calls f on each statement, and then on those in its body.
void for_each_stmt(Block& block, const std::function<void(Stmt&)>& f);
void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& f);

/// Calls f(access, writes) for the elements that the statement itself touches, reads first.
void for_each_access(const Stmt& stmt, const std::function<void(const Access&, bool)>& f);

/// Calls f on each element of the array that the block reads or writes.
void change_accesses(Block& block, ArrayId id, const std::function<void(Access&)>& f);

/// The variables that the statement itself defines.
std::vector<Var> defined_by(const Stmt& stmt);

/// What a statement and its body use.
struct Uses {
  explicit Uses(const Stmt& stmt);

  std::set<Var> variables;
  std::set<ArrayId> reads;
  std::set<ArrayId> writes;
};

void substitute(Block& block, Var var, const Index& value);

/// A copy that defines new variables in place of the original's.
Block clone(Routine& routine, Block block);

}  // namespace atb::compiler
