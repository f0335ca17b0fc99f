// The routine that a kernel builder is writing, and what is in scope at its end.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "compiler/front/term.h"
#include "compiler/ir.h"

namespace atb::dsl {

inline constexpr std::size_t kMaxNesting = 32;

class Recorder {
 public:
  explicit Recorder(std::string type);

  compiler::Routine& routine() { return routine_; }
  /// Throws if a scope is open, or had a fault when it was closed.
  compiler::Routine finish() const;

  Value value_of(const compiler::Index& index) const { return index_value(index, id_); }
  /// The element, widened.
  Value read(compiler::Access access) const;
  /// The element that `read` was given, if it is in scope.
  compiler::Access element_of(const Value& read) const;

  /// Each of these throws unless all that the value uses is in scope and unchanged.
  compiler::Compute compute(const Value& value, DataType type);
  /// An integer that is not linear gets a variable of its own here.
  compiler::Index index(const Value& value, std::string_view what);
  /// As a shape has them: of the inputs' sizes alone.
  compiler::Index size(const Value& value);

  compiler::ArrayId declare(compiler::Array array);
  compiler::Index let(const Value& value, std::string name);
  compiler::Range range(const Value& begin, const Value& end, std::int64_t step, std::string name);
  /// A store, or loops around one.
  void add(compiler::Stmt stmt);

  /// Statements go into its body until it is closed.
  void open(compiler::Stmt stmt);
  Value open_loop(compiler::LoopKind kind, const Value& begin, const Value& end, std::int64_t step,
                  std::string name);
  /// Identifies the innermost scope.
  std::int64_t innermost() const { return open_.back().opened_at; }
  /// Closes that scope and those within it, unless it is closed already.
  void close(std::int64_t scope) noexcept;

 private:
  struct Open {
    compiler::Stmt stmt{};
    std::int64_t opened_at = 0;
    std::set<compiler::Var> variables{};
    std::set<compiler::ArrayId> arrays{};
    /// Those with an element that was named before this scope, and is used in it.
    std::set<compiler::ArrayId> read_early{};
  };

  void check_scope(const Term& operand) const;
  [[noreturn]] void refuse_stale(compiler::ArrayId id) const;
  void add_ends(const Value& end, std::vector<compiler::Index>& ends);

  std::int64_t id_;
  compiler::Routine routine_;
  std::vector<Open> open_{1};
  std::int64_t clock_ = 0;
  std::map<compiler::ArrayId, std::int64_t> written_at_;
  std::exception_ptr fault_;
};

}  // namespace atb::dsl
