// What CUDA code expects of a warp, on waves of 32 or 64 lanes. It is included ahead of translated sources.
#pragma once

#include <hip/hip_runtime.h>

#ifdef ROCMBUILD_WARP_SIZE
#define ROCMBUILD_DEVICE_WARP_SIZE ROCMBUILD_WARP_SIZE
#else
// The host pass, for targets of both widths. It only parses kernels, so any width will do for them. Host code has
// no right answer, and calling a __device__ function there is an error.
__device__ constexpr int rocmbuild_warp_size_differs() { return 64; }
#define ROCMBUILD_DEVICE_WARP_SIZE (::rocmbuild_warp_size_differs())
#endif

#ifdef ROCMBUILD_BRIDGE_MASKS

namespace rocmbuild_bridge {

#if defined(ROCMBUILD_BRIDGE_32_LANES) || !defined(__HIP_DEVICE_COMPILE__)
// The code knows of no width but 32, so each half of a 64-lane wave acts as one CUDA warp.
constexpr int lanes = 32;
#else
constexpr int lanes = ROCMBUILD_WARP_SIZE;
#endif

// The caller's 32 bits of a mask for the whole wave.
__device__ inline unsigned own_half(unsigned long long wave) { return unsigned(wave >> (__lane_id() & 32)); }

// Where the code adapts to 64 lanes, a vote or a broadcast under a 32-bit mask may mean either width.
template <int Lanes>
__device__ inline void require_one_meaning() {
  static_assert(Lanes == 32,
                "The mask must be a 64-bit integer. A 32-bit mask covers half of this wave, and the code also uses the "
                "wave's size: pass ~0ull for the whole wave, and keep a ballot in 64 bits.");
}

template <int Lanes>
__device__ inline unsigned ballot(unsigned mask, int predicate) {
  require_one_meaning<Lanes>();
  return own_half(__ballot(predicate)) & mask;
}

}  // namespace rocmbuild_bridge

// The lanes of a wave run in step, so a shuffle needs no mask: whichever lanes reach it take part.
#define ROCMBUILD_MASKED_FUNCTIONS(Mask)                                                                   \
  template <class T>                                                                                       \
  __device__ inline T __shfl_sync(Mask, T value, int lane, int width) {                                    \
    return __shfl(value, lane, width);                                                                     \
  }                                                                                                        \
  template <class T, int Lanes = rocmbuild_bridge::lanes>                                                  \
  __device__ inline T __shfl_sync(Mask, T value, int lane) {                                               \
    rocmbuild_bridge::require_one_meaning<Lanes>();                                                        \
    return __shfl(value, lane, 32);                                                                        \
  }                                                                                                        \
  template <class T>                                                                                       \
  __device__ inline T __shfl_up_sync(Mask, T value, unsigned by, int width = rocmbuild_bridge::lanes) {    \
    return __shfl_up(value, by, width);                                                                    \
  }                                                                                                        \
  template <class T>                                                                                       \
  __device__ inline T __shfl_down_sync(Mask, T value, unsigned by, int width = rocmbuild_bridge::lanes) {  \
    return __shfl_down(value, by, width);                                                                  \
  }                                                                                                        \
  template <class T>                                                                                       \
  __device__ inline T __shfl_xor_sync(Mask, T value, int bits, int width = warpSize) {                     \
    return __shfl_xor(value, bits, width);                                                                 \
  }                                                                                                        \
  template <int Lanes = rocmbuild_bridge::lanes>                                                           \
  __device__ inline unsigned __ballot_sync(Mask mask, int predicate) {                                     \
    return rocmbuild_bridge::ballot<Lanes>(mask, predicate);                                               \
  }                                                                                                        \
  template <int Lanes = rocmbuild_bridge::lanes>                                                           \
  __device__ inline int __any_sync(Mask mask, int predicate) {                                             \
    return rocmbuild_bridge::ballot<Lanes>(mask, predicate) != 0;                                          \
  }                                                                                                        \
  template <int Lanes = rocmbuild_bridge::lanes>                                                           \
  __device__ inline int __all_sync(Mask mask, int predicate) {                                             \
    return rocmbuild_bridge::ballot<Lanes>(mask, !predicate) == 0;                                         \
  }                                                                                                        \
  __device__ inline void __syncwarp(Mask) {                                                                \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");                                                 \
    __builtin_amdgcn_wave_barrier();                                                                       \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");                                                 \
  }

ROCMBUILD_MASKED_FUNCTIONS(unsigned)
ROCMBUILD_MASKED_FUNCTIONS(int)
#undef ROCMBUILD_MASKED_FUNCTIONS

#endif  // ROCMBUILD_BRIDGE_MASKS
