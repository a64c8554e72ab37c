// The forward pass, for training, prefill and decoding alike. A block keeps a set of queries and steps through keys.
// Where that gives too few blocks, the keys are split among several, and a second kernel merges their results.
#include "attention/key_stream.h"
#include "attention/merge.h"
#include "attention/schedule.h"
#include "attention/scores.h"
#include "attention/softmax.h"

namespace rocmbuild::attention {

template <typename S>
struct ForwardStorage {
  using Stream = KeyStream<S, typename S::template Tile<true, false>, typename S::template Tile<false, true>, true>;
  typename Stream::Storage stages;
  typename S::Rows::Storage queries;
};

template <typename S>
DEVICE Range this_split(const Range& keys, int splits) {
  const int share = uniform(ceil_div<unsigned>(max(keys.size(), 0), splits * S::kStep) * S::kStep);
  const int begin = keys.begin + blockIdx.y * share;
  return {begin, min(begin + share, keys.end)};
}

template <typename S>
DEVICE void store_split(const ForwardArgs& args, const Span& queries, const RowSet& rows, const typename S::Sums& sums,
                        const OnlineSoftmax<S>& softmax) {
  for_each_row<S::kRowTiles>([&](int m, int slot) {
    const Row row = rows.row(m, slot);
    if (!row.exists) return;
    const int position = queries.start + row.position;
    *args.split_lse.at<float>(blockIdx.y, queries.batch, position, row.head) = softmax.log2_total(m, slot);
    float* out = args.split_out.at<float>(blockIdx.y, queries.batch, position, row.head) + lane_column();
    const float factor = softmax.normaliser(m, slot);
#pragma unroll
    for (int n = 0; n < S::kSliceTiles; ++n) {
      if (n * kTileWidth >= args.problem.head_size) break;
      for_each_in_row<1>(slot, [&](int, int e) { out[n * kTileWidth + column_offset(e)] = sums[m][n][e] * factor; });
    }
  });
}

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, S::kOccupancy) forward(const Scheduled<ForwardArgs> args) {
  const Problem& p = args.problem;
  const Work work = find_work(args.schedule, p.batch);
  const Span queries = find_queries(p, work.sequence), keys = find_keys(p, work.sequence);
  const int group = uniform(p.group());
  const int first_row = (args.schedule.row_blocks - 1 - work.row_block) * S::kRows;
  const RowSet block{first_row, queries.length * group, group, work.head * group};
  if (block.empty()) return;

  auto& shared = shared_memory<ForwardStorage<S>>();
  const Band band = Band::of(p, queries.length, keys.length);
  const Range visible = this_split<S>(visible_columns<S>(block, band, keys.length), args.splits);
  typename ForwardStorage<S>::Stream stream(shared.stages, p, work.sequence, keys, work.head, visible);
  const RowSet rows = block.of_this_wave<S>();
  typename S::Rows q(shared.queries);
  load_rows<T, S>(q, p.q, queries, rows, p.head_size);

  const ScoreRules<S> rules(p, work.sequence, band, rows);
  OnlineSoftmax<S> softmax(rules.to_log2);
  typename S::Sums sums = {};
  stream.run([&](const Range& step, const auto& stage) {
    if (!rules.sees(step)) return;
    typename S::Scores scores = {};
    add_dot_products<T>(scores, q, stage.keys);
    if (__builtin_expect(!rules.is_plain(step), 0)) {
      rules.cap(scores, [](int, int, int, float) {});
      rules.bias(scores, step);
      rules.mask(scores, step);
    }
    softmax.make_room(scores, sums);
    // A dropped score counts towards the total here, and weighs nothing below.
    rules.drop(step, [&](int m, int n, int e, bool kept) {
      softmax.weigh(m, row_slot(e), kept ? -INFINITY : scores[m][n][e]);
      scores[m][n][e] = kept ? scores[m][n][e] : -INFINITY;
    });
    for_each_element<S::kRowTiles, S::kStepTiles>(
        [&](int m, int n, int e) { scores[m][n][e] = softmax.weigh(m, row_slot(e), scores[m][n][e]); });
    add_weighted_rows<T>(sums, scores, stage.values);
  });

  if (rows.empty()) return;
  softmax.finish();
  if (args.splits > 1) return store_split<S>(args, queries, rows, sums, softmax);
  store_rows<T, S>(sums, args.out, queries, rows, p.head_size,
                   [&](int m, int slot) { return softmax.normaliser(m, slot) * survivor_scale(p); });
  for_each_row<S::kRowTiles>([&](int m, int slot) {
    const Row row = rows.row(m, slot);
    if (!row.exists || lane_column() != 0) return;
    p.lse.as<float>()[queries.statistic(p.lse, row.position, row.head)] = reported_lse(softmax.log2_total(m, slot));
  });
}

template <Pass P>
void launch_forward(const ForwardArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  with_shape<P>(p, [&](auto zero, auto shape) {
    using S = decltype(shape);
    const Extent extent{p.key_heads, p.max_queries * p.group(), p.max_keys, args.splits};
    launch_pass<S, ForwardStorage<S>>(launcher, forward<decltype(zero), S>, args, extent);
  });
}

void run_forward(const ForwardArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  if (p.max_queries * p.group() <= kTileRows) {
    launch_forward<Pass::kDecode>(args, launcher);
  } else {
    launch_forward<Pass::kForward>(args, launcher);
  }
  if (args.splits > 1) launch_merge(args, launcher);
}

}  // namespace rocmbuild::attention

ENTRY_POINT(attention_forward, rocmbuild::attention::ForwardArgs, rocmbuild::attention::run_forward)
