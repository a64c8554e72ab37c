// The arguments of the causal convolution and its gradient, and the host functions that launch their kernels.
#pragma once

#include "common/launch.h"
#include "common/view.h"

namespace rocmbuild::conv {

// Narrower filters are padded on the left to this many taps, and the padding is masked.
constexpr int kTaps = 4;
constexpr int kHistory = kTaps - 1;
constexpr int kWavesPerBlock = 4;
constexpr int kBlockThreads = kWavesPerBlock * kWaveSize;  // For device code only.

struct Conv {
  View<3> x;  // (batch, channels, length), as are out, dout and dx.
  Buffer weight;  // (channels, width), contiguous, as is dweight.
  Buffer bias;
  View<2> seq_idx;
  View<3> initial_states;  // (batch, channels, width - 1), as are the other states.
  // Forward only.
  View<3> out;
  View<3> final_states;
  // Backward only.
  View<3> dout;
  View<3> dfinal_states;
  View<3> dx;
  View<3> dinitial_states;
  Buffer dweight;
  Buffer dbias;
  Buffer partial_sums;  // float (parts, kTaps + 1, channels), or null when there is one part.

  int batch, channels, length, width;
  int silu;
  int parts;  // How many blocks share the batch and the length of one channel.

  bool masked() const { return seq_idx || width < kTaps; }
};

// The sequences are laid end to end in tiles of time, and each wave of a channel's blocks takes an equal stretch.
struct Tiled : Conv {
  int tile_length;
  int tiles_per_sequence;
  int tiles_per_wave;
};

using Kernel = void (*)(Tiled);

// Launches `columns` blocks across the channels, over sequences that take up `length` steps each.
void launch_tiled(Kernel kernel, int columns, int length, int tile_length, const Conv& conv, Launcher& launcher);

// For any strides, and fast where time is contiguous.
void forward_time_major(const Conv& conv, Launcher& launcher);
void backward_time_major(const Conv& conv, Launcher& launcher);

// For tensors that fit_channel_last.
bool fits_channel_last(const Conv& conv, const View<3>& tensor);
void forward_channel_last(const Conv& conv, Launcher& launcher);
void backward_channel_last(const Conv& conv, Launcher& launcher);

}  // namespace rocmbuild::conv
