#include "compiler/signature.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "compiler/instruction.h"
#include "compiler/names.h"
#include "core/fail.h"

namespace atb::compiler {
namespace {

using core::quote;
using core::refuse;
using Role = Array::Role;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

DataType read_type(std::string_view name) {
  std::vector<std::string> known;
  for (const DataType type : computed_types()) {
    if (to_string(type) == name) return type;
    known.emplace_back(to_string(type));
  }
  refuse("the type is ", quote(name), ", but must be ", core::one_of(known));
}

Index read_size(Routine& routine, std::string_view text, bool first) {
  if (text == "..." && first) {
    if (!routine.leading) routine.leading = routine.add_variable("rows", Variable::Kind::kSize);
    return Index::of(*routine.leading);
  }
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= 0 && number <= core::kMaxTensorBytes) {
    return number;
  }
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto in_word = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
  if (text.empty() || !is_letter(text[0]) || !std::ranges::all_of(text, in_word)) {
    refuse("an axis is ", quote(text),
           ", but must be a name, a size, or if it is the first, '...'");
  }
  for (Var var = 0; var < std::ssize(routine.variables); ++var) {
    const Variable& known = routine.variables[var];
    if (known.kind == Variable::Kind::kSize && known.name == text && var != routine.leading) {
      return Index::of(var);
    }
  }
  return Index::of(routine.add_variable(std::string(text), Variable::Kind::kSize));
}

}  // namespace

ArrayId add_input(Routine& routine, std::string name, std::string_view signature) {
  return core::on_behalf_of(core::cat("input ", quote(name), " is ", quote(signature)), [&] {
    const std::string_view text = trimmed(signature);
    const std::size_t open = text.find('[');
    if (open == std::string_view::npos || !text.ends_with(']')) {
      refuse("it must be a type and a shape, such as 'f32[m, 64]' or 'bf16[..., n]'");
    }
    Array array{std::move(name), Role::kInput, read_type(trimmed(text.substr(0, open)))};
    const std::string_view list = trimmed(text.substr(open + 1, text.size() - open - 2));
    for (std::size_t at = 0; !list.empty() && at <= list.size();) {
      if (array.shape.size() == kMaxRank) refuse("it has more than ", kMaxRank, " axes");
      const std::size_t end = std::min(list.find(',', at), list.size());
      array.shape.push_back(read_size(routine, trimmed(list.substr(at, end - at)), at == 0));
      at = end + 1;
    }
    return routine.add_array(std::move(array));
  });
}

void check_names(const OperationInfo& info) {
  if (info.type.empty()) refuse("an operator needs a name");
  if (info.outputs.empty()) refuse("it has no output, but needs at least one");
  std::set<std::string_view> seen;
  const auto check = [&](const auto& list) {
    for (const auto& each : list) {
      if (each.name.empty()) refuse("an input, param or output has no name");
      if (each.name.find('\0') != std::string::npos) refuse(quote(each.name), " has a zero byte");
      if (seen.insert(each.name).second) continue;
      refuse(quote(each.name), " names two of its inputs, params and outputs");
    }
  };
  check(info.inputs);
  check(info.params);
  check(info.outputs);
}

OperationInfo info_of(const Routine& routine) {
  OperationInfo info{.type = routine.name};
  for (const Array& array : routine.arrays) {
    if (array.role == Role::kInput) info.inputs.push_back({array.name, {array.dtype}});
    if (array.role == Role::kOutput) info.outputs.push_back({array.name});
    if (array.role == Role::kParam) {
      info.params.push_back({array.name, ParamType::kFloat, array.default_value});
    }
  }
  return info;
}

Sizes::Sizes(const Routine& routine, runtime::Values inputs)
    : routine_(routine), values_(routine.variables.size()) {
  std::vector<const Array*> bound_by(values_.size());
  const runtime::Value* input = inputs.data();
  for (const Array& array : routine.arrays) {
    if (array.role == Role::kInput) bind(array, *input++, bound_by);
  }
  for (const Stmt& let : routine.prologue) {
    const Instruction instruction(routine, let, {}, core::Isa::kPortable);
    values_[let.var] = instruction.evaluate({values_.data(), nullptr});
  }
}

void Sizes::bind(const Array& array, const runtime::Value& input,
                 std::vector<const Array*>& bound_by) {
  const auto mismatch = [&](const std::string& detail) {
    refuse("input ", runtime::describe(input), " must have the shape ",
           describe(routine_, array.shape), detail);
  };
  const bool open = routine_.is_open(array.shape);
  const std::size_t fixed = array.shape.size() - (open ? 1 : 0);
  if (open ? input.rank() < fixed : input.rank() != fixed) mismatch("");
  const Dims leading = core::sub_dims(input.shape, 0, input.rank() - fixed);
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const Index& wanted = array.shape[axis];
    const bool merged = open && axis == 0;
    const std::int64_t size = merged ? core::element_count(leading)
                                     : input.shape[input.rank() + axis - array.shape.size()];
    if (wanted.is_constant()) {
      if (size != wanted.constant()) mismatch("");
      continue;
    }
    const Var var = wanted.terms()[0].var;
    if (bound_by[var] == nullptr) {
      bound_by[var] = &array;
      values_[var] = size;
      if (merged) leading_ = leading;
    } else if (merged ? leading != leading_ : size != values_[var]) {
      mismatch(core::cat(", and ", quote(bound_by[var]->name), " has ",
                         merged ? core::cat("... = ", leading_)
                                : core::cat(routine_.variables[var].name, " = ", values_[var])));
    }
  }
}

Dims Sizes::shape(ArrayId id) const {
  const Array& array = routine_.arrays[id];
  Dims dims;
  for (const Index& size : array.shape) dims.push_back(size.at(values_.data()));
  if (array.role == Role::kInput) return dims;
  core::on_behalf_of(quote(array.name), [&] { return core::checked_bytes(array.dtype, dims); });
  return dims;
}

std::vector<TensorDesc> Sizes::outputs() const {
  std::vector<TensorDesc> descs;
  for (const ArrayId id : routine_.arrays_of(Role::kOutput)) {
    const Array& array = routine_.arrays[id];
    const Dims merged = shape(id);
    const bool open = routine_.is_open(array.shape);
    Dims dims = open ? leading_ : Dims();
    for (std::size_t axis = open ? 1 : 0; axis < merged.size(); ++axis)
      dims.push_back(merged[axis]);
    descs.push_back({array.dtype, dims});
  }
  return descs;
}

}  // namespace atb::compiler
