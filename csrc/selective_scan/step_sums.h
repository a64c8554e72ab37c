// Sums dB and dC over channels: across the lanes of a wave, then across the block, then with one atomic per block.
#pragma once

#include "selective_scan/rows.h"

#ifndef BWD_BATCH
#define BWD_BATCH (kNeedsAlignment ? 8 : 2)
#endif

namespace rocmbuild::scan {

DEVICE void atomic_add(float* to, float value) {
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(__GFX11__) || defined(__GFX12__)
  unsafeAtomicAdd(to, value);  // Safe in the coarse-grained memory that torch allocates.
#else
  atomicAdd(to, value);
#endif
}

// Lives in shared memory. One state's dB and dC for one chunk make a record, in the order that suits the lanes.
template <typename K>
class StepSums {
 public:
  static constexpr int kRecord = 2 * kTeam * K::kFloats;
  static constexpr int kBatch = K::kComplex ? 1 : BWD_BATCH;  // States between barriers.

  // Where a record holds float `index` of dB (side 0) or dC (side 1).
  static DEVICE int position(int side, int index) {
    const int rank = index / K::kFloats, row = index % K::kFloats / kKept, kept = index % kKept;
    return (kept / kWidth * kLanes + row * kRow + 2 * rank + side) * kWidth + kept % kWidth;
  }

  // Takes the lane's dB, followed by its dC, for state n of the tile.
  DEVICE void add(int n, float (&values)[2 * K::kFloats]) {
    fold<1, K::kFloats>(values);
    if constexpr (kLanes == 64) fold<32, 2 * kKept>(values);
    if constexpr (kLanes >= 32) fold<16, kKept>(values);
    float* record = records_[n % (2 * kBatch)][threadIdx.x / kLanes];
#pragma unroll
    for (int i = 0; i < kKept; i += kWidth) {
      Packed<float, kWidth>::pack(values + i).store(record + i * kLanes + threadIdx.x % kLanes * kWidth);
    }
  }

  // Adds the records of states [first, first + count) to global memory, where those of one tile follow `to`.
  // The next batch uses the other half of the buffer, so one barrier is enough.
  DEVICE void flush(int first, int count, float* to) const {
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < ceil_div(kBatch * kRecord, K::kThreads); ++pass) {
      const unsigned index = pass * K::kThreads + threadIdx.x % K::kThreads;
      if (index >= count * kRecord) continue;
      const auto& records = records_[first % (2 * kBatch) + index / kRecord];
      float sum = records[0][index % kRecord];
#pragma unroll
      for (int i = 1; i < kSources; ++i) sum += records[i][index % kRecord];
      atomic_add(to + first * kRecord + index, sum);
    }
  }

 private:
  static constexpr int kLanes = kWaveSize;
  static constexpr int kSources = K::kThreads / kLanes;
  static constexpr int kKept = kRecord / kLanes;
  static constexpr int kWidth = kKept < 4 ? kKept : 4;

  alignas(16) float records_[2 * kBatch][kSources][kRecord];
};

}  // namespace rocmbuild::scan
