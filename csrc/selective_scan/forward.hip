// The forward pass. A team walks its channel a chunk at a time. For each state, a lane runs the recurrence over its
// own steps, the team joins the results, and the lane runs it again from the right start: one exponential a step.
#include "selective_scan/tile.h"

#ifndef FWD_STEPS
#define FWD_STEPS 16
#endif
#ifndef FWD_THREADS
#define FWD_THREADS kBlockThreads
#endif
#ifndef FWD_BLOCKS
#define FWD_BLOCKS 3
#endif
#ifndef FWD_BLOCKS2
#define FWD_BLOCKS2 3
#endif
#ifndef LATE_Z
#define LATE_Z 0
#endif
#ifndef FWD_UNROLL
#define FWD_UNROLL 1
#endif

namespace rocmbuild::scan {
namespace {

template <typename V>
using ForwardTiling = Tiling<V, V::kComplex ? 8 : FWD_STEPS, V::kComplex ? 128 : FWD_THREADS>;

// What a team keeps about one state.
template <typename Number>
struct alignas(2 * sizeof(Number)) Slot {
  Number rate, state;
};

// A lane's steps of one chunk.
template <typename K>
struct Steps {
  float size[K::kSteps];
  float input[K::kSteps];  // size * u
  float y[K::kSteps];
  float span;  // The sum of the sizes.
};

// Adds one state's share to y, and moves its slot to the end of the chunk. Returns the state before the lane's steps.
template <typename K, typename Number>
DEVICE Number scan_state(Steps<K>& steps, Slot<Number>& slot, const Coefficients<K>* tiles, int n, Number weight) {
  const Slot<Number> before = slot;
  Number decay[K::kSteps], drive[K::kSteps], C[K::kSteps];
  tiles[0].read(n, drive);
  Number end = choose(is_head<kForward>(), before.state, Number{});
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    decay[i] = power_of_two(steps.size[i] * before.rate);
    drive[i] = steps.input[i] * drive[i];
    end = decay[i] * end + drive[i];
  }
  const Number entering = scan_team<kForward>(power_of_two(steps.span * before.rate), end, before.state);
  tiles[1].read(n, C);
  Number x = entering;
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    x = decay[i] * x + drive[i];
    steps.y[i] += real_part((K::kWeighted ? weight * C[i] : C[i]) * x);
  }
  if (is_tail<kForward>()) slot.state = end;
  return entering;
}

// A team's slots. Shared memory holds those of one tile of states, and the others wait in p.carries.
template <typename K>
struct Slots {
  using Number = typename K::Number;
  Slot<Number> all[kTileStates][K::kChannels];

  DEVICE Slot<Number>& operator[](int n) { return all[n][team_index()]; }

  DEVICE void begin(const Problem& p, const Place<K>& place) {
    for (int state = team_rank(); state < p.states; state += kTeam) {
      const Number entering = place.template entering<kForward>(p, state);
      if (state < kTileStates) {
        (*this)[state] = {place.rate(p, state), entering};
      } else if (place.active) {
        place.carries(p)[state] = entering;
      }
    }
  }

  DEVICE void save(const Problem& p, const Place<K>& place, int base) {
    if (place.active) for_own_states(p, base, [&](int n) { place.carries(p)[base + n] = (*this)[n].state; });
  }

  DEVICE void load(const Problem& p, const Place<K>& place, int base) {
    for_own_states(p, base, [&](int n) {
      (*this)[n] = {place.rate(p, base + n), place.active ? place.carries(p)[base + n] : Number{}};
    });
  }
};

template <typename K>
struct Inputs {
  StripOf<K> u, delta;
  CoefficientLoader<K, 2> first_tile;

  DEVICE void fetch(const Problem& p, const Place<K>& place, int start) {
    place.fetch(u, p.u, start);
    place.fetch(delta, p.delta, start);
    first_tile.fetch(p, place, p.B, p.C, start, 0);
  }
};

template <typename K>
DEVICE void open_chunk(const Problem& p, const Inputs<K>& inputs, float bias, float skip, int valid, Steps<K>& steps) {
  inputs.delta.unpack(steps.size);
  inputs.u.unpack(steps.input);
  steps.span = make_step_sizes(steps.size, bias, p.softplus, valid);
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    steps.y[i] = skip * steps.input[i];
    steps.input[i] *= steps.size[i];
  }
}

template <typename K>
DEVICE void scan_tile(const Problem& p, const Place<K>& place, int start, int base, Steps<K>& steps, Slots<K>& slots,
                      const Coefficients<K>* tiles) {
  using Number = typename K::Number;
  constexpr int kUnroll = FWD_UNROLL;
  const bool saves = p.checkpoints && place.step(start) % kCheckpointSteps == 0 && place.valid(start) > 0;
  Number* checkpoint = place.checkpoint(p, place.step(start), base);
  const int count = min(kTileStates, p.states - base);
#pragma unroll kUnroll
  for (int n = 0; n < count; ++n, checkpoint += p.channels) {
    const Number weight = K::kWeighted ? place.parameter(p, p.weight, base + n) : Number{};
    const Number entering = scan_state(steps, slots[n], tiles, n, weight);
    if (saves) *checkpoint = entering;
  }
}

template <typename K>
__global__ __launch_bounds__(K::kThreads, K::occupancy(FWD_BLOCKS, FWD_BLOCKS2)) void scan_forward(const Problem p) {
  __shared__ Coefficients<K> tiles[2];
  __shared__ Slots<K> slots;

  const Place<K> place(p, blockIdx.y);
  const float bias = place.parameter(p.delta_bias), skip = place.parameter(p.D);
  Inputs<K> inputs;
  if (K::kPrefetches) inputs.fetch(p, place, place.begin);
  slots.begin(p, place);

  for (int start = place.begin; start < place.end; start += K::kChunk) {
    if (!K::kPrefetches) inputs.fetch(p, place, start);
    Steps<K> steps;
    open_chunk(p, inputs, bias, skip, place.valid(start), steps);
    inputs.first_tile.stage(tiles);
    StripOf<K> z;
    if (!LATE_Z) place.fetch_optional(z, p.z, start);
    if (K::kPrefetches) inputs.fetch(p, place, start + K::kChunk);

    for (int base = 0;;) {
      __syncthreads();
      scan_tile(p, place, start, base, steps, slots, tiles);
      __syncthreads();
      if (p.states <= kTileStates) break;
      slots.save(p, place, base);
      base = next_tile(p, base);
      slots.load(p, place, base);
      if (base == 0) break;
      load_tile(p, place, start, base, tiles);
    }

    if (p.z) {
      float gate[K::kSteps];
      if (LATE_Z) place.fetch(z, p.z, start);
      z.unpack(gate);
#pragma unroll
      for (int i = 0; i < K::kSteps; ++i) steps.y[i] *= silu(gate[i]);
    }
    place.store(p.out, start, steps.y);
  }
  slots.save(p, place, 0);
}

void forward(Problem p, Launcher& launcher) {
  summarise(p, kForward, launcher);
  with_variant(p, [&](auto variant) {
    using K = ForwardTiling<decltype(variant)>;
    p.blocks = K::blocks_per_group(p);
    launcher.launch(scan_forward<K>, dim3(p.batch * p.groups * p.blocks, p.segments), K::kThreads, p);
  });
}

}  // namespace
}  // namespace rocmbuild::scan

ENTRY_POINT(selective_scan_forward, rocmbuild::scan::Problem, rocmbuild::scan::forward)
