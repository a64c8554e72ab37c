// What every attention kernel is told, and where one sequence of the batch lies in its tensors.
#pragma once

#include "common/lanes.h"
#include "common/view.h"

namespace rocmbuild::attention {

// Problem, in attention_launch.py, packs this. Packed sequences come as a batch of one, with their starts.
struct Problem {
  View<4> q, k, v;      // (batch or page, position, head, column)
  View<3> lse;          // (batch, head, position): the natural log of each softmax's sum
  View<2> slopes;       // (batch, head), for ALiBi
  View<2> block_table;  // (batch, page)
  Buffer query_starts, key_starts;
  Buffer cache_lengths, cache_rows, cache_padding;
  Buffer seed;  // One int64, for dropout.
  int batch, heads, key_heads, head_size;
  int max_queries, max_keys;          // The longest sequences.
  int query_capacity, key_capacity;   // The positions that the tensors, or a row of the block table, have room for.
  int key_batch, page_size;           // The first two sizes of k.
  int appended;                       // Keys that cache_lengths does not count yet.
  int left, right;                    // The window. An open side is further than any sequence is long.
  float scale, softcap, dropout;      // scale is above zero.

  HOST_DEVICE int group() const { return heads / key_heads; }
  HOST_DEVICE bool has_options() const { return softcap > 0.0f || slopes || seed; }
};

DEVICE int clamp(int value, int low, int high) { return min(max(value, low), high); }

// The host cannot check indices that live on the device. They are clamped, so wrong ones stay inside the tensors.
DEVICE int read_index(const Buffer& indices, int64_t at, int low, int high) {
  return uniform(clamp(indices.as<int>()[at], low, high));
}

// A run of positions in one row of a tensor.
struct Span {
  int batch, start, length;

  template <typename T>
  DEVICE T* at(const View<4>& tensor, int position, int head) const {
    return tensor.at<T>(batch, start + position, head);
  }

  DEVICE int64_t statistic(const View<3>& tensor, int position, int head) const {
    return tensor.offset(batch, head, start + position);
  }
};

DEVICE Span packed_span(const Buffer& starts, int sequence, int capacity) {
  const int start = read_index(starts, sequence, 0, capacity);
  return {0, start, read_index(starts, sequence + 1, start, capacity) - start};
}

DEVICE Span find_queries(const Problem& p, int sequence) {
  return p.query_starts ? packed_span(p.query_starts, sequence, p.query_capacity) : Span{sequence, 0, p.max_queries};
}

DEVICE Span find_keys(const Problem& p, int sequence) {
  if (p.key_starts && !p.block_table) return packed_span(p.key_starts, sequence, p.key_capacity);
  if (p.key_starts) return {0, 0, min(packed_span(p.key_starts, sequence, INT32_MAX).length, p.key_capacity)};
  int end = p.max_keys;
  if (p.cache_lengths) end = min(read_index(p.cache_lengths, sequence, 0, p.key_capacity) + p.appended, p.key_capacity);
  const int start = p.cache_padding ? read_index(p.cache_padding, sequence, 0, end) : 0;
  return {p.cache_rows ? read_index(p.cache_rows, sequence, 0, p.key_batch - 1) : sequence, start, end - start};
}

// The keys from `first` on that lie together in memory: all of them, or those up to the end of a page.
DEVICE Span contiguous_keys(const Problem& p, int sequence, const Span& keys, int first) {
  const int position = keys.start + first, remaining = keys.length - first;
  if (!p.block_table) return {keys.batch, position, remaining};
  const int page = unsigned(position) / p.page_size, start = position - page * p.page_size;
  const int place = clamp(*p.block_table.at<int>(sequence, page), 0, p.key_batch - 1);
  return {place, start, min(remaining, p.page_size - start)};
}

// Calls body with a value of the element type.
template <typename Body>
void with_half_type(DType dtype, Body body) {
  dtype == DType::kFloat16 ? body(Half{}) : body(BFloat16{});
}

}  // namespace rocmbuild::attention
