// The whole matrix of probabilities, with dropped ones negated. It is a test aid, and makes no attempt to be fast.
#include "attention/scores.h"

namespace rocmbuild::attention {

struct ProbabilityArgs {
  View<4> probabilities;  // (sequence, head, query, key), zeroed.
  Problem problem;
};

constexpr int kThreads = 64;

// One block for each query.
__global__ void __launch_bounds__(kThreads) probabilities(const ProbabilityArgs args) {
  const Problem& p = args.problem;
  const int query = blockIdx.x % p.max_queries, head = blockIdx.x / p.max_queries % p.heads;
  const int sequence = blockIdx.x / p.max_queries / p.heads;
  const Span queries = find_queries(p, sequence), keys = find_keys(p, sequence);
  if (query >= queries.length) return;
  const Band band = Band::of(p, queries.length, keys.length);
  const DropoutMask mask(p, sequence, head);
  const float lse = p.lse.as<float>()[queries.statistic(p.lse, query, head)];
  const float slope = p.slopes ? *p.slopes.at<float>(sequence, head) : 0.0f;
  const int end = min(min(keys.length, p.max_keys), query + band.high + 1);
  for (int key = max(query + band.low, 0) + threadIdx.x; key < end; key += kThreads) {
    const Span row = contiguous_keys(p, sequence, keys, key);
    float score = 0.0f;
    for (int column = 0; column < p.head_size; ++column) {
      score += p.q.get(queries.batch, queries.start + query, head, column) *
               p.k.get(row.batch, row.start, head / p.group(), column);
    }
    score *= p.scale;
    if (p.softcap > 0.0f) score = p.softcap * fast_tanh(score * fast_reciprocal(p.softcap));
    const float probability = fast_exp2(kLog2E * (score - slope * abs(query + band.shift - key) - lse));
    args.probabilities.write(args.probabilities.offset(sequence, head, query, key),
                             mask.keeps(query, key) ? probability : -probability);
  }
}

void run_probabilities(const ProbabilityArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  launcher.launch(probabilities, launcher.blocks(int64_t{p.batch} * p.heads * p.max_queries), kThreads, args);
}

}  // namespace rocmbuild::attention

ENTRY_POINT(attention_probabilities, rocmbuild::attention::ProbabilityArgs, rocmbuild::attention::run_probabilities)
