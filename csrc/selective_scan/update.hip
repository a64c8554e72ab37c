// One decode step. A few lanes share each channel, four states to a lane, so that the state moves in wide accesses.
#include "common/lanes.h"
#include "common/launch.h"
#include "common/memory.h"
#include "common/view.h"
#include "selective_scan/number.h"

namespace rocmbuild::scan {
namespace {

constexpr int kThreads = 128;
constexpr int kQuad = 4;

struct Sizes {
  int batch, heads, head_size, states, groups, row_count, softplus, wide_rows;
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

// Up to four elements of any dtype. Loading and widening are separate steps, so that all loads are in flight together.
template <int Count>
class Elements {
 public:
  // With `wide`, all four exist and are contiguous and aligned.
  DEVICE Elements(const Buffer& from, int64_t offset, int64_t stride = 0, int valid = 1, bool wide = false)
      : dtype_(from.dtype), packed_(Count > 1 && wide && from.dtype != DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < Count; ++i) words_[i] = 0;
    if (from) load(from, offset, stride, valid, wide);
  }

  DEVICE float operator[](int i) const {
    const uint16_t bits = packed_ ? words_[i / 2] >> (i % 2 * 16) : words_[i];
    const float narrow = dtype_ == DType::kFloat16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
    return dtype_ == DType::kFloat32 ? bit_cast<float>(words_[i]) : narrow;
  }

 private:
  DEVICE void load(const Buffer& from, int64_t offset, int64_t stride, int valid, bool wide) {
    if constexpr (Count > 1) {
      if (packed_) return copy(Packed<Half, Count>::load(from.as<Half>() + offset));
      if (wide) return copy(Packed<float, Count>::load(from.as<float>() + offset));
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int64_t at = offset + i * stride;
      if (i < valid) words_[i] = dtype_ == DType::kFloat32 ? from.as<uint32_t>()[at] : from.as<uint16_t>()[at];
    }
  }

  template <typename Source>
  DEVICE void copy(const Source source) {
#pragma unroll
    for (int i = 0; i < Source::kWords; ++i) words_[i] = source.words[i];
  }

  DType dtype_;
  bool packed_;
  uint32_t words_[Count];
};

template <int Rank>
bool allows_wide_access(const View<Rank>& view, int states) {
  for (int axis = 0; axis < Rank - 1; ++axis) {
    if (view.stride[axis] % kQuad) return false;
  }
  return states % kQuad == 0 && view.stride[Rank - 1] == 1 && is_aligned(view.data, 16);
}

struct Plan : Update {
  bool wide_state, wide_A, wide_B, wide_C;
};

DEVICE void store_states(const Plan& p, int64_t offset, int valid, const float* values) {
  if (!p.wide_state) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (i < valid) p.state.write(offset + i * p.state.stride[3], values[i]);
    }
  } else if (p.state.dtype == DType::kFloat32) {
    Packed<float, kQuad>::pack(values).store(p.state.as<float>() + offset);
  } else if (p.state.dtype == DType::kFloat16) {
    Packed<Half, kQuad>::pack(values).store(p.state.as<Half>() + offset);
  } else {
    Packed<BFloat16, kQuad>::pack(values).store(p.state.as<BFloat16>() + offset);
  }
}

template <int Lanes>
__global__ __launch_bounds__(kThreads) void state_update(const Plan p) {
  const unsigned channels = p.heads * p.head_size, blocks = ceil_div<unsigned>(channels, kThreads / Lanes);
  const int batch = blockIdx.x / blocks, rank = threadIdx.x % Lanes;
  const unsigned wanted = blockIdx.x % blocks * (kThreads / Lanes) + threadIdx.x / Lanes;
  const unsigned channel = min(wanted, channels - 1);
  const int head = channel / p.head_size, member = channel % p.head_size, group = head / (p.heads / p.groups);

  int64_t row = batch;
  if (p.rows) row = p.wide_rows ? *p.rows.at<int64_t>(batch) : *p.rows.at<int32_t>(batch);
  const bool padding = row < 0 || row >= p.row_count;

  const Elements<1> x(p.x, p.x.offset(batch, head, member)), dt(p.dt, p.dt.offset(batch, head, member));
  const Elements<1> z(p.z, p.z.offset(batch, head, member));
  const Elements<1> skip(p.D, p.D.offset(head, member)), bias(p.dt_bias, p.dt_bias.offset(head, member));

  float y = 0.0f;
  for (int n = kQuad * rank; n < p.states && wanted < channels && !padding; n += kQuad * Lanes) {
    const int valid = p.states - n;
    const int64_t offset = p.state.offset(row, head, member, n);
    const Elements<kQuad> old(p.state, offset, p.state.stride[3], valid, p.wide_state);
    const Elements<kQuad> A(p.A, p.A.offset(head, member, n), p.A.stride[2], valid, p.wide_A);
    const Elements<kQuad> B(p.B, p.B.offset(batch, group, n), p.B.stride[2], valid, p.wide_B);
    const Elements<kQuad> C(p.C, p.C.offset(batch, group, n), p.C.stride[2], valid, p.wide_C);
    const float size = p.softplus ? softplus(dt[0] + bias[0]) : dt[0] + bias[0];
    float state[kQuad];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      state[i] = fast_exp2(kLog2E * size * A[i]) * old[i] + size * x[0] * B[i];
      y += C[i] * state[i];
    }
    store_states(p, offset, valid, state);
  }

  y = sum_lanes<Lanes>(y) + skip[0] * x[0];
  if (p.z) y *= silu(z[0]);
  if (rank == 0 && wanted < channels) p.out.write(p.out.offset(batch, head, member), padding ? 0.0f : y);
}

void update(const Update& p, Launcher& launcher) {
  const Plan plan{p, allows_wide_access(p.state, p.states), allows_wide_access(p.A, p.states),
                  allows_wide_access(p.B, p.states), allows_wide_access(p.C, p.states)};
  const int lanes = p.states <= 32 ? 4 : 16;
  const dim3 grid(p.batch * ceil_div(p.heads * p.head_size, kThreads / lanes));
  launcher.launch(lanes == 4 ? state_update<4> : state_update<16>, grid, kThreads, plan);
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
