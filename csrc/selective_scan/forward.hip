// The forward pass. A team walks its channel a chunk at a time, and divides the work in two ways. For loads, stores,
// softplus and the gate, each lane takes a strip of steps. For the recurrence, each takes a few states through all the
// chunk's steps, in order: five instructions a step and state, and no scan. Shared memory joins the two.
#include "selective_scan/rows.h"

namespace rocmbuild::scan {
namespace {

constexpr int kRun = 8;  // Steps whose outputs a team adds up together.

// Teams of four do the least work. Teams of eight make twice as many waves, for problems that have too few.
template <typename V, int Team>
struct ForwardTiling : Tiling<V, Team> {
  static constexpr int kRuns = V::kWeighted ? 1 : V::kAligned ? Team / 2 : 2;  // In one turn of the inner loop.
  static constexpr int kBlocks = at_least(sizeof(typename V::Element) == 4 ? 2 : Team == 4 && V::kAligned ? 4 : 3);
};

template <typename K>
struct Shared {
  Coefficients<K> tiles[2];
  Row<K::kChunk> size[K::kChannels];
  Row<K::kChunk> input[K::kChannels];  // size * u
  Row<K::kChunk> y[K::kChannels];      // The share of one tile of states.
};

// A lane's states of one tile. Those of other tiles wait in p.carries.
template <typename K>
struct States {
  using Number = typename K::Number;
  Number x[K::kOwnStates], rate[K::kOwnStates], weight[K::kOwnStates];

  // Calls body(j, state) for those that exist.
  template <typename Body>
  static DEVICE void for_each(const Problem& p, const Place<K>& place, int base, Body body) {
#pragma unroll
    for (int j = 0; j < K::kOwnStates; ++j) {
      const int state = base + j * K::kLanes + K::rank();
      if (state < p.states && place.active) body(j, state);
    }
  }

  // `carried` says whether p.carries holds the states. If not, they are zero.
  DEVICE void load(const Problem& p, const Place<K>& place, int base, bool carried) {
    *this = {};
    const Number* carries = place.carries(p);
    for_each(p, place, base, [&](int j, int state) {
      if (carried) x[j] = carries[state];
      rate[j] = place.parameter(p, p.A, state);
      if (K::kWeighted) weight[j] = place.parameter(p, p.weight, state);
    });
#pragma unroll
    for (int j = 0; j < K::kOwnStates; ++j) rate[j] = kLog2E * rate[j];
  }

  DEVICE void save(const Problem& p, const Place<K>& place, int base) const {
    Number* carries = place.carries(p);
    for_each(p, place, base, [&](int j, int state) { carries[state] = x[j]; });
  }

  DEVICE void checkpoint(const Problem& p, const Place<K>& place, int base, int step) const {
    Number* first = place.checkpoint(p, step, base + K::rank());
    for_each(p, place, base, [&](int j, int) { first[int64_t{j * K::kLanes} * p.channels] = x[j]; });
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

// Takes the lane's states through four steps from `first`, and gives their share of each step's output.
template <typename K>
DEVICE void advance(States<K>& states, const Shared<K>& shared, int first, float* y) {
  using Number = typename K::Number;
  float size[4], input[4];
  shared.size[K::team()].read(first, size);
  shared.input[K::team()].read(first, input);
#pragma unroll
  for (int j = 0; j < K::kOwnStates; ++j) {
    Number B[4], C[4];
    shared.tiles[0][j * K::kLanes + K::rank()].read(first, B);
    shared.tiles[1][j * K::kLanes + K::rank()].read(first, C);
    const Number rate[4] = {states.rate[j], states.rate[j], states.rate[j], states.rate[j]};
    Number exponent[4], x[4];
    multiply_four<false>(size, rate, exponent);
    multiply_four<false>(input, B, x);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      x[i] = states.x[j] = multiply_add(power_of_two(exponent[i]), states.x[j], x[i]);
      if (K::kWeighted) C[i] = states.weight[j] * C[i];
    }
    j == 0 ? multiply_four<false>(C, x, y) : multiply_four<true>(C, x, y);
  }
}

template <typename K>
DEVICE void scan_tile(States<K>& states, Shared<K>& shared) {
  constexpr int kKept = kRun / K::kLanes, kRuns = K::kRuns;
#pragma unroll 1
  for (int first = 0; first < K::kChunk; first += kRuns * kRun) {
    float y[kRuns][kRun];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      advance(states, shared, first + run * kRun, y[run]);
      advance(states, shared, first + run * kRun + 4, y[run] + 4);
      if constexpr (K::kLanes == 8) fold<8, 4 * kKept>(y[run]);
      fold<4, 2 * kKept>(y[run]);
      fold<2, kKept>(y[run]);
    }
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      shared.y[K::team()].template write<kKept>(first + run * kRun + K::rank() * kKept, y[run]);
    }
  }
}

// Hands the lane's step sizes and inputs to its team, and starts its outputs at D * u.
template <typename K>
DEVICE void open_chunk(const Problem& p, const Inputs<K>& inputs, float bias, float skip, int valid, Shared<K>& shared,
                       float (&y)[K::kSteps]) {
  float size[K::kSteps], input[K::kSteps];
  inputs.delta.unpack(size);
  inputs.u.unpack(input);
  make_step_sizes(size, bias, p.softplus, valid);
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) {
    y[i] = skip * input[i];
    input[i] *= size[i];
  }
  shared.size[K::team()].template write<K::kSteps>(K::rank() * K::kSteps, size);
  shared.input[K::team()].template write<K::kSteps>(K::rank() * K::kSteps, input);
  inputs.first_tile.stage(shared.tiles);
}

