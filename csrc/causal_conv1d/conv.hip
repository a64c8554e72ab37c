// The convolution's entry points, and the small kernels that finish what the two layouts leave.
#include "causal_conv1d/filter.h"

namespace rocmbuild::conv {
namespace {

constexpr int kThreads = 256;

// The state kernels have a thread for each channel of each sequence, and a row of blocks for each time step.
dim3 state_grid(const Conv& conv, int steps) {
  return dim3(ceil_div<int64_t>(int64_t{conv.batch} * conv.channels, kThreads), steps);
}

DEVICE bool locate_state(const Conv& conv, int& batch, int& channel) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  batch = index / conv.channels;
  channel = index % conv.channels;
  return batch < conv.batch;
}

__global__ __launch_bounds__(kThreads) void conv_final_states(const Conv conv) {
  int batch, channel;
  if (!locate_state(conv, batch, channel)) return;
  const int slot = blockIdx.y;
  const float input = input_at(conv, batch, channel, conv.length - (conv.width - 1) + slot);
  conv.final_states.write(conv.final_states.offset(batch, channel, slot), input);
}

// The whole gradient of one input or initial state.
DEVICE float input_gradient(const Conv& conv, int batch, int channel, int time) {
  Filter filter;
  load_filters<1>(conv, channel, &filter);
  TapMask<true> masks[kTaps];
  load_masks<kTaps>(conv, batch, time, masks);
  float inputs[kHistory + kTaps];
#pragma unroll
  for (int i = 0; i < kHistory + kTaps; ++i) {
    inputs[i] = time - kHistory + i < conv.length ? input_at(conv, batch, channel, time - kHistory + i) : 0.0f;
  }

  const int final_slot = time - (conv.length - (conv.width - 1));
  float sum = conv.dfinal_states && final_slot >= 0 ? conv.dfinal_states.get(batch, channel, final_slot) : 0.0f;
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    const int tap = kHistory - i;
    if (time + i < 0 || time + i >= conv.length || !masks[i].counts(tap)) continue;
    sum += filter[tap] * sum_gradient(filter, inputs + i, masks[i], conv.silu, conv.dout.get(batch, channel, time + i));
  }
  return sum;
}

// Writes the initial states' gradient, and redoes dx where the final states add to it, so that it is rounded once.
__global__ __launch_bounds__(kThreads) void conv_state_gradients(const Conv conv) {
  int batch, channel;
  if (!locate_state(conv, batch, channel)) return;
  const int slots = conv.width - 1;
  const bool initial = blockIdx.y < slots;
  const int slot = blockIdx.y % slots;
  const int time = (initial ? 0 : conv.length) - slots + slot;
  if (initial ? !conv.dinitial_states : !conv.dfinal_states || time < 0) return;
  const float gradient = input_gradient(conv, batch, channel, time);
  if (initial) {
    conv.dinitial_states.write(conv.dinitial_states.offset(batch, channel, slot), gradient);
  } else {
    conv.dx.write(conv.dx.offset(batch, channel, time), gradient);
  }
}

constexpr int kSumColumns = 32;
constexpr int kSumSlices = kThreads / kSumColumns;

// Adds up the blocks' shares of one filter coefficient, for kSumColumns channels.
__global__ __launch_bounds__(kThreads) void conv_sum_shares(const Conv conv) {
  const int column = threadIdx.x % kSumColumns, slice = threadIdx.x / kSumColumns;
  const int channel = blockIdx.x * kSumColumns + column, coefficient = blockIdx.y;
  const float* shares = conv.workspace.as<float>() + min(channel, conv.channels - 1);
  float sum = 0.0f;
#pragma unroll 4
  for (int part = slice; part < conv.parts; part += kSumSlices) {
    sum += shares[(int64_t{part} * kCoefficients + coefficient) * conv.channels];
  }
  __shared__ float by_slice[kSumSlices][kSumColumns];
  by_slice[slice][column] = sum;
  __syncthreads();
  if (slice > 0 || channel >= conv.channels) return;
  for (int other = 1; other < kSumSlices; ++other) sum += by_slice[other][column];
  store_filter_gradient(conv, channel, coefficient, sum);
}

