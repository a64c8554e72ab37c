// Moves between the lanes of a wave: DPP and permlane on AMD, shuffles on NVIDIA.
//
// Every lane of the wave must make the call, blocks must be one-dimensional, and values are 32 bits wide.
#pragma once

#include "common/vendor.h"

namespace rocmbuild {

DEVICE int lane_index() { return threadIdx.x % kWaveSize; }

// Tells the compiler that all lanes hold the same value, so that AMD keeps what follows from it in scalar registers.
DEVICE int uniform(int value) {
#if defined(__HIP__)
  return __builtin_amdgcn_readfirstlane(value);
#else
  return value;
#endif
}

DEVICE int wave_index() { return uniform(threadIdx.x / kWaveSize); }

#if defined(__HIP__)

// DPP controls. A row is 16 lanes.
constexpr int kQuadXor1 = 0xB1, kQuadXor2 = 0x4E, kQuadXor3 = 0x1B;
constexpr int kRowShiftLeft = 0x100, kRowShiftRight = 0x110, kRowRotate = 0x120, kHalfRowMirror = 0x141;
constexpr int kWaveShiftLeft = 0x130, kWaveShiftRight = 0x138;  // gfx9 only.
constexpr int kRowXor = 0x160;                                  // RDNA only.

// A lane that has no source, or whose row is not in RowMask, gets `fill`.
template <int Control, int RowMask = 0xF, typename T>
DEVICE T dpp(T value, T fill) {
  return bit_cast<T>(
      __builtin_amdgcn_update_dpp(bit_cast<int>(fill), bit_cast<int>(value), Control, RowMask, 0xF, false));
}

// For controls that give every lane a source. This form folds into the instruction that uses the result.
template <int Control, typename T>
DEVICE T dpp(T value) {
  return bit_cast<T>(__builtin_amdgcn_update_dpp(0, bit_cast<int>(value), Control, 0xF, 0xF, true));
}

#else
constexpr unsigned kAllLanes = 0xffffffffu;
#endif

// The value in lane `source`, which may differ from lane to lane.
template <typename T>
DEVICE T shuffle(T value, int source) {
#if defined(__HIP__)
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * source, bit_cast<int>(value)));
#else
  return __shfl_sync(kAllLanes, value, source);
#endif
}

// The value in lane `source`, which all lanes must agree on.
template <typename T>
DEVICE T broadcast(T value, int source) {
#if defined(__HIP__)
  return bit_cast<T>(__builtin_amdgcn_readlane(bit_cast<int>(value), source));
#else
  return __shfl_sync(kAllLanes, value, source);
#endif
}

// The value in lane (own ^ Mask), for a power of two.
template <int Mask, typename T>
DEVICE T shuffle_xor(T value) {
  static_assert((Mask & (Mask - 1)) == 0, "Mask must be a power of two");
#if defined(GPU_NVIDIA)
  return __shfl_xor_sync(kAllLanes, value, Mask);
#elif defined(GPU_RDNA)
  if constexpr (Mask < 16) {
    return dpp<kRowXor + Mask>(value);
  } else {
    const unsigned bits = bit_cast<unsigned>(value);
    return bit_cast<T>(__builtin_amdgcn_permlanex16(bits, bits, 0x76543210u, 0xfedcba98u, false, true));
  }
#elif defined(GPU_GFX9)
  if constexpr (Mask == 1) return dpp<kQuadXor1>(value);
  if constexpr (Mask == 2) return dpp<kQuadXor2>(value);
  if constexpr (Mask == 4) return dpp<kQuadXor3>(dpp<kHalfRowMirror>(value));
  if constexpr (Mask == 8) return dpp<kRowRotate + 8>(value);
  return shuffle(value, lane_index() ^ Mask);
#else
  return value;
#endif
}

// The value in the lane before; the first lane gets its own `fill`.
template <typename T>
DEVICE T from_previous_lane(T value, T fill) {
#if defined(GPU_NVIDIA)
  const T moved = __shfl_up_sync(kAllLanes, value, 1);
  return lane_index() == 0 ? fill : moved;
#elif defined(GPU_RDNA)
  const T across_rows = broadcast(value, 15);
  return dpp<kRowShiftRight + 1>(value, lane_index() == 16 ? across_rows : fill);
#elif defined(GPU_GFX9)
  return dpp<kWaveShiftRight>(value, fill);
#else
  return fill;
#endif
}

// The value in the lane after; the last lane gets its own `fill`.
template <typename T>
DEVICE T from_next_lane(T value, T fill) {
#if defined(GPU_NVIDIA)
  const T moved = __shfl_down_sync(kAllLanes, value, 1);
  return lane_index() == kWaveSize - 1 ? fill : moved;
#elif defined(GPU_RDNA)
  const T across_rows = broadcast(value, 16);
  return dpp<kRowShiftLeft + 1>(value, lane_index() == 15 ? across_rows : fill);
#elif defined(GPU_GFX9)
  return dpp<kWaveShiftLeft>(value, fill);
#else
  return fill;
#endif
}

// Combines each aligned group of Width lanes; every lane of the group gets the result.
template <int Width, typename T, typename Combine>
DEVICE T reduce_lanes(T value, Combine combine) {
  if constexpr (Width > 1) {
    value = reduce_lanes<Width / 2>(value, combine);
    value = combine(value, shuffle_xor<Width / 2>(value));
  }
  return value;
}

template <int Width = kWaveSize>
DEVICE float sum_lanes(float value) {
  return reduce_lanes<Width>(value, [](float a, float b) { return a + b; });
}

}  // namespace rocmbuild
