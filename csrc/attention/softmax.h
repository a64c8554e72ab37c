// The online softmax of a wave's rows, in powers of two.
#pragma once

#include "attention/tiling.h"

namespace rocmbuild::attention {

constexpr float kNoScoreYet = -1e38f;  // Finite, so that a masked score minus this is no NaN.

// Weights are exp2(score - reference). The reference need not be the row's maximum, only near enough that nothing
// overflows. So it moves only when some score passes it by kSlack, and most steps need neither a reduction across lanes
// nor a rescaling of the sums.
template <typename S>
class OnlineSoftmax {
 public:
  using Scores = typename S::Scores;

  DEVICE explicit OnlineSoftmax(float to_log2) : to_log2_(to_log2) {
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      reference_[m][slot] = kNoScoreYet;
      total_[m][slot] = 0.0f;
    });
  }

  DEVICE void make_room(const Scores& scores, typename S::Sums& sums) {
    float peaks[S::kRowTiles][kLaneRows];
    bool outgrown = false;
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      float peak = -INFINITY;
      for_each_in_row<S::kStepTiles>(slot, [&](int n, int e) { peak = fmaxf(peak, scores[m][n][e]); });
      peaks[m][slot] = peak * to_log2_;
      outgrown |= peaks[m][slot] - reference_[m][slot] > kSlack;
    });
    if (!any_lane(outgrown)) return;
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      const float reference = fmaxf(reference_[m][slot], max_row(peaks[m][slot]));
      const float factor = fast_exp2(reference_[m][slot] - reference);
      reference_[m][slot] = reference;
      total_[m][slot] *= factor;
      for_each_in_row<S::kSliceTiles>(slot, [&](int n, int e) { sums[m][n][e] *= factor; });
    });
  }

  // Returns the weight of a score, and adds it to its row's total.
  DEVICE float weigh(int m, int slot, float score) {
    const float weight = fast_exp2(fmaf(score, to_log2_, -reference_[m][slot]));
    total_[m][slot] += weight;
    return weight;
  }

  // Adds up the lanes' totals. Call it once, before the two below.
  DEVICE void finish() {
    for_each_row<S::kRowTiles>([&](int m, int slot) { total_[m][slot] = sum_row(total_[m][slot]); });
  }

  // For a row with no key these are 0 and minus infinity.
  DEVICE float normaliser(int m, int slot) const {
    return total_[m][slot] == 0.0f ? 0.0f : fast_reciprocal(total_[m][slot]);
  }
  DEVICE float log2_total(int m, int slot) const { return reference_[m][slot] + fast_log2(total_[m][slot]); }

 private:
  static constexpr float kSlack = 8.0f;

  float to_log2_;
  float reference_[S::kRowTiles][kLaneRows];
  float total_[S::kRowTiles][kLaneRows];
};

// A row with no key reports plus infinity, which makes each of its probabilities zero in the backward pass.
DEVICE float reported_lse(float log2_total) { return log2_total == -INFINITY ? INFINITY : kLn2 * log2_total; }

}  // namespace rocmbuild::attention
