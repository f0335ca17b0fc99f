// What a CUDA kernel needs in order to run on the host. The stand-in driver puts this before its
// source, and ATB_ENTRY_POINTS after it.
//
// Each worker is a coroutine that runs until it must wait. They take their turns in rising order in
// even groups and falling order in odd ones, so that a missing barrier shows.
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(workers)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __clzll __builtin_clzll
#define __int_as_float(bits) __builtin_bit_cast(float, (int)(bits))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite

// <cmath> would take longer to compile than the kernel.
extern "C" {
float ceilf(float), cosf(float), expf(float), fabsf(float), floorf(float), rintf(float),
    sinf(float), sqrtf(float), copysignf(float, float), fmaxf(float, float), fmodf(float, float),
    fmaf(float, float, float);
double floor(double), pow(double, double);
}

static struct {
  unsigned x;
} blockIdx, threadIdx;

static int atomicCAS(int* at, int expected, int value) {
  return std::exchange(*at, *at == expected ? value : *at);
}

namespace host {
namespace {

constexpr unsigned kMaxWorkers = 1024;

struct Barrier {
  unsigned members, arrived, passes;

  void pass_if_all_are_here() {
    if (arrived < members) return;
    arrived = 0;
    ++passes;
  }
};

struct Worker {
  ucontext_t context;
  bool done;
  Barrier* awaited;
  unsigned passes;
  /// What it shows to its warp, in the two places by turns.
  unsigned shown[2][6];
  unsigned turn;
  alignas(16) char stack[64 << 10];
};

Worker workers[kMaxWorkers];
Barrier group, warps[kMaxWorkers / 32];
ucontext_t scheduler;
void (*body)();
void** arguments;

void wait_at(Barrier& barrier) {
  Worker& self = workers[threadIdx.x];
  self.awaited = &barrier;
  self.passes = barrier.passes;
  ++barrier.arrived;
  barrier.pass_if_all_are_here();
  swapcontext(&self.context, &scheduler);
}

/// Returns a function from a lane to what that lane showed.
template <class... Words>
auto show(Words... words) {
  const unsigned turn = workers[threadIdx.x].turn ^= 1;
  unsigned* to = workers[threadIdx.x].shown[turn];
  ((*to++ = words), ...);
  wait_at(warps[threadIdx.x / 32]);
  return [turn](unsigned lane) { return workers[threadIdx.x / 32 * 32 + lane].shown[turn]; };
}

void run_group(unsigned count) {
  group = {count};
  for (unsigned i = 0; i < count; ++i) {
    Worker& worker = workers[i];
    warps[i / 32] = {32};
    worker.done = false;
    worker.awaited = nullptr;
    worker.turn = 0;
    getcontext(&worker.context);
    worker.context.uc_stack = {worker.stack, 0, sizeof worker.stack};
    worker.context.uc_link = &scheduler;
    makecontext(&worker.context, body, 0);
  }
  while (group.members > 0) {
    bool moved = false;
    for (unsigned i = 0; i < count; ++i) {
      threadIdx.x = blockIdx.x % 2 == 0 ? i : count - 1 - i;
      Worker& worker = workers[threadIdx.x];
      if (worker.done || (worker.awaited && worker.awaited->passes == worker.passes)) continue;
      moved = true;
      worker.awaited = nullptr;
      swapcontext(&scheduler, &worker.context);
      worker.done = worker.awaited == nullptr;
      if (worker.done) --group.members;
    }
    if (!moved) __builtin_trap();  // Some wait where the others never come.
  }
}

template <class... Parameters, unsigned long... kIndex>
void call(void (*kernel)(Parameters...), std::index_sequence<kIndex...>) {
  kernel(*static_cast<Parameters*>(arguments[kIndex])...);
}
template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
  call(kernel, std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
const unsigned long* sizes(void (*)(Parameters...)) {
  static const unsigned long kSizes[] = {sizeof(Parameters)..., 0};
  return kSizes;
}

}  // namespace
}  // namespace host

static void __syncthreads() { host::wait_at(host::group); }

static float __shfl_xor_sync(unsigned, float x, unsigned mask) {
  return __uint_as_float(host::show(__builtin_bit_cast(unsigned, x))(threadIdx.x % 32 ^ mask)[0]);
}

// The tensor cores' instructions, from "Matrix Fragments for mma.m16n8k8", "... mma.m16n8k16" and
// "ldmatrix" in NVIDIA's PTX ISA. The kernel's source defines ATB_TYPE only later.
#define to_tf32 host::round_to_tf32
#define widen(bits) host::widen_as(ATB_TYPE[0], bits)
#define pack(low, high) (host::narrow(ATB_TYPE[0], low) | host::narrow(ATB_TYPE[0], high) << 16)
#define mma(...) host::multiply(ATB_TYPE[0], __VA_ARGS__)

namespace host {

static unsigned round_to_tf32(float x) {
  return x != x ? 0x7fffe000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffU;
}

static float widen_as(char type, unsigned short bits) {
  return type == 'b' ? __uint_as_float(bits << 16) : __builtin_bit_cast(_Float16, bits);
}

static unsigned narrow(char type, float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  if (type == 'b') return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}

static void multiply(char type, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const auto of = show(a[0], a[1], a[2], a[3], b0, b1);
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = threadIdx.x % 32 / 4 + i / 2 * 8;
    const unsigned column = threadIdx.x % 4 * 2 + i % 2;
    double sum = c[i];
    for (unsigned k = 0; k < 8 && type == 't'; ++k) {
      sum += double{__uint_as_float(of(row % 8 * 4 + k % 4)[row / 8 + k / 4 * 2])} *
             __uint_as_float(of(column * 4 + k % 4)[4 + k / 4]);
    }
    for (unsigned k = 0; k < 16 && type != 't'; ++k) {
      sum +=
          double{widen_as(type, of(row % 8 * 4 + k % 8 / 2)[row / 8 + k / 8 * 2] >> k % 2 * 16)} *
          widen_as(type, of(column * 4 + k % 8 / 2)[4 + k / 8] >> k % 2 * 16);
    }
    c[i] = sum;
  }
}

}  // namespace host

static void load_columns(unsigned& b0, unsigned& b1, const unsigned* row) {
  if (reinterpret_cast<unsigned long>(row) % 16 != 0) __builtin_trap();
  const auto of = host::show(row[0], row[1], row[2], row[3]);
  const unsigned column = threadIdx.x % 32 / 4;
  const auto at = [&](unsigned r) { return of(r)[column / 2] >> column % 2 * 16 & 0xffff; };
  const unsigned first = threadIdx.x % 4 * 2;
  b0 = at(first) | at(first + 1) << 16;
  b1 = at(first + 8) | at(first + 9) << 16;
}

#define ATB_ENTRY_POINTS                                                                \
  extern "C" const unsigned long* parameter_sizes() { return host::sizes(atb_kernel); } \
  extern "C" void run_kernel(unsigned groups, unsigned workers, void** parameters) {    \
    host::arguments = parameters;                                                       \
    host::body = [] { host::call(atb_kernel); };                                        \
    for (blockIdx.x = 0; blockIdx.x < groups; ++blockIdx.x) host::run_group(workers);   \
  }
