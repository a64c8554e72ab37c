// The tile layer with no matrix unit: packed dot products for fp16, fused multiply-adds for bf16. Include tile.h.
#pragma once

#include "common/matrix/amd.h"

namespace rocmbuild::matrix {

struct Accumulator {
  float values[kLaneElements];
  DEVICE float& operator[](int e) { return values[e]; }
  DEVICE float operator[](int e) const { return values[e]; }
};

// A lane needs all of its row, and takes it a chunk in each sweep. The loop also keeps the code small.
constexpr int kSweeps = kTileChunks, kReadAhead = 0;

struct Left {
  Fragment elements;
  int chunk;
};

using Right = Square;  // Read as it is used. Sixteen lanes want each address, and LDS broadcasts it.

DEVICE Left as_left(const Fragment& own, int sweep) {
  Left left{own, sweep};
#pragma unroll
  for (int i = 0; i < 4; ++i) left.elements.words[i] = shuffle<uint32_t>(own.words[i], lane_row(0) + 16 * sweep);
  return left;
}

DEVICE Left read_left(const Fragment* own, int sweep) { return {own[16 * (sweep - lane_chunk())], sweep}; }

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
  for (int e = 0; e < kLaneElements; ++e) {
    const Fragment column = right.shifted(e, 0).read(lane_column(), left.chunk);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[e] = dot_pair<T>(left.elements.words[i], column.words[i], sums[e]);
  }
#pragma unroll
  for (int e = 0; e < kLaneElements; ++e) pin(sums[e]);
  __builtin_amdgcn_sched_barrier(0);  // As keep_order(), where the products are ordinary arithmetic.
}

}  // namespace rocmbuild::matrix
