// The second backward kernel. A block keeps a set of keys, and steps through the queries of each head that reads them
// to find dk and dv.
#include "attention/backward.h"

namespace rocmbuild::attention {

// As KeyStream, for queries with their output gradients and statistics, one head after another.
template <typename S>
class QueryStream {
 public:
  using Tile = typename S::template Tile<true, true>;
  struct Stage {
    Tile queries, douts;
    alignas(16) float statistics[2 * S::kStep];

    DEVICE float log2_total(int n, int e) const {
      return statistics[n * kTileWidth + lane_column() + column_offset(e)];
    }
    DEVICE float minus_delta(int n, int e) const { return log2_total(n + S::kStepTiles, e); }
  };
  using Storage = Stage[kStages];

  DEVICE QueryStream(Storage& stages, const BackwardArgs& args, const Span& queries, const Range& heads,
                     const Range& range)
      : stages_(stages), args_(args), queries_(queries), range_(range), first_(range.begin),
        head_(range.empty() ? heads.end : heads.begin), end_head_(heads.end) {
    start(stages_[0]);
  }

  // Calls body(head, step, stage) for each step.
  template <typename Body>
  DEVICE void run(Body body) {
    for (int index = 0; head_ < end_head_;) {
      const Range step{first_, first_ + count()};
      const int head = head_;
      Stage& stage = stages_[index];
      prepare_to_finish_copies();
      query_copy_.finish(stage.queries, S::first_column());
      dout_copy_.finish(stage.douts, S::first_column());
      const unsigned thread = opaque(threadIdx.x);
      if (thread < 2 * S::kStep) stage.statistics[thread] = statistic_ * (thread < S::kStep ? kLog2E : 1.0f);
      __syncthreads();
      index = kStages - 1 - index;
      head_ += step.end == range_.end;
      first_ = step.end == range_.end ? range_.begin : step.end;
      start(stages_[index]);
      body(head, step, stage);
    }
  }

 private:
  static_assert(2 * S::kStep <= S::kThreads, "each statistic of a step needs a thread to carry it");
  DEVICE int count() const { return min(range_.end - first_, S::kStep); }

  DEVICE void start(Stage& stage) {
    if (head_ == end_head_) return;
    const Problem& p = args_.problem;
    const Span span{queries_.batch, queries_.start + first_, count()};
    query_copy_.start(stage.queries, source_of(p.q, span, head_, count(), p.head_size));
    dout_copy_.start(stage.douts, source_of(args_.dout, span, head_, count(), p.head_size));
    const unsigned thread = opaque(threadIdx.x);
    const float* statistics = thread < S::kStep ? p.lse.as<float>() : args_.minus_delta.as<float>();
    statistic_ = statistics[span.statistic(p.lse, 0, head_) + min(int(thread % S::kStep), count() - 1)];
  }

  Stage* stages_;
  const BackwardArgs& args_;
  Span queries_;
  Range range_;
  int first_, head_, end_head_;  // Of the step that is on its way.
  TileCopy<Tile, S::kThreads> query_copy_, dout_copy_;
  float statistic_;
};

template <typename S>
struct KeyGradientStorage {
  typename QueryStream<S>::Storage stages;
  typename S::Rows::Storage keys, values;
};

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, S::kOccupancy) key_gradients(const Scheduled<BackwardArgs> args) {
  const Problem& p = args.problem;
  const Work work = find_work(args.schedule, p.batch);
  const Span queries = find_queries(p, work.sequence), keys = find_keys(p, work.sequence);
  const int head_count = uniform(p.heads / args.gradient_heads);
  const Range heads{work.head * head_count, (work.head + 1) * head_count};
  const RowSet block{work.row_block * S::kRows, keys.length, 1, uniform(heads.begin / p.group())};
  if (block.empty()) return;

  auto& shared = shared_memory<KeyGradientStorage<S>>();
  const Band band = Band::of(p, queries.length, keys.length).transposed();
  QueryStream<S> stream(shared.stages, args, queries, heads, visible_columns<S>(block, band, queries.length));
  RowSet rows = block.of_this_wave<S>();
  typename S::Rows k(shared.keys), v(shared.values);
  load_rows<T, S>(k, p.k, keys, rows, p.head_size);
  load_rows<T, S>(v, p.v, keys, rows, p.head_size);

  ScoreRules<S, true> rules(p, work.sequence, band, rows);
  typename S::Sums dk = {}, dv = {};
  stream.run([&](int head, const Range& step, const auto& stage) {
    if (!rules.sees(step)) return;
    rules.rows.first_head = head;
    const auto log2_total = [&](int, int n, int e) { return stage.log2_total(n, e); };
    const auto minus_delta = [&](int, int n, int e) { return stage.minus_delta(n, e); };
    typename S::Scores scores = {}, gradients;
    add_dot_products<T>(scores, k, stage.queries);
    fill(gradients, minus_delta);
    add_dot_products<T>(gradients, v, stage.douts);
    differentiate<S>(scores, gradients, p, rules, step, log2_total, minus_delta);
    add_weighted_rows<T>(dk, gradients, stage.queries, S::first_column());
    rules.drop(step, [&](int m, int n, int e, bool kept) { scores[m][n][e] = kept ? scores[m][n][e] : 0.0f; });
    add_weighted_rows<T>(dv, scores, stage.douts, S::first_column());
  });

  rows.first_head = work.head;
  store_rows<T, S>(dk, args.dk, keys, rows, p.head_size, [&](int, int) { return gradient_scale(p, keys); });
  store_rows<T, S>(dv, args.dv, keys, rows, p.head_size, [&](int, int) { return survivor_scale(p); });
}

void run_key_gradients(const BackwardArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  with_shape<Pass::kKeyGradients>(p, [&](auto zero, auto shape) {
    using S = decltype(shape);
    const Extent extent{args.gradient_heads, p.max_keys, p.max_queries};
    launch_pass<S, KeyGradientStorage<S>>(launcher, key_gradients<decltype(zero), S>, args, extent);
  });
}

}  // namespace rocmbuild::attention

ENTRY_POINT(attention_key_gradients, rocmbuild::attention::BackwardArgs, rocmbuild::attention::run_key_gradients)
