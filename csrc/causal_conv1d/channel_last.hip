// The convolution with lanes along channels. A lane walks a few neighbouring channels through time with their last
// inputs in registers, so nothing is transposed, and it loads the next rows while it works on these.
#include "causal_conv1d/filter.h"
#include "common/memory.h"

namespace rocmbuild::conv {
namespace {

// Time steps whose loads are in flight, and the length of a tile.
constexpr int kRows = 8;
// Lanes across the channels in a narrow block. One such block has all the time steps, so it shares no gradient.
constexpr int kNarrowLanes = 4;

template <typename T>
using Row = Packed<T, kChannels>;

// Walks this lane's channels of one sequence through time.
template <typename T>
class Cursor {
 public:
  DEVICE Cursor(const View<3>& tensor, int batch, int channel, int time)
      : row_(tensor.at<T>(batch, 0, time) + channel), stride_(tensor.stride[2]) {}

  // Without `more` it stays on its row. Reading the last row again is cheaper than a branch around each load.
  DEVICE Row<T> read(bool more) {
    const Row<T> row = Row<T>::load(row_);
    if (more) row_ += stride_;
    return row;
  }

  DEVICE void write(bool wanted, const float* values) {
    const Row<T> row = Row<T>::pack(values);
    if (wanted) row.store(row_);
    row_ += stride_;
  }

 private:
  T* row_;
  int64_t stride_;
};

// The last kTaps values of each of a lane's channels, oldest first. Unrolling turns the shifts into renaming.
struct Windows {
  float values[kChannels][kTaps] = {};

  DEVICE void push(const float* newest) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
#pragma unroll
      for (int tap = 0; tap < kHistory; ++tap) values[c][tap] = values[c][tap + 1];
      values[c][kHistory] = newest[c];
    }
  }

  template <typename T>
  DEVICE void push(const Row<T>& row) {
    float newest[kChannels];
    row.unpack(newest);
    push(newest);
  }
};

// The rows before a span. Tiles are longer than the history, so only a span from time 0 meets the initial states.
template <typename T>
struct History {
  Row<T> rows[kHistory];

  // Leaves `x` at `start`, from max(start - kHistory, 0).
  DEVICE History(Cursor<T>& x, int start) {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) rows[i] = x.read(start > 0);
  }
};

template <typename T>
DEVICE Windows first_windows(const Conv& conv, const History<T>& history, int batch, int channel, int start) {
  Windows windows;
  if (start > 0) {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) windows.push(history.rows[i]);
  } else if (conv.initial_states) {
#pragma unroll 1
    for (int slot = 0; slot < conv.width - 1; ++slot) {
      float state[kChannels];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) state[c] = to_float(*conv.initial_states.at<T>(batch, channel + c, slot));
      windows.push(state);
    }
  }
  return windows;
}

template <int Lanes = kWaveSize>
DEVICE int first_channel() {
  return (blockIdx.x * Lanes + threadIdx.x % Lanes) * kChannels;
}

template <typename T, bool Masked>
DEVICE void forward_span(const Conv& conv, int batch, int channel, int start, int end) {
  Cursor<T> x(conv.x, batch, channel, max(start - kHistory, 0)), out(conv.out, batch, channel, start);
  const History<T> history(x, start);
  Row<T> rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = x.read(start + i + 1 < end);
  Filter filters[kChannels];
  load_filters<kChannels>(conv, channel, filters);
  Windows inputs = first_windows(conv, history, batch, channel, start);

  for (int time = start; time < end; time += kRows) {
    TapMask<Masked> masks[kRows];
    load_masks<kRows>(conv, batch, time, masks);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      inputs.push(rows[i]);
      rows[i] = x.read(i + kRows + 1 < end - time);
      float outputs[kChannels];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) outputs[c] = output(filters[c], inputs.values[c], masks[i], conv.silu);
      out.write(i < end - time, outputs);
    }
  }
}

template <typename T, bool Masked>
__global__ __launch_bounds__(kBlockThreads) void conv_forward_channel_last(const Tiled conv) {
  const int channel = first_channel();
  if (channel >= conv.channels || conv.length == 0) return;
  for_each_span(conv, wave_index(), [&](int batch, int start, int end) {
    forward_span<T, Masked>(conv, batch, channel, start, min(end, conv.length));
  });
}

