// The convolution with lanes along channels. A lane walks a few neighbouring channels through time with their last
// inputs in registers, so nothing is transposed, and it loads the next rows while it works on these.
#include "causal_conv1d/filter.h"
#include "common/memory.h"

namespace rocmbuild::conv {
namespace {

#ifndef CL_V
#define CL_V 4
#endif
#ifndef CL_F
#define CL_F 8
#endif
#ifndef CL_B
#define CL_B 4
#endif
constexpr int kChannels = CL_V;  // Per lane.
// Time steps that are loaded together.
constexpr int kForwardRows = CL_F;
constexpr int kBackwardRows = CL_B;

// This lane's channels of one sequence.
template <typename T>
class Columns {
 public:
  using Row = Packed<T, kChannels>;

  DEVICE Columns(const View<3>& tensor, int batch, int channel)
      : data_(tensor.as<T>() + tensor.offset(batch) + channel), stride_(tensor.stride[2]) {}

  // Rows from `end` on repeat the one before it: that is cheaper than a branch for each.
  template <int N>
  DEVICE void load(int time, int end, Row* rows) const {
#pragma unroll
    for (int i = 0; i < N; ++i) rows[i] = Row::load(data_ + min(time + i, end - 1) * stride_);
  }

  DEVICE void store(int time, const float* values) const { Row::pack(values).store(data_ + time * stride_); }

 private:
  T* data_;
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
  DEVICE void push(const Packed<T, kChannels>& row) {
    float newest[kChannels];
    row.unpack(newest);
    push(newest);
  }
};

// The inputs before a span. Spans are never shorter than the history, so only the first meets the initial states.
template <typename T>
DEVICE Windows load_history(const Conv& conv, const Columns<T>& x, int batch, int channel, int start) {
  Windows windows;
  if (start > 0) {
    typename Columns<T>::Row rows[kHistory];
    x.template load<kHistory>(start - kHistory, start, rows);
#pragma unroll
    for (int i = 0; i < kHistory; ++i) windows.push(rows[i]);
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

DEVICE int first_channel() { return (blockIdx.x * kWaveSize + lane_index()) * kChannels; }

template <typename T, bool Masked>
DEVICE void forward_span(const Spans& conv, const Filter* filters, int batch, int channel, int start) {
  const int end = min(start + conv.span_length, conv.length);
  const Columns<T> x(conv.x, batch, channel), out(conv.out, batch, channel);
  typename Columns<T>::Row rows[kForwardRows], next_rows[kForwardRows];
  x.template load<kForwardRows>(start, end, next_rows);
  Windows inputs = load_history(conv, x, batch, channel, start);

  for (int time = start; time < end; time += kForwardRows) {
    TapMask<Masked> masks[kForwardRows];
    load_masks<kForwardRows>(conv, batch, time, masks);
#pragma unroll
    for (int i = 0; i < kForwardRows; ++i) rows[i] = next_rows[i];
    if (time + kForwardRows < end) x.template load<kForwardRows>(time + kForwardRows, end, next_rows);
#pragma unroll
    for (int i = 0; i < kForwardRows; ++i) {
      inputs.push(rows[i]);
      float outputs[kChannels];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) outputs[c] = output(filters[c], inputs.values[c], masks[i], conv.silu);
      if (time + i < end) out.store(time + i, outputs);
    }
  }
}

template <typename T, bool Masked>
__global__ __launch_bounds__(kWavesPerBlock* kWaveSize) void conv_forward_channel_last(const Spans conv) {
  const int channel = first_channel();
  if (channel >= conv.channels) return;
  Filter filters[kChannels];
  load_filters<kChannels>(conv, channel, filters);
  for_each_span(conv, [&](int batch, int start) { forward_span<T, Masked>(conv, filters, batch, channel, start); });
}

// An input's gradient is complete kHistory steps after it, so the walk goes that far beyond the span.
template <typename T, bool Masked>
DEVICE void backward_span(const Spans& conv, const Filter* filters, Filter* dfilters, int batch, int channel,
                          int start) {
  const int end = min(start + conv.span_length, conv.length);
  const int walk_end = end + kHistory;
  const Columns<T> x(conv.x, batch, channel), dout(conv.dout, batch, channel), dx(conv.dx, batch, channel);
  struct {
    typename Columns<T>::Row x[kBackwardRows], dout[kBackwardRows];
  } rows, next_rows;
  const auto load_next = [&](int time) {
    x.template load<kBackwardRows>(time, conv.length, next_rows.x);
    dout.template load<kBackwardRows>(time, conv.length, next_rows.dout);
  };
  load_next(start);
  Windows inputs = load_history(conv, x, batch, channel, start);
  Windows dinputs;

  for (int time = start; time < walk_end; time += kBackwardRows) {
    TapMask<Masked> masks[kBackwardRows];
    load_masks<kBackwardRows>(conv, batch, time, masks);
    rows = next_rows;
    if (time + kBackwardRows < walk_end) load_next(time + kBackwardRows);
#pragma unroll
    for (int i = 0; i < kBackwardRows; ++i) {
      const int now = time + i;
      const float zeros[kChannels] = {};
      float douts[kChannels], complete[kChannels];
      (now < conv.length ? rows.dout[i] : typename Columns<T>::Row{}).unpack(douts);
      inputs.push(rows.x[i]);
      dinputs.push(zeros);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const float gradient = sum_gradient(filters[c], inputs.values[c], masks[i], conv.silu, douts[c]);
        add_to_taps(dinputs.values[c], filters[c], masks[i], gradient);
        add_filter_gradient(dfilters[c], inputs.values[c], masks[i], now < end ? gradient : 0.0f);
        complete[c] = dinputs.values[c][0];
      }
      if (now >= start + kHistory && now < walk_end) dx.store(now - kHistory, complete);
    }
  }
}

template <typename T, bool Masked>
__global__ __launch_bounds__(kWavesPerBlock* kWaveSize) void conv_backward_channel_last(const Spans conv) {
  const int channel = first_channel();
  Filter filters[kChannels], dfilters[kChannels] = {};
  if (channel < conv.channels) {
    load_filters<kChannels>(conv, channel, filters);
    for_each_span(conv, [&](int batch, int start) {
      backward_span<T, Masked>(conv, filters, dfilters, batch, channel, start);
    });
  }

  constexpr int kBlockChannels = kWaveSize * kChannels;
  __shared__ float by_wave[kWavesPerBlock][kCoefficients][kBlockChannels];
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) by_wave[wave_index()][i][lane_index() * kChannels + c] = dfilters[c][i];
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < kCoefficients * kBlockChannels; i += kWavesPerBlock * kWaveSize) {
    const int coefficient = i / kBlockChannels, column = i % kBlockChannels;
    float sum = 0.0f;
#pragma unroll
    for (int wave = 0; wave < kWavesPerBlock; ++wave) sum += by_wave[wave][coefficient][column];
    const int summed_channel = blockIdx.x * kBlockChannels + column;
    if (summed_channel < conv.channels) store_share(conv, summed_channel, coefficient, sum);
  }
}

