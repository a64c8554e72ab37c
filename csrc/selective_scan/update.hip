// One decode step. A few lanes share each channel, eight states at a time, so that the state moves in wide accesses.
#include "selective_scan/piece.h"
#include "selective_scan/problem.h"

namespace rocmbuild::scan {
namespace {

constexpr int kThreads = 128;
constexpr int kMostLanes = 16;

struct Sizes {
  int batch, heads, head_size, states, heads_per_group, row_count, softplus, wide_rows;
  int lane_bits, blocks;  // Set here, not by Python. Blocks are those of one head.
};

// Each tensor has a dtype and strides of its own. The axes in brackets exist only if Heads is 1.
template <int Heads>
struct Tensors {
  View<3 + Heads> state;          // (rows, [heads], head size, states)
  View<2 + Heads> x, dt, z, out;  // (batch, [heads], head size)
  View<2 + Heads> A;              // ([heads], head size, states)
  View<2 + Heads> B, C;           // (batch, [groups], states)
  View<1 + Heads> D, dt_bias;     // ([heads], head size)
  View<1> rows;                   // (batch), int32 or int64
};

template <int Heads>
struct Arguments : Tensors<Heads>, Sizes {};

using Update = Arguments<1>;

// Where a channel's states start in each tensor that has them.
struct Offsets {
  int64_t state, A, B, C;
};

// One piece of a channel's states, and what it takes to advance them. With SharedA, the channel has one A for all its
// states, as in Mamba-2, and so needs one exponential.
template <int Count, bool SharedA>
class Step {
 public:
  DEVICE void fetch(const Update& p, const Offsets& at, int n) {
    state_.fetch(p.state, at.state + along(p.state, n));
    A_.fetch(p.A, at.A + (SharedA ? 0 : along(p.A, n)));
    B_.fetch(p.B, at.B + along(p.B, n));
    C_.fetch(p.C, at.C + along(p.C, n));
  }

  // Stores the new states, and returns their share of the output.
  DEVICE float advance(const Update& p, const Offsets& at, int n, float size, float input) const {
    float state[Count], A[Count], B[Count], C[Count], y = 0.0f;
    state_.unpack(p.state, state), A_.unpack(p.A, A), B_.unpack(p.B, B), C_.unpack(p.C, C);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      state[i] = fast_exp2(kLog2E * size * A[SharedA ? 0 : i]) * state[i] + input * B[i];
      y += C[i] * state[i];
    }
    Piece<Count>::store(p.state, at.state + along(p.state, n), state);
    return y;
  }

 private:
  template <int Rank>
  static DEVICE int64_t along(const View<Rank>& view, int n) {
    return Count > 1 ? n : n * view.stride[Rank - 1];
  }

