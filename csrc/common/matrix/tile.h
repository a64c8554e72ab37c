// The tile layer: matrix products of 16-bit values, written once for every family of GPU.
//
// A wave holds tiles of kTileRows x kTileWidth, 8 elements to a lane: an Accumulator in float, a Fragment in 16 bits.
// Both have one layout, so a product, once rounded, is the left side of the next with no data moved. Element e lies in
// row lane_row(row_slot(e)) and column lane_column() + column_offset(e). Right sides are read from a SharedTile, which
// the block fills with a TileCopy. A Left and a Right are the two sides in the form that multiply_add() takes.
// nvidia.h defines all of these, as does amd.h with one of mfma.h, wmma.h and dot.h. products.h builds on them.
#pragma once

#include "common/lanes.h"
#include "common/matrix/family.h"
#include "common/memory.h"

namespace rocmbuild::matrix {

constexpr int kTileRows = 16;
constexpr int kTileWidth = kWaveSize / 2;
constexpr int kLaneElements = 8;

// Eight 16-bit values: 16 bytes of a row in memory, or one lane's share of a tile.
struct alignas(16) Fragment {
#if defined(__HIP__)
  uint32_t __attribute__((ext_vector_type(4))) words;  // An array that is only ever copied would be left in scratch.
#else
  uint32_t words[4];
#endif
};

// Rows in global memory. A copy repeats the last row and the last 8 columns to fill a larger tile, so it needs no
// branch, and what it adds is finite if the data is. The caller masks those rows, and meets those columns with zeros.
struct Source {
  const void* data;
  uint32_t row_bytes;  // Times the rows of a tile, this must fit in 32 bits.
  int rows;
  int columns;  // A multiple of 8.

  DEVICE const Fragment* chunk(int row, int index) const {
    const uint32_t offset = min(row * row_bytes, (rows - 1) * row_bytes) + min(16 * index, 2 * columns - 16);
    return reinterpret_cast<const Fragment*>(static_cast<const char*>(data) + offset);
  }
};

// Deals a grid of Rows x Chunks out to a block, so that neighbouring lanes get neighbouring chunks of a row.
// Calls body(turn, row, chunk) for each of this thread's.
template <int Rows, int Chunks, int Threads, typename Body>
DEVICE void deal_chunks(unsigned thread, Body body) {
  constexpr int kRun = Chunks % 8 == 0 ? 8 : 4, kRuns = Rows * Chunks / kRun, kRunsAtOnce = Threads / kRun;
  static_assert(Chunks % kRun == 0 && (Rows % kRunsAtOnce == 0 || kRunsAtOnce % Rows == 0));
  const unsigned run = thread / kRun % kRunsAtOnce;
#pragma unroll
  for (int first = 0; first < kRuns; first += kRunsAtOnce) {
    if (first + kRunsAtOnce > kRuns && first + run >= kRuns) break;
    body(first / kRunsAtOnce, run % Rows + first % Rows, (run / Rows + first / Rows) * kRun + thread % kRun);
  }
}

}  // namespace rocmbuild::matrix

#if !defined(__HIP__)
#include "common/matrix/nvidia.h"
#elif defined(MATRIX_MFMA)
#include "common/matrix/mfma.h"
#elif defined(MATRIX_WMMA)
#include "common/matrix/wmma.h"
#else
#include "common/matrix/dot.h"
#endif
