// The two kinds of state, real and complex, behind one set of operations, so that each kernel is written once.
#pragma once

#include "common/numeric.h"

namespace rocmbuild::scan {

struct alignas(8) Complex {
  float re, im;
};

// Floats in one number.
template <typename Number>
constexpr int kParts = sizeof(Number) / sizeof(float);

DEVICE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
DEVICE Complex operator*(float a, Complex b) { return {a * b.re, a * b.im}; }
DEVICE Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

// Says which product joins the addition, where that decides how long a chain of dependent instructions is.
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE Complex multiply_add(Complex a, Complex b, Complex c) {
  return {fmaf(a.re, b.re, fmaf(-a.im, b.im, c.re)), fmaf(a.re, b.im, fmaf(a.im, b.re, c.im))};
}

DEVICE float conjugate(float a) { return a; }
DEVICE Complex conjugate(Complex a) { return {a.re, -a.im}; }

DEVICE float real_part(float a) { return a; }
DEVICE float real_part(Complex a) { return a.re; }

DEVICE float choose(bool first, float a, float b) { return first ? a : b; }
DEVICE Complex choose(bool first, Complex a, Complex b) { return {first ? a.re : b.re, first ? a.im : b.im}; }

// Applies a function of floats, such as a move between lanes, to each part.
template <typename Function>
DEVICE float each_part(float a, Function function) {
  return function(a);
}

template <typename Function>
DEVICE Complex each_part(Complex a, Function function) {
  return {function(a.re), function(a.im)};
}

// Number `index` of an array in which the parts alternate.
DEVICE void get(const float* parts, int index, float& a) { a = parts[index]; }
DEVICE void get(const float* parts, int index, Complex& a) { a = {parts[2 * index], parts[2 * index + 1]}; }

DEVICE void put(float* parts, int index, float a) { parts[index] = a; }
DEVICE void put(float* parts, int index, Complex a) { parts[2 * index] = a.re, parts[2 * index + 1] = a.im; }

DEVICE float power_of_two(float a) { return fast_exp2(a); }

DEVICE Complex power_of_two(Complex a) {
  constexpr float kTwoPi = 6.283185307179586f;
  const float turns = a.im * (kLn2 / kTwoPi);
  const float angle = kTwoPi * (turns - rintf(turns));  // The hardware's sine is accurate only near zero.
  return fast_exp2(a.re) * Complex{__cosf(angle), __sinf(angle)};
}

// sum[i] += a[i] * b[i], or just the product, over four steps. Instinct does two float operations in one instruction,
// and these are the pairs that need no moves. pyproject.toml stops the compiler from looking for others.
template <bool Adds, typename A, typename B, typename Result>
DEVICE void multiply_four(const A* a, const B* b, Result* sum) {
#if defined(GPU_GFX9)
  if constexpr (kParts<A> == 1 && kParts<B> == 1) {
    using Four = float __attribute__((ext_vector_type(4)));
    const Four x{a[0], a[1], a[2], a[3]}, y{b[0], b[1], b[2], b[3]};
    const Four result = Adds ? x * y + Four{sum[0], sum[1], sum[2], sum[3]} : x * y;
    sum[0] = result.x, sum[1] = result.y, sum[2] = result.z, sum[3] = result.w;
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kParts<Result> == 1) {
      sum[i] = Adds ? real_part(a[i] * b[i]) + sum[i] : real_part(a[i] * b[i]);
    } else {
      sum[i] = Adds ? a[i] * b[i] + sum[i] : a[i] * b[i];
    }
  }
}

// log(1 + exp(s)), to a relative error of 3e-7 however small the result: step sizes of 1e-4 are usual. The logarithm
// is a polynomial, since the transcendental unit is what limits the scan.
DEVICE float softplus(float s) {
  constexpr float kLog1p[8] = {-0.00877894297f, 0.0449866008f, -0.109022858f, 0.178472049f,
                              -0.245368651f,   0.332840637f,  -0.499981803f, 1.0f};
  const float e = fast_exp2(-kLog2E * fabsf(s));
  float sum = kLog1p[0];
#pragma unroll
  for (int i = 1; i < 8; ++i) sum = sum * e + kLog1p[i];
  return fmaxf(s, 0.0f) + sum * e;
}

// The slope of softplus where its value is `size`.
DEVICE float softplus_slope(float size) {
  const float series = size * (1.0f + size * (-0.5f + size * (1.0f / 6.0f)));
  return size < 0.03f ? series : 1.0f - fast_exp2(-kLog2E * size);
}

}  // namespace rocmbuild::scan
