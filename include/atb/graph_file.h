// Graphs from and to files.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "atb/export.h"
#include "atb/graph.h"

namespace atb {

struct LoadOptions {
  /// The type that the constant weights of GEMMs are held in: "f32", "f16", "bf16", "int8" or
  /// "int4", or empty for the file's own.
  std::string weights{};
  /// As GraphParam::optimize. If false, an ONNX model is not rewritten either.
  bool optimize = true;
};

/// Reads an .atb file, an ONNX model, or a graph written in protobuf's text format or in JSON.
/// Weights may stay mapped, so do not overwrite the files in place while the graph lives.
ATB_API std::shared_ptr<GraphOperation> load_graph(const std::filesystem::path& path,
                                                   const LoadOptions& options = {});

/// Writes an .atb file, with the weights as the graph holds them. The path then has either the
/// whole new file or what it had before.
ATB_API void save_graph(const GraphOperation& graph, const std::filesystem::path& path);

}  // namespace atb
