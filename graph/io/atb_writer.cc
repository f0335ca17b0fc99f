#include <cstring>

#include "atb/version.h"
#include "core/shapes.h"
#include "graph/graph_operation.h"
#include "graph/io/atb_file.h"
#include "graph/io/operators.h"

namespace atb::graph::io {
namespace {

void write_ids(const std::vector<TensorId>& ids, google::protobuf::RepeatedField<int>& to) {
  for (const TensorId id : ids) to.Add(id == kNone ? -1 : static_cast<int>(id));
}

}  // namespace

AtbWriter::AtbWriter() { description_.set_written_by(std::string(version())); }

void AtbWriter::add(const GraphOperation& graph) {
  const Program& program = program_of(graph);
  proto::Graph& saved = *description_.add_graphs();
  for (const Symbol& symbol : program.graph.tensors) {
    proto::Tensor& tensor = *saved.add_tensors();
    tensor.set_name(symbol.name);
    if (symbol.constant != nullptr) add_constant(*symbol.constant, *tensor.mutable_constant());
  }
  for (const Node& node : program.graph.nodes) {
    proto::Node& to = *saved.add_nodes();
    to.set_op(core::on_behalf_of(where(node), [&] { return position_of(*node.op); }));
    write_ids(node.inputs, *to.mutable_inputs());
    write_ids(node.outputs, *to.mutable_outputs());
    to.set_name(node.name);
    if (!node.also.empty()) to.set_also(node.also);
    if (!node.role.empty()) to.set_role(node.role);
    if (!node.bias_from.empty()) to.set_bias_from(node.bias_from);
  }
  write_ids(program.graph.inputs, *saved.mutable_inputs());
  write_ids(program.graph.outputs, *saved.mutable_outputs());
  for (const OutputInfo& output : program.info.outputs) saved.add_output_names(output.name);
  saved.set_optimized(program.optimize);
  for (const std::string& note : program.notes) saved.add_notes(note);
}

void AtbWriter::write(const std::filesystem::path& path) const {
  check_description_size(description_.ByteSizeLong());
  container_.write(path, description_.SerializeAsString());
}

void AtbWriter::add_constant(const Tensor& tensor, proto::Constant& to) {
  to.set_dtype(std::string(to_string(tensor.dtype())));
  to.set_layout(std::string(to_string(tensor.layout())));
  for (const std::int64_t size : tensor.shape()) to.add_shape(size);
  for (const std::int64_t stride : tensor.strides()) to.add_strides(stride);
  to.set_offset(container_.add(bytes_of(tensor)));
}

// Strides decide steps, so gaps stay. What lies in them is not the graph's to give away.
std::string_view AtbWriter::bytes_of(const Tensor& tensor) {
  const auto [first, last] =
      core::byte_range(tensor.dtype(), tensor.shape(), tensor.strides(), tensor.layout());
  const auto* data = static_cast<const char*>(tensor.data());
  const auto span = static_cast<std::size_t>(last - first);
  Dims distinct = tensor.shape();
  for (std::size_t axis = 0; axis < tensor.strides().size(); ++axis) {
    if (tensor.strides()[axis] == 0) distinct[axis] = 1;
  }
  if (last - first <= core::checked_bytes(tensor.dtype(), distinct, tensor.layout())) {
    return {data + first, span};
  }
  std::string& copy = copies_.emplace_back(span, '\0');
  for (std::int64_t i = 0; i < core::element_count(distinct); ++i) {
    const std::int64_t at =
        core::offset_of(i, distinct, tensor.strides()) * core::element_bytes(tensor.dtype());
    std::memcpy(copy.data() + (at - first), data + at, size_of(tensor.dtype()));
  }
  return copy;
}

int AtbWriter::position_of(const runtime::Operator& op) {
  proto::Operator saved = write_operator(op);
  const auto [entry, is_new] =
      operators_.try_emplace(saved.SerializeAsString(), description_.operators_size());
  if (is_new) *description_.add_operators() = std::move(saved);
  return entry->second;
}

}  // namespace atb::graph::io
