// The backward pass. A team walks its channel from the end, a chunk at a time. For each state it rebuilds x from the
// chunk's checkpoint, scans the adjoint the other way with the same decays, and takes every gradient from the two.
#include "selective_scan/finish.h"

#ifndef PREFETCH
#define PREFETCH 1
#endif
#ifndef BWD_BLOCKS
#define BWD_BLOCKS 3
#endif
#ifndef BWD_BLOCKS2
#define BWD_BLOCKS2 3
#endif
#ifndef BWD_UNROLL
#define BWD_UNROLL 1
#endif

namespace rocmbuild::scan {
namespace {

template <typename V>
struct BackwardTiling : Tiling<V> {
  static_assert(Tiling<V>::kChunk == kCheckpointSteps, "each chunk starts from a checkpoint");
  static constexpr bool kPrefetches = PREFETCH > (kNeedsAlignment && !V::kAligned) && !V::kWeighted;
  static constexpr int kOccupancy = !kNeedsAlignment || V::kComplex ? 1 : sizeof(typename V::Element) == 4 ? 2 : V::kAligned ? BWD_BLOCKS : BWD_BLOCKS2;
};

// What a team keeps about one state.
template <typename Number>
struct alignas(16) Slot {
  Number rate, state;
  Number adjoint;  // The gradient of the state that the chunk hands on.
  Number dA;
};

// A lane's steps of one chunk.
template <typename K>
struct Steps {
  static constexpr int kCount = K::kSteps;
  float u[kCount], size[kCount];
  float input[kCount];  // size * u
  float dy[kCount];
  float dz_per_y[kCount];
  float span;  // The sum of the sizes.

  // Sums over the states.
  float y[kCount], dinput[kCount];
  float dsize[kCount];  // The part that comes through the decays, times log2(e).
};

// A team's slots. Shared memory holds those of one tile of states; the others wait in p.carries and p.channel_sums.
template <typename K>
struct Slots {
  using Number = typename K::Number;
  Slot<Number> all[kTileStates][K::kChannels];

  DEVICE Slot<Number>& operator[](int n) { return all[n][team_index()]; }

  DEVICE void begin(const Problem& p, const Place<K>& place) {
    for (int state = team_rank(); state < p.states; state += kTeam) {
      const Number entering = place.active ? place.template entering<kBackward>(p, state) : Number{};
      if (K::kWeighted && place.active) place.channel_sums(p)[p.states + state] = {};
      if (state < kTileStates) {
        (*this)[state] = {place.rate(p, state), {}, entering, {}};
      } else if (place.active) {
        place.carries(p)[state] = entering, place.channel_sums(p)[state] = {};
      }
    }
  }

  DEVICE void save(const Problem& p, const Place<K>& place, int base) {
    if (!place.active) return;
    for_own_states(p, base, [&](int n) {
      if (p.carries) place.carries(p)[base + n] = (*this)[n].adjoint;
      place.channel_sums(p)[base + n] = (*this)[n].dA;
    });
  }

  DEVICE void load(const Problem& p, const Place<K>& place, int base) {
    if (!place.active) return;
    for_own_states(p, base, [&](int n) {
      (*this)[n] = {place.rate(p, base + n), {}, place.carries(p)[base + n], place.channel_sums(p)[base + n]};
    });
  }
};

// A thread's share of one chunk and one tile of B, C and the checkpoint, on its way to shared memory.
template <typename K>
struct TileLoader {
  CoefficientLoader<K, 2> coefficients;
  typename K::Number checkpoints[K::kOwnStates];

  DEVICE void fetch(const Problem& p, const Place<K>& place, int start, int base) {
    coefficients.fetch(p, place, p.B, p.C, start, base);
    const auto* from = place.checkpoint(p, start, base + team_rank());
#pragma unroll
    for (int i = 0; i < K::kOwnStates; ++i, from += int64_t{kTeam} * p.channels) {
      checkpoints[i] = {};
      if (base + i * kTeam + team_rank() < p.states && start >= place.begin && place.active) checkpoints[i] = *from;
    }
  }

  DEVICE void stage(Coefficients<K>* tiles, Slots<K>& slots) const {
    coefficients.stage(tiles);
#pragma unroll
    for (int i = 0; i < K::kOwnStates; ++i) slots[i * kTeam + team_rank()].state = checkpoints[i];
  }
};

template <typename K>
struct Inputs {
  StripOf<K> u, delta, dout, z;
  TileLoader<K> first_tile;

