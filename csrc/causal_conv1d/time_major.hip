// The convolution with lanes along time. A block serves one channel; a lane holds 16 bytes of it and takes the
// inputs before those from the lane before.
//
// Spans start where the row's address is aligned, which may be a little before time 0. So rows of odd length keep
// their wide accesses, and only the two ends of a row go element by element.
#include "causal_conv1d/filter.h"
#include "common/memory.h"

namespace rocmbuild::conv {
namespace {

// Wide accesses that a lane makes to each tensor in one span.
#ifndef ROWS_F
#define ROWS_F 2
#endif
#ifndef ROWS_B
#define ROWS_B 2
#endif
constexpr int kForwardChunks = ROWS_F;
constexpr int kBackwardChunks = ROWS_B;

template <typename T>
using Chunk = Packed<T, kWide<T>>;

// How many elements lie between a row's first and the 16-byte boundary before it.
template <typename T>
DEVICE int misalignment(const T* row) {
  return reinterpret_cast<uintptr_t>(row) / sizeof(T) % kWide<T>;
}

// One channel of one sequence, read and written a chunk at a time. It reads as zero beyond its ends.
template <typename T>
class Row {
 public:
  DEVICE Row(const Conv& conv, const View<3>& tensor, int batch, int channel, int start)
      : data_(tensor.at<T>(batch, channel)),
        stride_(tensor.stride[2]),
        length_(conv.length),
        wide_(stride_ == 1 && misalignment(data_ + start) == 0) {}

  DEVICE void prepend_initial_states(const Conv& conv, int batch, int channel) {
    if (!conv.initial_states) return;
    first_ = 1 - conv.width;
    states_end_ = conv.initial_states.at<T>(batch, channel, conv.width - 1);
    states_stride_ = conv.initial_states.stride[2];
  }

  DEVICE Chunk<T> load(int time) const {
    if (is_whole(time)) return Chunk<T>::load(data_ + time);
    if (time >= length_ || time + kWide<T> <= first_) return {};
    T elements[kWide<T>] = {};
#pragma unroll
    for (int i = 0; i < kWide<T>; ++i) {
      const int t = time + i;
      if (t >= first_ && t < length_) elements[i] = *(t < 0 ? states_end_ + t * states_stride_ : data_ + t * stride_);
    }
    return bit_cast<Chunk<T>>(elements);
  }

  DEVICE void store(int time, const float* values) const {
    const auto chunk = Chunk<T>::pack(values);
    if (is_whole(time)) return chunk.store(data_ + time);
    if (time >= length_) return;
    T elements[kWide<T>];
    __builtin_memcpy(elements, &chunk, sizeof(chunk));
#pragma unroll
    for (int i = 0; i < kWide<T>; ++i) {
      if (time + i >= 0 && time + i < length_) data_[(time + i) * stride_] = elements[i];
    }
  }

 private:
  DEVICE bool is_whole(int time) const { return wide_ && time >= 0 && time + kWide<T> <= length_; }

  T* data_;
  int64_t stride_;
  int length_;
  bool wide_;
  int first_ = 0;
  const T* states_end_ = nullptr;
  int64_t states_stride_ = 0;
};

// Widens a lane's chunk into `inputs`, after the kHistory inputs before it. For the first lane those are in the last
// lane's `earlier` chunk.
template <typename T>
DEVICE void unpack_with_history(const Chunk<T>& earlier, const Chunk<T>& own, float* inputs) {
  constexpr int kHistoryWords = ceil_div<int>(kHistory * sizeof(T), 4);
  Chunk<T> before = {};
#pragma unroll
  for (int i = Chunk<T>::kWords - kHistoryWords; i < Chunk<T>::kWords; ++i) {
    before.words[i] = from_previous_lane(own.words[i], broadcast(earlier.words[i], kWaveSize - 1));
  }
  float history[kWide<T>];
  before.unpack(history);
#pragma unroll
  for (int i = 0; i < kHistory; ++i) inputs[i] = history[kWide<T> - kHistory + i];
  own.unpack(inputs + kHistory);
}

template <typename T, bool Masked>
__global__ __launch_bounds__(kWavesPerBlock* kWaveSize) void conv_forward_time_major(const Spans conv) {
  constexpr int kN = kWide<T>, kStep = kN * kWaveSize;
  const int channel = blockIdx.x;
  Filter filter;
  load_filters<1>(conv, channel, &filter);

  for_each_span(conv, [&](int batch, int start) {
    start -= conv.x.stride[2] == 1 ? misalignment(conv.x.at<T>(batch, channel)) : 0;
    const int own = start + lane_index() * kN;
    Row<T> x(conv, conv.x, batch, channel, start);
    x.prepend_initial_states(conv, batch, channel);
    const Row<T> out(conv, conv.out, batch, channel, start);

    Chunk<T> chunks[1 + kForwardChunks];
    chunks[0] = x.load(start - kN);
#pragma unroll
    for (int c = 0; c < kForwardChunks; ++c) chunks[1 + c] = x.load(own + c * kStep);

#pragma unroll
    for (int c = 0; c < kForwardChunks; ++c) {
      if (start + c * kStep >= conv.length) continue;
      float inputs[kHistory + kN], outputs[kN];
      TapMask<Masked> masks[kN];
      load_masks<kN>(conv, batch, own + c * kStep, masks);
      unpack_with_history<T>(chunks[c], chunks[1 + c], inputs);
#pragma unroll
      for (int i = 0; i < kN; ++i) outputs[i] = output(filter, inputs + i, masks[i], conv.silu);
      out.store(own + c * kStep, outputs);
    }
  });
}

// The backward pass of one channel: its filter, and the filter's gradient over the outputs that this lane has seen.
template <typename T, bool Masked>
struct Backward {
  static constexpr int kN = kWide<T>, kStep = kN * kWaveSize;

