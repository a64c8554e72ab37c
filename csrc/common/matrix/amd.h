// What the AMD families share: the register layout, the LDS layout, and copies through registers. Include tile.h.
//
// The hardware computes each product transposed, which gives a lane 8 neighbouring columns of one row: 16 bytes of
// memory, for both a load and a store.
#pragma once

#include <type_traits>

namespace rocmbuild::matrix {

template <typename Element, int N>
using Vector = Element __attribute__((ext_vector_type(N)));

constexpr int kTileChunks = kTileWidth / 8;
constexpr int kLaneRows = 1;
DEVICE int lane_chunk() { return lane_index() / 16; }
DEVICE int lane_row(int /*slot*/) { return lane_index() % 16; }
DEVICE int lane_column() { return 8 * lane_chunk(); }
DEVICE constexpr int row_slot(int /*e*/) { return 0; }
DEVICE constexpr int column_offset(int e) { return e; }

template <typename Combine>
DEVICE float reduce_row(float value, Combine combine) {
  value = combine(value, shuffle_xor<16>(value));
  if constexpr (kWaveSize == 64) value = combine(value, shuffle_xor<32>(value));
  return value;
}

DEVICE bool any_lane(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }

// Left alone, the scheduler either waits for each LDS read as it issues it, or issues them all and spills. So reads and
// matrix instructions may not cross this point. Other arithmetic may, to fill the time that they take.
DEVICE void keep_order() {
  constexpr int kVector = 0x2, kScalar = 0x4, kTranscendental = 0x400;
  __builtin_amdgcn_sched_barrier(kVector | kScalar | kTranscendental);
}

// Makes a result due here. Otherwise the compiler may move products, but not their reads, past a later branch.
template <typename Value>
DEVICE void pin([[maybe_unused]] Value& value) {
#if defined(__HIP_DEVICE_COMPILE__)
  asm volatile("" : "+v"(value));
#endif
}

// Kept in the vectors that the matrix instructions take, or the compiler copies registers around each one.
template <int VectorLength>
struct AccumulatorOf {
  Vector<float, VectorLength> parts[kLaneElements / VectorLength];
  DEVICE float& operator[](int e) { return reinterpret_cast<float*>(parts)[e]; }
  DEVICE float operator[](int e) const { return parts[e / VectorLength][e % VectorLength]; }
};

// Before gfx950, rounding a pair to even in bf16 takes about ten instructions. With ties away from zero it takes three.
template <typename T>
DEVICE uint32_t round_pair(float low, float high) {
#if !defined(__gfx950__)
  if constexpr (std::is_same_v<T, BFloat16>) {
    return __builtin_amdgcn_perm(bit_cast<uint32_t>(high) + 0x8000, bit_cast<uint32_t>(low) + 0x8000, 0x07060302);
  }
#endif
  return pack_pair<T>(low, high);
}

template <typename T, typename Sums>
DEVICE Fragment round_weights(const Sums& weights) {
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) fragment.words[i] = round_pair<T>(weights[2 * i], weights[2 * i + 1]);
  return fragment;
}

// Loads the tile that starts at `column` of the lane's rows. Columns from `width` on read as zero.
template <typename T>
DEVICE Fragment load_fragment(T* const (&rows)[kLaneRows], int column, int width) {
  column += lane_column();
  Fragment fragment = *reinterpret_cast<const Fragment*>(rows[0] + min(column, width - 8));
#pragma unroll
  for (int i = 0; i < 4; ++i) fragment.words[i] = column < width ? fragment.words[i] : 0;
  return fragment;
}

// Stores a tile, but for null rows and columns from `width` on.
template <typename T>
DEVICE void store_fragment(T* const (&rows)[kLaneRows], int column, int width, const Fragment& fragment) {
  column += lane_column();
  if (rows[0] && column < width) *reinterpret_cast<Fragment*>(rows[0] + column) = fragment;
}

template <typename Storage>
constexpr size_t kDynamicSharedBytes = 0;

template <typename Storage>
DEVICE Storage& shared_memory() {
  __shared__ Storage storage;
  return storage;
}

// A matrix in LDS is a grid of squares of kTileWidth. Inside one, chunks of 16 bytes lie column by column, and the low
// three bits of the row are scrambled by the chunk and by the row's next three bits. Any eight lanes that LDS serves
// together then meet eight different sets of banks, whether they write along a row, write a transposed column, or read
// a fragment, and no space goes to padding.
DEVICE constexpr unsigned scramble(unsigned row, unsigned chunk) {
  const unsigned eighth = row / 8;
  return chunk % 8 ^ eighth / 2 % 4 ^ (eighth ^ eighth / 2) % 2 * 4;
}

