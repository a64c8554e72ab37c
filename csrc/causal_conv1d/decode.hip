// Decoding: a few steps of the convolution against a state that is updated in place, and that state's first value.
#include "causal_conv1d/filter.h"

namespace rocmbuild::conv {
namespace {

constexpr int kThreads = 128;

struct Update {
  View<3> x;      // (batch, channels, length), as is out.
  View<3> state;  // (state_rows, channels, state_length)
  Buffer weight;
  Buffer bias;
  View<1> cache_seqlens;
  View<1> state_indices;
  View<3> out;
  int batch, channels, length, width;
  int state_rows, state_length;
  int silu;
};

template <typename T>
DEVICE void update_channel(const Update& args, int batch, int channel) {
  const int row = args.state_indices ? *args.state_indices.at<int>(batch) : batch;
  if (row < 0 || row >= args.state_rows) {
#pragma unroll 1
    for (int t = 0; t < args.length; ++t) *args.out.at<T>(batch, channel, t) = T{};
    return;
  }
  const int slots = args.state_length;
  const auto state = [&](int slot) -> T& { return *args.state.at<T>(row, channel, slot); };
  const bool ring = static_cast<bool>(args.cache_seqlens);
  // The slot after the newest entry. A state that is no ring has its newest entry last.
  int head = ring ? *args.cache_seqlens.at<int>(batch) % slots : 0;
  if (head < 0) head += slots;

  T input = *args.x.at<T>(batch, channel);
  T history[kHistory];
#pragma unroll
  for (int tap = 0; tap < kHistory; ++tap) {
    const int slot = head - min(kHistory - tap, slots);
    history[tap] = state(slot < 0 ? slot + slots : slot);
  }
  Filter filter;
  load_filters<1>(args, channel, &filter);
  float window[kTaps];
#pragma unroll
  for (int tap = 0; tap < kHistory; ++tap) window[tap] = to_float(history[tap]);

  if (!ring) {
    head = slots - args.length;
#pragma unroll 1
    for (int slot = 0; slot < head - kHistory; ++slot) state(slot) = state(slot + args.length);
    // The newest entries that stay are already in registers.
#pragma unroll
    for (int tap = 0; tap < kHistory; ++tap) {
      if (head - kHistory + tap >= 0) state(head - kHistory + tap) = history[tap];
    }
  }

#pragma unroll 1
  for (int t = 0; t < args.length; ++t) {
    if (t > 0) input = *args.x.at<T>(batch, channel, t);
    if (head >= 0) state(head) = input;
    head = head + 1 == slots ? 0 : head + 1;
    window[kHistory] = to_float(input);
    const float result = output(filter, window, TapMask<true>::of_width(args.width), args.silu);
    *args.out.at<T>(batch, channel, t) = from_float<T>(result);
#pragma unroll
    for (int tap = 0; tap < kHistory; ++tap) window[tap] = window[tap + 1];
  }
}

template <typename T>
__global__ __launch_bounds__(kThreads) void conv_update_state(const Update args) {
  const int channel = blockIdx.x * kThreads + threadIdx.x;
  if (channel >= args.channels) return;
  for (int batch = blockIdx.y; batch < args.batch; batch += gridDim.y) update_channel<T>(args, batch, channel);
}

dim3 channel_grid(int channels, int batch) {
  return dim3(ceil_div(channels, kThreads), batch < kMostGridRows ? batch : kMostGridRows);
}

void update(const Update& args, Launcher& launcher) {
  if (args.length == 0) return;
  with_type(args.x.dtype, [&](auto zero) {
    launcher.launch(conv_update_state<decltype(zero)>, channel_grid(args.channels, args.batch), kThreads, args);
  });
}

struct Tails {
  View<2> x;           // (tokens, channels)
  View<1> cu_seqlens;  // int64 (batch + 1)
  View<3> states;      // (batch, channels, state_length)
  int64_t tokens;
  int batch, channels, state_length;
};

__global__ __launch_bounds__(kThreads) void conv_copy_tails(const Tails args) {
  const int channel = blockIdx.x * kThreads + threadIdx.x;
  if (channel >= args.channels) return;
  for (int batch = blockIdx.y; batch < args.batch; batch += gridDim.y) {
    const int64_t begin = *args.cu_seqlens.at<int64_t>(batch), end = *args.cu_seqlens.at<int64_t>(batch + 1);
    for (int slot = 0; slot < args.state_length; ++slot) {
      const int64_t token = end - args.state_length + slot;
      const bool present = token >= begin && token >= 0 && token < args.tokens;
      args.states.write(args.states.offset(batch, channel, slot), present ? args.x.get(token, channel) : 0.0f);
    }
  }
}

void varlen_states(const Tails& args, Launcher& launcher) {
  launcher.launch(conv_copy_tails, channel_grid(args.channels, args.batch), kThreads, args);
}

}  // namespace
}  // namespace rocmbuild::conv

ENTRY_POINT(conv_update, rocmbuild::conv::Update, rocmbuild::conv::update)
ENTRY_POINT(conv_varlen_states, rocmbuild::conv::Tails, rocmbuild::conv::varlen_states)