  const Spans& conv;
  Filter filter;
  Filter dfilter;

  // Sends the gradients of a chunk's outputs back to `dinputs`, which starts kHistory before the chunk. Of a chunk
  // that another span owns, only the outputs that reach back into this span are needed.
  template <bool Owned>
  DEVICE void chunk(int batch, int time, const Chunk<T>& earlier, const Chunk<T>& x, const Chunk<T>& dout,
                    float* dinputs) {
    constexpr int kOutputs = Owned ? kN : kHistory;
    float inputs[kHistory + kN], douts[kN];
    TapMask<Masked> masks[kOutputs];
    load_masks<kOutputs>(conv, batch, time, masks);
    unpack_with_history<T>(earlier, x, inputs);
    dout.unpack(douts);
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const float gradient = sum_gradient(filter, inputs + i, masks[i], conv.silu, douts[i]);
      add_to_taps(dinputs + i, filter, masks[i], gradient);
      if (Owned) add_filter_gradient(dfilter, inputs + i, masks[i], gradient);
    }
  }

  DEVICE void span(int batch, int channel, int start) {
    start -= conv.x.stride[2] == 1 ? misalignment(conv.x.at<T>(batch, channel)) : 0;
    const int own = start + lane_index() * kN;
    const int end = start + kBackwardChunks * kStep;
    Row<T> x(conv, conv.x, batch, channel, start);
    x.prepend_initial_states(conv, batch, channel);
    const Row<T> dout(conv, conv.dout, batch, channel, start), dx(conv, conv.dx, batch, channel, start);

    Chunk<T> xs[1 + kBackwardChunks], douts[kBackwardChunks];
    xs[0] = x.load(start - kN);
#pragma unroll
    for (int c = 0; c < kBackwardChunks; ++c) {
      xs[1 + c] = x.load(own + c * kStep);
      douts[c] = dout.load(own + c * kStep);
    }

    // The first lane's `later` is what the outputs after a chunk add to the last lane's last inputs.
    float later[kHistory + kN] = {};
    if (end < conv.length) chunk<false>(batch, end, xs[kBackwardChunks], x.load(end), dout.load(end), later);

#pragma unroll
    for (int c = kBackwardChunks - 1; c >= 0; --c) {
      if (start + c * kStep >= conv.length) continue;
      float dinputs[kHistory + kN] = {};
      chunk<true>(batch, own + c * kStep, xs[c], xs[1 + c], douts[c], dinputs);
#pragma unroll
      for (int i = 0; i < kHistory; ++i) {
        dinputs[kN + i] += from_next_lane(dinputs[i], broadcast(later[i], 0));
        later[i] = dinputs[i];
      }
      dx.store(own + c * kStep, dinputs + kHistory);
    }
  }
};

template <typename T, bool Masked>
__global__ __launch_bounds__(kWavesPerBlock* kWaveSize) void conv_backward_time_major(const Spans conv) {
  const int channel = blockIdx.x;
  Backward<T, Masked> backward{conv, {}, {}};
  load_filters<1>(conv, channel, &backward.filter);
  for_each_span(conv, [&](int batch, int start) { backward.span(batch, channel, start); });

  __shared__ Filter by_wave[kWavesPerBlock];
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
    const float sum = sum_lanes(backward.dfilter[i]);
    if (lane_index() == 0) by_wave[wave_index()][i] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kCoefficients) return;
  float sum = 0.0f;
  for (int wave = 0; wave < blockDim.x / kWaveSize; ++wave) sum += by_wave[wave][threadIdx.x];
  store_share(conv, channel, threadIdx.x, sum);
}

template <typename T>
void launch(void (*kernel)(Spans), int chunks, const Conv& conv, Launcher& launcher) {
  const View<3>& x = conv.x;
  const bool aligned = is_aligned(x.data, 16) && x.stride[0] % kWide<T> == 0 && x.stride[1] % kWide<T> == 0;
  const int lanes = launcher.wave_size();
  const int span_length = chunks * lanes * kWide<T>;
  const int per_sequence = conv.length == 0 ? 0 : ceil_div(conv.length + (aligned ? 0 : kWide<T> - 1), span_length);
  const int64_t spans = int64_t{conv.batch} * per_sequence;
  const int waves = spans > 0 && spans < kWavesPerBlock ? spans : kWavesPerBlock;
  launcher.launch(kernel, dim3(conv.channels, conv.parts), waves * lanes, Spans{conv, span_length, per_sequence});
}

}  // namespace

void forward_time_major(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = conv.masked() ? conv_forward_time_major<T, true> : conv_forward_time_major<T, false>;
    launch<T>(kernel, kForwardChunks, conv, launcher);
  });
}

void backward_time_major(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = conv.masked() ? conv_backward_time_major<T, true> : conv_backward_time_major<T, false>;
    launch<T>(kernel, kBackwardChunks, conv, launcher);
  });
}

}  // namespace rocmbuild::conv
