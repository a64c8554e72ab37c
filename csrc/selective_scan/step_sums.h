// Sums dB and dC over channels: across the lanes of a wave, then across the block, then with one atomic per block.
#pragma once

#include "selective_scan/rows.h"

namespace rocmbuild::scan {

// More is faster, as far as shared memory allows.
#if defined(__HIP__)
constexpr int kStatesPerBarrier = 2;
#else
constexpr int kStatesPerBarrier = 8;
#endif

// Lives in shared memory. One state's dB and dC for one chunk make a record, in the order that suits the lanes.
template <typename K>
class StepSums {
 public:
  static constexpr int kRecord = 2 * kTeam * K::kFloats;
  static constexpr int kBatch = K::kComplex ? 1 : kStatesPerBarrier;

  // Where a record in global memory holds float `index` of dB (side 0) or dC (side 1).
  static DEVICE int position(int side, int index) {
    const int rank = index / K::kFloats, row = index % K::kFloats / kKept, kept = index % kKept;
    const int local = (kept / kWidth * kWaveSize + row * kRow + 2 * rank + side) * kWidth + kept % kWidth;
    return local % kSummed * (kRecord / kSummed) + local / kSummed;
  }

  // Takes the lane's dB, followed by its dC, for state n of the tile.
  DEVICE void add(unsigned n, float (&values)[2 * K::kFloats]) {
    fold<1, K::kFloats>(values);
    if constexpr (kWaveSize == 64) fold<32, 2 * kKept>(values);
    fold<16, kKept>(values);
    float* record = records_[n % (2 * kBatch)][threadIdx.x / kWaveSize];
#pragma unroll
    for (int i = 0; i < kKept; i += kWidth) {
      Packed<float, kWidth>::pack(values + i).store(record + i * kWaveSize + threadIdx.x % kWaveSize * kWidth);
    }
  }

  // Adds the records of states [first, first + count) to global memory, where those of one tile follow `to`.
  // The next batch uses the other half of the buffer, so one barrier is enough.
  DEVICE void flush(unsigned first, int count, float* to) const {
    __syncthreads();
    constexpr int kPieces = kRecord / kSummed, kAtOnce = K::kThreads / kPieces;
    const int own = threadIdx.x / kPieces, piece = threadIdx.x % kPieces;
    const auto* from = records_ + first % (2 * kBatch) + own;
    to += opaque((first + own) * kRecord + piece);
#pragma unroll
    for (int n = 0; n < kBatch; n += kAtOnce) {
      if (own + n < count) flush_piece(from[n], piece, to + n * kRecord);
    }
  }

 private:
  static constexpr int kSources = K::kThreads / kWaveSize;
  static constexpr int kKept = kRecord / kWaveSize;  // Floats that a lane is left with.
  static constexpr int kWidth = kKept < 4 ? kKept : 4;
  static constexpr int kShare = ceil_div(kBatch * kRecord, K::kThreads);
  static constexpr int kSummed = kShare < 4 ? kShare : 4;  // Consecutive floats that a thread adds up.

  // Spreads the sums out, so that neighbouring lanes' atomics go to neighbouring addresses.
  static DEVICE void flush_piece(const float (&sources)[kSources][kRecord], int piece, float* to) {
    float sums[kSummed], part[kSummed];
#pragma unroll
    for (int source = 0; source < kSources; ++source) {
      Packed<float, kSummed>::load(sources[source] + piece * kSummed).unpack(part);
#pragma unroll
      for (int i = 0; i < kSummed; ++i) sums[i] = source == 0 ? part[i] : sums[i] + part[i];
    }
#pragma unroll
    for (int i = 0; i < kSummed; ++i) atomic_add(to + i * (kRecord / kSummed), sums[i]);
  }

  alignas(16) float records_[2 * kBatch][kSources][kRecord];
};

}  // namespace rocmbuild::scan
