#include "expr/op_table.h"
#include "graph/io/definitions.h"

namespace atb::graph::io {
namespace {

using compiler::Stmt;
using Kernel = proto::Kernel;
template <class T>
using List = google::protobuf::RepeatedPtrField<T>;

void write(const expr::Node& node, proto::Term& to);
void write(const compiler::Formula::Named& named, proto::Formula::Named& to);
void write(const compiler::Index& index, Kernel::Index& to);
void write(const compiler::Access& access, Kernel::Access& to);
void write(const Stmt& stmt, Kernel::Statement& to);

template <class Items, class T>
void write_all(const Items& items, List<T>* to) {
  for (const auto& item : items) write(item, *to->Add());
}

void write(const expr::Node& node, proto::Term& to) {
  to.set_op(std::string(to_string(node.op)));
  for (const expr::Id arg : expr::args_of(node)) to.add_args(arg);
  if (node.op == expr::Op::kInput) to.set_input(node.input);
  if (node.op == expr::Op::kConstant) to.set_value(node.value);
  if (node.to != DataType::kNone) to.set_to(std::string(to_string(node.to)));
  if (expr::takes_type_from_node(node)) to.set_like(node.like);
  if (node.axes != 0) to.set_axes(node.axes);
  if (node.keep_dims) to.set_keep_dims(true);
}

void write(const compiler::Formula::Named& named, proto::Formula::Named& to) {
  to.set_name(named.name);
  to.set_term(named.id);
}

void write(const compiler::Index& index, Kernel::Index& to) {
  to.set_constant(index.constant());
  for (const auto& [var, factor] : index.terms()) {
    to.add_variables(var);
    to.add_factors(factor);
  }
}

void write(const compiler::Access& access, Kernel::Access& to) {
  if (access.array != compiler::kNoArray) to.set_array(access.array);
  write_all(access.at, to.mutable_at());
}

void write(const Stmt& stmt, Kernel::Statement& to) {
  to.set_kind(static_cast<Kernel::Statement::Kind>(stmt.kind));
  if (stmt.kind == Stmt::Kind::kLet) to.set_variable(stmt.var);
  if (stmt.kind == Stmt::Kind::kFor) {
    const compiler::Range& range = stmt.ranges[0];
    to.set_variable(range.var);
    to.set_loop(static_cast<Kernel::Statement::Loop>(stmt.loop));
    write(range.begin, *to.mutable_range()->mutable_begin());
    write_all(range.ends, to.mutable_range()->mutable_ends());
    to.mutable_range()->set_step(range.step);
  }
  if (stmt.target.array != compiler::kNoArray) write(stmt.target, *to.mutable_target());
  if (stmt.combine) to.set_combine(std::string(to_string(*stmt.combine)));
  write_all(stmt.value.expr.nodes(), to.mutable_terms());
  write_all(stmt.value.operands, to.mutable_operands());
  write_all(stmt.body, to.mutable_body());
}

void write_formula(const compiler::Formula& formula, proto::Formula& to) {
  for (const std::string& name : formula.inputs) to.add_inputs(name);
  write_all(formula.expr.nodes(), to.mutable_terms());
  write_all(formula.outputs, to.mutable_outputs());
  write_all(formula.named, to.mutable_named());
}

void write_kernel(const compiler::Routine& routine, Kernel& to) {
  for (const compiler::Variable& variable : routine.variables) {
    Kernel::Variable& saved = *to.add_variables();
    saved.set_name(variable.name);
    saved.set_kind(static_cast<Kernel::Variable::Kind>(variable.kind));
  }
  for (const compiler::Array& array : routine.arrays) {
    Kernel::Array& saved = *to.add_arrays();
    saved.set_name(array.name);
    saved.set_role(static_cast<Kernel::Array::Role>(array.role));
    saved.set_dtype(std::string(to_string(array.dtype)));
    write_all(array.shape, saved.mutable_shape());
    if (array.double_buffered) saved.set_double_buffered(true);
  }
  if (routine.leading) to.set_leading(*routine.leading);
  write_all(routine.prologue, to.mutable_prologue());
  write_all(routine.body, to.mutable_body());
  for (const std::string& note : routine.notes) to.add_notes(note);
}

}  // namespace

void write_definition(const compiler::Definition& definition, proto::Operator& to) {
  if (const auto* formula = std::get_if<compiler::Formula>(&definition)) {
    write_formula(*formula, *to.mutable_formula());
  } else {
    write_kernel(std::get<compiler::Routine>(definition), *to.mutable_kernel());
  }
}

}  // namespace atb::graph::io
