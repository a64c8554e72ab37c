// The tile layer on NVIDIA: mma.sync, ldmatrix and cp.async. Include tile.h, not this.
#pragma once

#include <type_traits>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "The attention kernels need an NVIDIA GPU of compute capability 8.0 or later."
#endif

namespace rocmbuild::matrix {

// A lane has two pairs of columns, 8 apart, in each of two rows, 8 apart.
constexpr int kLaneRows = 2;
DEVICE int lane_row(int slot) { return lane_index() / 4 + 8 * slot; }
DEVICE int lane_column() { return lane_index() % 4 * 2; }
DEVICE constexpr int row_slot(int e) { return e / 2 % 2; }
DEVICE constexpr int column_offset(int e) { return e / 4 * 8 + e % 2; }

template <typename Combine>
DEVICE float reduce_row(float value, Combine combine) {
  return reduce_lanes<4>(value, combine);
}

DEVICE bool any_lane(bool condition) { return __any_sync(kAllLanes, condition); }

struct Accumulator {
  float values[kLaneElements];
  DEVICE float& operator[](int e) { return values[e]; }
  DEVICE float operator[](int e) const { return values[e]; }
};

using Left = Fragment;
using Right = Fragment;

// ptxas orders reads and products well by itself.
constexpr int kSweeps = 1, kReadAhead = 0;
DEVICE void keep_order() {}

DEVICE Left as_left(const Fragment& fragment, int /*sweep*/) { return fragment; }
DEVICE Left read_left(const Fragment* own, int /*sweep*/) { return *own; }

template <typename T>
DEVICE Fragment round_weights(const Accumulator& weights) {
  return bit_cast<Fragment>(Packed<T, kLaneElements>::pack(weights.values));
}

#define MMA_SYNC(type, sum, a, b)                                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "    \
      "{%0,%1,%2,%3};"                                                                                         \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <typename T>
DEVICE void multiply_add(Accumulator& sums, const Left& left, const Right& right) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* sum = sums.values + 4 * half;
    const uint32_t* words = right.words + 2 * half;
    if constexpr (std::is_same_v<T, Half>) {
      MMA_SYNC("f16", sum, left.words, words);
    } else {
      MMA_SYNC("bf16", sum, left.words, words);
    }
  }
}

#undef MMA_SYNC

// In global memory a lane takes four columns in a row, which fills whole sectors. Trading one pair with its neighbour
// turns that into the tile's layout, and back.
DEVICE int memory_column() { return lane_index() % 2 * 8 + lane_index() % 4 / 2 * 4; }

DEVICE uint2 trade_pairs(uint2 pairs) {
  const bool odd = lane_index() % 2;
  const uint32_t received = shuffle_xor<1>(odd ? pairs.x : pairs.y);
  return odd ? uint2{received, pairs.y} : uint2{pairs.x, received};
}

// Loads the tile that starts at `column` of the lane's rows. Columns from `width` on read as zero.
template <typename T>
DEVICE Fragment load_fragment(T* const (&rows)[kLaneRows], int column, int width) {
  column += memory_column();
  Fragment fragment;
#pragma unroll
  for (int slot = 0; slot < kLaneRows; ++slot) {
    const uint2 pairs = trade_pairs(column < width ? *reinterpret_cast<const uint2*>(rows[slot] + column) : uint2{});
    fragment.words[slot] = pairs.x;
    fragment.words[slot + 2] = pairs.y;
  }
  return fragment;
}

// Stores a tile, but for null rows and columns from `width` on.
template <typename T>
DEVICE void store_fragment(T* const (&rows)[kLaneRows], int column, int width, const Fragment& fragment) {
  column += memory_column();
#pragma unroll
  for (int slot = 0; slot < kLaneRows; ++slot) {
    const uint2 pairs = trade_pairs({fragment.words[slot], fragment.words[slot + 2]});
    if (rows[slot] && column < width) *reinterpret_cast<uint2*>(rows[slot] + column) = pairs;
  }
}

// CUDA grants more than 48 KiB only as dynamic shared memory.
template <typename Storage>
constexpr size_t kDynamicSharedBytes = sizeof(Storage);

template <typename Storage>
DEVICE Storage& shared_memory() {
  extern __shared__ Fragment memory[];
  return *reinterpret_cast<Storage*>(memory);
}

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ldmatrix transposes as it reads, so one copy serves rows() and columns(). An odd pitch keeps it free of conflicts.
template <int Rows, int Width, bool ReadsRows, int ReadsColumns>
struct SharedTile {
  static constexpr int kRows = Rows, kChunks = Width / 8, kPitch = kChunks + 1;
  Fragment chunks[Rows * kPitch];

  DEVICE Right rows(int n, int k) const {
    const int lane = lane_index();
    const uint32_t first = shared_address(chunks + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2);
    Right right;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(right.words[0]), "=r"(right.words[1]), "=r"(right.words[2]), "=r"(right.words[3])
                 : "r"(first + 16 * (16 * n * kPitch + 2 * k)));
    return right;
  }

  DEVICE Right columns(int n, int k, int first_column) const {
    const int lane = lane_index();
    const uint32_t first = shared_address(chunks + lane % 16 * kPitch + lane / 16 + first_column / 8);
    Right right;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(right.words[0]), "=r"(right.words[1]), "=r"(right.words[2]), "=r"(right.words[3])
                 : "r"(first + 16 * (16 * k * kPitch + 2 * n)));
    return right;
  }
};

// Copies go straight to shared memory, so a second set of tiles fills while the first is read.
constexpr int kStages = 2;

template <typename Tile, int Threads>
class TileCopy {
 public:
  DEVICE void start(Tile& tile, const Source& source) {
    if (__builtin_expect(source.rows < Tile::kRows || source.columns < 8 * Tile::kChunks, 0)) {
      deal_chunks<Tile::kRows, Tile::kChunks, Threads>(
          opaque(threadIdx.x), [&](int, int row, int chunk) { copy(tile, row, chunk, source.chunk(row, chunk)); });
      return;
    }
    // In a whole tile, each address is this thread's first plus a distance that all threads share.
    const char* first;
    int first_row, first_chunk;
    deal_chunks<Tile::kRows, Tile::kChunks, Threads>(threadIdx.x, [&](int turn, int row, int chunk) {
      if (turn == 0) {
        first = static_cast<const char*>(source.data) + (row * source.row_bytes + 16 * chunk);
        first_row = row, first_chunk = chunk;
      }
      copy(tile, row, chunk, first + uint64_t(row - first_row) * source.row_bytes + 16 * (chunk - first_chunk));
    });
  }

  DEVICE void finish(Tile&, int /*first_column*/) {}

 private:
  static DEVICE void copy(Tile& tile, int row, int chunk, const void* from) {
    const uint32_t to = shared_address(tile.chunks) + 16 * (row * Tile::kPitch + chunk);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
  }
};

// Comes before a round of TileCopy::finish(). A barrier comes after it.
DEVICE void prepare_to_finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace rocmbuild::matrix