  DEVICE void fetch(const Problem& p, const Place<K>& place, int start) {
    place.fetch(u, p.u, start);
    place.fetch(delta, p.delta, start);
    place.fetch(dout, p.dout, start);
    place.fetch_optional(z, p.z, start);
    first_tile.fetch(p, place, start, 0);
  }
};

template <typename K>
DEVICE void open_chunk(const Problem& p, const Inputs<K>& inputs, float bias, float skip, int valid, Steps<K>& steps) {
  inputs.u.unpack(steps.u);
  inputs.delta.unpack(steps.size);
  inputs.dout.unpack(steps.dy);
  steps.span = make_step_sizes(steps.size, bias, p.softplus, valid);
  inputs.z.unpack(steps.dz_per_y);
  if (p.z) {
#pragma unroll
    for (int i = 0; i < K::kSteps; ++i) {
      const float z = steps.dz_per_y[i];
      steps.dz_per_y[i] = steps.dy[i] * silu_derivative(z);
      steps.dy[i] *= silu(z);
    }
  }
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    steps.input[i] = steps.size[i] * steps.u[i];
    steps.y[i] = skip * steps.u[i];
    steps.dinput[i] = steps.dsize[i] = 0.0f;
  }
}

// Writes the chunk's gradients, and the output again if it is wanted.
template <typename K>
DEVICE void close_chunk(const Problem& p, const Place<K>& place, int start, float skip, const Steps<K>& steps,
                        float& dskip, float& dbias) {
  float du[K::kSteps], ddelta[K::kSteps], values[K::kSteps];
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    du[i] = skip * steps.dy[i] + steps.size[i] * steps.dinput[i];
    ddelta[i] = kLn2 * steps.dsize[i] + steps.u[i] * steps.dinput[i];
    if (p.softplus) ddelta[i] *= softplus_slope(steps.size[i]);
    dskip += steps.dy[i] * steps.u[i];
    dbias += ddelta[i];
  }
  place.store(p.du, start, du);
  place.store(p.ddelta, start, ddelta);
  if (!p.z) return;
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) values[i] = steps.dz_per_y[i] * steps.y[i];
  place.store(p.dz, start, values);
  if (!p.out) return;
  StripOf<K> z;
  place.fetch(z, p.z, start);
  z.unpack(values);
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) values[i] = silu(values[i]) * steps.y[i];
  place.store(p.out, start, values);
}

// Adds one state's share to the sums, and moves its slot to the start of the chunk. Returns the lane's dweight.
template <typename K, typename Number>
DEVICE Number scan_state(Steps<K>& steps, Slot<Number>& slot, const Coefficients<K>* tiles, int n, Number weight,
                         StepSums<K>& sums) {
  const auto weighted = [&](Number value) { return K::kWeighted ? weight * value : value; };
  const Slot<Number> before = slot;
  Number decay[K::kSteps], B[K::kSteps], C[K::kSteps];
  Number x[K::kSteps + 1];  // x[i] is the state before step i.
  tiles[0][n].read(team_rank() * K::kSteps, B);
  tiles[1][n].read(team_rank() * K::kSteps, C);

  Number state = choose(is_head<kForward>(), before.state, Number{});
  Number adjoint = choose(is_head<kBackward>(), before.adjoint, Number{});
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    decay[i] = power_of_two(steps.size[i] * before.rate);
    x[i + 1] = steps.input[i] * B[i];
    state = decay[i] * state + x[i + 1];
  }
#pragma unroll
  for (int i = K::kSteps - 1; i >= 0; --i) {
    adjoint = conjugate(decay[i]) * (steps.dy[i] * conjugate(weighted(C[i])) + adjoint);
  }
  const Number lane_decay = power_of_two(steps.span * before.rate);
  x[0] = scan_team<kForward>(lane_decay, state, before.state);
  adjoint = scan_team<kBackward>(conjugate(lane_decay), adjoint, before.adjoint);

  float dB_dC[2 * K::kFloats];
  Number dA{}, dweight{};
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    x[i + 1] = decay[i] * x[i] + x[i + 1];
    steps.y[i] += real_part(weighted(C[i]) * x[i + 1]);
    put(dB_dC, K::kSteps + i, steps.dy[i] * conjugate(weighted(x[i + 1])));
    dweight = steps.dy[i] * conjugate(C[i] * x[i + 1]) + dweight;
  }
