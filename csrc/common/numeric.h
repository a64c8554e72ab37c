// The 16-bit storage types, their conversions, and the hardware's fast transcendental functions.
#pragma once

#include "common/vendor.h"

#if !defined(__HIP__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace rocmbuild {

// Storage only: all arithmetic is done in float.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

DEVICE float to_float(float value) { return value; }

DEVICE float to_float(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

DEVICE float to_float(Half value) {
#if defined(__HIP__)
  return bit_cast<_Float16>(value.bits);
#else
  return __half2float(__ushort_as_half(value.bits));
#endif
}

// Widens the two 16-bit values in a word.
template <typename T>
DEVICE void unpack_pair(uint32_t word, float& low, float& high) {
  low = to_float(T{static_cast<uint16_t>(word)});
  high = to_float(T{static_cast<uint16_t>(word >> 16)});
}

template <>
DEVICE void unpack_pair<BFloat16>(uint32_t word, float& low, float& high) {
  low = bit_cast<float>(word << 16);
  high = bit_cast<float>(word & 0xffff0000u);
}

// Rounds two floats to nearest even, into one word.
template <typename T>
DEVICE uint32_t pack_pair(float low, float high);

template <>
DEVICE uint32_t pack_pair<Half>(float low, float high) {
#if defined(__HIP__)
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return bit_cast<uint32_t>(Pair{static_cast<_Float16>(low), static_cast<_Float16>(high)});
#else
  return bit_cast<uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(low, high)));
#endif
}

template <>
DEVICE uint32_t pack_pair<BFloat16>(float low, float high) {
#if defined(__HIP__)
  using Pair = __bf16 __attribute__((ext_vector_type(2)));
  return bit_cast<uint32_t>(Pair{static_cast<__bf16>(low), static_cast<__bf16>(high)});
#else
  return bit_cast<uint32_t>(static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(low, high)));
#endif
}

template <typename T>
DEVICE T from_float(float value) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return value;
  } else {
    return T{static_cast<uint16_t>(pack_pair<T>(value, 0.0f))};
  }
}

constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;

// The next three are one instruction each, good to about one unit in the last place, and flush denormals.
DEVICE float fast_exp2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float fast_log2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_logf(x);
#else
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float fast_reciprocal(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_rcpf(x);
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(-kLog2E * x)); }

DEVICE float silu(float x) { return x * sigmoid(x); }

DEVICE float silu_derivative(float x) {
  const float gate = sigmoid(x);
  return gate * (1.0f + x * (1.0f - gate));
}

}  // namespace rocmbuild
