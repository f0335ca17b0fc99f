// The descriptors are the real library's, which needs no GPU for them and checks their attributes.
// Only choosing an algorithm and multiplying are done here.
#ifdef ATB_CUDA
#include <cublasLt.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <string_view>

#include "tests/devices/cuda/stand_in.h"
#include "tests/support/tensors.h"

namespace atb::test::cuda {
namespace {

constexpr std::size_t kWorkspaceBytes = 1000;

void* real(const char* symbol) {
  return devices::cuda::toolkit_library("cublasLt", INT32_MAX)(symbol);
}

template <class T, class Handle, class Attribute>
T get(const char* getter, Handle handle, Attribute attribute) {
  using Getter = cublasStatus_t(Handle, Attribute, void*, std::size_t, std::size_t*);
  T value{};
  std::size_t written = 0;
  EXPECT_EQ(reinterpret_cast<Getter*>(real(getter))(handle, attribute, static_cast<void*>(&value),
                                                    sizeof(T), &written),
            CUBLAS_STATUS_SUCCESS);
  return value;
}
template <class T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return get<T>("cublasLtMatrixLayoutGetAttribute", layout, attribute);
}
template <class T>
T get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  return get<T>("cublasLtMatmulDescGetAttribute", operation, attribute);
}
template <class T>
T get(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t attribute) {
  return get<T>("cublasLtMatmulPreferenceGetAttribute", wishes, attribute);
}

/// [batch, rows, columns], from a column-major layout.
Tensor matrices(const void* data, cublasLtMatrixLayout_t layout, bool transposed = false) {
  const auto type = get<std::uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
  const auto batch = get<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  const auto rows = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
  const auto columns = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  const auto next = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  const auto ld = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD);
  EXPECT_EQ(get<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER), CUBLASLT_ORDER_COL);
  EXPECT_GE(ld, rows);
  const DataType dtype = type == CUDA_R_32F   ? DataType::kF32
                         : type == CUDA_R_16F ? DataType::kF16
                                              : DataType::kBf16;
  expect_device_memory(data, ((batch - 1) * next + (columns - 1) * ld + rows) * size_of(dtype));
  return {dtype,
          transposed ? Dims{batch, columns, rows} : Dims{batch, rows, columns},
          const_cast<void*>(data),
          {.strides = transposed ? Dims{next, ld, 1} : Dims{next, 1, ld}}};
}

Doubles operand(const Tensor& tensor, bool tf32) {
  Doubles values = to_doubles(tensor);
  for (double& x : values) {
    if (tf32)
      x = std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(x)) & ~0x1fffU);
  }
  return values;
}

cublasStatus_t heuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                         cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                         cublasLtMatmulPreference_t wishes, int,
                         cublasLtMatmulHeuristicResult_t* results, int* count) {
  if (!machine().has_algorithms) return CUBLAS_STATUS_NOT_SUPPORTED;
  EXPECT_EQ(get<std::uint32_t>(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK),
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  *count = 1;
  *results = {};
  results->workspaceSize = std::min<std::uint64_t>(
      kWorkspaceBytes, get<std::uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES));
  // The algorithm needs all the alignment that it was promised.
  std::size_t i = 0;
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    results->algo.data[i++] = get<std::uint32_t>(wishes, matrix);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t matmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha_at,
                      const void* a_at, cublasLtMatrixLayout_t a_layout, const void* b_at,
                      cublasLtMatrixLayout_t b_layout, const void* beta_at, const void* c_at,
                      cublasLtMatrixLayout_t c_layout, void* d_at, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                      std::size_t workspace_bytes, cudaStream_t stream) {
  const auto is_turned = [&](cublasLtMatmulDescAttributes_t which) {
    return get<std::int32_t>(operation, which) == CUBLAS_OP_T;
  };
  const Tensor a = matrices(a_at, a_layout, is_turned(CUBLASLT_MATMUL_DESC_TRANSA));
  const Tensor b = matrices(b_at, b_layout, is_turned(CUBLASLT_MATMUL_DESC_TRANSB));
  const Tensor c = matrices(c_at, c_layout);
  const Tensor d = matrices(d_at, d_layout);
  const std::int64_t m = d.shape()[1];
  const std::int64_t n = d.shape()[2];
  const std::int64_t k = a.shape()[2];
  const bool tf32 = get<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) ==
                    CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a.shape() != Dims{d.shape()[0], m, k} || b.shape() != Dims{d.shape()[0], k, n} ||
      c.shape() != d.shape() || workspace_bytes < kWorkspaceBytes ||
      reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (a.dtype() != b.dtype() || c.dtype() != d.dtype() || (tf32 && a.dtype() != DataType::kF32) ||
      (d.dtype() != a.dtype() && d.dtype() != DataType::kF32)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  std::size_t which = 0;
  for (const void* address : {a_at, b_at, c_at, static_cast<const void*>(d_at)}) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % algorithm->data[which++], 0U);
  }
  const auto epilogue = get<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  Tensor bias = Tensor::zeros(d.dtype(), {m});
  if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    bias = {d.dtype(), {m}, get<void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)};
    expect_device_memory(bias.data(), m * size_of(d.dtype()));
  }
  expect_device_memory(workspace, workspace_bytes);
  enqueue(stream, [=, alpha = *static_cast<const float*>(alpha_at),
                   beta = *static_cast<const float*>(beta_at)] {
    std::memset(workspace, 0xff, workspace_bytes);
    const Doubles left = operand(a, tf32);
    const Doubles right = operand(b, tf32);
    const Doubles biases = to_doubles(bias);
    Doubles results = to_doubles(c);
    for (std::int64_t i = 0; i < d.size(); ++i) {
      double sum = 0;
      for (std::int64_t j = 0; j < k; ++j) {
        sum += left[i / n * k + j] * right[(i / n / m * k + j) * n + i % n];
      }
      sum = alpha * sum + (beta == 0 ? 0 : beta * results[i]) + biases[i / n % m];
      results[i] = (epilogue & CUBLASLT_EPILOGUE_RELU) != 0 ? std::fmax(sum, 0) : sum;
    }
    copy_elements(from_doubles(d.dtype(), d.shape(), results), d);
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t create(cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

}  // namespace

void* cublas_function(const char* symbol) {
  void* const found = real(symbol);
  const std::string_view name = symbol;
  return name == "cublasLtCreate"                   ? reinterpret_cast<void*>(create)
         : name == "cublasLtMatmulAlgoGetHeuristic" ? reinterpret_cast<void*>(heuristic)
         : name == "cublasLtMatmul"                 ? reinterpret_cast<void*>(matmul)
                                                    : found;
}

}  // namespace atb::test::cuda
#endif
