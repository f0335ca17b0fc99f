// Pieces of C: lines, literals, elements and expressions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir.h"
#include "compiler/names.h"
#include "core/fail.h"

namespace atb::compiler::c {

class Writer {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    const std::string content = core::cat(parts...);
    text_ += (content.empty() ? "" : std::string(2 * depth_, ' ')) + content + "\n";
  }
  /// A line that ends in a brace.
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., sizeof...(parts) == 0 ? "{" : " {");
    ++depth_;
  }
  void close(std::string_view after = "") {
    --depth_;
    line("}", after);
  }
  void append(const Writer& other) { text_ += other.text_; }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t depth_ = 0;
};

/// A literal that holds any bytes.
std::string string_literal(std::string_view text);
std::string double_literal(double value);
std::string_view type_name(DataType type);
/// "2, (const int64_t[]){m, 64}"
std::string counted_list(const Names& names, std::span<const Index> sizes);

/// "x[i * n + j]"
std::string element(const Routine& routine, const Names& names, const Access& access);

/// What a device's dialect of C does otherwise.
struct Style {
  /// Its compiler has no -fwrapv, so integers are added and multiplied by functions.
  bool wraps_by_call = false;
  /// For a value that is a product of floats: what a fused multiply-add adds to it.
  std::string_view addend{};
};

/// The text of a value that `simplify` has spelled out, after declaring what it uses twice.
/// `operands` has the text of each operand.
std::string expression(const Routine& routine, const Compute& value,
                       const std::vector<std::string>& operands, Names& names, Writer& out,
                       const Style& style = {});

/// The function or operator for `op` applied to these texts, which are of one type.
std::string operation(expr::Op op, DataType type, std::span<const std::string> args,
                      const Style& style = {});

}  // namespace atb::compiler::c
