// The convolution with lanes along time. A block serves one channel; a lane holds 16 bytes of it and takes the
// inputs before those from the lane before. A wave loads its next tiles while it works on this one.
//
// Tiles start where the row's address is aligned, which may be a little before time 0. So rows of odd length keep
// their wide accesses, and only the two ends of a row go element by element.
#include "causal_conv1d/filter.h"
#include "causal_conv1d/row.h"

namespace rocmbuild::conv {
namespace {

// Chunks of each tensor whose loads a lane has in flight. A tile is one chunk for each lane in the forward pass, which
// can stop after any of them, and all of them in the backward pass.
constexpr int kForwardChunks = 4;
constexpr int kBackwardChunks = 2;

// The broadcast shows nvcc that a wave's loops are uniform, which saves it a test before each shuffle.
DEVICE int uniform_wave_index() { return broadcast(wave_index(), 0); }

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

// How far before their nominal times the tiles of a row start.
template <typename T, Rows Kind>
DEVICE int lead(const Conv& conv, int batch, int channel) {
  return Kind != Rows::kWhole && conv.x.stride[2] == 1 ? misalignment(conv.x.at<T>(batch, channel)) : 0;
}

template <typename T, Rows Kind>
DEVICE void forward_span(const Conv& conv, int batch, int channel, int start, int end) {
  constexpr int kN = kWide<T>, kStep = kN * kWaveSize;
  const Row<T, Kind, true> x(conv, conv.x, batch, channel, start, end);
  const Row<T, Kind> out(conv, conv.out, batch, channel, start, end);
  const int own = lane_index() * kN;

  Chunk<T> earlier = x.load(start - kN), next[kForwardChunks];
#pragma unroll
  for (int c = 0; c < kForwardChunks; ++c) next[c] = x.load(start + c * kStep + own);
  Filter filter;
  load_filters<1>(conv, channel, &filter);

  const int stop = min(end, conv.length);
  for (int tile = start; tile < stop;) {
#pragma unroll
    for (int c = 0; c < kForwardChunks; ++c, tile += kStep) {
      if (tile >= stop) return;
      const int time = tile + own;
      float inputs[kHistory + kN], outputs[kN];
      unpack_with_history<T>(earlier, next[c], inputs);
      earlier = next[c];
      next[c] = x.load(time + kForwardChunks * kStep);
      TapMask<Kind == Rows::kMasked> masks[kN];
      load_masks<kN>(conv, batch, time, masks);
#pragma unroll
      for (int i = 0; i < kN; ++i) outputs[i] = output(filter, inputs + i, masks[i], conv.silu);
      out.store(time, outputs);
    }
  }
}

template <typename T, Rows Kind>
__global__ __launch_bounds__(kBlockThreads) void conv_forward_time_major(const Tiled conv) {
  for_each_span(conv, uniform_wave_index(), [&](int batch, int start, int end) {
    const int shift = lead<T, Kind>(conv, batch, blockIdx.x);
    forward_span<T, Kind>(conv, batch, blockIdx.x, start - shift, end - shift);
  });
}

// Sends the gradients of N outputs back to `dinputs`, which starts kHistory before them as `inputs` does. Outputs
// that another span owns have no dfilter.
template <int N, bool Masked>
DEVICE void propagate(const Conv& conv, const Filter& filter, int batch, int time, const float* inputs,
                      const float* douts, float* dinputs, Filter* dfilter) {
  TapMask<Masked> masks[N];
  load_masks<N>(conv, batch, time, masks);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float gradient = sum_gradient(filter, inputs + i, masks[i], conv.silu, douts[i]);
    add_to_taps(dinputs + i, filter, masks[i], gradient);
    if (dfilter) add_filter_gradient(*dfilter, inputs + i, masks[i], gradient);
  }
}

// A chunk's last inputs still lack what the next lane's outputs send them, which for the last lane is in the first
// lane's `later`. So each chunk is stored one step late.
template <typename T, Rows Kind>
DEVICE void complete_and_store(const Row<T, Kind>& dx, int time, float* dinputs, const float* later) {
#pragma unroll
  for (int i = 0; i < kHistory; ++i) dinputs[kWide<T> + i] += from_next_lane(dinputs[i], broadcast(later[i], 0));
  dx.store(time, dinputs + kHistory);
}

template <typename T, Rows Kind>
DEVICE void backward_span(const Conv& conv, const Filter& filter, Filter& dfilter, int batch, int channel, int start,
                          int end) {
  constexpr int kN = kWide<T>, kStep = kN * kWaveSize;
  constexpr bool kMasked = Kind == Rows::kMasked;
  // The first outputs after the span reach back into it.
  const Row<T, Kind, true> x(conv, conv.x, batch, channel, start, end + kN);
  const Row<T, Kind> dout(conv, conv.dout, batch, channel, start, end + kN);
  const Row<T, Kind> dx(conv, conv.dx, batch, channel, start, end);
  int time = start + lane_index() * kN;

  Chunk<T> earlier = x.load(start - kN), next_x[kBackwardChunks], next_dout[kBackwardChunks];
#pragma unroll
  for (int c = 0; c < kBackwardChunks; ++c) {
    next_x[c] = x.load(time + c * kStep);
    next_dout[c] = dout.load(time + c * kStep);
  }

  float inputs[kHistory + kN], douts[kN], pending[kHistory + kN] = {};
  for (int tile = start; tile < min(end, conv.length); tile += kBackwardChunks * kStep) {
#pragma unroll
    for (int c = 0; c < kBackwardChunks; ++c, time += kStep) {
      unpack_with_history<T>(earlier, next_x[c], inputs);
      next_dout[c].unpack(douts);
      earlier = next_x[c];
      next_x[c] = x.load(time + kBackwardChunks * kStep);
      next_dout[c] = dout.load(time + kBackwardChunks * kStep);
      float dinputs[kHistory + kN] = {};
      propagate<kN, kMasked>(conv, filter, batch, time, inputs, douts, dinputs, &dfilter);
      if (c > 0 || tile > start) complete_and_store(dx, time - kStep, pending, dinputs);
#pragma unroll
      for (int i = 0; i < kHistory + kN; ++i) pending[i] = dinputs[i];
    }
  }

  float later[kHistory + kHistory] = {};
  if (end < conv.length) {
    unpack_with_history<T>(earlier, next_x[0], inputs);
    next_dout[0].unpack(douts);
    propagate<kHistory, kMasked>(conv, filter, batch, time, inputs, douts, later, nullptr);
  }
  if (start < conv.length) complete_and_store(dx, time - kStep, pending, later);
}

template <typename T, Rows Kind>
__global__ __launch_bounds__(kBlockThreads) void conv_backward_time_major(const Tiled conv) {
  const int channel = blockIdx.x;
  Filter filter, dfilter = {};
  load_filters<1>(conv, channel, &filter);
  for_each_span(conv, uniform_wave_index(), [&](int batch, int start, int end) {
    const int shift = lead<T, Kind>(conv, batch, channel);
    backward_span<T, Kind>(conv, filter, dfilter, batch, channel, start - shift, end - shift);
  });

  __shared__ Filter by_wave[kWavesPerBlock];
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
    const float sum = sum_lanes(dfilter[i]);
    if (lane_index() == 0) by_wave[wave_index()][i] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kCoefficients) return;
  float sum = 0.0f;
#pragma unroll 1
  for (int wave = 0; wave < blockDim.x / kWaveSize; ++wave) sum += by_wave[wave][threadIdx.x];
  store_share(conv, channel, threadIdx.x, sum);
}

