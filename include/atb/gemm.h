// The GEMM dispatcher, for engines that want only a matrix product. Matmul, Linear and graphs run
// the same kernels, chosen from the same table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "atb/context.h"
#include "atb/error.h"
#include "atb/export.h"
#include "atb/infer_op_params.h"
#include "atb/tensor.h"

namespace atb {

/// d = activation(a·b + bias + d), where the last term is there only with `accumulate`.
///
///   a          b                    d
///   any float  any float, or        any float  Sums are f32, and d is rounded once.
///              quantised
///   u8 or i8   u8 or i8             i32        Exact: (a − a_zero_point)·(b − b_zero_point).
///   u8         u8                   u32        Exact, without zero points.
///   u8 or i8   u8 or i8             u8 or i8   clamp(round(exact·scale) + d_zero_point)
///
/// In the last, the exact sum with its bias and then the product are rounded to f32, and ties go to
/// even. A K at which a·b could overflow 32 bits is refused. The bias and `accumulate` wrap.
///
/// Leading axes may be left out: a and d may be [batch, M, ·] or [M, ·], with one multi, and b may
/// be one matrix for every multi. Any strides will do, and are fastest if each row of a and d is
/// contiguous. Only `run` and `prepare` read data, so the others take tensors with none.
struct GemmTensors {
  Tensor a{};  ///< [multi, batch, M, K]
  Tensor b{};  ///< [multi, K, N]; or [multi, N, K], dense with transpose_b or else packed.
  Tensor d{};  ///< [multi, batch, M, N]
  // The rest are optional.
  Tensor bias{};          ///< [N] or [multi, N]: any float, or i32 for integers.
  Tensor a_zero_point{};  ///< Of a's type; broadcasts to [multi, batch, M].
  Tensor b_zero_point{};  ///< Of b's type; [], [N] or [multi, N].
  Tensor scale{};         ///< f32; [], [N] or [multi, N]. Needed for a d of u8 or i8, and no other.
  Tensor d_zero_point{};  ///< Of that d's type; [].
};

struct GemmParam {
  /// A dense b is [multi, N, K]. A packed one always is.
  bool transpose_b = false;
  /// A dense b is the same in every run, so `prepare` packs it once.
  bool constant_b = false;
  /// Add to what d holds. Not for a d of u8 or i8.
  bool accumulate = false;
  /// One of Gemm::fused_activations.
  Activation activation = Activation::kNone;
  /// Bounds on a d of u8 or i8, within those of its type.
  std::optional<std::int64_t> min{};
  std::optional<std::int64_t> max{};
  /// Where the CPU has bf16 dot products, round float a and b to bf16 and use them.
  bool fast_math = false;
  /// Use the kernel with this name, from any instruction set that the CPU has. Empty means the
  /// cheapest that the context's instruction set allows.
  std::string kernel{};
};

/// A row of the table of kernels.
struct GemmKernel {
  std::string name{};  ///< Types, tile and instruction set: "gemm_f32_6x16_avx2".
  std::string isa{};   ///< One of supported_isas().
  /// False for the portable fallback.
  bool optimized = false;
  /// The layout of b that it reads without packing it on each run.
  Layout b_layout = Layout::kPacked;
  /// An estimate of the cycles that one core needs for the problem.
  double cost = 0;
};

enum class GemmWeights : std::uint8_t {
  kConstant,  ///< Packed once by `prepare`. `run` ignores its b.
  kDense,     ///< Read from each run's dense b, and packed on the way.
  kPacked,    ///< Read in place from each run's packed b.
};

struct GemmMemory {
  /// For each run that is in progress. It keeps nothing between runs.
  std::size_t scratch_bytes = 0;
  /// For `prepare`. 0 unless the weights are GemmWeights::kConstant.
  std::size_t persistent_bytes = 0;
  /// What the address of each must be a multiple of.
  std::size_t alignment = Buffer::kAlignment;
};

/// One problem with its kernel chosen. Once it is configured and prepared, any number of threads
/// may run it at once, each with its own d and scratch. Failures throw Error.
class ATB_API Gemm {
 public:
  /// The error that `configure` would throw, if any.
  static Status validate(const GemmParam& param, const GemmTensors& tensors,
                         const Context& context);

  /// The kernels that the context allows for this problem, cheapest first; they all give the same
  /// bits. `configure` takes the first. Throws as it does.
  static std::vector<GemmKernel> kernels(const GemmParam& param, const GemmTensors& tensors,
                                         const Context& context);

  /// The activations, other than kNone, that can be applied to a d of this type while it is in
  /// cache. For u8 and i8 that is kRelu, as a lower bound of d_zero_point.
  static std::vector<Activation> fused_activations(DataType d_type);

  /// Checks the problem and picks its kernel. If it throws, this is as it was.
  void configure(const GemmParam& param, const GemmTensors& tensors, const Context& context);
  bool configured() const noexcept { return state_ != nullptr; }

  // These throw unless it is configured.

  GemmKernel kernel() const;
  GemmWeights weights() const;
  GemmMemory memory() const;
  /// For people, as Plan::explain.
  std::string explain() const;

  /// For GemmWeights::kConstant: packs `b` into `persistent`, which must then live as long as this
  /// is run. `b` is no longer needed. With other weights it does nothing.
  void prepare(const Tensor& b, const Buffer& persistent, const Context& context);

  /// Computes d, allocating nothing. The tensors may lie anywhere, but must otherwise be as they
  /// were at `configure`, and d must overlap none of the others.
  void run(const GemmTensors& tensors, const Buffer& scratch, const Context& context) const;

 private:
  struct State;
  const State& state() const;

  std::shared_ptr<const State> state_;
  Tensor constant_b_;
};

}  // namespace atb
