// cuBLASLt's epilogues need column-major matrices, so it is asked for Dᵀ = Bᵀ·Aᵀ: its first operand
// is our B, and its rows are our columns.
#include "devices/cuda/matmul.h"

#ifdef ATB_CUDA
#include <algorithm>
#include <optional>
#include <type_traits>

#include "core/fail.h"
#include "devices/cuda/stream.h"

namespace atb::devices::cuda {
namespace {

/// What NVIDIA recommends from Hopper on. A plan takes only what its algorithm needs.
constexpr std::size_t kMaxWorkspace = std::size_t{32} << 20;
constexpr std::size_t kWorkspaceAlignment = 256;
/// Tensor cores need no more.
constexpr std::uint32_t kAlignment = 16;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType type_of(DataType type) {
  return type == DataType::kF16 ? CUDA_R_16F : type == DataType::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
}

/// The largest power of two up to kAlignment that divides every address.
std::uint32_t alignment_of(const MatmulArguments& arguments) {
  const CUdeviceptr bits = kAlignment | address_of(arguments.a) | address_of(arguments.b) |
                           address_of(arguments.c) | address_of(arguments.bias) |
                           address_of(arguments.d);
  return static_cast<std::uint32_t>(bits & -bits);
}

/// They hold the bias's address, so each call has its own.
class Descriptors {
 public:
  Descriptors(const Gpu::Blas& blas, const MatmulProblem& problem, const void* bias)
      : api_(blas.api),
        handle_(blas.handle),
        operation_(describe(problem, bias)),
        a_(describe(problem.operands, problem.batch, problem.m, problem.k, problem.a)),
        b_(describe(problem.operands, problem.batch, problem.k, problem.n, problem.b)),
        d_(describe(problem.result, problem.batch, problem.m, problem.n,
                    {.stride = problem.n, .batch_stride = problem.m * problem.n})) {}

