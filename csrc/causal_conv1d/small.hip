// The forward pass for inputs so small that its time is all latency, that of fetching its own code included.
//
// These kernels have no loop and no options. A lane starts all its loads at once, computes a few outputs, and stops.
#include "causal_conv1d/filter.h"
#include "common/memory.h"

namespace rocmbuild::conv {
namespace {

constexpr int64_t kMostElements = 1 << 22;  // Also in conv.py.
constexpr int kThreads = 128;
constexpr int kSteps = 4;  // Per lane, in the channel-last kernel.

// The filters of N neighbouring channels, at full width.
template <typename W, int N>
class Filters {
 public:
  DEVICE Filters(const Conv& conv, int channel) {
    const W* weights = conv.weight.as<W>() + channel * kTaps;
    const W* biases = conv.bias ? conv.bias.as<W>() + channel : weights;  // As in load_filters_as(): no branch.
    taps_ = Packed<W, N * kTaps>::load(weights);
#pragma unroll
    for (int i = 0; i < N; ++i) biases_[i] = biases[i];
  }

  DEVICE float output(const Conv& conv, int i, const float* window) const {
    float taps[N * kTaps];
    taps_.unpack(taps);
    Filter filter;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) filter[tap] = taps[i * kTaps + tap];
    filter[kBias] = conv.bias ? to_float(biases_[i]) : 0.0f;
    return conv::output(filter, window, TapMask<false>{}, conv.silu);
  }

 private:
  Packed<W, N * kTaps> taps_;
  W biases_[N];
};

DEVICE unsigned thread_index() { return blockIdx.x * kThreads + threadIdx.x; }

// A lane takes 16 bytes of one channel.
template <typename T, typename W>
__global__ __launch_bounds__(kThreads) void conv_small_time_major(const Conv conv) {
  constexpr int kN = kWide<T>;
  const unsigned per_row = unsigned(conv.length) / kN;
  const int batch = blockIdx.y, channel = thread_index() / per_row, time = thread_index() % per_row * kN;
  if (channel >= conv.channels) return;

  const T* x = conv.x.at<T>(batch, channel) + time;
  const auto own = Packed<T, kN>::load(x);
  const auto before = Packed<T, kTaps>::load(time > 0 ? x - kTaps : x);
  const Filters<W, 1> filters(conv, channel);

  float inputs[kTaps + kN], outputs[kN];
  (time > 0 ? before : Packed<T, kTaps>{}).unpack(inputs);
  own.unpack(inputs + kTaps);
#pragma unroll
  for (int i = 0; i < kN; ++i) outputs[i] = filters.output(conv, 0, inputs + i + 1);
  Packed<T, kN>::pack(outputs).store(conv.out.at<T>(batch, channel) + time);
}

// A lane takes kSteps steps of kChannels channels.
template <typename T, typename W>
__global__ __launch_bounds__(kThreads) void conv_small_channel_last(const Conv conv) {
  using Row = Packed<T, kChannels>;
  const unsigned per_row = unsigned(conv.channels) / kChannels;
  const int batch = blockIdx.y, start = thread_index() / per_row * kSteps;
  const int channel = thread_index() % per_row * kChannels;
  if (start >= conv.length) return;

  Row rows[kHistory + kSteps];
#pragma unroll
  for (int i = 0; i < kHistory + kSteps; ++i) {
    rows[i] = Row::load(conv.x.at<T>(batch, 0, min(max(start - kHistory + i, 0), conv.length - 1)) + channel);
  }
  const Filters<W, kChannels> filters(conv, channel);

  float inputs[kChannels][kHistory + kSteps], values[kChannels];
#pragma unroll
  for (int i = 0; i < kHistory + kSteps; ++i) {
    (i >= kHistory || start - kHistory + i >= 0 ? rows[i] : Row{}).unpack(values);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) inputs[c][i] = values[c];
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) values[c] = filters.output(conv, c, inputs[c] + i);
    if (start + i < conv.length) Row::pack(values).store(conv.out.at<T>(batch, 0, start + i) + channel);
  }
}

template <typename T, typename W>
void launch(const Conv& conv, Launcher& launcher) {
  const bool channel_last = fits_channel_last(conv, conv.x, conv.out);
  const int lanes = channel_last ? conv.channels / kChannels * ceil_div(conv.length, kSteps)
                                 : conv.channels * (conv.length / kWide<T>);
  launcher.launch(channel_last ? conv_small_channel_last<T, W> : conv_small_time_major<T, W>,
                  dim3(ceil_div(lanes, kThreads), conv.batch), kThreads, conv);
}

}  // namespace

bool fits_small(const Conv& conv) {
  const int64_t per_sequence = int64_t{conv.channels} * conv.length;
  return conv.batch <= kMostGridRows && per_sequence <= kMostElements && conv.batch * per_sequence <= kMostElements &&
         !conv.masked() && !conv.initial_states && is_aligned(conv.weight.data, 16) &&
         (conv.weight.dtype == conv.x.dtype || conv.weight.dtype == DType::kFloat32) &&
         (fits_channel_last(conv, conv.x, conv.out) || has_whole_rows(conv, conv.x, conv.out));
}

void forward_small(const Conv& conv, Launcher& launcher) {
  with_type(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    conv.weight.dtype == DType::kFloat32 ? launch<T, float>(conv, launcher) : launch<T, T>(conv, launcher);
  });
}

}  // namespace rocmbuild::conv
