// One call of the scan as Python describes it, and the choice of the kernel variant that serves it.
#pragma once

#include "common/launch.h"
#include "common/view.h"
#include "selective_scan/strip.h"
#include "selective_scan/team.h"

namespace rocmbuild::scan {

// The forward pass saves the state this often, and segments are a multiple of it. Also in scan_launch.py.
constexpr int kCheckpointSteps = 64;

// Time is the last axis of every view, with stride 1. Buffers are contiguous, and hold numbers of A's kind.
struct Problem {
  View<3> u, delta, z, out;  // (batch, channels, length)
  View<4> B, C;              // (batch, groups, states, length)
  Buffer A;                  // (channels, states)
  Buffer weight;             // (channels, states). Scales each state's share of the output.
  Buffer D, delta_bias;      // (channels), real
  Buffer checkpoints;        // (batch, checkpoints, states, channels)
  Buffer carries;            // (segments, batch, channels, states). The state, or adjoint, where a segment stops.
  Buffer summaries;          // (segments, batch, channels, states + 1). See summary.hip.

  // Backward only.
  View<3> dout, du, ddelta, dz;
  Buffer dA, dweight, dD, ddelta_bias, dB, dC;
  Buffer channel_sums;  // (segments, batch, channels, channel_sum_count()): dA, dweight, dD and ddelta_bias in parts.
  Buffer step_sums;     // (slabs, batch, groups, checkpoints, states, 2 * kCheckpointSteps): dB and dC in parts.

  int batch, channels, length, states, groups;
  int segments, segment_length;  // Too few channels to fill the GPU make it worth cutting time as well.
  int slabs;                     // Copies of dB and dC. With `deterministic`, each block of a launch has its own.
  int wide_teams;                // Whether the forward pass gives each channel more lanes.
  int deterministic, softplus, is_complex;
  int first_block, blocks;  // The blocks of each group that one launch covers. Set here, not by Python.

  HOST_DEVICE int checkpoint_count() const { return ceil_div(length, kCheckpointSteps); }
  HOST_DEVICE int channel_sum_count() const { return (weight ? 2 : 1) * states + 2; }
};

template <typename Element_, typename Number_, bool Weighted, bool Aligned>
struct Variant {
  using Element = Element_;
  using Number = Number_;
  static constexpr bool kWeighted = Weighted, kAligned = Aligned;
  static constexpr bool kComplex = kParts<Number> == 2;
};

// For __launch_bounds__: blocks that should fit a multiprocessor. AMD's compiler is left to choose, since one that
// must meet a bound spills to scratch memory.
HOST_DEVICE constexpr int at_least(int blocks) {
#if defined(__HIP__)
  return 1;
#else
  return blocks;
#endif
}

template <typename... Views>
bool all_aligned(const Views&... views) {
  return (has_aligned_rows(views) && ...);
}

// Calls body with a Variant. Weights serve complex A and constant B or C, which Python passes in fp32 only.
template <bool Specialise = kNeedsAlignment, typename Body>
void with_variant(const Problem& p, Body body) {
  if (p.is_complex) return body(Variant<float, Complex, true, false>{});
  if (p.weight) return body(Variant<float, float, true, false>{});
  with_type(p.u.dtype, [&](auto zero) {
    if constexpr (Specialise) {
      if (all_aligned(p.u, p.delta, p.z, p.out, p.B, p.C, p.dout, p.du, p.ddelta, p.dz)) {
        return body(Variant<decltype(zero), float, false, true>{});
      }
    }
    body(Variant<decltype(zero), float, false, false>{});
  });
}

// Fills p.summaries, if there is more than one segment.
void summarise(Problem p, Direction way, Launcher& launcher);

}  // namespace rocmbuild::scan
