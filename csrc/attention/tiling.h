// How each kernel is cut up on each family, to fit its registers and shared memory.
#pragma once

#include "attention/problem.h"
#include "common/matrix/products.h"

namespace rocmbuild::attention {

using namespace matrix;

// A block keeps a set of rows, and steps through the columns of their scores. Rows are queries and columns are keys,
// but for kKeyGradients, where they trade places. kDecode is the forward pass for one tile of rows, in small blocks.
enum class Pass { kForward, kDecode, kQueryGradients, kKeyGradients };

struct Tiling {
  int waves;
  int row_tiles;  // For each wave. Two halve the reads of shared memory for each product.
  int step;       // Columns of scores at a time.
  int parked;     // How much of the head size of each resident row waits in shared memory.
  int slices;     // Blocks that share a set of rows. Each computes all the scores, and its part of the head size.
  int occupancy;  // What registers must leave room for: waves on a SIMD for HIP, blocks on an SM for CUDA.

  HOST_DEVICE constexpr int rows() const { return waves * row_tiles * kTileRows; }
};

constexpr int kHeadSizes[] = {64, 96, 128, 256};

// A group for each Family, a line for each Pass, and a column for each of kHeadSizes.
constexpr Tiling kTilings[][4][4] = {
    {  // kMfma
     {{4, 2, 64, 0, 1, 2}, {4, 2, 64, 0, 1, 2}, {4, 2, 64, 0, 1, 2}, {4, 1, 32, 0, 1, 2}},              // forward
     {{1, 1, 64, 0, 1, 1}, {1, 1, 32, 0, 1, 1}, {1, 1, 32, 0, 1, 1}, {2, 1, 32, 0, 1, 1}},              // decode
     {{4, 2, 64, 0, 1, 2}, {4, 2, 32, 0, 1, 2}, {4, 2, 32, 0, 1, 2}, {8, 1, 32, 0, 1, 2}},              // dq
     {{4, 2, 32, 0, 1, 2}, {4, 1, 32, 0, 1, 2}, {8, 1, 32, 0, 1, 2}, {8, 1, 32, 0, 2, 2}}},             // dk, dv
    {  // kWmma
     {{4, 2, 32, 0, 1, 1}, {8, 1, 64, 0, 1, 1}, {8, 1, 64, 32, 1, 1}, {8, 1, 16, 128, 1, 1}},           // forward
     {{1, 1, 32, 0, 1, 1}, {1, 1, 16, 0, 1, 1}, {1, 1, 16, 64, 1, 1}, {4, 1, 16, 256, 1, 1}},           // decode
     {{8, 1, 32, 0, 1, 1}, {8, 1, 32, 0, 1, 1}, {8, 1, 32, 80, 1, 1}, {4, 1, 16, 160, 2, 1}},           // dq
     {{8, 1, 32, 0, 1, 1}, {8, 1, 32, 64, 1, 1}, {8, 1, 16, 80, 1, 1}, {4, 1, 16, 160, 4, 1}}},         // dk, dv
    {  // kDot64
     {{4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}, {4, 1, 32, 64, 1, 1}, {4, 1, 32, 0, 1, 1}},             // forward
     {{1, 1, 32, 0, 1, 1}, {1, 1, 32, 0, 1, 1}, {1, 1, 32, 0, 1, 1}, {2, 1, 32, 0, 1, 1}},              // decode
     {{4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}},              // dq
     {{4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 1, 1}, {4, 1, 32, 0, 2, 1}}},             // dk, dv
    {  // kDot32
     {{8, 1, 32, 0, 1, 1}, {8, 1, 16, 0, 1, 1}, {8, 1, 16, 0, 1, 1}, {8, 1, 16, 128, 1, 1}},            // forward
     {{1, 1, 16, 0, 1, 1}, {1, 1, 16, 0, 1, 1}, {1, 1, 16, 64, 1, 1}, {4, 1, 16, 256, 1, 1}},           // decode
     {{8, 1, 16, 0, 1, 1}, {8, 1, 16, 0, 1, 1}, {8, 1, 16, 0, 1, 1}, {4, 1, 16, 160, 2, 1}},            // dq
     {{8, 1, 16, 0, 1, 1}, {8, 1, 16, 32, 1, 1}, {4, 1, 16, 128, 1, 1}, {4, 1, 16, 160, 4, 1}}},        // dk, dv
    {  // kMmaSync
     {{4, 2, 64, 64, 1, 3}, {4, 2, 64, 64, 1, 2}, {4, 2, 64, 96, 1, 2}, {4, 1, 32, 0, 1, 2}},           // forward
     {{1, 1, 64, 0, 1, 4}, {1, 1, 32, 0, 1, 4}, {1, 1, 32, 0, 1, 4}, {1, 1, 16, 0, 1, 4}},              // decode
     {{4, 2, 64, 32, 1, 2}, {4, 2, 32, 48, 1, 2}, {4, 2, 32, 112, 1, 2}, {4, 1, 16, 128, 1, 2}},        // dq
     {{4, 2, 32, 48, 1, 2}, {4, 1, 32, 0, 1, 2}, {4, 1, 32, 16, 1, 2}, {4, 1, 16, 128, 2, 2}}},         // dk, dv
};

constexpr Tiling find_tiling(Family family, Pass pass, int head_size) {
  int size = 0;
  while (kHeadSizes[size] < head_size) ++size;
  return kTilings[int(family)][int(pass)][size];
}

// The constants of one kernel on the family that is being compiled. Options are softcap, ALiBi and dropout.
template <Pass P, int HeadSize, bool Options>
struct Shape {
  static constexpr bool kOptions = Options;
  static constexpr Pass kPass = P;
  static constexpr int kHeadSize = HeadSize;
  static constexpr Tiling kTiling = find_tiling(kFamily, P, HeadSize);
  static constexpr int kThreads = kTiling.waves * kWaveSize;
#if defined(__gfx908__)
  static constexpr int kOccupancy = 1;  // Its registers are two fixed halves, and two waves would overflow one of them.
#else
  static constexpr int kOccupancy = kTiling.occupancy;
#endif
  static constexpr int kRowTiles = kTiling.row_tiles, kRows = kTiling.rows();
  static constexpr int kStep = kTiling.step, kStepTiles = kStep / kTileWidth;
  static constexpr int kSlice = kHeadSize / kTiling.slices, kSliceTiles = kSlice / kTileWidth;
  static constexpr int kHeadTiles = kHeadSize / kTileWidth;

