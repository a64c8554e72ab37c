// What CUDA has and HIP lacks, in parts that gaps.py switches on. It is included ahead of translated sources.
//
// Each function is a template with a pack that is never filled, so that a version in the project or in a later HIP
// is a better match, and no redefinition.
#pragma once

#include <hip/hip_runtime.h>

#ifdef ROCMBUILD_GAP_C_HEADERS  // CUDA's runtime header brings these along
#include <assert.h>
#include <float.h>
#include <string.h>
#endif

#if defined(ROCMBUILD_GAP_GRID_CONSTANT) && !defined(__grid_constant__)
#define __grid_constant__
#endif

#if defined(ROCMBUILD_GAP_TRAP) && !defined(__trap)
template <class... None>
[[noreturn]] __device__ inline void __trap(None...) { __builtin_trap(); }
#endif

#ifdef ROCMBUILD_GAP_NANOSLEEP  // CUDA promises no more than a pause between zero and twice the time
template <class... None>
__device__ inline void __nanosleep(unsigned, None...) { __builtin_amdgcn_s_sleep(1); }
#endif

#ifdef ROCMBUILD_GAP_CACHE_HINTS  // these are hints, and mean what a plain load or store means
#define ROCMBUILD_HINTED_LOAD(name) \
  template <class T, class... None> \
  __device__ inline T name(const T* from, None...) { return *from; }
#define ROCMBUILD_HINTED_STORE(name)         \
  template <class T, class U, class... None> \
  __device__ inline void name(T* to, U value, None...) { *to = value; }
ROCMBUILD_HINTED_LOAD(__ldca)
ROCMBUILD_HINTED_LOAD(__ldcg)
ROCMBUILD_HINTED_LOAD(__ldcs)
ROCMBUILD_HINTED_LOAD(__ldlu)
ROCMBUILD_HINTED_STORE(__stcg)
ROCMBUILD_HINTED_STORE(__stcs)
ROCMBUILD_HINTED_STORE(__stwb)
#undef ROCMBUILD_HINTED_LOAD
#undef ROCMBUILD_HINTED_STORE
#endif

#ifdef ROCMBUILD_GAP_DP4A
template <class... None>
__device__ inline int __dp4a(int a, int b, int sum, None...) {
  for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(a >> bit) * (signed char)(b >> bit);
  return sum;
}
template <class... None>
__device__ inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum, None...) {
  for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * (b >> bit & 255);
  return sum;
}
#endif

#ifdef ROCMBUILD_GAP_BFLOAT16  // HIP's conversions round to nearest, without saying so in their names
#include <hip/hip_bf16.h>
template <class... None>
__host__ __device__ inline __hip_bfloat16 __float2bfloat16_rn(float x, None...) { return __float2bfloat16(x); }
template <class... None>
__host__ __device__ inline __hip_bfloat162 __floats2bfloat162_rn(float x, float y, None...) {
  return __float22bfloat162_rn(float2(x, y));
}
template <class... None>
__host__ __device__ inline __hip_bfloat162 __float2bfloat162_rn(float x, None...) {
  return __float22bfloat162_rn(float2(x, x));
}
#endif

#ifdef ROCMBUILD_GAP_KERNEL_POINTERS  // HIP takes a kernel only as a `const void*`
template <class... Parameters, class... None>
inline hipError_t hipFuncSetAttribute(void (*kernel)(Parameters...), hipFuncAttribute name, int value, None...) {
  return hipFuncSetAttribute(reinterpret_cast<const void*>(kernel), name, value);
}
template <class... Parameters, class... None>
inline hipError_t hipFuncSetCacheConfig(void (*kernel)(Parameters...), hipFuncCache_t choice, None...) {
  return hipFuncSetCacheConfig(reinterpret_cast<const void*>(kernel), choice);
}
template <class... Parameters, class... None>
inline hipError_t hipFuncGetAttributes(hipFuncAttributes* found, void (*kernel)(Parameters...), None...) {
  return hipFuncGetAttributes(found, reinterpret_cast<const void*>(kernel));
}
#endif

#ifdef ROCMBUILD_GAP_TILE_REDUCE
#include <hip/hip_cooperative_groups.h>
namespace cooperative_groups {
#define ROCMBUILD_COMBINER(name, result)                                     \
  template <class T>                                                         \
  struct name {                                                              \
    __device__ T operator()(const T& a, const T& b) const { return result; } \
  };
ROCMBUILD_COMBINER(plus, a + b)
ROCMBUILD_COMBINER(less, b < a ? b : a)  // unlike the standard library's, these two give a value
ROCMBUILD_COMBINER(greater, a < b ? b : a)
ROCMBUILD_COMBINER(bit_and, a & b)
ROCMBUILD_COMBINER(bit_or, a | b)
ROCMBUILD_COMBINER(bit_xor, a ^ b)
#undef ROCMBUILD_COMBINER

template <unsigned Lanes, class Parent, class T, class Combine>
__device__ inline T reduce(const thread_block_tile<Lanes, Parent>& tile, T value, Combine combine) {
  for (unsigned bit = Lanes / 2; bit; bit /= 2) value = combine(value, tile.shfl_xor(value, bit));
  return value;
}
}  // namespace cooperative_groups
#endif

#ifdef ROCMBUILD_GAP_TORCH_SHUFFLES  // torch's 16-bit types convert to several of the types that HIP shuffles
#include <type_traits>
namespace c10 {
struct Half;
struct BFloat16;
}
#define ROCMBUILD_SHUFFLE_BITS(name, Lane)                                                               \
  template <class T, class... None>                                                                      \
  __device__ inline auto name(T value, Lane lane, int width = warpSize, None...) ->                      \
      std::enable_if_t<__is_same(T, c10::Half) || __is_same(T, c10::BFloat16), T> {                      \
    value.x = name(int(value.x), lane, width);                                                           \
    return value;                                                                                        \
  }
ROCMBUILD_SHUFFLE_BITS(__shfl, int)
ROCMBUILD_SHUFFLE_BITS(__shfl_up, unsigned)
ROCMBUILD_SHUFFLE_BITS(__shfl_down, unsigned)
ROCMBUILD_SHUFFLE_BITS(__shfl_xor, int)
#undef ROCMBUILD_SHUFFLE_BITS
#endif
