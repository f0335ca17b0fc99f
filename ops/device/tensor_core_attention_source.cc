// Each warp holds 16 queries and their results in registers. The group brings keys and values into
// shared memory a block at a time, and the softmax is updated after each block.
//
// Counted in 32-bit words, mma.m16n8k16 of halves and mma.m16n8k8 of TF32 have the same fragments.
// With g = lane / 4 and t = lane % 4, a lane holds, as (row, word) or (row, column):
//   a: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   b: words t and t + 4 of column g
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
#include "core/fail.h"
#include "ops/device/tensor_core_attention.h"

namespace atb::ops::device {
namespace {

// Tests define these functions for the host, and run the rest there.
constexpr const char* kInstructions = R"cuda(
#ifdef __CUDACC__
__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned." ATB_SHAPE ".row.col.f32." ATB_TYPE "." ATB_TYPE ".f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#if ATB_BYTES == 4
__device__ __forceinline__ unsigned to_tf32(float x) {
  unsigned word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
  return word;
}
#else
__device__ __forceinline__ unsigned pack(float low, float high) {
  unsigned word;
  asm("cvt.rn." ATB_TYPE "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
__device__ __forceinline__ float widen(unsigned short half) {
  if (ATB_TYPE[0] == 'b') return __uint_as_float((unsigned)half << 16);
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}
// The fragment b of 16 rows of 8 halves in shared memory. Lane i < 16 points to row i.
__device__ __forceinline__ void load_columns(unsigned& b0, unsigned& b1, const unsigned* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
      : "=r"(b0), "=r"(b1) : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
}
#endif
#endif
)cuda";

constexpr const char* kKernel = R"cuda(
typedef long long Long;
constexpr int kWords = kHeadSize * ATB_BYTES / 4;
constexpr int kKeys = kWords <= 64 ? 64 : 32;
// Rows stay aligned to 16 bytes, and the lanes of a fragment meet different banks.
constexpr int kStride = kWords + 4;
struct alignas(16) Words { unsigned at[4]; };
struct Fault { int check, padding; Long found, least, most; };
struct Span { int begin, length; };

#if ATB_BYTES == 4
__device__ __forceinline__ unsigned operand(unsigned word) { return to_tf32(__uint_as_float(word)); }
__device__ __forceinline__ unsigned word_at(const char* at) { return *(const unsigned*)at; }
__device__ __forceinline__ void store(char* at, float x) { *(float*)at = x; }
#else
__device__ __forceinline__ unsigned operand(unsigned word) { return word; }
__device__ __forceinline__ unsigned word_at(const char* at) {
  return ((const unsigned short*)at)[0] | (unsigned)((const unsigned short*)at)[1] << 16;
}
__device__ __forceinline__ void store(char* at, float x) {
  *(unsigned short*)at = (unsigned short)pack(x, 0.0f);
}
#endif

__device__ __forceinline__ int lesser(int a, int b) { return a < b ? a : b; }

// Whatever the offsets hold, these lie within the rows.
__device__ int begin_of(const int* offsets, int sequence, int sequences, int rows) {
  if (offsets == nullptr) return sequence * (rows / sequences);
  return offsets[sequence] < 0 ? 0 : lesser(offsets[sequence], rows);
}
__device__ Span span_of(const int* offsets, int sequence, int sequences, int rows) {
  const int begin = begin_of(offsets, sequence, sequences, rows);
  const int end = begin_of(offsets, sequence + 1, sequences, rows);
  return {begin, end > begin ? end - begin : 0};
}

__device__ void check_offsets(const int* offsets, int sequences, int rows, int check, Fault* fault) {
  if (offsets == nullptr) return;
  for (int i = threadIdx.x; i <= sequences; i += kWorkers) {
    const int least = i == sequences ? rows : i == 0 ? 0 : offsets[i - 1];
    const int most = i == 0 ? 0 : rows;
    if ((offsets[i] < least || offsets[i] > most) && atomicCAS(&fault->check, 0, check) == 0) {
      fault->found = offsets[i];
      fault->least = least;
      fault->most = most;
    }
  }
}

// Rows from `count` on become zeros.
__device__ __forceinline__ void stage(Words* block, const char* first, Long row_bytes, int count) {
  const bool aligned = (((Long)first | row_bytes) & 15) == 0;
#pragma unroll
  for (int turn = 0; turn < kKeys * kWords / 4 / kWorkers; ++turn) {
    const int item = turn * kWorkers + threadIdx.x;
    const int row = item / (kWords / 4), column = item % (kWords / 4);
    Words words = {};
    if (row < count) {
      const char* const at = first + row * row_bytes + 16 * column;
      if (aligned) {
        words = *(const Words*)at;
      } else {
        words = {{word_at(at), word_at(at + 4), word_at(at + 8), word_at(at + 12)}};
      }
    }
    block[row * (kStride / 4) + column] = {
        {operand(words.at[0]), operand(words.at[1]), operand(words.at[2]), operand(words.at[3])}};
  }
}

// sums += weights * values
__device__ __forceinline__ void add_values(float (&sums)[kHeadSize / 8][4],
                                           float (&weights)[kKeys / 8][4], const unsigned* values) {
  const int lane = threadIdx.x % 32;
#if ATB_BYTES == 4
  // Words t and t + 4 stand for keys 2t and 2t + 1, whose weights this lane has.
#pragma unroll
  for (int j = 0; j < kKeys / 8; ++j) {
    const unsigned a[4] = {to_tf32(weights[j][0]), to_tf32(weights[j][2]), to_tf32(weights[j][1]),
                           to_tf32(weights[j][3])};
    const unsigned* const b = values + (8 * j + 2 * (lane % 4)) * kStride + lane / 4;
#pragma unroll
    for (int d = 0; d < kHeadSize / 8; ++d) mma(sums[d], a, b[8 * d], b[8 * d + kStride]);
  }
#else
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) {
    unsigned a[kParts][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float low = weights[2 * j + i / 2][i % 2 * 2], high = weights[2 * j + i / 2][i % 2 * 2 + 1];
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        a[part][i] = pack(low, high);
        low -= widen((unsigned short)a[part][i]);
        high -= widen((unsigned short)(a[part][i] >> 16));
      }
    }
#pragma unroll
    for (int d = 0; d < kHeadSize / 8; ++d) {
      unsigned b0, b1;
      load_columns(b0, b1, values + (16 * j + lane % 16) * kStride + 4 * d);
#pragma unroll
      for (int part = 0; part < kParts; ++part) mma(sums[d], a[part], b0, b1);
    }
  }
#endif
}

extern "C" __global__ void __launch_bounds__(kWorkers) atb_kernel(
    char* q, char* k, char* v, char* offsets, char* kv_offsets, char* y, char* fault,
    Long sequences, Long tokens, Long keys, Long heads, Long kv_heads, Long causal, Long padded,
    Long q_sequence, Long q_row, Long q_head, Long k_sequence, Long k_row, Long k_head,
    Long v_sequence, Long v_row, Long v_head, Long check, Long kv_check, float scale) {
  __shared__ Words key_block[kKeys * kStride / 4];
  __shared__ Words value_block[kKeys * kStride / 4];
  if (blockIdx.x == 0) {
    check_offsets((int*)offsets, sequences, tokens, check, (Fault*)fault);
    check_offsets((int*)kv_offsets, sequences, keys, kv_check, (Fault*)fault);
  }

  // The tiles of sequence s are numbered from begin / kQueries + s, which leaves room for all.
  const int head = blockIdx.x % (int)heads, tile = blockIdx.x / (int)heads;
  int s = 0;
  for (int end = sequences; end - s > 1;) {
    const int middle = s + (end - s) / 2;
    const bool later = begin_of((int*)offsets, middle, sequences, tokens) / kQueries + middle <= tile;
    if (later) s = middle; else end = middle;
  }
  const Span queries = span_of((int*)offsets, s, sequences, tokens);
  const Span cached = span_of((int*)kv_offsets, s, sequences, keys);
  const int own_tile = tile - queries.begin / kQueries - s;
  if (own_tile < 0 || (Long)own_tile * kQueries >= queries.length) return;
  const int first = own_tile * kQueries;
  const int kv_head = head / ((int)heads / (int)kv_heads);
  q += ATB_BYTES * ((padded ? s * q_sequence : queries.begin * q_row) + head * q_head);
  k += ATB_BYTES * ((padded ? s * k_sequence : cached.begin * k_row) + kv_head * k_head);
  v += ATB_BYTES * ((padded ? s * v_sequence : cached.begin * v_row) + kv_head * v_head);

  // This lane's two queries are `query` and query + 8. Query i sees the keys before i + lead.
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int query = first + threadIdx.x / 32 * 16 + g;
  const int lead = causal ? cached.length - queries.length + 1 : cached.length;
  const int needed = lesser(cached.length, first + kQueries - 1 + lead);
  unsigned own[kWords / 8][4];
#pragma unroll
  for (int w = 0; w < kWords / 8; ++w) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lesser(query + i % 2 * 8, queries.length - 1);
      own[w][i] = operand(word_at(q + ATB_BYTES * row * q_row + 4 * (8 * w + t + i / 2 * 4)));
    }
  }

  const float none = __uint_as_float(0xff800000u);
  float sums[kHeadSize / 8][4] = {};
  float highest[2] = {none, none}, totals[2] = {};
  for (int key = 0; key < needed; key += kKeys) {
    __syncthreads();
    stage(key_block, k + ATB_BYTES * k_row * key, ATB_BYTES * k_row, needed - key);
    stage(value_block, v + ATB_BYTES * v_row * key, ATB_BYTES * v_row, needed - key);
    __syncthreads();

    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int j = 0; j < kKeys / 8; ++j) {
      const unsigned* const b = (const unsigned*)key_block + (8 * j + g) * kStride + t;
#pragma unroll
      for (int w = 0; w < kWords / 8; ++w) mma(scores[j], own[w], b[8 * w], b[8 * w + 4]);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int visible = lesser(cached.length, query + 8 * r + lead) - key;
      float top = highest[r];
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        score = i / 2 * 8 + 2 * t + i % 2 < visible ? score * scale : none;
        top = fmaxf(top, score);
      }
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
      const float shift = top == none ? 0.0f : top;
      const float shrink = expf(highest[r] - shift);
      highest[r] = top;
      totals[r] *= shrink;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        score = expf(score - shift);
        totals[r] += score;
      }
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; ++i) sums[i / 2][2 * r + i % 2] *= shrink;
    }
    add_values(sums, scores, (const unsigned*)value_block);
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    float total = totals[r] + __shfl_xor_sync(~0u, totals[r], 1);
    total += __shfl_xor_sync(~0u, total, 2);
    const float factor = 1.0f / total;
    if (query + 8 * r < queries.length) {
      char* const row = y + ATB_BYTES * kHeadSize * ((queries.begin + query + 8 * r) * heads + head);
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; ++i) {
        store(row + ATB_BYTES * (i / 2 * 8 + 2 * t + i % 2),
              total == 0.0f ? 0.0f : sums[i / 2][2 * r + i % 2] * factor);
      }
    }
  }
}
)cuda";

}  // namespace

std::string tensor_core_attention_source(DataType type, std::int64_t head_size, int parts) {
  const bool wide = type == DataType::kF32;
  return core::cat("#define ATB_BYTES ", size_of(type),                        //
                   "\n#define ATB_TYPE \"", wide ? "tf32" : to_string(type),   //
                   "\"\n#define ATB_SHAPE \"", wide ? "m16n8k8" : "m16n8k16",  //
                   "\"\nconstexpr int kHeadSize = ", head_size, ", kParts = ", parts,
                   ", kWorkers = ", kTensorCoreWorkers, ", kQueries = ", kTensorCoreQueries, ";\n",
                   kInstructions, kKernel);
}

}  // namespace atb::ops::device
