// The forward pass's arguments, and the kernel that merges its results when the keys were split among several blocks.
#pragma once

#include "attention/dropout.h"
#include "attention/softmax.h"

namespace rocmbuild::attention {

struct ForwardArgs {
  View<4> out;
  View<5> split_out;  // (split, batch, position, head, column) in float, with columns padded to whole tiles.
  View<4> split_lse;  // (split, batch, position, head), to base 2. Both are absent with one split.
  Problem problem;
  int splits;
};

// A weighted sum of N columns, and the sum of the weights, both in units of exp2(peak).
template <int N>
struct PartialMean {
  float peak, total, sums[N];

  DEVICE void add(float other_peak, float other_total, const float* other_sums) {
    const float new_peak = fmaxf(peak, other_peak);
    const float own = fast_exp2(peak - new_peak), other = fast_exp2(other_peak - new_peak);
    peak = new_peak;
    total = own * total + other * other_total;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = own * sums[i] + other * other_sums[i];
  }
};

constexpr int kMergeThreads = 256;

// A block takes one row. The time goes on waiting for memory, so teams of threads each take some of the splits.
__global__ void __launch_bounds__(kMergeThreads) merge_splits(const ForwardArgs args) {
  __shared__ PartialMean<4> shares[kMergeThreads];
  const Problem& p = args.problem;
  const unsigned token = blockIdx.x / p.heads, head = blockIdx.x % p.heads;
  const unsigned batch = token / p.query_capacity, position = token % p.query_capacity;
  const unsigned team_size = p.head_size / 4, teams = min(kMergeThreads / team_size, unsigned(args.splits));
  const unsigned team = threadIdx.x / team_size, first_column = threadIdx.x % team_size * 4;

  PartialMean<4> share{kNoScoreYet, 0.0f, {}};
#pragma unroll 4
  for (int split = team < teams ? team : args.splits; split < args.splits; split += teams) {
    float part[4];
    Packed<float, 4>::load(args.split_out.at<float>(split, batch, position, head, first_column)).unpack(part);
    share.add(*args.split_lse.at<float>(split, batch, position, head), 1.0f, part);
  }
  shares[threadIdx.x] = share;
  __syncthreads();

  const int column = threadIdx.x;
  if (column >= p.head_size) return;
  PartialMean<1> mean{kNoScoreYet, 0.0f, {}};
  for (unsigned i = 0; i < teams; ++i) {
    const PartialMean<4>& other = shares[i * team_size + column / 4];
    mean.add(other.peak, other.total, other.sums + column % 4);
  }
  const float factor = mean.total == 0.0f ? 0.0f : fast_reciprocal(mean.total) * survivor_scale(p);
  args.out.write(args.out.offset(batch, position, head, column), mean.sums[0] * factor);
  if (column == 0) *p.lse.at<float>(batch, head, position) = reported_lse(mean.peak + fast_log2(mean.total));
}

inline void launch_merge(const ForwardArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  const int tokens = (p.query_starts ? 1 : p.batch) * p.query_capacity;
  launcher.launch(merge_splits, dim3(tokens * p.heads), kMergeThreads, args);
}

}  // namespace rocmbuild::attention