  Piece<Count> state_, B_, C_;
  Piece<SharedA ? 1 : Count> A_;
};

// A channel has 2^lane_bits lanes, and each of them takes Pieces pieces at a time.
template <int Count, int Pieces, bool SharedA>
__global__ __launch_bounds__(kThreads, at_least(SharedA ? 5 : 4)) void state_update(const Update p) {
  const int batch = blockIdx.x / p.blocks, head = blockIdx.y, group = blockIdx.y / p.heads_per_group;
  const int lanes = 1 << p.lane_bits, rank = threadIdx.x & (lanes - 1);
  const int wanted = ((blockIdx.x - batch * p.blocks) * kThreads + threadIdx.x) >> p.lane_bits;
  const unsigned member = min(wanted, p.head_size - 1);

  Piece<1> x, dt, z, skip, bias;
  x.fetch(p.x, p.x.offset(batch, head, member));
  dt.fetch(p.dt, p.dt.offset(batch, head, member));
  z.fetch(p.z, p.z.offset(batch, head, member));
  skip.fetch(p.D, p.D.offset(head, member));
  bias.fetch(p.dt_bias, p.dt_bias.offset(head, member));

  int64_t row = batch;
  if (p.rows) row = p.wide_rows ? *p.rows.at<int64_t>(batch) : *p.rows.at<int32_t>(batch);
  const bool padding = row < 0 || row >= p.row_count, active = wanted < p.head_size;
  const int states = active && !padding ? p.states : 0, gap = Count * lanes;
  const Offsets at{p.state.offset(row, head, member), p.A.offset(head, member), p.B.offset(batch, group),
                   p.C.offset(batch, group)};

  float y = 0.0f;
  // A launch with wide pieces has enough lanes to need no second turn.
  for (int n = Count * rank; n < states; n += Pieces * gap) {
    Step<Count, SharedA> steps[Pieces];
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      if (n + i * gap < states) steps[i].fetch(p, at, n + i * gap);
    }
    const float sum = dt.value(p.dt) + bias.value(p.dt_bias), size = p.softplus ? softplus(sum) : sum;
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      if (n + i * gap < states) y += steps[i].advance(p, at, n + i * gap, size, size * x.value(p.x));
    }
    if (Count > 1) break;
  }

  if (lanes > 1) y += shuffle_xor<1>(y);
  if (lanes > 2) y += shuffle_xor<2>(y);
  if (lanes > 4) y += shuffle_xor<4>(y);
  if (lanes > 8) y += shuffle_xor<8>(y);
  y += skip.value(p.D) * x.value(p.x);
  if (p.z) y *= silu(z.value(p.z));
  if (rank == 0 && active) p.out.write(p.out.offset(batch, head, member), padding ? 0.0f : y);
}

template <int Count, int Pieces, bool SharedA>
void launch_update(Update p, Launcher& launcher) {
  p.lane_bits = 0;
  while ((Count * Pieces << p.lane_bits) < p.states && (1 << p.lane_bits) < kMostLanes) ++p.lane_bits;
  p.blocks = ceil_div(p.head_size, kThreads >> p.lane_bits);
  launcher.launch(state_update<Count, Pieces, SharedA>, dim3(p.batch * p.blocks, p.heads), kThreads, p);
}

void update(const Update& p, Launcher& launcher) {
  constexpr int kOneTurn = kWidePiece * kMostLanes;
  const bool shared_A = p.A.stride[2] == 0;
  const bool wide = p.states % kWidePiece == 0 && p.states <= 2 * kOneTurn && allows_wide_access(p.state) &&
                    allows_wide_access(p.B) && allows_wide_access(p.C) && (shared_A || allows_wide_access(p.A));
  if (!wide) return launch_update<1, 2, false>(p, launcher);
  if (shared_A) return launch_update<kWidePiece, 2, true>(p, launcher);
  if (p.states > kOneTurn) return launch_update<kWidePiece, 2, false>(p, launcher);
  launch_update<kWidePiece, 1, false>(p, launcher);
}

template <int Rank>
View<Rank + 1> with_axis(const View<Rank>& view, int position) {
  View<Rank + 1> wider{view, {}};
  for (int axis = 0; axis < Rank; ++axis) wider.stride[axis + (axis >= position)] = view.stride[axis];
  return wider;
}

// Making these views in Python would take longer than the step itself.
void update_one_head(const Arguments<0>& p, Launcher& launcher) {
  const Tensors<1> tensors{with_axis(p.state, 1), with_axis(p.x, 1),       with_axis(p.dt, 1), with_axis(p.z, 1),
                           with_axis(p.out, 1),   with_axis(p.A, 0),       with_axis(p.B, 1),  with_axis(p.C, 1),
                           with_axis(p.D, 0),     with_axis(p.dt_bias, 0), p.rows};
  update({tensors, p}, launcher);
}

}  // namespace
}  // namespace rocmbuild::scan

ENTRY_POINT(selective_state_update, rocmbuild::scan::Arguments<0>, rocmbuild::scan::update_one_head)
ENTRY_POINT(selective_state_update_heads, rocmbuild::scan::Arguments<1>, rocmbuild::scan::update)
