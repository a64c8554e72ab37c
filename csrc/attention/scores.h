// From dot products to scores: softcap, ALiBi, the mask and dropout, for a wave's tiles in any pass.
//
// Options are branches that the whole wave takes or skips, so one kernel serves them all. A step that needs none of
// them, as most do, leaves its dot products untouched: the scale is folded into the exponential.
#pragma once

#include "attention/dropout.h"
#include "attention/rows.h"

namespace rocmbuild::attention {

DEVICE float fast_tanh(float x) { return 1.0f - 2.0f * fast_reciprocal(fast_exp2(2.0f * kLog2E * x) + 1.0f); }

// What one unit of a value in a tile is worth as a score.
DEVICE float score_unit(const Problem& p) { return p.softcap > 0.0f ? p.softcap : p.scale; }

template <typename S, bool RowsAreKeys = false>
class ScoreRules {
 public:
  using Scores = typename S::Scores;

  DEVICE ScoreRules(const Problem& p, int sequence, const Band& band, const RowSet& rows)
      : rows(rows), to_log2(kLog2E * score_unit(p)), p_(p), sequence_(sequence), band_(band) {
    const Range positions = rows.positions(S::kRowTiles * kTileRows);
    seen_ = rows.empty() ? Range{0, 0} : band.seen_by_any(positions);
    unmasked_ = band.seen_by_all(positions);
  }

  RowSet rows;
  const float to_log2;

  DEVICE bool sees(const Range& step) const { return seen_.meets(step); }
  DEVICE bool is_plain(const Range& step) const { return !(S::kOptions && p_.has_options()) && !is_masked(step); }

  // Calls also(m, n, e, tanh) for each score, if there is a cap.
  template <typename Also>
  DEVICE void cap(Scores& scores, Also also) const {
    if (!S::kOptions || p_.softcap == 0.0f) return;
    const float factor = p_.scale * fast_reciprocal(p_.softcap);
    for_each_element<S::kRowTiles, S::kStepTiles>([&](int m, int n, int e) {
      scores[m][n][e] = fast_tanh(scores[m][n][e] * factor);
      also(m, n, e, scores[m][n][e]);
    });
  }

  DEVICE void bias(Scores& scores, const Range& step) const {
    if (!S::kOptions || !p_.slopes) return;
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      const Row row = rows.row(m, slot);
      const float slope = *p_.slopes.at<float>(sequence_, row.head) * fast_reciprocal(score_unit(p_));
      const float diagonal = row.position + band_.shift - first_column(step);
      for_each_in_row<S::kStepTiles>(slot, [&](int n, int e) {
        scores[m][n][e] -= slope * fabsf(diagonal - offset(n, e));
      });
    });
  }

  DEVICE void mask(Scores& scores, const Range& step) const {
    if (!is_masked(step)) return;
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      const int position = rows.row(m, slot).position;
      const int low = position + band_.low - first_column(step);
      const int high = min(position + band_.high, step.end - 1) - first_column(step);
      for_each_in_row<S::kStepTiles>(slot, [&](int n, int e) {
        if (offset(n, e) < low || offset(n, e) > high) scores[m][n][e] = -INFINITY;
      });
    });
  }

  // Calls body(m, n, e, kept) for each score, if there is dropout.
  template <typename Body>
  DEVICE void drop(const Range& step, Body body) const {
    if (!S::kOptions || !p_.seed) return;
    for_each_row<S::kRowTiles>([&](int m, int slot) {
      const Row row = rows.row(m, slot);
      const DropoutMask mask(p_, sequence_, row.head);
      const int first = opaque(first_column(step));
      for_each_in_row<S::kStepTiles>(slot, [&](int n, int e) {
        const int column = first + offset(n, e);
        body(m, n, e, RowsAreKeys ? mask.keeps(column, row.position) : mask.keeps(row.position, column));
      });
    });
  }

 private:
  static DEVICE int first_column(const Range& step) { return step.begin + lane_column(); }
  static DEVICE constexpr int offset(int n, int e) { return n * kTileWidth + column_offset(e); }
  DEVICE bool is_masked(const Range& step) const { return step.size() < S::kStep || !unmasked_.holds(step); }

  const Problem& p_;
  int sequence_;
  Band band_;
  Range seen_, unmasked_;
};

}  // namespace rocmbuild::attention
