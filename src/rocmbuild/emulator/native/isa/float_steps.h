// The steps from which the compiler builds IEEE division and the range reduction of sine and cosine.
#pragma once

#include <float.h>

#include "isa/operation.h"

namespace emu {

template <class T>
struct Format;

template <>
struct Format<f32> {
  using Wider = f64;
  static constexpr f32 smallest = FLT_MIN, scale = 0x1p64f;
  static constexpr int huge_ratio = 96, tiny_numerator = 23, underflow = -150;
  static int exponent(f32 x) { return as<u32>(x) >> 23 & 0xFF; }
};

template <>
struct Format<f64> {
  using Wider = long double;
  static constexpr f64 smallest = DBL_MIN, scale = 0x1p128;
  static constexpr int huge_ratio = 768, tiny_numerator = 53, underflow = -1075;
  static int exponent(f64 x) { return as<u64>(x) >> 52 & 0x7FF; }
};

// Scales `x`, which is the numerator or the denominator, so that no step of the division leaves the normal range.
// The flag says that only one of the two is scaled, which the last step must undo.
template <class T>
[[gnu::noinline]] Flagged<T> division_scale(T x, T denominator, T numerator) {
  using F = Format<T>;
  auto tiny = [](typename F::Wider value) { return value != 0 && value < F::smallest && value > -F::smallest; };
  if (numerator == 0 || denominator == 0) return {T(__builtin_nan("")), false};
  if (F::exponent(numerator) - F::exponent(denominator) >= F::huge_ratio)
    return {x == denominator ? x * F::scale : x, true};
  if (tiny(denominator)) return {x * F::scale, false};
  typename F::Wider divisor = denominator;
  bool tiny_reciprocal = tiny(1 / divisor), tiny_quotient = tiny(numerator / divisor);
  if (tiny_reciprocal && tiny_quotient) return {x == denominator ? x / F::scale : x, true};
  if (tiny_reciprocal) return {x / F::scale, false};
  if (tiny_quotient) return {x == numerator ? x * F::scale : x, true};
  return {F::exponent(numerator) <= F::tiny_numerator ? x * F::scale : x, false};
}

// The last fused step. A scaled result is rounded once, after the scale is undone.
template <class T>
[[gnu::noinline]] T division_fma(T a, T b, T c, bool scaled) {
  using F = Format<T>;
  if (!scaled) return sizeof(T) == 4 ? __builtin_fmaf(a, b, c) : __builtin_fma(a, b, c);
  typename F::Wider sum = typename F::Wider(a) * b + c;
  return c >= 2 || c <= -2 ? sum * F::scale : sum / F::scale;
}

// Gives the special cases their IEEE results, and the quotient its sign.
template <class T>
[[gnu::noinline]] T division_fixup(T quotient, T denominator, T numerator) {
  using F = Format<T>;
  auto special = [](T x) { return x == 0 || !__builtin_isfinite(x); };
  if (special(numerator) || special(denominator)) return numerator / denominator;
  T size = __builtin_isfinite(quotient) ? __builtin_fabs(quotient) : __builtin_inf();
  if (F::exponent(numerator) - F::exponent(denominator) < F::underflow) size = 0;
  return (numerator < 0) != (denominator < 0) ? -size : size;
}

// The binary digits of 2 / pi.
constexpr u64 kTwoOverPi[] = {
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
    0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4,
    0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
    0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
};

// The 53 digits of 2 / pi that segment `segment` of the reduction of `x` multiplies by.
[[gnu::noinline]] inline f64 two_over_pi_segment(f64 x, u32 segment) {
  int exponent = Format<f64>::exponent(x), start = 53 * (segment & 31) + greater(exponent - 1077, 0);
  u64 digits = 0;
  for (int at = start; at < start + 53; ++at)
    digits = digits << 1 | (at < 1201 && kTwoOverPi[at / 64] >> (63 - at % 64) & 1);
  return __builtin_ldexp(digits, -53 - start + (exponent >= 1968 ? 128 : 0));
}

}  // namespace emu
