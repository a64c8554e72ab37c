// Products of whole rows of tiles, and the left sides that stay with a wave for the length of a kernel.
#pragma once

#include "common/matrix/tile.h"

namespace rocmbuild::matrix {

// M x K fragments that a wave multiplies by again and again. The last Parked of each K wait in shared memory, which
// frees their registers. A barrier must come between set() and left().
template <int M, int K, int Parked, int Threads>
class Resident {
 public:
  struct Storage {
    Fragment slots[M * Parked * Threads];
  };

  DEVICE explicit Resident(Storage& storage) : slots_(storage.slots + threadIdx.x) {}

  DEVICE void set(int m, int k, const Fragment& fragment) {
    if (k < kHeld) {
      held_[m][k] = fragment;
    } else {
      slots_[slot(m, k)] = fragment;
    }
  }

  DEVICE Fragment get(int m, int k) const {
    if (k < kHeld) return held_[m][k];
    return slots_[slot(m, k)];
  }

  DEVICE Left left(int m, int k, int sweep) const {
    return k < kHeld ? as_left(held_[m][k], sweep) : read_left(slots_ + slot(m, k), sweep);
  }

 private:
  static constexpr int kHeld = K - Parked;
  static DEVICE int slot(int m, int k) { return (m * Parked + k - kHeld) * Threads; }

  Fragment held_[M][kHeld ? kHeld : 1];
  Fragment* slots_;
};

// sums[m][n] += the sum over k of left(m, k) times right(n, k). Right sides are read kReadAhead products early.
// A family may take several sweeps, each over a part of every tile's depth.
template <typename T, int K, int M, int N, typename GetLeft, typename GetRight>
DEVICE void multiply(Accumulator (&sums)[M][N], GetLeft left, GetRight right) {
#pragma unroll 1
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    Left lefts[M];
    Right rights[kReadAhead + 1];
#pragma unroll
    for (int i = -kReadAhead; i < K * N; ++i) {
      const int ahead = i + kReadAhead;
      if (ahead < K * N) rights[ahead % (kReadAhead + 1)] = right(ahead % N, ahead / N);
      if (i < 0) continue;
      keep_order();
#pragma unroll
      for (int m = 0; m < M; ++m) {
        if (i % N == 0) lefts[m] = left(m, i / N, sweep);
        multiply_add<T>(sums[m][i % N], lefts[m], rights[i % (kReadAhead + 1)]);
      }
      keep_order();
    }
  }
}

// sums += rows * tile^T: each resident row dotted with each row of the tile.
template <typename T, int M, int N, int K, int Parked, int Threads, typename Tile>
DEVICE void add_dot_products(Accumulator (&sums)[M][N], const Resident<M, K, Parked, Threads>& rows, const Tile& tile) {
  multiply<T, K>(
      sums, [&](int m, int k, int sweep) { return rows.left(m, k, sweep); },
      [&](int n, int k) { return tile.rows(n, k); });
}

// sums += weights * tile, over the tile's columns from `first_column` on. The weights are rounded to T.
template <typename T, int M, int N, int K, typename Tile>
DEVICE void add_weighted_rows(Accumulator (&sums)[M][N], const Accumulator (&weights)[M][K], const Tile& tile,
                              int first_column = 0) {
  multiply<T, K>(
      sums, [&](int m, int k, int sweep) { return as_left(round_weights<T>(weights[m][k]), sweep); },
      [&](int n, int k) { return tile.columns(n, k, first_column); });
}

// Calls body(m, n, e) for each of a lane's elements in M x N tiles.
template <int M, int N, typename Body>
DEVICE void for_each_element(Body body) {
#pragma unroll
  for (int m = 0; m < M; ++m) {
#pragma unroll
    for (int n = 0; n < N; ++n) {
#pragma unroll
      for (int e = 0; e < kLaneElements; ++e) body(m, n, e);
    }
  }
}

template <int M, int N, typename Value>
DEVICE void fill(Accumulator (&tiles)[M][N], Value value) {
  for_each_element<M, N>([&](int m, int n, int e) { tiles[m][n][e] = value(m, n, e); });
}

// Calls body(m, slot) for each of the rows, in M tiles, that a lane has a share of.
template <int M, typename Body>
DEVICE void for_each_row(Body body) {
#pragma unroll
  for (int m = 0; m < M; ++m) {
#pragma unroll
    for (int slot = 0; slot < kLaneRows; ++slot) body(m, slot);
  }
}

// Calls body(n, e) for each of a lane's elements in one row of N tiles.
template <int N, typename Body>
DEVICE void for_each_in_row(int slot, Body body) {
  for_each_element<1, N>([&](int, int n, int e) {
    if (row_slot(e) == slot) body(n, e);
  });
}

DEVICE float sum_row(float value) {
  return reduce_row(value, [](float a, float b) { return a + b; });
}

DEVICE float max_row(float value) {
  return reduce_row(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace rocmbuild::matrix
