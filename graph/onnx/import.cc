#include "graph/onnx/import.h"

#include "core/fail.h"

namespace atb::graph::onnx {

GraphParam import_model(const std::filesystem::path& /*path*/, bool /*optimize*/) {
  core::fail(ErrorCode::kUnsupported, "this build cannot import ONNX models");
}

}  // namespace atb::graph::onnx
