// Wide loads and stores (several elements in one access, widened to float in registers), and the atomic add.
#pragma once

#include "common/numeric.h"

namespace rocmbuild {

// Elements in 16 bytes, the widest access that both vendors have.
template <typename T>
constexpr int kWide = 16 / sizeof(T);

// N elements as they lie in memory. Keep data in this form while its load is in flight: unpacking waits for it.
template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packed {
  static_assert(N * sizeof(T) % 4 == 0, "a Packed holds whole 32-bit words");
  static constexpr int kWords = N * sizeof(T) / 4;
  uint32_t words[kWords];

  // Both need an address aligned to alignof(Packed).
  static DEVICE Packed load(const T* from) { return *reinterpret_cast<const Packed*>(from); }
  DEVICE void store(T* to) const { *reinterpret_cast<Packed*>(to) = *this; }

  static DEVICE Packed pack(const float* values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(T) == 4) {
        packed.words[i] = bit_cast<uint32_t>(values[i]);
      } else {
        packed.words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
      }
    }
    return packed;
  }

  DEVICE void unpack(float* values) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(T) == 4) {
        values[i] = bit_cast<float>(words[i]);
      } else {
        unpack_pair<T>(words[i], values[2 * i], values[2 * i + 1]);
      }
    }
  }
};

HOST_DEVICE bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

DEVICE void atomic_add(float* to, float value) {
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(__GFX11__) || defined(__GFX12__)
  unsafeAtomicAdd(to, value);  // Safe in the coarse-grained memory that torch allocates.
#else
  atomicAdd(to, value);
#endif
}

}  // namespace rocmbuild
