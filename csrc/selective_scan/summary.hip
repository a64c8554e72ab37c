// A first pass that lets the segments of a sequence be scanned side by side.
//
// A segment's summary is the state it would hand on if it started from zero, followed by the sum of its step sizes.
// That state is a plain sum: each step's input, decayed by the time left to the segment's edge. The backward pass
// needs the same for adjoints, with the output gradient for input and time reversed.
#include "selective_scan/rows.h"

namespace rocmbuild::scan {
namespace {

// Gives each step of a chunk its input and its distance from the edge. Returns the distance past the whole chunk.
template <typename K, Direction Way>
DEVICE float measure_steps(const Problem& p, const Place<K>& place, int start, float distance_so_far, float* input,
                           float* distance) {
  constexpr Direction kInwards = Way == kForward ? kBackward : kForward;
  StripOf<K> source, delta, z;
  place.fetch(source, Way == kForward ? p.u : p.dout, start);
  place.fetch(delta, p.delta, start);
  Way == kBackward ? place.fetch_optional(z, p.z, start) : z.clear();

  float size[K::kSteps], gate[K::kSteps];
  source.unpack(input);
  delta.unpack(size);
  z.unpack(gate);
  const float span = make_step_sizes(size, place.parameter(p.delta_bias), p.softplus, place.valid(start));
  float end = span;
  float sum = distance_so_far + scan_team<kInwards>(1.0f, end, 0.0f);
#pragma unroll
  for (int j = 0; j < K::kSteps; ++j) {
    const int i = Way == kForward ? K::kSteps - 1 - j : j;
    distance[i] = Way == kForward ? sum : sum + size[i];
    sum += size[i];
    input[i] *= Way == kForward ? size[i] : p.z ? silu(gate[i]) : 1.0f;
  }
  return distance_so_far + sum_team(span);
}

template <typename K, Direction Way>
__global__ __launch_bounds__(K::kThreads) void scan_summary(const Problem p) {
  using Number = typename K::Number;
  __shared__ Coefficients<K> tile;
  __shared__ Number rates[kTileStates][K::kChannels], totals[kTileStates][K::kChannels];

  // Nothing follows the segment that is scanned last, so it needs no summary.
  const Place<K> place(p, blockIdx.y + (Way == kForward ? 0 : 1));
  const int team = team_index(), base = blockIdx.z * kTileStates;
  for_own_states(p, base, [&](int n) { rates[n][team] = place.rate(p, base + n), totals[n][team] = {}; });

  const int chunks = ceil_div(place.end - place.begin, K::kChunk);
  float span = 0.0f;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const int start = place.begin + (Way == kForward ? chunks - 1 - chunk : chunk) * K::kChunk;
    const View<4>& coefficients = Way == kForward ? p.B : p.C;
    CoefficientLoader<K, 1> loader;
    loader.fetch(p, place, coefficients, coefficients, start, base);
    float input[K::kSteps], distance[K::kSteps];
    span = measure_steps<K, Way>(p, place, start, span, input, distance);
    loader.stage(&tile);
    __syncthreads();
    for (int n = 0; n < min(kTileStates, p.states - base); ++n) {
      Number coefficient[K::kSteps], sum{};
      tile[n].read(team_rank() * K::kSteps, coefficient);
      const Number rate = rates[n][team];
#pragma unroll
      for (int i = 0; i < K::kSteps; ++i) sum = power_of_two(distance[i] * rate) * (input[i] * coefficient[i]) + sum;
      sum = sum_team(sum);
      if (team_rank() == 0) totals[n][team] = totals[n][team] + sum;
    }
    __syncthreads();
  }

  if (!place.active) return;
  Number* summary = place.row(p, p.summaries, place.segment, p.states + 1);
  for_own_states(p, base, [&](int n) {
    Number total = totals[n][team];
    if (Way == kBackward) total = conjugate(K::kWeighted ? place.parameter(p, p.weight, base + n) * total : total);
    summary[base + n] = total;
  });
  if (base == 0 && team_rank() == 0) summary[p.states] = Number{span};
}

}  // namespace

void summarise(Problem p, Direction way, Launcher& launcher) {
  if (p.segments == 1) return;
  with_variant<false>(p, [&](auto variant) {
    using K = Tiling<decltype(variant)>;
    p.blocks = K::blocks_per_group(p);
    const dim3 grid(p.batch * p.groups * p.blocks, p.segments - 1, ceil_div(p.states, kTileStates));
    launcher.launch(way == kForward ? scan_summary<K, kForward> : scan_summary<K, kBackward>, grid, K::kThreads, p);
  });
}

}  // namespace rocmbuild::scan