// Launches the leanest of `kernels`, which has one for each kind of Rows.
template <typename T, typename... Views>
void launch(const Kernel (&kernels)[3], int chunks, const Conv& conv, Launcher& launcher, const Views&... others) {
  const bool whole = has_whole_rows(conv, conv.x, others...) && !conv.initial_states;
  const Rows kind = conv.masked() ? Rows::kMasked : whole ? Rows::kWhole : Rows::kRagged;
  const int length = conv.length + (allows_wide_access(conv.x) ? 0 : kWide<T> - 1);
  const int tile_length = chunks * launcher.wave_size() * kWide<T>;
  const Kernel kernel = kernels[static_cast<int>(kind)];
  launch_tiled(kernel, conv.channels, launcher.wave_size(), length, tile_length, conv, launcher);
}

}  // namespace

void forward_time_major(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    launch<T>({conv_forward_time_major<T, Rows::kWhole>, conv_forward_time_major<T, Rows::kRagged>,
               conv_forward_time_major<T, Rows::kMasked>},
              1, conv, launcher, conv.out);
  });
}

void backward_time_major(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    launch<T>({conv_backward_time_major<T, Rows::kWhole>, conv_backward_time_major<T, Rows::kRagged>,
               conv_backward_time_major<T, Rows::kMasked>},
              kBackwardChunks, conv, launcher, conv.dout, conv.dx);
  });
}

}  // namespace rocmbuild::conv
