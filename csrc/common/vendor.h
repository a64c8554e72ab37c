// Whether HIP or CUDA compiles this, for which family of GPU, and the few helpers that every file needs.
#pragma once

#include <stddef.h>
#include <stdint.h>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define GPU_API(name) hip##name
#else
#include <cuda_runtime.h>
#define GPU_API(name) cuda##name
#endif

// At most one of these is defined, and none in the host pass.
#if defined(__CUDA_ARCH__)
#define GPU_NVIDIA 1
#elif defined(__GFX9__)
#define GPU_GFX9 1  // Vega and Instinct: 64 lanes.
#elif defined(__HIP_DEVICE_COMPILE__)
#define GPU_RDNA 1  // Radeon since gfx10: 32 lanes.
#endif

#define DEVICE __device__ __forceinline__
#define HOST_DEVICE __host__ __device__ __forceinline__

namespace rocmbuild {

using Stream = GPU_API(Stream_t);

// For device code only. One library serves both widths, so host code asks Launcher::wave_size().
#if defined(GPU_GFX9)
constexpr int kWaveSize = 64;
#else
constexpr int kWaveSize = 32;
#endif

#if defined(ROCMBUILD_WARP_SIZE) && (defined(GPU_GFX9) || defined(GPU_RDNA))
static_assert(kWaveSize == ROCMBUILD_WARP_SIZE, "these kernels need each target's native wave size");
#endif

template <typename T>
HOST_DEVICE constexpr T ceil_div(T count, T size) {
  return (count + size - 1) / size;
}

template <typename To, typename From>
HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// Hides a value from the optimiser, so that work on it stays where it is written. Left alone, the optimiser moves
// addresses out of loops and branches and holds them in registers throughout, which costs more than computing them.
DEVICE int opaque(int value) {
#if defined(GPU_NVIDIA)
  asm volatile("" : "+r"(value));
#elif defined(__HIP_DEVICE_COMPILE__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

}  // namespace rocmbuild
