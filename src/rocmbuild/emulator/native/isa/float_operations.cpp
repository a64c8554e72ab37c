// What the floating-point instructions compute. Those that the hardware approximates are as exact as the host's libm.
#include <math.h>

#include "isa/float_steps.h"

namespace emu {
namespace {

// Rare or branchy operations stay out of line: vectorising them would cost more compile time than it saves.
#define RARE [[gnu::noinline]]

RARE Half half(f32 x) { return x; }
RARE f32 single(Half x) { return x; }
RARE Half fused(Half a, Half b, Half c) { return round_to_odd(f64(a) * f64(b) + f64(c)); }
RARE f64 low(f64 a, f64 b) { return min_number(a, b); }
RARE f64 high(f64 a, f64 b) { return max_number(a, b); }
RARE Half low(Half a, Half b) { return min_number<f32>(a, b); }
RARE Half high(Half a, Half b) { return max_number<f32>(a, b); }

// The IEEE 754-2019 forms, in which a NaN wins.
RARE f64 minimum(f64 a, f64 b) { return a != a || b != b ? a + b : min_number(a, b); }
RARE f64 maximum(f64 a, f64 b) { return a != a || b != b ? a + b : max_number(a, b); }

RARE f32 median(f32 a, f32 b, f32 c) {
  if (a != a || b != b || c != c) return low(low(a, b), c);
  return high(low(a, b), low(high(a, b), c));
}

// The argument is in whole turns.
RARE f32 sine(f64 turns) { return sin(2 * M_PI * remainder(turns, 1)); }
RARE f32 cosine(f64 turns) { return sin(2 * M_PI * (0.25 - fabs(remainder(turns, 1)))); }

RARE f64 fraction(f64 x, f64 below_one) { return x != x || isinf(x) ? x - x : lesser(x - floor(x), below_one); }

RARE f64 mantissa(f64 x) {
  int exponent;
  return frexp(x, &exponent);
}

RARE i32 exponent(f64 x) { return isfinite(x) && x != 0 ? ilogb(x) + 1 : 0; }

f32 legacy_product(f32 a, f32 b) { return a == 0 || b == 0 ? 0 : a * b; }

template <class T>
f32 dot2(Pair<T> a, Pair<T> b, f32 c) {
  return f64(a.low) * f64(b.low) + f64(a.high) * f64(b.high) + c;
}

constexpr Operation kTable[] = {
    op("v_add_f32", [](f32 a, f32 b) { return a + b; }),
    op("v_sub_f32", [](f32 a, f32 b) { return a - b; }),
    op("v_subrev_f32", [](f32 a, f32 b) { return b - a; }),
    op("v_mul_f32", [](f32 a, f32 b) { return a * b; }),
    op("v_mul_legacy_f32 v_mul_dx9_zero_f32", [](f32 a, f32 b) { return legacy_product(a, b); }),
    op("v_fma_f32 v_fmac_f32 v_fmaak_f32 v_fmamk_f32", [](f32 a, f32 b, f32 c) { return fmaf(a, b, c); }),
    op("v_mad_f32 v_mac_f32 v_madak_f32 v_madmk_f32",
       [](f32 a, f32 b, f32 c) { return flush(flush(flush(a) * flush(b)) + flush(c)); }),
    op("v_min_f32 v_min_num_f32", [](f32 a, f32 b) { return min_number(a, b); }),
    op("v_max_f32 v_max_num_f32", [](f32 a, f32 b) { return max_number(a, b); }),
    op("v_min3_f32 v_min3_num_f32", [](f32 a, f32 b, f32 c) -> f32 { return low(low(a, b), c); }),
    op("v_max3_f32 v_max3_num_f32", [](f32 a, f32 b, f32 c) { return max_number(max_number(a, b), c); }),
    op("v_med3_f32 v_med3_num_f32", [](f32 a, f32 b, f32 c) { return median(a, b, c); }),
    op("v_minmax_f32 v_minmax_num_f32", [](f32 a, f32 b, f32 c) -> f32 { return high(low(a, b), c); }),
    op("v_maxmin_f32 v_maxmin_num_f32", [](f32 a, f32 b, f32 c) -> f32 { return low(high(a, b), c); }),
    op("v_minimum_f32", [](f32 a, f32 b) -> f32 { return minimum(a, b); }),
    op("v_maximum_f32", [](f32 a, f32 b) -> f32 { return maximum(a, b); }),
    op("v_minimum3_f32", [](f32 a, f32 b, f32 c) -> f32 { return minimum(minimum(a, b), c); }),
    op("v_maximum3_f32", [](f32 a, f32 b, f32 c) -> f32 { return maximum(maximum(a, b), c); }),
    op("v_minimummaximum_f32", [](f32 a, f32 b, f32 c) -> f32 { return maximum(minimum(a, b), c); }),
    op("v_maximumminimum_f32", [](f32 a, f32 b, f32 c) -> f32 { return minimum(maximum(a, b), c); }),
    op("v_floor_f32", [](f32 a) { return floorf(a); }),
    op("v_ceil_f32", [](f32 a) { return ceilf(a); }),
    op("v_trunc_f32", [](f32 a) { return truncf(a); }),
    op("v_rndne_f32", [](f32 a) { return rintf(a); }),
    op("v_fract_f32", [](f32 a) -> f32 { return fraction(a, 0x1.fffffep-1); }),
    op("v_ldexp_f32", [](f32 a, i32 b) { return ldexpf(a, b); }),
    op("v_frexp_mant_f32", [](f32 a) -> f32 { return mantissa(a); }),
    op("v_frexp_exp_i32_f32", [](f32 a) { return exponent(a); }),
    // The single-precision transcendental unit has no denormals.
    op("v_rcp_f32 v_rcp_iflag_f32", [](f32 a) { return flush(1 / flush(a)); }),
    op("v_rsq_f32", [](f32 a) -> f32 { return 1 / sqrt(f64(flush(a))); }),
    op("v_sqrt_f32", [](f32 a) { return sqrtf(flush(a)); }),
    op("v_exp_f32", [](f32 a) { return flush(exp2f(a)); }),
    op("v_log_f32", [](f32 a) { return log2f(flush(a)); }),
    op("v_sin_f32", [](f32 a) { return sine(a); }),
    op("v_cos_f32", [](f32 a) { return cosine(a); }),
    op("v_div_scale_f32", [](f32 a, f32 b, f32 c) { return division_scale(a, b, c); }),
    op("v_div_fmas_f32", [](f32 a, f32 b, f32 c, Bit scaled) { return division_fma(a, b, c, scaled.set); }),
    op("v_div_fixup_f32", [](f32 a, f32 b, f32 c) { return division_fixup(a, b, c); }),

    op("v_add_f64", [](f64 a, f64 b) { return a + b; }),
    op("v_mul_f64", [](f64 a, f64 b) { return a * b; }),
    op("v_fma_f64 v_fmac_f64", [](f64 a, f64 b, f64 c) { return fma(a, b, c); }),
    op("v_min_f64 v_min_num_f64", [](f64 a, f64 b) { return low(a, b); }),
    op("v_max_f64 v_max_num_f64", [](f64 a, f64 b) { return high(a, b); }),
    op("v_minimum_f64", [](f64 a, f64 b) { return minimum(a, b); }),
    op("v_maximum_f64", [](f64 a, f64 b) { return maximum(a, b); }),
    op("v_floor_f64", [](f64 a) { return floor(a); }),
    op("v_ceil_f64", [](f64 a) { return ceil(a); }),
    op("v_trunc_f64", [](f64 a) { return trunc(a); }),
    op("v_rndne_f64", [](f64 a) { return rint(a); }),
    op("v_fract_f64", [](f64 a) { return fraction(a, 0x1.fffffffffffffp-1); }),
    op("v_ldexp_f64", [](f64 a, i32 b) { return ldexp(a, b); }),
    op("v_frexp_mant_f64", [](f64 a) { return mantissa(a); }),
    op("v_frexp_exp_i32_f64", [](f64 a) { return exponent(a); }),
    op("v_rcp_f64", [](f64 a) { return 1 / a; }),
    op("v_rsq_f64", [](f64 a) { return 1 / sqrt(a); }),
    op("v_sqrt_f64", [](f64 a) { return sqrt(a); }),
    op("v_trig_preop_f64", [](f64 a, u32 b) { return two_over_pi_segment(a, b); }),
    op("v_div_scale_f64", [](f64 a, f64 b, f64 c) { return division_scale(a, b, c); }),
    op("v_div_fmas_f64", [](f64 a, f64 b, f64 c, Bit scaled) { return division_fma(a, b, c, scaled.set); }),
    op("v_div_fixup_f64", [](f64 a, f64 b, f64 c) { return division_fixup(a, b, c); }),

    op("v_add_f16", [](Half a, Half b) -> Half { return a + b; }),
    op("v_sub_f16", [](Half a, Half b) { return half(single(a) - single(b)); }),
    op("v_subrev_f16", [](Half a, Half b) { return half(single(b) - single(a)); }),
    op("v_mul_f16", [](Half a, Half b) -> Half { return a * b; }),
    op("v_fma_f16 v_fmac_f16 v_fmaak_f16 v_fmamk_f16 v_fma_legacy_f16",
       [](Half a, Half b, Half c) { return fused(a, b, c); }),
    op("v_min_f16 v_min_num_f16", [](Half a, Half b) { return low(a, b); }),
    op("v_max_f16 v_max_num_f16", [](Half a, Half b) { return high(a, b); }),
    op("v_min3_f16 v_min3_num_f16", [](Half a, Half b, Half c) { return low(low(a, b), c); }),
    op("v_max3_f16 v_max3_num_f16", [](Half a, Half b, Half c) { return high(high(a, b), c); }),
    op("v_med3_f16 v_med3_num_f16",
       [](Half a, Half b, Half c) { return half(median(single(a), single(b), single(c))); }),
    op("v_minmax_f16 v_minmax_num_f16", [](Half a, Half b, Half c) { return high(low(a, b), c); }),
    op("v_maxmin_f16 v_maxmin_num_f16", [](Half a, Half b, Half c) { return low(high(a, b), c); }),
    op("v_minimum_f16", [](Half a, Half b) { return half(minimum(single(a), single(b))); }),
    op("v_maximum_f16", [](Half a, Half b) { return half(maximum(single(a), single(b))); }),
    op("v_minimum3_f16", [](Half a, Half b, Half c) { return half(minimum(minimum(a, b), c)); }),
    op("v_maximum3_f16", [](Half a, Half b, Half c) { return half(maximum(maximum(a, b), c)); }),
    op("v_minimummaximum_f16", [](Half a, Half b, Half c) { return half(maximum(minimum(a, b), c)); }),
    op("v_maximumminimum_f16", [](Half a, Half b, Half c) { return half(minimum(maximum(a, b), c)); }),
    op("v_floor_f16", [](Half a) { return half(floorf(single(a))); }),
    op("v_ceil_f16", [](Half a) { return half(ceilf(single(a))); }),
    op("v_trunc_f16", [](Half a) { return half(truncf(single(a))); }),
    op("v_rndne_f16", [](Half a) { return half(rintf(single(a))); }),
    op("v_fract_f16", [](Half a) { return half(fraction(single(a), 0x1.ffcp-1)); }),
    op("v_ldexp_f16", [](Half a, i16 b) { return half(ldexpf(single(a), b)); }),
    op("v_frexp_mant_f16", [](Half a) { return half(mantissa(single(a))); }),
    op("v_frexp_exp_i16_f16", [](Half a) -> i16 { return exponent(single(a)); }),
    op("v_rcp_f16", [](Half a) { return half(1 / single(a)); }),
    op("v_rsq_f16", [](Half a) { return half(1 / sqrtf(single(a))); }),
    op("v_sqrt_f16", [](Half a) { return half(sqrtf(single(a))); }),
    op("v_exp_f16", [](Half a) { return half(exp2f(single(a))); }),
    op("v_log_f16", [](Half a) { return half(log2f(single(a))); }),
    op("v_sin_f16", [](Half a) { return half(sine(single(a))); }),
    op("v_cos_f16", [](Half a) { return half(cosine(single(a))); }),
    op("v_div_fixup_f16 v_div_fixup_legacy_f16",
       [](Half a, Half b, Half c) { return half(division_fixup(single(a), single(b), single(c))); }),

    // The decoder widens those sources of a mixed instruction that are halves.
    op("v_fma_mix_f32", [](f32 a, f32 b, f32 c) { return fmaf(a, b, c); }),
    op("v_fma_mixlo_f16 v_fma_mixhi_f16", [](f32 a, f32 b, f32 c) -> Half { return fmaf(a, b, c); }),
    op("v_dot2_f32_f16 v_dot2c_f32_f16 v_dot2acc_f32_f16",
       [](Pair<Half> a, Pair<Half> b, f32 c) { return dot2(a, b, c); }),
    op("v_dot2_f32_bf16 v_dot2c_f32_bf16 v_dot2acc_f32_bf16",
       [](Pair<BFloat> a, Pair<BFloat> b, f32 c) { return dot2(a, b, c); }),
    op("v_dot2_f16_f16", [](Pair<Half> a, Pair<Half> b, Half c) { return half(dot2(a, b, c)); }),
    op("v_dot2_bf16_bf16", [](Pair<BFloat> a, Pair<BFloat> b, BFloat c) -> BFloat { return dot2(a, b, c); }),
};

}  // namespace

const Operations kFloatOperations = kTable;

}  // namespace emu