  using Rows = Resident<kRowTiles, kHeadTiles, kTiling.parked / kTileWidth, kThreads>;
  using Scores = Accumulator[kRowTiles][kStepTiles];
  using Sums = Accumulator[kRowTiles][kSliceTiles];
  template <bool Dotted, bool Summed>
  using Tile = SharedTile<kStep, kHeadSize, Dotted, Summed ? kSlice : 0>;

  static DEVICE int first_column() { return kSlice == kHeadSize ? 0 : blockIdx.y * kSlice; }
};

// Calls body with values of the element type, and of the smallest Shape that holds the head size. The two usual sizes
// also have a kernel without options, which has more registers to spare and longer runs of code between branches.
template <Pass P, int Size = 0, typename Body>
void with_shape(const Problem& p, Body body) {
  if constexpr (Size + 1 < sizeof(kHeadSizes) / sizeof(int)) {
    if (p.head_size > kHeadSizes[Size]) return with_shape<P, Size + 1>(p, body);
  }
  constexpr int kSize = kHeadSizes[Size];
  constexpr bool kHasPlainKernel = P != Pass::kDecode && (kSize == 64 || kSize == 128);
  with_half_type(p.q.dtype, [&](auto zero) {
    p.has_options() ? body(zero, Shape<P, kSize, true>{}) : body(zero, Shape<P, kSize, !kHasPlainKernel>{});
  });
}

}  // namespace rocmbuild::attention
