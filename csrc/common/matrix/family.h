// Which implementation of the tile layer a GPU gets: a constant in device code, and a query on the host.
#pragma once

#include "common/launch.h"

namespace rocmbuild::matrix {

enum class Family {
  kMfma,     // gfx908, gfx90a, gfx942, gfx950
  kWmma,     // gfx11, gfx12
  kDot64,    // Vega
  kDot32,    // gfx10
  kMmaSync,  // NVIDIA, from Ampere on
};

#if !defined(__HIP__)
constexpr Family kFamily = Family::kMmaSync;
#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx940__) || defined(__gfx941__) || \
    defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define MATRIX_MFMA 1
constexpr Family kFamily = Family::kMfma;
#elif defined(__GFX11__) || defined(__GFX12__)
#define MATRIX_WMMA 1
constexpr Family kFamily = Family::kWmma;
#else  // HIP's host pass lands here too. It must parse the kernels, but may use nothing that follows from kFamily.
constexpr Family kFamily = kWaveSize == 64 ? Family::kDot64 : Family::kDot32;
#endif

// The family whose code the current device runs.
inline Family current_family([[maybe_unused]] Launcher& launcher) {
#if defined(__HIP__)
  int device = 0;
  hipDeviceProp_t properties;
  if (hipGetDevice(&device) != hipSuccess || hipGetDeviceProperties(&properties, device) != hipSuccess) {
    launcher.fail("the GPU's properties could not be read");
    return Family::kDot32;
  }
  const char* number = properties.gcnArchName + sizeof("gfx") - 1;
  if (number[0] != '9') return number[1] == '0' ? Family::kDot32 : Family::kWmma;
  return number[1] != '0' || number[2] == '8' || number[2] == 'a' ? Family::kMfma : Family::kDot64;
#else
  return kFamily;
#endif
}

}  // namespace rocmbuild::matrix