// An input's gradient is complete kHistory steps after it, so the walk goes that far beyond the span.
template <typename T, bool Masked>
DEVICE void backward_span(const Conv& conv, const Filter* filters, Filter* dfilters, int batch, int channel, int start,
                          int end) {
  const int read_end = min(end + kHistory, conv.length);
  Cursor<T> x(conv.x, batch, channel, max(start - kHistory, 0)), dout(conv.dout, batch, channel, start);
  Cursor<T> dx(conv.dx, batch, channel, start - kHistory);
  const History<T> history(x, start);
  Row<T> x_rows[kRows], dout_rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    x_rows[i] = x.read(start + i + 1 < read_end);
    dout_rows[i] = dout.read(start + i + 1 < read_end);
  }
  Windows inputs = first_windows(conv, history, batch, channel, start);
  Windows dinputs;

  for (int time = start; time < end + kHistory; time += kRows) {
    TapMask<Masked> masks[kRows];
    load_masks<kRows>(conv, batch, time, masks);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i == kHistory && time >= end) return;
      const float zeros[kChannels] = {};
      float douts[kChannels], complete[kChannels];
      (i < read_end - time ? dout_rows[i] : Row<T>{}).unpack(douts);
      inputs.push(x_rows[i]);
      dinputs.push(zeros);
      x_rows[i] = x.read(i + kRows + 1 < read_end - time);
      dout_rows[i] = dout.read(i + kRows + 1 < read_end - time);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const float gradient = sum_gradient(filters[c], inputs.values[c], masks[i], conv.silu, douts[c]);
        add_to_taps(dinputs.values[c], filters[c], masks[i], gradient);
        add_filter_gradient(dfilters[c], inputs.values[c], masks[i], i < end - time ? gradient : 0.0f);
        complete[c] = dinputs.values[c][0];
      }
      dx.write((i >= kHistory || time > start) && i - kHistory < end - time, complete);
    }
  }
}

template <typename T, bool Masked, bool Narrow = false>
__global__ __launch_bounds__(kBlockThreads) void conv_backward_channel_last(const Tiled conv) {
  constexpr int kLanes = Narrow ? kNarrowLanes : kWaveSize;
  const int channel = first_channel<kLanes>(), walker = Narrow ? threadIdx.x / kLanes : wave_index();
  Filter filters[kChannels], dfilters[kChannels] = {};
  if (channel < conv.channels && conv.length > 0) {
    load_filters<kChannels>(conv, channel, filters);
    for_each_span(conv, walker, [&](int batch, int start, int end) {
      backward_span<T, Masked>(conv, filters, dfilters, batch, channel, start, min(end, conv.length));
    });
  }

  constexpr int kBlockChannels = kLanes * kChannels;
  __shared__ float by_walker[kBlockThreads / kLanes][kCoefficients][kBlockChannels];
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) by_walker[walker][i][threadIdx.x % kLanes * kChannels + c] = dfilters[c][i];
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < kCoefficients * kBlockChannels; i += blockDim.x) {
    // Neighbouring lanes take neighbouring addresses of whichever buffer the shares go to.
    const int coefficient = conv.deterministic ? i / kBlockChannels : i % kCoefficients;
    const int column = conv.deterministic ? i % kBlockChannels : i / kCoefficients;
    float sum = 0.0f;
#pragma unroll 1
    for (int first = 0; first < blockDim.x / kLanes; first += kWaveSize / kLanes) {
#pragma unroll
      for (int j = 0; j < kWaveSize / kLanes; ++j) sum += by_walker[first + j][coefficient][column];
    }
    const int summed_channel = blockIdx.x * kBlockChannels + column;
    if (summed_channel < conv.channels) store_share(conv, summed_channel, coefficient, sum);
  }
}

void launch(Kernel kernel, int lanes, const Conv& conv, Launcher& launcher) {
  launch_tiled(kernel, ceil_div(conv.channels, lanes * kChannels), lanes, conv.length, kRows, conv, launcher);
}

}  // namespace

void forward_channel_last(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = conv.masked() ? conv_forward_channel_last<T, true> : conv_forward_channel_last<T, false>;
    launch(kernel, launcher.wave_size(), conv, launcher);
  });
}

void backward_channel_last(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (conv.narrow) return launch(conv_backward_channel_last<T, false, true>, kNarrowLanes, conv, launcher);
    const auto kernel = conv.masked() ? conv_backward_channel_last<T, true> : conv_backward_channel_last<T, false>;
    launch(kernel, launcher.wave_size(), conv, launcher);
  });
}

}  // namespace rocmbuild::conv
