// The first backward kernel. A block keeps a set of queries, finds their delta, and steps through keys to find dq.
#include "attention/backward.h"
#include "attention/key_stream.h"

namespace rocmbuild::attention {

template <typename S>
struct QueryGradientStorage {
  using Stream = KeyStream<S, typename S::template Tile<true, true>, typename S::template Tile<true, false>, false>;
  typename Stream::Storage stages;
  typename S::Rows::Storage queries, douts;
};

template <typename S>
struct RowStatistics {
  float log2_total[S::kRowTiles][kLaneRows];
  float minus_delta[S::kRowTiles][kLaneRows];
};

template <typename T, typename S>
DEVICE RowStatistics<S> find_statistics(const BackwardArgs& args, const Span& queries, const RowSet& rows,
                                        const typename S::Rows& dout) {
  const Problem& p = args.problem;
  RowStatistics<S> statistics = {};
#pragma unroll
  for (int m = 0; m < S::kRowTiles; ++m) {
    read_row_tile<T, S>(args.out, queries, rows, m, p.head_size, [&](int k, const Fragment& out) {
      float outs[kLaneElements], douts[kLaneElements];
      bit_cast<Packed<T, kLaneElements>>(out).unpack(outs);
      bit_cast<Packed<T, kLaneElements>>(dout.get(m, k)).unpack(douts);
#pragma unroll
      for (int e = 0; e < kLaneElements; ++e) statistics.minus_delta[m][row_slot(e)] -= outs[e] * douts[e];
    });
  }
  for_each_row<S::kRowTiles>([&](int m, int slot) {
    const Row row = rows.row(m, slot);
    const int64_t at = queries.statistic(p.lse, row.position, row.head);
    statistics.log2_total[m][slot] = kLog2E * p.lse.as<float>()[at];
    statistics.minus_delta[m][slot] = sum_row(statistics.minus_delta[m][slot]);
    if (row.exists && lane_column() == 0 && S::first_column() == 0) {
      args.minus_delta.as<float>()[at] = statistics.minus_delta[m][slot];
    }
  });
  return statistics;
}

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, S::kOccupancy) query_gradients(const Scheduled<BackwardArgs> args) {
  const Problem& p = args.problem;
  const Work work = find_work(args.schedule, p.batch);
  const Span queries = find_queries(p, work.sequence), keys = find_keys(p, work.sequence);
  const int group = uniform(p.group());
  const int first_row = (args.schedule.row_blocks - 1 - work.row_block) * S::kRows;
  const RowSet block{first_row, queries.length * group, group, work.head * group};
  if (block.empty()) return;

  auto& shared = shared_memory<QueryGradientStorage<S>>();
  const Band band = Band::of(p, queries.length, keys.length);
  typename QueryGradientStorage<S>::Stream stream(shared.stages, p, work.sequence, keys, work.head,
                                                  visible_columns<S>(block, band, keys.length));
  const RowSet rows = block.of_this_wave<S>();
  typename S::Rows q(shared.queries), dout(shared.douts);
  load_rows<T, S>(dout, args.dout, queries, rows, p.head_size);
  const RowStatistics<S> statistics = find_statistics<T, S>(args, queries, rows, dout);
  load_rows<T, S>(q, p.q, queries, rows, p.head_size);
  const auto log2_total = [&](int m, int, int e) { return statistics.log2_total[m][row_slot(e)]; };
  const auto minus_delta = [&](int m, int, int e) { return statistics.minus_delta[m][row_slot(e)]; };

  const ScoreRules<S> rules(p, work.sequence, band, rows);
  typename S::Sums dq = {};
  stream.run([&](const Range& step, const auto& stage) {
    if (!rules.sees(step)) return;
    typename S::Scores scores = {}, gradients;
    fill(gradients, minus_delta);
    add_dot_products<T>(scores, q, stage.keys);
    add_dot_products<T>(gradients, dout, stage.values);
    differentiate<S>(scores, gradients, p, rules, step, log2_total, minus_delta);
    add_weighted_rows<T>(dq, gradients, stage.keys, S::first_column());
  });
  store_rows<T, S>(dq, args.dq, queries, rows, p.head_size, [&](int, int) { return gradient_scale(p, keys); });
}

void run_query_gradients(const BackwardArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  with_shape<Pass::kQueryGradients>(p, [&](auto zero, auto shape) {
    using S = decltype(shape);
    const Extent extent{p.key_heads, p.max_queries * p.group(), p.max_keys};
    launch_pass<S, QueryGradientStorage<S>>(launcher, query_gradients<decltype(zero), S>, args, extent);
  });
}

}  // namespace rocmbuild::attention

ENTRY_POINT(attention_query_gradients, rocmbuild::attention::BackwardArgs, rocmbuild::attention::run_query_gradients)
