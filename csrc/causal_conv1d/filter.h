// The arithmetic of one channel at one time step, which every convolution kernel shares.
#pragma once

#include "causal_conv1d/conv.h"
#include "common/lanes.h"

namespace rocmbuild::conv {

// The taps, oldest first, and then the bias. Their gradients have the same form.
constexpr int kBias = kTaps;
constexpr int kCoefficients = kTaps + 1;
using Filter = float[kCoefficients];

template <typename W, int N, typename Args>
DEVICE void load_filters_as(const Args& args, int channel, Filter* filters) {
  // Padding repeats the first weight, and masks keep it out of every sum. A missing bias is read from there too,
  // since a branch would hold its load back until the weights had arrived.
  const W* weights = args.weight.template as<W>() + int64_t{channel} * args.width;
  const W* biases = args.bias ? args.bias.template as<W>() + channel : weights;
#pragma unroll
  for (int i = 0; i < N; ++i) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      filters[i][tap] = to_float(weights[i * args.width + max(tap - (kTaps - args.width), 0)]);
    }
    const float bias = to_float(biases[i]);
    filters[i][kBias] = args.bias ? bias : 0.0f;
  }
}

// The filters of N neighbouring channels. Choosing the dtype once lets all the loads be in flight together.
template <int N, typename Args>
DEVICE void load_filters(const Args& args, int channel, Filter* filters) {
  if (args.weight.dtype == DType::kFloat32) {
    load_filters_as<float, N>(args, channel, filters);
  } else if (args.weight.dtype == DType::kFloat16) {
    load_filters_as<Half, N>(args, channel, filters);
  } else {
    load_filters_as<BFloat16, N>(args, channel, filters);
  }
}

// Which taps count towards one output. They are skipped, not zeroed, so that a NaN stays in its own sequence.
template <bool Masked>
struct TapMask {
  unsigned bits;

  static DEVICE TapMask of_width(int width) { return {~0u << (kTaps - width)}; }
  DEVICE bool counts(int tap) const { return !Masked || (bits >> tap & 1); }
  DEVICE bool live() const { return counts(kHistory); }  // False where seq_idx is negative.
};

template <int N, bool Masked>
DEVICE void mask_other_sequences(const Conv& conv, int batch, int time, TapMask<Masked>* masks) {
  // Clamping also gives the initial states the id of the first position.
  int ids[kHistory + N];
#pragma unroll
  for (int i = 0; i < kHistory + N; ++i) {
    ids[i] = *conv.seq_idx.at<int>(batch, min(max(time - kHistory + i, 0), conv.length - 1));
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int id = ids[kHistory + i];
    unsigned same = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) same |= unsigned{ids[i + tap] == id} << tap;
    masks[i].bits &= id < 0 ? 0 : same;
  }
}

// The masks of N outputs from `time` on.
template <int N, bool Masked>
DEVICE void load_masks(const Conv& conv, int batch, int time, TapMask<Masked>* masks) {
#pragma unroll
  for (int i = 0; i < N; ++i) masks[i] = TapMask<Masked>::of_width(conv.width);
  if (Masked && conv.seq_idx) mask_other_sequences<N>(conv, batch, time, masks);
}

// `window` holds the kTaps inputs of one output, oldest first.
template <bool Masked>
DEVICE float convolve(const Filter& filter, const float* window, TapMask<Masked> mask) {
  float sum = mask.live() ? filter[kBias] : 0.0f;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    if (mask.counts(tap)) sum += filter[tap] * window[tap];
  }
  return sum;
}

template <bool Masked>
DEVICE float output(const Filter& filter, const float* window, TapMask<Masked> mask, bool with_silu) {
  const float sum = convolve(filter, window, mask);
  const float activated = silu(sum);
  return with_silu ? activated : sum;
}

// The gradient of one output before its activation.
template <bool Masked>
DEVICE float sum_gradient(const Filter& filter, const float* window, TapMask<Masked> mask, bool with_silu, float dout) {
  // dout * silu_derivative(sum), in two instructions fewer.
  const float sum = convolve(filter, window, mask);
  const float gate = sigmoid(sum);
  const float gated = dout * gate;
  const float gradient = gated + gated * (sum - sum * gate);
  return with_silu ? gradient : dout;
}

// Adds `gradient` times `factors` to the taps that count. With the filter as factors this gives the window's
// gradient, and with the window the filter's.
template <bool Masked>
DEVICE void add_to_taps(float* sums, const float* factors, TapMask<Masked> mask, float gradient) {
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    if (mask.counts(tap)) sums[tap] += factors[tap] * gradient;
  }
}

template <bool Masked>
DEVICE void add_filter_gradient(Filter& dfilter, const float* window, TapMask<Masked> mask, float gradient) {
  add_to_taps(dfilter, window, mask, gradient);
  if (mask.live()) dfilter[kBias] += gradient;
}

// One input, at run-time dtype. Before time 0 come the initial states, and zeros before those.
DEVICE float input_at(const Conv& conv, int batch, int channel, int time) {
  if (time >= 0) return conv.x.get(batch, channel, time);
  const int slot = time + conv.width - 1;
  return conv.initial_states && slot >= 0 ? conv.initial_states.get(batch, channel, slot) : 0.0f;
}

DEVICE void store_filter_gradient(const Conv& conv, int channel, int coefficient, float sum) {
  const int column = coefficient - (kTaps - conv.width);
  if (coefficient == kBias) {
    if (conv.dbias) conv.dbias.write(channel, sum);
  } else if (column >= 0) {
    conv.dweight.write(int64_t{channel} * conv.width + column, sum);
  }
}

// The float in which atomics add up one coefficient's gradient, or null if it has none. A 16-bit dweight is written
// last, so until then each of its rows lends an aligned word to the bias, which then needs no memory of its own.
DEVICE float* running_sum(const Conv& conv, int channel, int coefficient) {
  const int64_t row = int64_t{channel} * conv.width;
  if (coefficient == kBias) {
    if (!conv.dbias) return nullptr;
    return conv.workspace ? conv.dweight.as<float>() + (row + 1) / 2 : conv.dbias.as<float>() + channel;
  }
  const int column = coefficient - (kTaps - conv.width);
  return column < 0 ? nullptr : (conv.workspace ? conv.workspace.as<float>() : conv.dweight.as<float>()) + row + column;
}

// Hands in this block's share of a filter's gradient.
DEVICE void store_share(const Conv& conv, int channel, int coefficient, float sum) {
  if (conv.parts == 1) {
    store_filter_gradient(conv, channel, coefficient, sum);
  } else if (conv.deterministic) {
    conv.workspace.as<float>()[(int64_t{blockIdx.y} * kCoefficients + coefficient) * conv.channels + channel] = sum;
  } else if (float* total = running_sum(conv, channel, coefficient)) {
    atomic_add(total, sum);
  }
}

// Calls body(batch, start, end) for the span of each sequence that lies in a walker's stretch. Both times are
// multiples of the tile length.
template <typename Body>
DEVICE void for_each_span(const Tiled& conv, int walker, Body body) {
  const int first = (blockIdx.y * kWavesPerBlock + walker) * conv.tiles_per_walker;
  int batch = first / conv.tiles_per_sequence;
  int tile = first - batch * conv.tiles_per_sequence;
  for (int left = conv.tiles_per_walker; left > 0 && batch < conv.batch; ++batch, tile = 0) {
    const int count = min(left, conv.tiles_per_sequence - tile);
    body(batch, tile * conv.tile_length, (tile + count) * conv.tile_length);
    left -= count;
  }
}

}  // namespace rocmbuild::conv
