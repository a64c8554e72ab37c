// One decode step. A few lanes share each channel, eight states at a time, so that the state moves in wide accesses.
#include "selective_scan/problem.h"

namespace rocmbuild::scan {
namespace {

constexpr int kThreads = 128;
constexpr int kWidePiece = 8;
constexpr int kManyChannels = 1 << 15;
#ifndef UPD_LANES
#define UPD_LANES 4
#endif

struct Sizes {
  int batch, heads, head_size, states, heads_per_group, row_count, softplus, wide_rows;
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

// Count consecutive elements of any dtype, where Count is 1, or kWidePiece at an aligned address. Loading and widening
// are separate steps, so that all of a thread's loads are in flight together.
template <int Count>
class Piece;

template <>
class Piece<1> {
 public:
  DEVICE void fetch(const Buffer& from, int64_t offset) {
    if (from) bits_ = from.dtype == DType::kFloat32 ? from.as<uint32_t>()[offset] : from.as<uint16_t>()[offset];
  }

  DEVICE float value(const Buffer& from) const {
    if (from.dtype == DType::kFloat16) return to_float(Half{static_cast<uint16_t>(bits_)});
    return bit_cast<float>(bits_ << (from.dtype == DType::kBFloat16 ? 16 : 0));
  }

  DEVICE void unpack(const Buffer& from, float* values) const { values[0] = value(from); }
  static DEVICE void store(const Buffer& to, int64_t offset, const float* values) { to.write(offset, values[0]); }

 private:
  uint32_t bits_ = 0;
};

template <>
class Piece<kWidePiece> {
 public:
  DEVICE void fetch(const Buffer& from, int64_t offset) {
    const bool narrow = from.dtype != DType::kFloat32;
    const float* words = reinterpret_cast<const float*>(from.as<char>() + (offset << (narrow ? 1 : 2)));
    low_ = Packed<float, 4>::load(words);
    if (!narrow) high_ = Packed<float, 4>::load(words + 4);
  }

  DEVICE void unpack(const Buffer& from, float* values) const {
    if (from.dtype == DType::kFloat16) return bit_cast<Packed<Half, kWidePiece>>(low_).unpack(values);
    if (from.dtype == DType::kBFloat16) return bit_cast<Packed<BFloat16, kWidePiece>>(low_).unpack(values);
    low_.unpack(values);
    high_.unpack(values + 4);
  }

  static DEVICE void store(const Buffer& to, int64_t offset, const float* values) {
    if (to.dtype == DType::kFloat16) return Packed<Half, kWidePiece>::pack(values).store(to.as<Half>() + offset);
    if (to.dtype == DType::kFloat32) return Packed<float, kWidePiece>::pack(values).store(to.as<float>() + offset);
    Packed<BFloat16, kWidePiece>::pack(values).store(to.as<BFloat16>() + offset);
  }

 private:
  Packed<float, 4> low_{}, high_{};
};

// With SharedA, a channel has one A for all its states, as in Mamba-2, and so needs one exponential.
template <int Lanes, int Count, bool SharedA>
__global__ __launch_bounds__(kThreads) void state_update(const Update p) {
  const unsigned blocks = ceil_div<unsigned>(p.head_size, kThreads / Lanes);
  const int batch = blockIdx.x / blocks, head = blockIdx.y, group = blockIdx.y / p.heads_per_group;
  const int rank = threadIdx.x % Lanes, wanted = blockIdx.x % blocks * (kThreads / Lanes) + threadIdx.x / Lanes;
  const int member = min(wanted, p.head_size - 1);

  Piece<1> x, dt, z, skip, bias;
  x.fetch(p.x, p.x.offset(batch, head, member));
  dt.fetch(p.dt, p.dt.offset(batch, head, member));
  z.fetch(p.z, p.z.offset(batch, head, member));
  skip.fetch(p.D, p.D.offset(head, member));
  bias.fetch(p.dt_bias, p.dt_bias.offset(head, member));

  int64_t row = batch;
  if (p.rows) row = p.wide_rows ? *p.rows.at<int64_t>(batch) : *p.rows.at<int32_t>(batch);
  const bool padding = row < 0 || row >= p.row_count;
  const int states = padding || wanted != member ? 0 : p.states;
  const auto state_at = [&](int n) { return p.state.offset(row, head, member) + (Count > 1 ? n : n * p.state.stride[3]); };
  const auto along = [&](const View<3>& view, int n) { return Count > 1 ? n : n * view.stride[2]; };

  // Loads run one piece ahead of their use.
  Piece<Count> old, B, C;
  Piece<SharedA ? 1 : Count> A;
  const auto fetch = [&](int n) {
    if (n >= states) return;
    old.fetch(p.state, state_at(n));
    A.fetch(p.A, p.A.offset(head, member) + (SharedA ? 0 : along(p.A, n)));
    B.fetch(p.B, p.B.offset(batch, group) + along(p.B, n));
    C.fetch(p.C, p.C.offset(batch, group) + along(p.C, n));
  };
  fetch(Count * rank);

  const float sum = dt.value(p.dt) + bias.value(p.dt_bias), size = p.softplus ? softplus(sum) : sum;
  const float input = size * x.value(p.x);
  float y = 0.0f;
#pragma unroll 1
  for (int n = Count * rank; n < states; n += Count * Lanes) {
    float state[Count], a[Count], b[Count], c[Count];
    old.unpack(p.state, state), A.unpack(p.A, a), B.unpack(p.B, b), C.unpack(p.C, c);
    fetch(n + Count * Lanes);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      state[i] = fast_exp2(kLog2E * size * a[SharedA ? 0 : i]) * state[i] + input * b[i];
      y += c[i] * state[i];
    }
    Piece<Count>::store(p.state, state_at(n), state);
  }

  y = sum_lanes<Lanes>(y) + skip.value(p.D) * x.value(p.x);
  if (p.z) y *= silu(z.value(p.z));
  if (rank == 0 && wanted == member) p.out.write(p.out.offset(batch, head, member), padding ? 0.0f : y);
}

template <int Lanes, int Count>
void launch_update(const Update& p, Launcher& launcher) {
  const dim3 grid(p.batch * ceil_div(p.head_size, kThreads / Lanes), p.heads);
  const bool shared_A = p.A.stride[2] == 0;
  launcher.launch(shared_A ? state_update<Lanes, Count, true> : state_update<Lanes, Count, false>, grid, kThreads, p);
}

template <int Rank>
bool allows_wide_pieces(const View<Rank>& view) {
  return view.stride[Rank - 1] == 1 && has_aligned_rows(view);
}

void update(const Update& p, Launcher& launcher) {
  const bool wide = p.states % kWidePiece == 0 && allows_wide_pieces(p.state) && allows_wide_pieces(p.B) &&
                    allows_wide_pieces(p.C) && (allows_wide_pieces(p.A) || p.A.stride[2] == 0);
  if (!wide) return launch_update<8, 1>(p, launcher);
  if (p.states <= 2 * kWidePiece) return launch_update<2, kWidePiece>(p, launcher);
  // More lanes finish a small step sooner, and fewer do less work in all.
  const bool large = int64_t{p.batch} * p.heads * p.head_size >= kManyChannels;
  if (large || p.states <= 4 * kWidePiece) return launch_update<UPD_LANES, kWidePiece>(p, launcher);
  launch_update<16, kWidePiece>(p, launcher);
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
