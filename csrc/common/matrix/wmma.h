// The tile layer on RDNA3 and RDNA4: a tile is one 16 x 16 x 16 WMMA. Include tile.h, not this.
#pragma once

#include "common/matrix/amd.h"

namespace rocmbuild::matrix {

using Accumulator = AccumulatorOf<8>;
constexpr int kSweeps = 1;

#if defined(__GFX11__)

// Both halves of the wave must hold all 16 elements of a row. Fragments stay at half that size until they are used.
constexpr int kOperandElements = 16, kReadAhead = 1;
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32

struct Left {
  Fragment chunks[2];
};

DEVICE Left as_left(const Fragment& own, int /*sweep*/) {
  Left left;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t word = own.words[i], other = shuffle_xor<16>(word);
    left.chunks[0].words[i] = lane_chunk() ? other : word;
    left.chunks[1].words[i] = lane_chunk() ? word : other;
  }
  return left;
}

// From a wave's fragments in LDS, the other half is a second read and costs no arithmetic.
DEVICE Left read_left(const Fragment* own, int /*sweep*/) {
  const Fragment* first = own - 16 * lane_chunk();
  return {{first[0], first[16]}};
}

// Half h of the wave gets results h, h + 2, ... Reading rows in this order makes them columns 8h to 8h + 7.
struct Right {
  Fragment elements[2];

  Right() = default;
  DEVICE Right(const Square& square) {
    const int row = lane_row(0) % 2 * 8 + lane_row(0) / 2;
    elements[0] = square.read(row, 0);
    elements[1] = square.shifted(0, 1).read(row, 0);
  }
};

#else

constexpr int kOperandElements = 8, kReadAhead = 3;
using Left = Fragment;
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12

DEVICE Left as_left(const Fragment& fragment, int /*sweep*/) { return fragment; }
DEVICE Left read_left(const Fragment* own, int /*sweep*/) { return *own; }

struct Right {
  Fragment elements;

  Right() = default;
  DEVICE Right(const Square& square) : elements(square.read(lane_row(0), lane_chunk())) {}
};

#endif

template <typename T>
DEVICE void multiply_add(Accumulator& sums, const Left& left, const Right& right) {
  if constexpr (std::is_same_v<T, Half>) {
    using Operand = Vector<_Float16, kOperandElements>;
    sums.parts[0] = WMMA(f16)(bit_cast<Operand>(right.elements), bit_cast<Operand>(left), sums.parts[0]);
  } else {
    using Operand = Vector<short, kOperandElements>;
    sums.parts[0] = WMMA(bf16)(bit_cast<Operand>(right.elements), bit_cast<Operand>(left), sums.parts[0]);
  }
  pin(sums.parts[0]);
}

#undef WMMA

}  // namespace rocmbuild::matrix