#pragma unroll
  for (int i = K::kSteps - 1; i >= 0; --i) {
    const Number dx = steps.dy[i] * conjugate(weighted(C[i])) + adjoint;
    put(dB_dC, i, steps.input[i] * dx);
    steps.dinput[i] += real_part(dx * conjugate(B[i]));
    adjoint = conjugate(decay[i]) * dx;
    const Number dexponent = adjoint * conjugate(x[i]);
    steps.dsize[i] += real_part(dexponent * conjugate(before.rate));
    dA = steps.size[i] * dexponent + dA;
  }
  sums.add(n, dB_dC);
  dA = sum_team(dA);
  if (is_tail<kBackward>()) slot.adjoint = adjoint, slot.dA = before.dA + dA;
  return dweight;
}

template <typename K>
DEVICE void scan_tile(const Problem& p, const Place<K>& place, int start, int base, Steps<K>& steps, Slots<K>& slots,
                      const Coefficients<K>* tiles, StepSums<K>& sums) {
  using Number = typename K::Number;
  float* records = find_records<K>(p, p.deterministic ? place.block : 0, place.batch, place.group, start, base);
  const int count = min(kTileStates, p.states - base);
#pragma unroll 1
  for (int first = 0; first < count; first += sums.kBatch) {
    const int stop = min(first + sums.kBatch, count);
#if BWD_UNROLL == 2
#pragma unroll 2
#else
#pragma unroll 1
#endif
    for (int n = first; n < stop; ++n) {
      const Number weight = K::kWeighted ? place.parameter(p, p.weight, base + n) : Number{};
      const Number lane_dweight = scan_state(steps, slots[n], tiles, n, weight, sums);
      if constexpr (K::kWeighted) {
        const Number dweight = sum_team(lane_dweight);
        Number& total = place.channel_sums(p)[p.states + base + n];
        if (team_rank() == n % kTeam && place.active) total = total + dweight;
      }
    }
    sums.flush(first, stop - first, records);
  }
}

template <typename K>
__global__ __launch_bounds__(K::kThreads, K::kOccupancy) void scan_backward(const Problem p) {
  using Number = typename K::Number;
  __shared__ Coefficients<K> tiles[2];
  __shared__ Slots<K> slots;
  __shared__ StepSums<K> sums;

  const Place<K> place(p, blockIdx.y);
  const float bias = place.parameter(p.delta_bias), skip = place.parameter(p.D);
  const int last = (place.end - 1) / K::kChunk * K::kChunk;
  float dskip = 0.0f, dbias = 0.0f;
  Inputs<K> inputs;
  if (K::kPrefetches) inputs.fetch(p, place, last);
  slots.begin(p, place);

  for (int start = last; start >= place.begin; start -= K::kChunk) {
    if (!K::kPrefetches) inputs.fetch(p, place, start);
    Steps<K> steps;
    open_chunk(p, inputs, bias, skip, place.valid(start), steps);
    inputs.first_tile.stage(tiles, slots);
    if (K::kPrefetches) inputs.fetch(p, place, start - K::kChunk);

    for (int base = 0;;) {
      __syncthreads();
      scan_tile(p, place, start, base, steps, slots, tiles, sums);
      if (p.states <= kTileStates) break;
      slots.save(p, place, base);
      base = next_tile(p, base);
      slots.load(p, place, base);
      if (base == 0) break;
      TileLoader<K> loader;
      loader.fetch(p, place, start, base);
      loader.stage(tiles, slots);
    }
    close_chunk(p, place, start, skip, steps, dskip, dbias);
  }

  slots.save(p, place, 0);
  dskip = sum_team(dskip), dbias = sum_team(dbias);
  if (team_rank() == 0 && place.active) {
    Number* tail = place.channel_sums(p) + p.channel_sum_count() - 2;
    tail[0] = Number{dskip}, tail[1] = Number{dbias};
  }
}

void backward(Problem p, Launcher& launcher) {
  summarise(p, kBackward, launcher);
  with_variant(p, [&](auto variant) {
    using K = BackwardTiling<decltype(variant)>;
    const int all = K::blocks_per_group(p), at_once = p.deterministic ? p.slabs : all;
    for (p.first_block = 0; p.first_block < all; p.first_block += at_once) {
      p.blocks = all - p.first_block < at_once ? all - p.first_block : at_once;
      launcher.launch(scan_backward<K>, dim3(p.batch * p.groups * p.blocks, p.segments), K::kThreads, p);
    }
    // The sums have one layout for all element types.
    finish<Tiling<Variant<float, typename K::Number, true, false>>>(p, launcher);
  });
}

}  // namespace
}  // namespace rocmbuild::scan

ENTRY_POINT(selective_scan_backward, rocmbuild::scan::Problem, rocmbuild::scan::backward)
