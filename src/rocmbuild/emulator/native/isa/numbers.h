// The number formats of the GPU, and conversions that need nothing special of the host processor.
#pragma once

#include <stdint.h>

namespace emu {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f32 = float;
using f64 = double;

// Fills everything that a kernel has not written yet. It is a NaN as f16, bf16, f32 and f64, and a wild index.
constexpr u32 kPoison = 0x7FFA7FFA;

template <class To, class From>
constexpr To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
constexpr T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

constexpr u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

constexpr i64 sign_extend(u64 value, u32 width) { return width ? i64(value << (64 - width)) >> (64 - width) : 0; }

inline f32 flush(f32 x) { return (as<u32>(x) & 0x7F800000) ? x : as<f32>(as<u32>(x) & 0x80000000); }

// Narrows so that a second rounding, to a much shorter format, gives what one direct rounding would.
inline f32 round_to_odd(f64 x) {
  f32 nearest = f32(x);
  if (f64(nearest) == x || x != x) return nearest;
  return as<f32>((as<u32>(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x))) | 1);
}

struct Half {
  u16 bits;

  Half() = default;
  Half(f32 x) {
    u32 size = as<u32>(x) & 0x7FFFFFFF;
    u32 normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    u32 tiny = as<u32>(as<f32>(size) + 0.5f) - as<u32>(0.5f);  // the sum's last bit is worth 2^-24
    u32 finite = size < 113 << 23 ? tiny : lesser(normal, 0x7C00u);
    bits = (as<u32>(x) >> 16 & 0x8000) | (size > 0x7F800000 ? 0x7E00 | (size >> 13 & 0x1FF) : finite);
  }
  operator f32() const {
    u32 size = u32(bits & 0x7FFF) << 13;
    u32 tiny = as<u32>(f32(bits & 0x3FF) * 0x1p-24f);
    u32 wide = size >= 31 << 23 ? size | 0x7F800000 : size < 1 << 23 ? tiny : size + (112 << 23);
    return as<f32>(u32(bits & 0x8000) << 16 | wide);
  }
};

struct BFloat {
  u16 bits;

  BFloat() = default;
  BFloat(f32 x) {
    u32 wide = as<u32>(x);
    bits = x != x ? wide >> 16 | 0x40 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator f32() const { return as<f32>(u32(bits) << 16); }
};

// Two values in one register, or in two if they have 32 bits.
template <class T>
struct Pair {
  T low, high;
};

// Minimum and maximum that pass over a NaN and put -0 below +0.
template <class T>
T min_number(T a, T b) {
  return a != a ? b : b != b ? a : a == b ? (__builtin_signbit(a) ? a : b) : lesser(a, b);
}

template <class T>
T max_number(T a, T b) {
  return a != a ? b : b != b ? a : a == b ? (__builtin_signbit(a) ? b : a) : greater(a, b);
}

}  // namespace emu
