// A strip is the run of consecutive elements that one lane loads or stores, in 16-byte accesses at any alignment.
#pragma once

#include "common/memory.h"

namespace rocmbuild::scan {

// AMD's memory units take a wide access at any address. NVIDIA's do not, so there an unaligned strip is moved as
// aligned pieces and shifted in registers, and kernels have a second form for rows that need none of that.
#if defined(__HIP__)
constexpr bool kNeedsAlignment = false;
#else
constexpr bool kNeedsAlignment = true;
#endif

template <typename T, int Count, bool Aligned>
class Strip {
 public:
  // Starts the load. Only the first `valid` elements exist; the others read as zero.
  DEVICE void fetch(const T* from, int valid) {
    shift_ = 0;
    if (valid < Count) return fetch_some(from, valid);
    if constexpr (kShifts) {
      shift_ = reinterpret_cast<uintptr_t>(from) % 16;
      from -= shift_ / sizeof(T);
    }
#pragma unroll
    for (int i = 0; i < kWords; i += 4) load_words(from + i * kPerWord, words_ + i);
    if constexpr (kShifts) {
      if (shift_) load_words(from + Count, words_ + kWords);
    }
  }

  DEVICE void clear() { *this = {}; }

  // Waits for the load.
  DEVICE void unpack(float* values) const {
    uint32_t words[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) words[i] = words_[i];
    if constexpr (kShifts) {
      drop<8>(words, shift_ & 8);
      drop<4>(words, shift_ & 4);
      if constexpr (sizeof(T) == 2) drop<2>(words, shift_ & 2);
    }
    Packed<T, Count> packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) packed.words[i] = words[i];
    packed.unpack(values);
  }

  static DEVICE void store(T* to, int valid, const float* values) {
    Packed<T, Count> packed = Packed<T, Count>::pack(values);
    if (valid < Count) {
      store_some(to, valid, packed.words);
    } else if constexpr (kShifts) {
      store_in_pieces(reinterpret_cast<char*>(to), packed.words);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) store_words(to + i * kPerWord, packed.words + i);
    }
  }

 private:
  static constexpr bool kShifts = kNeedsAlignment && !Aligned;
  static constexpr int kPerWord = 4 / sizeof(T);
  static constexpr int kWords = Count / kPerWord;
  static constexpr int kHeld = kWords + (kShifts ? 4 : 0);
  static_assert(kWords % 4 == 0, "a strip is made of whole 16-byte accesses");

  static DEVICE void load_words(const T* from, uint32_t* words) {
    if constexpr (kNeedsAlignment) {
      const uint4 wide = __ldg(reinterpret_cast<const uint4*>(from));
      words[0] = wide.x, words[1] = wide.y, words[2] = wide.z, words[3] = wide.w;
    } else {
      __builtin_memcpy(words, from, 16);
    }
  }

  static DEVICE void store_words(void* to, const uint32_t* words) {
    if constexpr (kNeedsAlignment) {
      *static_cast<uint4*>(to) = make_uint4(words[0], words[1], words[2], words[3]);
    } else {
      __builtin_memcpy(static_cast<T*>(to), words, 16);
    }
  }

  DEVICE void fetch_some(const T* from, int valid) {
    clear();
    if (valid <= 0) return;
#pragma unroll
    for (int i = 0; i < Count - 1; ++i) {
      if constexpr (sizeof(T) == 4) {
        if (i < valid) words_[i] = bit_cast<uint32_t>(from[i]);
      } else {
        const uint32_t bits = i < valid ? from[i].bits : 0;
        words_[i / 2] |= bits << (i % 2 * 16);
      }
    }
  }

  static DEVICE void store_some(T* to, int valid, const uint32_t* words) {
    if (valid <= 0) return;
#pragma unroll
    for (int i = 0; i < Count - 1; ++i) {
      if constexpr (sizeof(T) == 4) {
        if (i < valid) to[i] = bit_cast<T>(words[i]);
      } else {
        if (i < valid) to[i] = T{static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16))};
      }
    }
  }

  // Removes the first Bytes if `wanted`, and moves the rest down.
  template <int Bytes, int Size>
  static DEVICE void drop(uint32_t (&words)[Size], bool wanted) {
    constexpr int kAhead = ceil_div(Bytes, 4);
#pragma unroll
    for (int i = 0; i + kAhead < Size; ++i) {
      words[i] = Bytes == 2 ? __funnelshift_r(words[i], words[i + 1], wanted ? 16 : 0)
                            : (wanted ? words[i + kAhead] : words[i]);
    }
    if constexpr (Bytes == 2) words[Size - 1] >>= wanted ? 16 : 0;
  }

  template <int Bytes>
  static DEVICE void store_piece(char*& to, uint32_t (&words)[kWords], bool wanted) {
    if constexpr (Bytes >= sizeof(T)) {
      if (wanted) {
        if constexpr (Bytes == 2) *reinterpret_cast<uint16_t*>(to) = words[0];
        if constexpr (Bytes == 4) *reinterpret_cast<uint32_t*>(to) = words[0];
        if constexpr (Bytes == 8) *reinterpret_cast<uint2*>(to) = make_uint2(words[0], words[1]);
        if constexpr (Bytes == 16) store_words(to, words);
        to += Bytes;
      }
      drop<Bytes>(words, wanted);
    }
  }

  // Pieces that grow up to the first 16-byte boundary, whole accesses, then pieces that shrink.
  static DEVICE void store_in_pieces(char* to, uint32_t (&words)[kWords]) {
    const int head = -reinterpret_cast<uintptr_t>(to) % 16, rest = 16 - head;
    store_piece<2>(to, words, head & 2);
    store_piece<4>(to, words, head & 4);
    store_piece<8>(to, words, head & 8);
#pragma unroll
    for (int i = 4; i < kWords; i += 4) store_piece<16>(to, words, true);
    if (rest == 16) return store_words(to, words);
    store_piece<8>(to, words, rest & 8);
    store_piece<4>(to, words, rest & 4);
    store_piece<2>(to, words, rest & 2);
  }

  uint32_t words_[kHeld];
  int shift_;  // Bytes loaded before the first element.
};

}  // namespace rocmbuild::scan
