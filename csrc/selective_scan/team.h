// A team is the few lanes that share one channel, each holding consecutive time steps.
//
// Teams interleave in pairs, so a pair of eight-lane teams is one row of 16 lanes. A move within a team is then one
// DPP row shift at either wave size, and neighbouring lanes read the same B and C, which shared memory broadcasts.
#pragma once

#include "common/lanes.h"
#include "selective_scan/number.h"

namespace rocmbuild::scan {

// Scans and sums are for teams of this size.
constexpr int kTeam = 8;
constexpr int kRow = 2 * kTeam;

enum Direction { kForward, kBackward };

template <int Team = kTeam>
DEVICE int team_rank() {
  return threadIdx.x / 2 % Team;
}

template <int Team = kTeam>
DEVICE int team_index() {
  return threadIdx.x / (2 * Team) * 2 + threadIdx.x % 2;
}

// Orders what the lanes of a wave do in shared memory.
DEVICE void sync_wave() {
#if defined(__HIP__)
  __builtin_amdgcn_wave_barrier();
#else
  __syncwarp();
#endif
}

// Whether this lane is where a scan in the given direction starts, or where it ends.
template <Direction Way>
DEVICE bool is_head() {
  return team_rank() == (Way == kForward ? 0 : kTeam - 1);
}

template <Direction Way>
DEVICE bool is_tail() {
  return team_rank() == (Way == kForward ? kTeam - 1 : 0);
}

// The value of the member that comes Distance earlier. A lane without one gets zero or its own value.
template <Direction Way, int Distance, typename Number>
DEVICE Number from_earlier(Number value) {
  return each_part(value, [](float part) {
#if defined(__HIP__)
    return dpp<(Way == kForward ? kRowShiftRight : kRowShiftLeft) + 2 * Distance>(part);
#else
    return Way == kForward ? __shfl_up_sync(kAllLanes, part, 2 * Distance, kRow)
                           : __shfl_down_sync(kAllLanes, part, 2 * Distance, kRow);
#endif
  });
}

// Each lane holds the map x -> decay * x + end, and the head has already applied its map to `carry`.
// Returns the x that enters this lane, and leaves the x that leaves it in `end`.
template <Direction Way, typename Number>
DEVICE Number scan_team(Number decay, Number& end, Number carry) {
  // Zero at the head spreads to just those lanes that have no source in the next round, so none needs a condition.
  decay = choose(is_head<Way>(), Number{}, decay);
  end = decay * from_earlier<Way, 1>(end) + end;
  decay = decay * from_earlier<Way, 1>(decay);
  end = decay * from_earlier<Way, 2>(end) + end;
  decay = decay * from_earlier<Way, 2>(decay);
  end = decay * from_earlier<Way, 4>(end) + end;
  return choose(is_head<Way>(), carry, from_earlier<Way, 1>(end));
}

// Every member gets the sum, though not to the same last bit.
template <typename Number>
DEVICE Number sum_team(Number value) {
  return each_part(value, [](float part) {
#if defined(__HIP__)
    part += dpp<kRowRotate + 8>(part);
    part += dpp<kRowRotate + 4>(part);
    return part + dpp<kRowRotate + 2>(part);
#else
    part += shuffle_xor<8>(part);
    part += shuffle_xor<4>(part);
    return part + shuffle_xor<2>(part);
#endif
  });
}

// Lanes that differ in bit Mask each keep one half of their 2 * Count values, and add their partner's to it.
template <int Mask, int Count>
DEVICE void fold(float* values) {
  const bool upper = threadIdx.x & Mask;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float low = values[i], high = values[Count + i];
    values[i] = (upper ? high : low) + shuffle_xor<Mask>(upper ? low : high);
  }
}

}  // namespace rocmbuild::scan