// One square. scramble() is linear in xor, so what is known at compile time is kept apart from what depends on the
// lane, and eight registers hold the addresses of all reads.
struct Square {
  const Fragment* chunks;
  unsigned constant_scramble;

  DEVICE Fragment read(unsigned row, unsigned chunk) const {
    const unsigned offset = 16 * (chunk * kTileWidth + (row ^ scramble(row, chunk))) ^ 16 * constant_scramble;
    return *reinterpret_cast<const Fragment*>(reinterpret_cast<const char*>(chunks) + offset);
  }

  // Moves reads on by up to 7 rows, and some chunks. Neither may share a bit with what read() is given.
  DEVICE Square shifted(unsigned rows, unsigned by_chunks) const {
    return {chunks + by_chunks * kTileWidth, constant_scramble ^ rows ^ by_chunks};
  }
};

template <int Rows, int Width>
struct SharedMatrix {
  static constexpr int kSquare = kTileWidth * kTileChunks, kSquaresAcross = Width / kTileWidth;
  Fragment chunks[Rows * Width / 8];  // May be empty: one spare byte would cost a CU its second block.

  static DEVICE unsigned index(unsigned row, unsigned chunk) {
    const unsigned square = row / kTileWidth * kSquaresAcross + chunk / kTileChunks;
    return square * kSquare + chunk % kTileChunks * kTileWidth + (row % kTileWidth ^ scramble(row, chunk));
  }

  DEVICE Fragment& at(unsigned row, unsigned chunk) { return chunks[index(row, chunk)]; }

  DEVICE Square square(int n, int k) const {
    return {chunks + (n * kSquaresAcross + k) * kSquare, scramble(n * kTileWidth, k * kTileChunks)};
  }
};

// LDS cannot transpose as it reads, so columns() has a transposed copy of the ReadsColumns columns that it serves.
template <int Rows, int Width, bool ReadsRows, int ReadsColumns>
struct SharedTile {
  static constexpr int kRows = Rows, kChunks = Width / 8, kTransposedChunks = ReadsColumns / 8;
  static constexpr bool kUpright = ReadsRows;
  SharedMatrix<ReadsRows ? Rows : 0, Width> upright;
  SharedMatrix<ReadsColumns, Rows> transposed;

  DEVICE Square rows(int n, int k) const { return upright.square(n, k); }
  DEVICE Square columns(int n, int k, int /*first_column*/) const { return transposed.square(n, k); }
};

// The next tile waits in registers while this one is read, so LDS holds one set.
constexpr int kStages = 1;

// A thread carries the same chunks of two neighbouring rows, which make whole words of the transposed copy.
template <typename Tile, int Threads>
class TileCopy {
 public:
  DEVICE void start(Tile&, const Source& source) {
    deal_chunks<kPairs, Tile::kChunks, Threads>(threadIdx.x, [&](int turn, int pair, int chunk) {
      even_[turn] = *source.chunk(2 * pair, chunk);
      odd_[turn] = *source.chunk(2 * pair + 1, chunk);
    });
  }

  DEVICE void finish(Tile& tile, int first_column) {
    deal_chunks<kPairs, Tile::kChunks, Threads>(threadIdx.x, [&](int turn, unsigned pair, unsigned chunk) {
      if constexpr (Tile::kUpright) {
        tile.upright.at(2 * pair, chunk) = even_[turn];
        tile.upright.at(2 * pair + 1, chunk) = odd_[turn];
      }
      if constexpr (Tile::kTransposedChunks == Tile::kChunks) {
        transpose(tile, turn, pair, chunk);
      } else if constexpr (Tile::kTransposedChunks > 0) {
        chunk -= first_column / 8;
        if (chunk < Tile::kTransposedChunks) transpose(tile, turn, pair, chunk);
      }
    });
  }

 private:
  static constexpr int kPairs = Tile::kRows / 2, kTurns = (kPairs * Tile::kChunks + Threads - 1) / Threads;

  // Rows 8c to 8c + 7 differ only in three bits of the address. Eight xors a step cost less than eight registers.
  DEVICE void transpose(Tile& tile, int turn, unsigned pair, unsigned chunk) {
    char* base = reinterpret_cast<char*>(tile.transposed.chunks);
    const unsigned first = opaque(16 * tile.transposed.index(8 * chunk, pair / 4) + pair % 4 * 4);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      *reinterpret_cast<uint32_t*>(base + (first ^ 16 * i)) =
          __builtin_amdgcn_perm(odd_[turn].words[i / 2], even_[turn].words[i / 2], i % 2 ? 0x07060302 : 0x05040100);
    }
  }

  Fragment even_[kTurns], odd_[kTurns];
};

// Comes before a round of TileCopy::finish(). A barrier comes after it.
DEVICE void prepare_to_finish_copies() { __syncthreads(); }

}  // namespace rocmbuild::matrix