  std::optional<cublasLtMatmulHeuristicResult_t> choose(std::uint32_t alignment,
                                                        std::uint64_t workspace_bytes) const {
    cublasLtMatmulPreference_t wishes = nullptr;
    api_.check(api_.create_preference(&wishes), "describe a product");
    const Owned<cublasLtMatmulPreference_t> owner(wishes, api_.destroy_preference);
    set(api_.set_preference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // The other ways to split K round partial sums to D's type.
    set(api_.set_preference, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(api_.set_preference, wishes, matrix, alignment);
    }
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    const cublasStatus_t status = api_.heuristic(handle_, operation_.get(), b_.get(), a_.get(),
                                                 d_.get(), d_.get(), wishes, 1, &best, &count);
    if (status != CUBLAS_STATUS_SUCCESS || count == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
      return std::nullopt;
    }
    return best;
  }

  void enqueue(const cublasLtMatmulHeuristicResult_t& choice, const MatmulArguments& at,
               CUstream stream) const {
    const float one = 1;
    const float beta = at.c != nullptr ? 1 : 0;  // With 0, C is not read.
    auto* workspace = static_cast<std::byte*>(at.workspace);
    workspace += -address_of(workspace) % kWorkspaceAlignment;
    api_.check(api_.matmul(handle_, operation_.get(), &one, at.b, b_.get(), at.a, a_.get(), &beta,
                           at.c != nullptr ? at.c : at.d, d_.get(), at.d, d_.get(), &choice.algo,
                           workspace, choice.workspaceSize, stream),
               "multiply");
  }

 private:
  /// cuBLASLt checks an attribute's size, so T must be exactly the documented type.
  template <class Setter, class Handle, class Attribute, class T>
  void set(Setter setter, Handle handle, Attribute attribute, const T& value) const {
    api_.check(setter(handle, attribute, static_cast<const void*>(&value), sizeof(T)),
               "describe a product");
  }

  Owned<cublasLtMatmulDesc_t> describe(const MatmulProblem& problem, const void* bias) const {
    cublasLtMatmulDesc_t operation = nullptr;
    api_.check(api_.create_operation(
                   &operation, problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                   CUDA_R_32F),
               "describe a product");
    Owned<cublasLtMatmulDesc_t> owner(operation, api_.destroy_operation);
    const auto turn = [](const MatrixLayout& layout) -> std::int32_t {
      return layout.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(api_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(problem.b));
    set(api_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(problem.a));
    const std::uint32_t epilogue =
        problem.has_bias ? (problem.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                         : (problem.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT);
    set(api_.set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    if (problem.has_bias) {
      set(api_.set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return owner;
  }

  /// Our matrix [rows, columns] as it is stored, read as a column-major one.
  Owned<cublasLtMatrixLayout_t> describe(DataType type, std::int64_t batch, std::int64_t rows,
                                         std::int64_t columns, const MatrixLayout& stored) const {
    cublasLtMatrixLayout_t layout = nullptr;
    api_.check(api_.create_layout(&layout, type_of(type), stored.by_columns ? rows : columns,
                                  stored.by_columns ? columns : rows, stored.stride),
               "describe a matrix");
    Owned<cublasLtMatrixLayout_t> owner(layout, api_.destroy_layout);
    if (batch > 1) {
      set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<std::int32_t>(batch));
      set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          stored.batch_stride);
    }
    return owner;
  }

  const Cublas& api_;
  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> d_;
};

}  // namespace

void Cublas::check(cublasStatus_t status, std::string_view what) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  core::fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kInternal,
             "cuBLASLt could not ", what, ": ", status_text(status));
}

Matmul plan_matmul(core::Accelerator& accelerator, const MatmulProblem& problem) {
  constexpr std::int64_t kMaxBatch = 65535;  // Of a grid's last axis.
  if (problem.batch > kMaxBatch ||
      std::max({problem.m, problem.n, problem.k, problem.a.stride, problem.b.stride}) > INT32_MAX) {
    return {.reason = "it is too large for cuBLASLt"};
  }
  auto* const own = dynamic_cast<Gpu*>(&accelerator);
  if (own == nullptr) return {.reason = "the device is not one of CUDA's driver"};
  const std::shared_ptr<Gpu> gpu = own->shared_from_this();
  const Gpu::Blas* blas = nullptr;
  try {
    blas = &gpu->blas();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    return {.reason = error.what()};
  }
  const Gpu::Current current(*gpu);
  // The heuristic reads only the alignment of the bias's address.
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it points to nothing.
  const auto* const some_bias = reinterpret_cast<const void*>(std::uintptr_t{kAlignment});
  const auto aligned = Descriptors(*blas, problem, some_bias).choose(kAlignment, kMaxWorkspace);
  if (!aligned) return {.reason = "cuBLASLt has no algorithm for it"};

  const auto enqueue = [=](core::Stream& stream, const MatmulArguments& arguments) {
    const Gpu::Current again(*gpu);
    const Descriptors descriptors(*blas, problem, arguments.bias);
    // The caller's tensors may lie anywhere, and elsewhere in each call.
    const std::uint32_t alignment = alignment_of(arguments);
    const auto choice =
        alignment == kAlignment ? aligned : descriptors.choose(alignment, aligned->workspaceSize);
    if (!choice) {
      core::fail(ErrorCode::kUnsupported, "cuBLASLt has no algorithm for tensors aligned to ",
                 alignment, " bytes; align them to ", kAlignment);
    }
    descriptors.enqueue(*choice, arguments, static_cast<Stream&>(stream).handle());
  };
  return {enqueue, aligned->workspaceSize > 0 ? aligned->workspaceSize + kWorkspaceAlignment : 0};
}

}  // namespace atb::devices::cuda

#else

atb::devices::cuda::Matmul atb::devices::cuda::plan_matmul(core::Accelerator& /*accelerator*/,
                                                           const MatmulProblem& /*problem*/) {
  return {.reason = "this atb was built without the headers of the CUDA toolkit"};
}

#endif
