// A routine's statements as C.
#pragma once

#include <functional>

#include "compiler/c/text.h"

namespace atb::compiler::c {

/// What differs between a statement and the function around it.
struct Surroundings {
  std::function<void(const Stmt& local, Writer& out)> declare;
  std::function<void(const Stmt& loop, Writer& out)> run_groups;
};

/// For a function that has `call` and returns an error code.
void write_block(const Routine& routine, const Block& block, const Surroundings& surroundings,
                 Names& names, Writer& out);

/// "atb_count(0, n, 16)"
std::string count_of(const Names& names, const Range& range);
/// "atb_min(n, i + 16)"
std::string end_of(const Names& names, const Range& range);
/// The element for the first iteration of all the statement's ranges.
Access first_of(const Stmt& stmt, Access access);

/// What writing statements takes in any dialect of C.
class NestWriter {
 protected:
  NestWriter(const Routine& routine, Names& names, Writer& out)
      : routine_(routine), names_(names), out_(out) {}

  template <class F>
  void scope(const std::string& head, const F& body) {
    const std::size_t outside = names_.mark();
    out_.open(head);
    body();
    out_.close();
    names_.forget(outside);
  }

  template <class F>
  void loop(const Range& range, std::string_view pragma, const F& body) {
    const std::size_t outside = names_.mark();
    const std::string i = names_.define(range.var);
    scope(core::cat(pragma, "for (int64_t ", i, " = ", names_.index(range.begin), "; ", i, " < ",
                    end_of(names_, range), "; ",
                    range.step == 1 ? "++" + i : core::cat(i, " += ", range.step), ")"),
          body);
    names_.forget(outside);
  }

  /// Runs `body` if no range is empty.
  template <class F>
  void at_first(const Stmt& stmt, const F& body) {
    if (stmt.ranges.empty()) return body();
    std::string condition;
    for (const Range& range : stmt.ranges) {
      condition += core::cat(condition.empty() ? "" : " && ", names_.index(range.begin), " < ",
                             end_of(names_, range));
    }
    scope(core::cat("if (", condition, ")"), body);
  }

  std::string element_of(const Access& access) const { return element(routine_, names_, access); }

  std::vector<std::string> elements(const Compute& value) const {
    std::vector<std::string> texts;
    texts.reserve(value.operands.size());
    for (const Access& operand : value.operands) texts.push_back(element_of(operand));
    return texts;
  }

  const Routine& routine_;
  Names& names_;
  Writer& out_;
};

}  // namespace atb::compiler::c
