// The tile layer on Instinct: a tile of 16 x 32 is two 16 x 16 MFMA results. Include tile.h, not this.
#pragma once

#include "common/matrix/amd.h"

namespace rocmbuild::matrix {

using Accumulator = AccumulatorOf<4>;
using Left = Fragment;
constexpr int kSweeps = 1, kReadAhead = 1;

DEVICE Left as_left(const Fragment& fragment, int /*sweep*/) { return fragment; }
DEVICE Left read_left(const Fragment* own, int /*sweep*/) { return *own; }

// A lane gets results 4c to 4c + 3 of each MFMA. Reading rows in this order makes them columns 8c to 8c + 7.
struct Right {
  Fragment halves[2];

  Right() = default;
  DEVICE Right(const Square& square) {
    const int row = lane_row(0) / 4 * 8 + lane_row(0) % 4;
    halves[0] = square.read(row, lane_chunk());
    halves[1] = square.shifted(4, 0).read(row, lane_chunk());
  }
};

// The i-th run of N elements in a fragment.
template <typename Element, int N>
DEVICE Vector<Element, N> part(const Fragment& fragment, int i) {
  struct Parts {
    Vector<Element, N> parts[kLaneElements / N];
  };
  return bit_cast<Parts>(fragment).parts[i];
}

// 16 x 16 x 32, in as few instructions as the target has. Any order of k is right when both sides share it.
template <typename T>
DEVICE Vector<float, 4> mfma(const Fragment& a, const Fragment& b, Vector<float, 4> sum) {
#if defined(__gfx950__)
  if constexpr (std::is_same_v<T, Half>) {
    return __builtin_amdgcn_mfma_f32_16x16x32_f16(part<_Float16, 8>(a, 0), part<_Float16, 8>(b, 0), sum, 0, 0, 0);
  } else {
    return __builtin_amdgcn_mfma_f32_16x16x32_bf16(part<__bf16, 8>(a, 0), part<__bf16, 8>(b, 0), sum, 0, 0, 0);
  }
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if constexpr (std::is_same_v<T, Half>) {
      sum = __builtin_amdgcn_mfma_f32_16x16x16f16(part<_Float16, 4>(a, i), part<_Float16, 4>(b, i), sum, 0, 0, 0);
    } else {
#if defined(__gfx908__)
      sum = __builtin_amdgcn_mfma_f32_16x16x8bf16(part<short, 2>(a, 2 * i), part<short, 2>(b, 2 * i), sum, 0, 0, 0);
      sum = __builtin_amdgcn_mfma_f32_16x16x8bf16(part<short, 2>(a, 2 * i + 1), part<short, 2>(b, 2 * i + 1), sum, 0, 0,
                                                  0);
#else
      sum = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(part<short, 4>(a, i), part<short, 4>(b, i), sum, 0, 0, 0);
#endif
    }
  }
  return sum;
#endif
}

template <typename T>
DEVICE void multiply_add(Accumulator& sums, const Left& left, const Right& right) {
  sums.parts[0] = mfma<T>(right.halves[0], left, sums.parts[0]);
  sums.parts[1] = mfma<T>(right.halves[1], left, sums.parts[1]);
}

}  // namespace rocmbuild::matrix
