// The mathematics of the backward pass, for one state and one chunk.
//
// With x[t] = decay[t] * x[t - 1] + input[t] * B[t], the gradient of x runs the other way:
// dx[t] = dy[t] * C[t] + adjoint[t + 1], where adjoint[t] = decay[t] * dx[t]. A lane runs both recurrences over its own
// steps, the team joins the results, and the lane runs both again from the right starts, with the same decays.
// Complex gradients follow torch's convention, which conjugates the other factor of each product.
#pragma once

#include "selective_scan/step_sums.h"

namespace rocmbuild::scan {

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
  if (K::kComplex) tiles[0][n].read(opaque(team_rank()) * K::kSteps, B);  // Too many registers to hold until now.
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
  sync_wave();
  if (is_tail<kBackward>()) slot.adjoint = adjoint, slot.dA = before.dA + dA;
  return dweight;
}

}  // namespace rocmbuild::scan
