// One channel of one sequence, read and written 16 bytes at a time wherever its strides and its ends allow.
#pragma once

#include "causal_conv1d/conv.h"
#include "common/memory.h"

namespace rocmbuild::conv {

template <typename T>
using Chunk = Packed<T, kWide<T>>;

// How many elements lie between an address and the 16-byte boundary before it.
template <typename T>
DEVICE int misalignment(const T* address) {
  return reinterpret_cast<uintptr_t>(address) / sizeof(T) % kWide<T>;
}

// Drops a chunk's first element, which it returns, and appends `last`. A loop over this reaches every element without
// indexing registers, which would put them in scratch memory.
template <typename T>
DEVICE T shift(Chunk<T>& chunk, T last) {
  constexpr int kWords = Chunk<T>::kWords;
  const uint32_t first = chunk.words[0];
  if constexpr (sizeof(T) == 4) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) chunk.words[i] = i + 1 < kWords ? chunk.words[i + 1] : bit_cast<uint32_t>(last);
    return bit_cast<T>(first);
  } else {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      chunk.words[i] = chunk.words[i] >> 16 | (i + 1 < kWords ? chunk.words[i + 1] : uint32_t{last.bits}) << 16;
    }
    return T{static_cast<uint16_t>(first)};
  }
}

// What a kernel must cope with. Each kind includes those before it.
enum class Rows {
  kWhole,   // Aligned, contiguous rows of whole chunks, with zeros before them.
  kRagged,  // Any strides and length, and initial states.
  kMasked,  // Filters with fewer taps, and seq_idx.
};

// Chunks lie at multiples of kWide<T> from `start`. From `end` on the row reads as zero, as it does before time 0
// unless it is the input, which has the initial states there.
template <typename T, Rows Kind, bool Input = false>
class Row {
 public:
  DEVICE Row(const Conv& conv, const View<3>& tensor, int batch, int channel, int start, int end)
      : conv_(conv),
        data_(tensor.at<T>(batch, channel)),
        stride_(tensor.stride[2]),
        batch_(batch),
        channel_(channel),
        end_(min(end, conv.length)),
        whole_end_(Kind == Rows::kWhole || (stride_ == 1 && misalignment(data_ + start) == 0)
                       ? max(end_ - kWide<T> + 1, 0)
                       : 0) {}

  DEVICE Chunk<T> load(int time) const {
    if (is_whole(time)) return Chunk<T>::load(data_ + time);
    return Kind == Rows::kWhole ? Chunk<T>{} : gather(time);
  }

  DEVICE void store(int time, const float* values) const {
    const auto chunk = Chunk<T>::pack(values);
    if (is_whole(time)) {
      chunk.store(data_ + time);
    } else if (Kind != Rows::kWhole) {
      scatter(time, chunk);
    }
  }

 private:
  DEVICE bool is_whole(unsigned time) const { return time < whole_end_; }  // A negative time wraps, and fails.

  DEVICE Chunk<T> gather(int time) const {
    Chunk<T> chunk = {};
    const int first = Input && conv_.initial_states ? 1 - conv_.width : 0;
    if (time >= end_ || time + kWide<T> <= first) return chunk;
#pragma unroll 1
    for (int t = time; t < time + kWide<T>; ++t) shift(chunk, t >= first && t < end_ ? element(t) : T{});
    return chunk;
  }

  DEVICE void scatter(int time, Chunk<T> chunk) const {
#pragma unroll 1
    for (int t = time; t < min(time + kWide<T>, end_); ++t) {
      const T value = shift(chunk, T{});
      if (t >= 0) data_[t * stride_] = value;
    }
  }

  DEVICE T element(int time) const {
    if (Input && time < 0) return *conv_.initial_states.at<T>(batch_, channel_, time + conv_.width - 1);
    return data_[time * stride_];
  }

  const Conv& conv_;
  T* data_;
  int64_t stride_;
  int batch_, channel_;
  int end_;
  unsigned whole_end_;  // Chunks from time 0 up to here take one wide access.
};

}  // namespace rocmbuild::conv
