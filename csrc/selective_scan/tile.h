// How a block divides its work: a team for each channel, a strip of steps for each lane, and states in tiles.
#pragma once

#include "selective_scan/problem.h"

namespace rocmbuild::scan {

// B and C pass through shared memory this many states at a time.
constexpr int kTileStates = 16;

// AMD has less shared memory for each lane, so more lanes share a block's copy of B and C.
#if defined(__HIP__)
constexpr int kBlockThreads = 256;
#else
constexpr int kBlockThreads = 128;
#endif

template <typename V, int Team = kTeam>
struct Tiling : V {
  static constexpr int kLanes = Team;
  static constexpr int kSteps = 8;  // Per lane: one wide access of 16-bit elements.
  static constexpr int kChunk = kSteps * Team;
  static constexpr int kThreads = V::kComplex ? 128 : kBlockThreads;  // Complex numbers take twice the shared memory.
  static constexpr int kChannels = kThreads / Team;
  static constexpr int kOwnStates = kTileStates / Team;                // A lane looks after every Team-th state.
  static constexpr int kFloats = kSteps * kParts<typename V::Number>;  // In a lane's strip of B or C.
  static_assert(kCheckpointSteps % kChunk == 0, "checkpoints and segments start at chunks");

  static DEVICE int rank() { return team_rank<Team>(); }
  static DEVICE int team() { return team_index<Team>(); }
  static int blocks_per_group(const Problem& p) { return ceil_div(p.channels / p.groups, kChannels); }
};

template <typename K>
using StripOf = Strip<typename K::Element, K::kSteps, K::kAligned>;

// The channel and stretch of time that a lane works on.
template <typename K>
struct Place {
  using T = typename K::Element;
  using Number = typename K::Number;

  int batch, group, block, channel, segment;
  int begin, end;
  bool active;  // The last block of a group may have teams to spare. They repeat a channel and write nothing.

  DEVICE Place(const Problem& p, int segment) : segment(segment) {
    const unsigned row = blockIdx.x / p.blocks;
    block = blockIdx.x - row * p.blocks;
    batch = row / p.groups;
    group = row - batch * p.groups;
    const int group_size = p.channels / p.groups, member = (p.first_block + block) * K::kChannels + K::team();
    active = member < group_size;
    channel = group * group_size + min(member, group_size - 1);
    begin = segment * p.segment_length;
    end = min(begin + p.segment_length, p.length);
  }

  // The lane's first step in the chunk at `start`, and how many steps from there on exist.
  static DEVICE int step(int start) { return start + K::rank() * K::kSteps; }
  DEVICE int valid(int start) const { return active && start >= begin ? end - step(start) : 0; }

  DEVICE void fetch(StripOf<K>& strip, const View<3>& view, int start) const {
    strip.fetch(view.at<T>(batch, opaque(channel)) + step(start), valid(start));
  }

  DEVICE void fetch_optional(StripOf<K>& strip, const View<3>& view, int start) const {
    strip.fetch(view.at<T>(batch, opaque(channel)) + step(start), view ? valid(start) : 0);
  }

  DEVICE void store(const View<3>& view, int start, const float* values) const {
    StripOf<K>::store(view.at<T>(batch, opaque(channel)) + step(start), valid(start), values);
  }

  // The channel's entry in an optional (channels) buffer, and in a (channels, states) one.
  DEVICE float parameter(const Buffer& buffer) const { return buffer ? buffer.as<float>()[channel] : 0.0f; }

  DEVICE Number parameter(const Problem& p, const Buffer& buffer, int state) const {
    return buffer.as<Number>()[int64_t{opaque(channel)} * p.states + state];
  }

  // A, scaled for base-two exponentials.
  DEVICE Number rate(const Problem& p, int state) const { return kLog2E * parameter(p, p.A, state); }

  // The channel's row in a (segments, batch, channels, width) buffer.
  DEVICE Number* row(const Problem& p, const Buffer& buffer, int of_segment, int width) const {
    return buffer.as<Number>() + ((int64_t{of_segment} * p.batch + batch) * p.channels + opaque(channel)) * width;
  }

  DEVICE Number* carries(const Problem& p) const { return row(p, p.carries, segment, p.states); }
  DEVICE Number* channel_sums(const Problem& p) const { return row(p, p.channel_sums, segment, p.channel_sum_count()); }

  DEVICE Number* checkpoint(const Problem& p, int at_step, int state) const {
    const int64_t index = int64_t{batch} * p.checkpoint_count() + at_step / kCheckpointSteps;
    return p.checkpoints.as<Number>() + (index * p.states + state) * p.channels + opaque(channel);
  }

  // The state, or adjoint, that all earlier segments hand to this one.
  template <Direction Way>
  DEVICE Number entering(const Problem& p, int state) const {
    const Number forward_rate = rate(p, state), own_rate = Way == kForward ? forward_rate : conjugate(forward_rate);
    const int earlier = Way == kForward ? segment : p.segments - 1 - segment;
    Number value{};
    const Number* summary = row(p, p.summaries, Way == kForward ? 0 : p.segments - 1, p.states + 1);
    const int64_t stride = int64_t{p.batch} * p.channels * (p.states + 1) * (Way == kForward ? 1 : -1);
    for (int i = 0; i < earlier; ++i, summary += stride) {
      value = power_of_two(real_part(summary[p.states]) * own_rate) * value + summary[state];
    }
    return value;
  }
};

// Turns delta into step sizes, and returns their sum. A step that does not exist has size zero, and changes no state.
template <int Steps>
DEVICE float make_step_sizes(float (&delta)[Steps], float bias, bool use_softplus, int valid) {
#pragma unroll
  for (int i = 0; i < Steps; ++i) delta[i] += bias;
  if (use_softplus) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) delta[i] = softplus(delta[i]);
  }
  if (valid < Steps) {
#pragma unroll
    for (int i = 0; i < Steps; ++i) delta[i] = i < valid ? delta[i] : 0.0f;
  }
  float sum = delta[0];
#pragma unroll
  for (int i = 1; i < Steps; ++i) sum += delta[i];
  return sum;
}

// The first state of the tile after this one, or zero after the last.
DEVICE int next_tile(const Problem& p, int base) { return base + kTileStates < p.states ? base + kTileStates : 0; }

// Calls body(n) for each state base + n of a tile that this lane looks after for its team.
template <typename Body>
DEVICE void for_own_states(const Problem& p, int base, Body body) {
#pragma unroll 1
  for (int n = team_rank(); n < min(kTileStates, p.states - base); n += kTeam) body(n);
}

}  // namespace rocmbuild::scan
