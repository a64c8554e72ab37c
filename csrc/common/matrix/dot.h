// The tile layer with no matrix unit: packed dot products for fp16, fused multiply-adds for bf16. Include tile.h.
#pragma once

#include "common/matrix/amd.h"

namespace rocmbuild::matrix {

struct Accumulator {
  float values[kLaneElements];
  DEVICE float& operator[](int e) { return values[e]; }
  DEVICE float operator[](int e) const { return values[e]; }
};

using Left = WholeRow;
using Right = Square;  // Read as it is used. Sixteen lanes want each address, and LDS broadcasts it.

DEVICE Left as_left(const Fragment& fragment) { return gather_row(fragment); }

template <typename T>
DEVICE float dot_pair(uint32_t a, uint32_t b, float sum) {
#if defined(__HIP_DEVICE_COMPILE__) && __has_builtin(__builtin_amdgcn_fdot2)
  if constexpr (std::is_same_v<T, Half>) {
    return __builtin_amdgcn_fdot2(bit_cast<Vector<_Float16, 2>>(a), bit_cast<Vector<_Float16, 2>>(b), sum, false);
  }
#endif
  float a_low, a_high, b_low, b_high;
  unpack_pair<T>(a, a_low, a_high);
  unpack_pair<T>(b, b_low, b_high);
  return fmaf(a_high, b_high, fmaf(a_low, b_low, sum));
}

template <typename T>
DEVICE void multiply_add(Accumulator& sums, const Left& left, const Right& right) {
#pragma unroll
  for (int chunk = 0; chunk < kTileChunks; ++chunk) {
#pragma unroll
    for (int e = 0; e < kLaneElements; ++e) {
      const Fragment column = right.read(lane_column() + e, chunk);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[e] = dot_pair<T>(left.chunks[chunk].words[i], column.words[i], sums[e]);
    }
    // Left to itself the scheduler issues every read first, and spills them.
    __builtin_amdgcn_sched_barrier(0);
  }
}

}  // namespace rocmbuild::matrix
