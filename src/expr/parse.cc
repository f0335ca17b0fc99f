// A recursive-descent reader of the text form.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <optional>

#include "core/fail.h"
#include "expr/op_table.h"
#include "expr/text.h"

namespace atb::expr {
namespace {

constexpr int kMaxDepth = 64;

/// A node, or a number that gets its type from what it is combined with.
struct Term {
  std::optional<Id> id{};
  double number = 0;
  std::string_view fault{};  ///< Of a name: why it cannot be used.
};

struct Infix {
  std::string_view symbol;
  int precedence;
  Op op;
};

// Of two symbols that start alike, the longer comes first.
constexpr auto kInfixes = std::to_array<Infix>({{"==", 0, Op::kEqual},
                                                {"!=", 0, Op::kNotEqual},
                                                {"<=", 0, Op::kLessEqual},
                                                {">=", 0, Op::kGreaterEqual},
                                                {"<", 0, Op::kLess},
                                                {">", 0, Op::kGreater},
                                                {"+", 1, Op::kAdd},
                                                {"-", 1, Op::kSub},
                                                {"*", 2, Op::kMul},
                                                {"/", 2, Op::kDiv}});

bool fits_double(std::int64_t value) {
  const auto number = static_cast<double>(value);
  return number < 0x1p63 && static_cast<std::int64_t>(number) == value;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

class Parser {
 public:
  Parser(std::string_view text, std::span<const std::string> inputs, const Params& params)
      : text_(text) {
    names_["inf"] = {.number = std::numeric_limits<double>::infinity()};
    names_["nan"] = {.number = std::numeric_limits<double>::quiet_NaN()};
    if (inputs.size() > kMaxInputs) {
      core::fail(ErrorCode::kLimitExceeded, "an expression takes at most ", kMaxInputs,
                 " inputs, but this one has ", inputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) names_[core::cat("x", i)] = {expr_.input(i)};
    for (const auto& [name, value] : params) {
      std::visit(
          [&, &key = name]<class T>(const T& held) {
            if constexpr (std::is_arithmetic_v<T>) {
              Term& term = names_[key] = {.number = static_cast<double>(held)};
              if constexpr (std::is_same_v<T, std::int64_t>) {
                if (!fits_double(held)) term.fault = "is an integer that a double cannot hold";
              }
            }
          },
          static_cast<const ParamValue::variant&>(value));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      names_[inputs[i]] = {.id = static_cast<Id>(i),
                           .fault = params.contains(inputs[i]) ? "is an input and a param" : ""};
    }
  }

  Expr read() {
    read_version();
    for (std::size_t start = at_;; start = at_) {
      const std::string name(word());
      if (name.empty() || is_digit(name[0]) || take("==") || !take("=")) {
        at_ = start;
        break;
      }
      const Term value = binary(0, 0);
      expect(";");
      names_[name] = value;
    }
    const Term result = binary(0, 0);
    take(";");
    skip_space();
    if (at_ < text_.size()) expected("an operator or the end");
    const Id id = result.id ? *result.id : expr_.constant(result.number, DataType::kF32);
    if (id + 1 != std::ssize(expr_.nodes())) expr_.apply(Op::kNarrow, {id});
    check_size();
    return std::move(expr_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(ErrorCode code, std::size_t at, const Parts&... parts) const {
    core::fail(code, "at character ", at + 1, " of the expression: ", parts...);
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail(ErrorCode::kInvalidArgument, at_, "found ",
         at_ < text_.size() ? core::quote(text_.substr(at_, 12)) : "the end", ", but expected ",
         what);
  }

  void check_size() const {
    if (expr_.nodes().size() <= kMaxNodes) return;
    fail(ErrorCode::kLimitExceeded, at_, "it has more than ", kMaxNodes,
         " inputs, numbers and operations");
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view symbol) {
    skip_space();
    if (!text_.substr(at_).starts_with(symbol)) return false;
    at_ += symbol.size();
    return true;
  }

  void expect(std::string_view symbol) {
    if (!take(symbol)) expected(core::quote(symbol));
  }

  std::string_view word() {
    skip_space();
    const std::size_t start = at_;
    while (at_ < text_.size() && is_word(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  void read_version() {
    take("\xEF\xBB\xBF");  // A byte order mark.
    const std::size_t start = at_;
    const std::string_view version = word();
    if (version.size() < 2 || version[0] != 'v' || !is_digit(version[1]) || !take(":")) {
      at_ = start;
      expected("the version of the text form, 'v1:'");
    }
    if (version != "v1") {
      fail(ErrorCode::kUnsupported, start, "its version is ", version, ", but this atb reads v1");
    }
  }

  Term binary(int precedence, int depth) {
    Term left = unary(depth);
    while (true) {
      const auto* const infix = std::ranges::find_if(kInfixes, [&](const Infix& each) {
        return each.precedence >= precedence && take(each.symbol);
      });
      if (infix == kInfixes.end()) return left;
      left = apply(infix->op, {left, binary(infix->precedence + 1, depth)});
    }
  }

  Term unary(int depth) {
    if (depth > kMaxDepth) fail(ErrorCode::kLimitExceeded, at_, "it nests deeper than ", kMaxDepth);
    if (take("-")) return apply(Op::kNeg, {unary(depth + 1)});
    if (take("(")) {
      const Term inner = binary(0, depth + 1);
      expect(")");
      return inner;
    }
    if (at_ < text_.size() && (is_digit(text_[at_]) || text_[at_] == '.')) return number();
    const std::size_t start = at_;
    const std::string_view name = word();
    if (name.empty()) expected("a number, a name or '('");
    if (take("(")) return call(name, start, depth);
    if (const auto found = names_.find(name); found != names_.end()) {
      if (found->second.fault.empty()) return found->second;
      fail(ErrorCode::kInvalidArgument, start, core::quote(name), " ", found->second.fault);
    }
    std::vector<std::string> known;
    known.reserve(names_.size());
    for (const auto& [each, term] : names_) known.push_back(core::escape(each));
    fail(ErrorCode::kInvalidArgument, start, core::quote(name), " is unknown; use ",
         core::one_of(known));
  }

  Term number() {
    Term term;
    const char* const begin = &text_[at_];
    const auto [end, error] = std::from_chars(begin, begin + (text_.size() - at_), term.number);
    std::int64_t integer = 0;
    const bool rounded = std::from_chars(begin, end, integer).ptr == end && !fits_double(integer);
    if (error != std::errc() || rounded) expected("a number that a double can hold");
    at_ += static_cast<std::size_t>(end - begin);
    return term;
  }

  Term call(std::string_view name, std::size_t start, int depth) {
    const auto arguments = [&](std::size_t count) {
      std::array<Term, 3> args{};
      for (std::size_t i = 0; i < count; ++i) {
        args.at(i) = binary(0, depth + 1);
        const std::string_view next = i + 1 < count ? "," : ")";
        if (!take(next)) expected(core::cat("'", next, "', since ", name, " takes ", count));
      }
      return args;
    };
    std::vector<std::string> known;
    for (const OpInfo& info : all_ops()) {
      if (info.arity == 0 || info.op == Op::kCast || !has_text_form(info.op)) continue;
      if (info.name == name) return apply(info.op, arguments(info.arity));
      known.emplace_back(info.name);
    }
    for (auto i = static_cast<int>(DataType::kBool); i <= static_cast<int>(DataType::kF64); ++i) {
      const auto type = static_cast<DataType>(i);
      if (to_string(type) != name) continue;
      const Term arg = arguments(1)[0];
      return added(arg.id ? expr_.cast(*arg.id, type) : expr_.constant(arg.number, type));
    }
    fail(ErrorCode::kInvalidArgument, start, "there is no function ", core::quote(name),
         "; use a data type, ", core::one_of(known));
  }

  Term apply(Op op, const std::array<Term, 3>& args) {
    const std::size_t count = arity(op);
    const std::size_t first = condition_count(op);
    std::optional<Id> like;
    for (std::size_t i = first; i < count && !like; ++i) like = args[i].id;
    if (const auto folded =
            like ? std::nullopt : fold_numbers(op, args[0].number, args[1].number)) {
      return {.number = *folded};
    }
    std::array<Id, 3> ids{};
    for (std::size_t i = 0; i < count; ++i) {
      const Term& arg = args[i];
      if (arg.id) {
        ids[i] = *arg.id;
      } else if (i < first) {
        ids[i] = expr_.constant(arg.number, DataType::kBool);
      } else {
        ids[i] = like ? expr_.constant_like(arg.number, *like)
                      : expr_.constant(arg.number, DataType::kF32);
      }
    }
    return added(expr_.splice(Expr::of(op), ids));
  }

  Term added(Id id) const {
    check_size();
    return {id};
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::map<std::string, Term, std::less<>> names_;
  Expr expr_;
};

}  // namespace

Expr parse(std::string_view text, std::span<const std::string> inputs, const Params& params) {
  return Parser(text, inputs, params).read();
}

}  // namespace atb::expr
