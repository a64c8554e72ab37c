// A wave's rows: which position and head each stands for, which columns they see, and their loads and stores.
#pragma once

#include "attention/tiling.h"

namespace rocmbuild::attention {

struct Range {
  int begin, end;

  DEVICE int size() const { return end - begin; }
  DEVICE bool empty() const { return begin >= end; }
  DEVICE bool meets(const Range& other) const { return max(begin, other.begin) < min(end, other.end); }
  DEVICE bool holds(const Range& other) const { return begin <= other.begin && other.end <= end; }
};

// The mask: the row at position i sees columns i + low to i + high, and its diagonal is column i + shift.
struct Band {
  int low, shift, high;

  // For rows that are queries. Masks align with the bottom right corner.
  static DEVICE Band of(const Problem& p, int queries, int keys) {
    return {keys - queries - p.left, keys - queries, keys - queries + p.right};
  }

  DEVICE Band transposed() const { return {-high, -shift, -low}; }
  DEVICE Range seen_by_any(const Range& rows) const { return {rows.begin + low, rows.end + high}; }
  DEVICE Range seen_by_all(const Range& rows) const { return {rows.end - 1 + low, rows.begin + high + 1}; }
};

struct Row {
  int position, head;
  bool exists;  // A row past the end stands for the last one: it is loaded and computed, and never stored.
};

// Query heads that share a key head are interleaved as rows of one matrix, `pack` to a position. So a key is read once
// for all of them, and a decode step fills a tile with heads where it has no positions.
struct RowSet {
  int first, count;  // The first row here, and the number in the whole matrix.
  int pack, first_head;

  template <typename S>
  DEVICE RowSet of_this_wave() const {
    const int wave = broadcast(int(threadIdx.x / kWaveSize), 0);  // So that both compilers know it to be uniform.
    return {first + wave * S::kRowTiles * kTileRows, count, pack, first_head};
  }

  DEVICE bool empty() const { return first >= count; }

  DEVICE Range positions(int rows) const {
    return {uniform(unsigned(first) / pack), uniform(unsigned(min(first + rows, count) - 1) / pack + 1)};
  }

  DEVICE Row row(int m, int slot) const {
    const int index = opaque(lane_row(0)) + first + m * kTileRows + slot * (kTileRows / kLaneRows);
    const unsigned nearest = min(index, count - 1), position = nearest / pack;
    return {int(position), int(first_head + nearest - position * pack), index < count};
  }
};

// The columns that a block must visit, from a multiple of the step on.
template <typename S>
DEVICE Range visible_columns(const RowSet& block, const Band& band, int columns) {
  const Range seen = band.seen_by_any(block.positions(S::kRows));
  return {max(seen.begin, 0) / S::kStep * S::kStep, min(seen.end, columns)};
}

// Calls body(k, fragment) along row tile m of a tensor.
template <typename T, typename S, typename Body>
DEVICE void read_row_tile(const View<4>& tensor, const Span& span, const RowSet& rows, int m, int width, Body body) {
  const T* pointers[kLaneRows];
  for_each_row<1>([&](int, int slot) {
    const Row row = rows.row(m, slot);
    pointers[slot] = span.at<T>(tensor, row.position, row.head);
  });
  Fragment fragments[S::kHeadTiles];
#pragma unroll
  for (int k = 0; k < S::kHeadTiles; ++k) fragments[k] = load_fragment(pointers, k * kTileWidth, width);
#pragma unroll
  for (int k = 0; k < S::kHeadTiles; ++k) body(k, fragments[k]);
}

template <typename T, typename S>
DEVICE void load_rows(typename S::Rows& into, const View<4>& tensor, const Span& span, const RowSet& rows, int width) {
#pragma unroll
  for (int m = 0; m < S::kRowTiles; ++m) {
    read_row_tile<T, S>(tensor, span, rows, m, width, [&](int k, const Fragment& part) { into.set(m, k, part); });
  }
}

// Stores this block's slice of the rows, each times factor(m, slot).
template <typename T, typename S, typename Factor>
DEVICE void store_rows(const typename S::Sums& sums, const View<4>& tensor, const Span& span, const RowSet& rows,
                       int width, Factor factor) {
#pragma unroll
  for (int m = 0; m < S::kRowTiles; ++m) {
    T* pointers[kLaneRows];
    for_each_row<1>([&](int, int slot) {
      const Row row = rows.row(m, slot);
      pointers[slot] = row.exists ? span.at<T>(tensor, row.position, row.head) : nullptr;
    });
#pragma unroll
    for (int n = 0; n < S::kSliceTiles; ++n) {
      float values[kLaneElements];
#pragma unroll
      for (int e = 0; e < kLaneElements; ++e) values[e] = sums[m][n][e] * factor(m, row_slot(e));
      const auto packed = Packed<T, kLaneElements>::pack(values);
      store_fragment(pointers, S::first_column() + n * kTileWidth, width, bit_cast<Fragment>(packed));
    }
  }
}

// The first `count` positions of a span, for a TileCopy.
DEVICE Source source_of(const View<4>& tensor, const Span& span, int head, int count, int width) {
  return {span.at<uint16_t>(tensor, 0, head), uint32_t(2 * tensor.stride[1]), count, width};
}

}  // namespace rocmbuild::attention
