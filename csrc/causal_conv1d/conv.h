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
constexpr int kChannels = 4;                               // Per lane, in the channel-last kernels.
constexpr int kMostGridRows = 65535;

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
  // With several parts, their shares of the filter's gradient meet here. If `deterministic`, it is float (parts,
  // kTaps + 1, channels), to be added in a fixed order. If not, it is float (channels, width), for atomics; a float
  // filter needs none, since they go straight into its gradient.
  Buffer workspace;

  int parts;  // How many blocks share the batch and the length of one channel.
  int deterministic;
  int narrow;  // Whether a channel-last backward pass gives each block few channels. Needs one part, and no mask.
  int batch, channels, length, width;
  int silu;

  bool masked() const { return seq_idx || width < kTaps; }
};

// The sequences are laid end to end in tiles of time, and each walker of a channel's blocks takes an equal stretch.
// A walker is a wave, or in a narrow block a few lanes.
struct Tiled : Conv {
  int tile_length;
  int tiles_per_sequence;
  int tiles_per_walker;
};

using Kernel = void (*)(Tiled);

// Launches `columns` blocks across the channels, over sequences that take up `length` steps each.
void launch_tiled(Kernel kernel, int columns, int walker_lanes, int length, int tile_length, const Conv& conv,
                  Launcher& launcher);

// Whether the tensors have channels contiguous, and aligned for a lane's kChannels.
template <typename... Views>
bool fits_channel_last(const Conv& conv, const Views&... tensors) {
  const auto fits = [&](const View<3>& tensor) {
    return tensor.stride[1] == 1 && is_aligned(tensor.data, kChannels * tensor.element_bytes()) &&
           (conv.batch == 1 || tensor.stride[0] % kChannels == 0) &&
           (conv.length == 1 || tensor.stride[2] % kChannels == 0);
  };
  return conv.channels % kChannels == 0 && (fits(tensors) && ...);
}

// Whether the tensors have time contiguous, in aligned runs of 16 bytes.
template <typename... Views>
bool has_whole_rows(const Conv& conv, const Views&... tensors) {
  return conv.length % (16 / conv.x.element_bytes()) == 0 && (allows_wide_access(tensors) && ...);
}

// For any strides, and fast where time is contiguous.
void forward_time_major(const Conv& conv, Launcher& launcher);
void backward_time_major(const Conv& conv, Launcher& launcher);

// Only where fits_channel_last() holds.
void forward_channel_last(const Conv& conv, Launcher& launcher);
void backward_channel_last(const Conv& conv, Launcher& launcher);

// For small inputs in either layout, with no mask and no initial states.
bool fits_small(const Conv& conv);
void forward_small(const Conv& conv, Launcher& launcher);

}  // namespace rocmbuild::conv
