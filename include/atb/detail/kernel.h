/* What the C that atb generates includes. It needs GCC or Clang, and the flags that its first lines
 * give. This header may change in any version. */
#ifndef ATB_DETAIL_KERNEL_H_
#define ATB_DETAIL_KERNEL_H_

#include <atb/detail/kernel_math.h>
#include <atb/plugin.h>
#include <stdio.h>
#include <string.h>

/* Before a loop whose iterations are independent. */
#define ATB_VECTOR _Pragma("omp simd")
#define ATB_UNROLLED _Pragma("GCC unroll 64")

/* Returns from the function if a call fails. */
#define ATB_TRY(result)                      \
  do {                                       \
    const int32_t atb_code = (result);       \
    if (atb_code != ATB_OK) return atb_code; \
  } while (0)

/* Merges into `into` the `term` that the statements set for each i. The order is that of atb's own
 * reductions: blocks of 2048 terms, each in 32 partial results that are then folded in halves. */
#define ATB_REDUCE(T, merge, identity, into, i, begin, end, step, ...)                            \
  for (int64_t atb_first = (begin), atb_left = atb_count(atb_first, end, step); atb_left > 0;) {  \
    T atb_parts[32];                                                                              \
    for (int atb_k = 0; atb_k < 32; ++atb_k) atb_parts[atb_k] = (identity);                       \
    int64_t atb_block = atb_min(atb_left, 2048);                                                  \
    atb_left -= atb_block;                                                                        \
    for (; atb_block >= 32; atb_block -= 32, atb_first += 32 * (int64_t)(step)) {                 \
      ATB_TERMS(T, merge, i, step, 32, __VA_ARGS__)                                               \
    }                                                                                             \
    if (atb_block > 0) ATB_TERMS(T, merge, i, step, atb_block, __VA_ARGS__)                       \
    ATB_FOLD(merge, 16)                                                                           \
    ATB_FOLD(merge, 8)                                                                            \
    ATB_FOLD(merge, 4) ATB_FOLD(merge, 2)(into) = merge(into, merge(atb_parts[0], atb_parts[1])); \
  }

/* Where floats load under a mask, their tail is whole vectors too, and no scalar store stalls the
 * fold. */
#ifdef __AVX2__
#define ATB_LANES_FOR(count) 32
#else
#define ATB_LANES_FOR(count) (int)(count)
#endif

#define ATB_TERMS(T, merge, i, step, count, ...)                          \
  ATB_VECTOR for (int atb_k = 0; atb_k < ATB_LANES_FOR(count); ++atb_k) { \
    T atb_part = atb_parts[atb_k];                                        \
    if (atb_k < (int)(count)) {                                           \
      const int64_t i = atb_first + atb_k * (int64_t)(step);              \
      T term;                                                             \
      __VA_ARGS__                                                         \
      atb_part = merge(atb_part, term);                                   \
      (void)i;                                                            \
    }                                                                     \
    atb_parts[atb_k] = atb_part;                                          \
  }

#define ATB_FOLD(merge, half)                                              \
  ATB_VECTOR for (int atb_k = 0; atb_k < (half); ++atb_k) {                \
    atb_parts[atb_k] = merge(atb_parts[atb_k], atb_parts[atb_k + (half)]); \
  }

/* Fails unless 0 <= least and greatest < size. `what` is like "axis 1 of 'x'". */
ATB_INLINE int32_t atb_check(const AtbCall* call, __int128 least, __int128 greatest, int64_t size,
                             const char* what) {
  if (__builtin_expect(least >= 0 && greatest < size, 1)) return ATB_OK;
  const int64_t outside = least < INT64_MIN      ? INT64_MIN
                          : least < 0            ? (int64_t)least
                          : greatest > INT64_MAX ? INT64_MAX
                                                 : (int64_t)greatest;
  char message[512];
  snprintf(message, sizeof message, "index %lld is out of bounds for %s, whose size is %lld",
           (long long)outside, what, (long long)size);
  return call->host->fail(call, ATB_ERROR_OUT_OF_RANGE, message);
}

/* Shapes. "..." stands for all axes of a tensor but its last `fixed`. */

/* Axis -1 is the last. */
ATB_INLINE int64_t atb_axis(const AtbTensor* tensor, int axis) {
  return tensor->rank + axis < 0 ? 0 : tensor->shape[tensor->rank + axis];
}

ATB_INLINE int64_t atb_leading(const AtbTensor* tensor, int fixed) {
  int64_t size = 1;
  for (int axis = 0; axis < tensor->rank - fixed; ++axis) size *= tensor->shape[axis];
  return size;
}

/* Gives `tensor` the "..." of `like`, unless that is null, and then `count` sizes. */
ATB_INLINE int32_t atb_shape(const AtbCall* call, AtbTensor* tensor, const AtbTensor* like,
                             int fixed, int count, const int64_t* sizes) {
  const int leading = like == NULL || like->rank < fixed ? 0 : like->rank - fixed;
  if (leading + count > ATB_MAX_RANK) {
    return call->host->fail(call, ATB_ERROR_LIMIT_EXCEEDED, "a shape would have more than 8 axes");
  }
  tensor->rank = leading + count;
  for (int axis = 0; axis < tensor->rank; ++axis) {
    tensor->shape[axis] = axis < leading ? like->shape[axis] : sizes[axis - leading];
  }
  return ATB_OK;
}

/* Fails with `message` unless `tensor` has the shape that atb_shape would give. */
ATB_INLINE int32_t atb_expect(const AtbCall* call, const AtbTensor* tensor, const AtbTensor* like,
                              int fixed, int count, const int64_t* sizes, const char* message) {
  AtbTensor wanted;
  ATB_TRY(atb_shape(call, &wanted, like, fixed, count, sizes));
  if (wanted.rank == tensor->rank &&
      memcmp(wanted.shape, tensor->shape, (size_t)wanted.rank * sizeof(int64_t)) == 0) {
    return ATB_OK;
  }
  return call->host->fail(call, ATB_ERROR_INVALID_ARGUMENT, message);
}

#define ATB_MOST_BYTES (INT64_C(1) << 47)

/* What a local array takes in whole cache lines, or more than ATB_MOST_BYTES if it cannot exist. */
ATB_INLINE int64_t atb_bytes(int64_t element, int count, const int64_t* sizes) {
  __int128 bytes = element;
  for (int axis = 0; axis < count; ++axis) {
    bytes *= sizes[axis];
    if (bytes < 0 || bytes > ATB_MOST_BYTES) return ATB_MOST_BYTES + 1;
  }
  return (int64_t)(bytes + 63) / 64 * 64;
}

/* Why this CPU cannot run the code, or null. */
ATB_INLINE const char* atb_cpu_error(void) {
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw")) {
    return "it was compiled for AVX-512, which this CPU lacks";
  }
#endif
#ifdef __AVX2__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return "it was compiled for AVX2, which this CPU lacks";
  }
#endif
  return NULL;
}

#endif /* ATB_DETAIL_KERNEL_H_ */
