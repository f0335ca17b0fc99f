#include "atb/graph_file.h"

#include <algorithm>

#include "graph/graph_operation.h"
#include "graph/io/atb_file.h"
#include "graph/io/text_graph.h"
#include "graph/models/json.h"
#include "graph/onnx/import.h"
#include "graph/passes/passes.h"

namespace atb {
namespace {

namespace fs = std::filesystem;
namespace io = graph::io;

enum class Format : std::uint8_t { kAtb, kOnnx, kText };

bool is_text(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return true;
  return std::ranges::none_of(
      start, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; });
}

// The suffix only decides whose error a damaged file gets.
Format format_of(const models::MappedFile& file, const fs::path& suffix) {
  constexpr std::uint64_t kSample = 64;
  if (file.size() == 0) core::fail(ErrorCode::kBadFile, "the file is empty");
  if (io::is_container(file)) return Format::kAtb;
  const std::string start = file.read(0, std::min(file.size(), kSample));
  // The tag of ir_version, which is the first field.
  if (start[0] == '\x08' || suffix == ".onnx") return Format::kOnnx;
  if (suffix == ".atb") return Format::kAtb;
  if (is_text(start)) return Format::kText;
  core::fail(ErrorCode::kBadFile,
             "the file is not an .atb file, an ONNX model, or a graph in text or JSON");
}

std::string read_text(const models::MappedFile& file) {
  if (file.size() > models::kMaxJsonBytes) {
    core::fail(ErrorCode::kLimitExceeded, "the file has ", file.size(),
               " bytes; the limit for text is ", models::kMaxJsonBytes);
  }
  return file.read(0, file.size());
}

}  // namespace

std::shared_ptr<GraphOperation> load_graph(const fs::path& path, const LoadOptions& options) {
  // Nothing is known of the model's activations, so int8 is the precise kind.
  const auto weights = graph::WeightType::named(options.weights, Layout::kInt8Group32);
  const models::MappedFile file(path);
  return core::on_behalf_of(file.name(), [&] {
    const Format format = format_of(file, path.extension());
    if (format == Format::kAtb) return io::AtbReader(file).graph(0, weights, options.optimize);
    if (format == Format::kText) {
      return graph::make_graph(io::read_text_graph(read_text(file), weights, options.optimize));
    }
    GraphParam param = graph::onnx::import_model(path, options.optimize);
    param.optimize = options.optimize;
    return graph::make_graph(graph::compile(std::move(param), weights));
  });
}

void save_graph(const GraphOperation& graph, const fs::path& path) {
  core::on_behalf_of("save_graph", [&] {
    io::AtbWriter writer;
    writer.add(graph);
    writer.write(path);
  });
}

}  // namespace atb