// Gives each wave about one span, whose walk of `overrun` more steps is a whole number of groups of rows.
void launch(void (*kernel)(Spans), int rows, int overrun, const Conv& conv, Launcher& launcher) {
  const int waves_per_sequence = ceil_div(conv.parts * kWavesPerBlock, conv.batch > 0 ? conv.batch : 1);
  const int wanted = ceil_div(conv.length, waves_per_sequence);
  const int span_length = ceil_div((wanted > kHistory ? wanted : kHistory) + overrun, rows) * rows - overrun;
  const int lanes = launcher.wave_size();
  const dim3 grid(ceil_div(conv.channels, lanes * kChannels), conv.parts);
  launcher.launch(kernel, grid, kWavesPerBlock * lanes, Spans{conv, span_length, ceil_div(conv.length, span_length)});
}

}  // namespace

bool fits_channel_last(const Conv& conv, const View<3>& tensor) {
  const size_t alignment = tensor.dtype == DType::kFloat32 ? alignof(Columns<float>::Row) : alignof(Columns<Half>::Row);
  return tensor.stride[1] == 1 && conv.channels % kChannels == 0 && is_aligned(tensor.data, alignment) &&
         (conv.batch == 1 || tensor.stride[0] % kChannels == 0) &&
         (conv.length == 1 || tensor.stride[2] % kChannels == 0);
}

void forward_channel_last(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = conv.masked() ? conv_forward_channel_last<T, true> : conv_forward_channel_last<T, false>;
    launch(kernel, kForwardRows, 0, conv, launcher);
  });
}

void backward_channel_last(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = conv.masked() ? conv_backward_channel_last<T, true> : conv_backward_channel_last<T, false>;
    launch(kernel, kBackwardRows, kHistory, conv, launcher);
  });
}

}  // namespace rocmbuild::conv
