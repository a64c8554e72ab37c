// Rows of one chunk in shared memory, and the way that B and C take there: widened once for all a block's channels.
#pragma once

#include "selective_scan/tile.h"

namespace rocmbuild::scan {

// Floats, with padding that keeps both a team's strips and the same steps of neighbouring rows in different banks.
template <int Size>
class Row {
 public:
  // `first` is a multiple of Count, which is a power of two up to 32.
  template <int Count>
  DEVICE void read(int first, float (&values)[Count]) const {
    Packed<float, Count>::load(at(first)).unpack(values);
  }

  template <int Count>
  DEVICE void read(int first, Complex (&values)[Count]) const {
    float parts[2 * Count];
    read(2 * first, parts);
#pragma unroll
    for (int i = 0; i < Count; ++i) get(parts, i, values[i]);
  }

  template <int Count>
  DEVICE void write(int first, const float* values) {
    Packed<float, Count>::pack(values).store(const_cast<float*>(at(first)));
  }

 private:
  DEVICE const float* at(unsigned index) const { return floats_ + index + index / 32 * 4; }

  alignas(16) float floats_[(Size + Size / 8) | 4];
};

// One tile of B or C.
template <typename K>
using Coefficients = Row<K::kLanes * K::kFloats>[kTileStates];

// A thread's share of Count such tiles, on its way from global memory. States that do not exist get zeros.
template <typename K, int Count>
class CoefficientLoader {
 public:
  DEVICE void fetch(const Problem& p, const Place<K>& place, const View<4>& first, const View<4>& second, int start,
                    int base) {
    using T = typename K::Element;
    constexpr int kScale = kParts<typename K::Number>;
    const int step = place.step(start);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int state = opaque(base + row(pass) % kTileStates);
      const T* from = row(pass) < kTileStates ? first.at<T>(place.batch, place.group, state)
                                              : second.at<T>(place.batch, place.group, state);
      const bool exists = row(pass) < kRows && state < p.states && start >= place.begin;
      strips_[pass].fetch(from + kScale * step, exists ? kScale * (place.end - step) : 0);
    }
  }

  DEVICE void stage(Coefficients<K>* tiles) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row(pass) >= kRows) continue;
      float parts[K::kFloats];
      strips_[pass].unpack(parts);
      tiles[row(pass) / kTileStates][row(pass) % kTileStates].template write<K::kFloats>(K::rank() * K::kFloats, parts);
    }
  }

 private:
  static constexpr int kRows = Count * kTileStates;
  static constexpr int kPasses = ceil_div(kRows, K::kChannels);

  // The remainder changes nothing, but lets the compiler see which tensor each pass reads.
  static DEVICE int row(int pass) { return pass * K::kChannels + unsigned(K::team()) % K::kChannels; }

  Strip<typename K::Element, K::kFloats, K::kAligned> strips_[kPasses];
};

}  // namespace rocmbuild::scan