// These two have a thread for each channel, and come before and after the atomics.
__global__ __launch_bounds__(kThreads) void conv_clear_sums(const Conv conv) {
  const int channel = blockIdx.x * kThreads + threadIdx.x;
  if (channel >= conv.channels) return;
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
    if (float* sum = running_sum(conv, channel, i)) *sum = 0.0f;
  }
}

__global__ __launch_bounds__(kThreads) void conv_round_sums(const Conv conv) {
  const int channel = blockIdx.x * kThreads + threadIdx.x;
  if (channel >= conv.channels) return;
  Filter sums = {};
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) {
    // A copy of bytes, so that the compiler keeps it before the 16-bit stores to the same memory.
    if (const float* sum = running_sum(conv, channel, i)) __builtin_memcpy(&sums[i], sum, sizeof(float));
  }
#pragma unroll
  for (int i = 0; i < kCoefficients; ++i) store_filter_gradient(conv, channel, i, sums[i]);
}

void forward(const Conv& conv, Launcher& launcher) {
  if (fits_small(conv)) {
    forward_small(conv, launcher);
  } else if (fits_channel_last(conv, conv.x, conv.out)) {
    forward_channel_last(conv, launcher);
  } else {
    forward_time_major(conv, launcher);
  }
  if (conv.final_states) launcher.launch(conv_final_states, state_grid(conv, conv.width - 1), kThreads, conv);
}

void backward(const Conv& conv, Launcher& launcher) {
  const dim3 channel_grid(ceil_div(conv.channels, kThreads));
  if (conv.parts > 1 && !conv.deterministic) launcher.launch(conv_clear_sums, channel_grid, kThreads, conv);
  if (fits_channel_last(conv, conv.x, conv.dout, conv.dx)) {
    backward_channel_last(conv, launcher);
  } else {
    backward_time_major(conv, launcher);
  }
  if (conv.workspace && conv.deterministic) {
    launcher.launch(conv_sum_shares, dim3(ceil_div(conv.channels, kSumColumns), kCoefficients), kThreads, conv);
  } else if (conv.workspace) {
    launcher.launch(conv_round_sums, channel_grid, kThreads, conv);
  }
  if (conv.dinitial_states || conv.dfinal_states) {
    launcher.launch(conv_state_gradients, state_grid(conv, 2 * (conv.width - 1)), kThreads, conv);
  }
}

}  // namespace

void launch_tiled(Kernel kernel, int columns, int walker_lanes, int length, int tile_length, const Conv& conv,
                  Launcher& launcher) {
  const int per_sequence = length > 0 ? ceil_div(length, tile_length) : 1;
  const int64_t tiles = int64_t{conv.batch} * per_sequence;
  if (tiles > INT32_MAX / 2) return launcher.fail("the batch has too many time steps");
  const int wave_size = launcher.wave_size(), walkers_per_wave = wave_size / walker_lanes;
  const int per_walker = ceil_div<int>(tiles, conv.parts * kWavesPerBlock * walkers_per_wave);
  const int needed = ceil_div<int>(tiles, walkers_per_wave);
  const int waves = needed > 0 && needed < kWavesPerBlock ? needed : kWavesPerBlock;
  const Tiled tiled{conv, tile_length, per_sequence, per_walker};
  launcher.launch(kernel, dim3(columns, conv.parts), waves * wave_size, tiled);
}

}  // namespace rocmbuild::conv

ENTRY_POINT(conv_forward, rocmbuild::conv::Conv, rocmbuild::conv::forward)
ENTRY_POINT(conv_backward, rocmbuild::conv::Conv, rocmbuild::conv::backward)
