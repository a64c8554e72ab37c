// What the two backward kernels share.
//
// One kernel keeps queries and finds dq; the other keeps keys and finds dk and dv. Each computes the scores again,
// which makes seven products where a single kernel has five. In return there is no atomic add, which Vega and RDNA2
// would have to emulate, no float copy of dq, and the result is always the same bit for bit.
#pragma once

#include "attention/schedule.h"
#include "attention/scores.h"

namespace rocmbuild::attention {

struct BackwardArgs {
  View<4> out, dout, dq, dk, dv;
  Buffer minus_delta;  // Minus out . dout, laid out as lse. The first kernel leaves it for the second.
  Problem problem;
  int gradient_heads;  // Of dk and dv: key_heads, or heads if the caller adds up each group.
};

// The factor from gradients of scores to those of q and k. A softmax over one key is constant, and its gradient would
// otherwise come out as the rounding error of dout . v - delta.
DEVICE float gradient_scale(const Problem& p, const Span& keys) { return keys.length > 1 ? p.scale : 0.0f; }

// Turns dot products into probabilities, and `gradients` from dout . v - delta into the gradients of the scores.
// Both functions take (m, n, e); log2_total gives lse to base 2.
template <typename S, bool RowsAreKeys, typename Log2Total, typename MinusDelta>
DEVICE void differentiate(typename S::Scores& scores, typename S::Scores& gradients, const Problem& p,
                          const ScoreRules<S, RowsAreKeys>& rules, const Range& step, Log2Total log2_total,
                          MinusDelta minus_delta) {
  if (__builtin_expect(!rules.is_plain(step), 0)) {
    rules.drop(step, [&](int m, int n, int e, bool kept) {
      const float offset = minus_delta(m, n, e);
      gradients[m][n][e] = fmaf(gradients[m][n][e] - offset, kept ? survivor_scale(p) : 0.0f, offset);
    });
    rules.cap(scores, [&](int m, int n, int e, float tanh) { gradients[m][n][e] *= 1.0f - tanh * tanh; });
    rules.bias(scores, step);
    rules.mask(scores, step);
  }
  for_each_element<S::kRowTiles, S::kStepTiles>([&](int m, int n, int e) {
    scores[m][n][e] = fast_exp2(fmaf(scores[m][n][e], rules.to_log2, -log2_total(m, n, e)));
    gradients[m][n][e] *= scores[m][n][e];
  });
}

}  // namespace rocmbuild::attention