template <typename K>
DEVICE void add_share(const Shared<K>& shared, float (&y)[K::kSteps]) {
  float share[K::kSteps];
  shared.y[K::team()].read(K::rank() * K::kSteps, share);
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) y[i] += share[i];
}

template <typename K>
DEVICE void apply_gate(const StripOf<K>& z, float (&y)[K::kSteps]) {
  float gate[K::kSteps];
  z.unpack(gate);
#pragma unroll
  for (int i = 0; i < K::kSteps; ++i) y[i] *= silu(gate[i]);
}

template <typename K>
__global__ __launch_bounds__(K::kThreads, K::kBlocks) void scan_forward(const Problem p) {
  __shared__ Shared<K> shared;
  const Place<K> place(p, blockIdx.y);
  const float bias = place.parameter(p.delta_bias), skip = place.parameter(p.D);
  Inputs<K> inputs;  // Loads run one chunk ahead of their use.
  inputs.fetch(p, place, place.begin);

  const bool carried = place.segment > 0 || p.states > kTileStates;
  if (carried && place.active) {
    for (int n = K::rank(); n < p.states; n += K::kLanes) place.carries(p)[n] = place.template entering<kForward>(p, n);
  }
  States<K> states;
  states.load(p, place, 0, carried);

  for (int start = place.begin; start < place.end; start += K::kChunk) {
    float y[K::kSteps];
    open_chunk(p, inputs, bias, skip, place.valid(start), shared, y);
    StripOf<K> z;
    place.fetch_optional(z, p.z, start);
    inputs.fetch(p, place, start + K::kChunk);

    for (int base = 0;;) {
      if (p.checkpoints && start % kCheckpointSteps == 0) states.checkpoint(p, place, base, start);
      __syncthreads();
      scan_tile(states, shared);
      __syncthreads();
      add_share(shared, y);
      if (p.states <= kTileStates) break;
      states.save(p, place, base);
      base = next_tile(p, base);
      CoefficientLoader<K, 2> tile;
      if (base > 0) tile.fetch(p, place, p.B, p.C, start, base);
      states.load(p, place, base, true);
      if (base == 0) break;
      tile.stage(shared.tiles);
    }

    if (p.z) apply_gate<K>(z, y);
    place.store(p.out, start, y);
  }
  states.save(p, place, 0);
}

template <typename K>
void launch_forward(Problem p, Launcher& launcher) {
  p.blocks = K::blocks_per_group(p);
  launcher.launch(scan_forward<K>, dim3(p.batch * p.groups * p.blocks, p.segments), K::kThreads, p);
}

void forward(const Problem& p, Launcher& launcher) {
  summarise(p, kForward, launcher);
  with_variant(p, [&](auto variant) {
    using V = decltype(variant);
    if constexpr (!V::kWeighted) {
      if (!p.wide_teams) return launch_forward<ForwardTiling<V, 4>>(p, launcher);
    }
    launch_forward<ForwardTiling<V, 8>>(p, launcher);
  });
}

}  // namespace
}  // namespace rocmbuild::scan

ENTRY_POINT(selective_scan_forward, rocmbuild::scan::Problem, rocmbuild::scan::forward)
