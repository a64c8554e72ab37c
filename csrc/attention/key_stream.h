// Steps through the keys and values of one head, copying each step to shared memory while the one before is used.
#pragma once

#include "attention/rows.h"

namespace rocmbuild::attention {

template <typename S, typename KeyTile, typename ValueTile, bool MayBePaged>
class KeyStream {
 public:
  struct Stage {
    KeyTile keys;
    ValueTile values;
  };
  using Storage = Stage[kStages];

  // Starts the first copy. Every thread of the block must make this call and the next.
  DEVICE KeyStream(Storage& stages, const Problem& p, int sequence, const Span& keys, int head, const Range& range)
      : stages_(stages), p_(p), sequence_(sequence), keys_(keys), head_(head), end_(range.end) {
    start(range.begin, stages_[0]);
  }

  // Calls body(step, stage) for each step.
  template <typename Body>
  DEVICE void run(Body body) {
    for (int index = 0; !next_.empty();) {
      const Range step = next_;
      Stage& stage = stages_[index];
      prepare_to_finish_copies();
      key_copy_.finish(stage.keys, S::first_column());
      value_copy_.finish(stage.values, S::first_column());
      __syncthreads();
      index = kStages - 1 - index;
      start(step.end, stages_[index]);
      body(step, stage);
    }
  }

 private:
  // A step stops short at the end of a page, so pages may have any size.
  DEVICE void start(int first, Stage& stage) {
    next_ = {first, first};
    if (first >= end_) return;
    Span span = MayBePaged ? contiguous_keys(p_, sequence_, keys_, first)
                           : Span{keys_.batch, keys_.start + first, keys_.length - first};
    span.batch = uniform(span.batch);
    const int count = min(min(span.length, end_ - first), S::kStep);
    next_.end += count;
    key_copy_.start(stage.keys, source_of(p_.k, span, head_, count, p_.head_size));
    value_copy_.start(stage.values, source_of(p_.v, span, head_, count, p_.head_size));
  }

  Stage* stages_;
  const Problem& p_;
  int sequence_;
  Span keys_;
  int head_, end_;
  Range next_;
  TileCopy<KeyTile, S::kThreads> key_copy_;
  TileCopy<ValueTile, S::kThreads> value_copy_;
};

}  // namespace rocmbuild::attention
