// The backward pass. A team walks its channel from the end, a chunk at a time, and each lane takes a strip of steps
// through all the states. So the sums over states need no other lane, and x is rebuilt from the chunk's checkpoint.
#include "selective_scan/adjoint.h"
#include "selective_scan/finish.h"

namespace rocmbuild::scan {
namespace {

template <typename V>
struct BackwardTiling : Tiling<V> {
  static_assert(Tiling<V>::kChunk == kCheckpointSteps, "each chunk starts from a checkpoint");
  // Loads run one chunk ahead of their use in the variants that have the registers for it.
  static constexpr bool kPrefetches = !V::kWeighted && (V::kAligned || !kNeedsAlignment);
  static constexpr int kBlocks = at_least(sizeof(typename V::Element) == 4 ? 2 : 3);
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

template <typename K>
DEVICE void scan_tile(const Problem& p, const Place<K>& place, int start, int base, Steps<K>& steps, Slots<K>& slots,
                      const Coefficients<K>* tiles, StepSums<K>& sums) {
  using Number = typename K::Number;
  float* records = find_records<K>(p, p.deterministic ? place.block : 0, place.batch, place.group, start, base);
  const int count = min(kTileStates, p.states - base);
#pragma unroll 1
  for (int first = 0; first < count; first += sums.kBatch) {
    const int stop = min(first + sums.kBatch, count);
#pragma unroll 1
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
__global__ __launch_bounds__(K::kThreads, K::kBlocks) void scan_backward(const Problem p) {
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
    const int64_t records = int64_t{p.slabs} * chunk_count(p) * p.states;
    launcher.zero(p.step_sums.data, records * StepSums<K>::kRecord * sizeof(float));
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
