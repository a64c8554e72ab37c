// What the conversion and comparison instructions compute.
#include "isa/float8.h"
#include "isa/operation.h"

namespace emu {
namespace {

// Conversion to an integer truncates and saturates, and turns a NaN into zero.
[[gnu::noinline]] i64 integer(f64 x, f64 lowest, f64 highest) { return x != x ? 0 : i64(clamp(x, lowest, highest)); }
i32 to_i32(f64 x) { return integer(x, INT32_MIN, INT32_MAX); }
u32 to_u32(f64 x) { return integer(x, 0, UINT32_MAX); }

[[gnu::noinline]] Half toward_zero(f32 x) {
  Half nearest = x;
  nearest.bits -= __builtin_fabsf(nearest) > __builtin_fabsf(x);
  return nearest;
}

// The bit that v_cmp_class tests for: signalling NaN, quiet NaN, then from -infinity up to +infinity.
[[gnu::noinline]] u32 class_bit(u64 bits, int exponent_width, int fraction_width) {
  u64 fraction = bits & low_bits(fraction_width), exponent = bits >> fraction_width & low_bits(exponent_width);
  bool negative = bits >> (exponent_width + fraction_width), top = exponent == low_bits(exponent_width);
  if (top && fraction) return fraction >> (fraction_width - 1) ? 2 : 1;
  int size = top ? 3 : exponent ? 2 : fraction ? 1 : 0;
  return 1 << (negative ? 5 - size : 6 + size);
}

Pair<f32> widen_pair(Float8 format, u16 bits) { return {widen(format, bits), widen(format, bits >> 8)}; }
u16 narrow_pair(Float8 format, f32 low, f32 high) { return narrow(format, low) | narrow(format, high) << 8; }

u16 saturate_bytes(i32 low, i32 high, i32 lowest) {
  return u8(clamp(low, lowest, lowest + 255)) | u8(clamp(high, lowest, lowest + 255)) << 8;
}

constexpr Operation kConversionTable[] = {
    op("v_cvt_f32_i32", [](i32 a) { return f32(a); }),
    op("v_cvt_f32_u32", [](u32 a) { return f32(a); }),
    op("v_cvt_f32_f64", [](f64 a) { return f32(a); }),
    op("v_cvt_f32_f16", [](Half a) { return f32(a); }),
    op("v_cvt_hi_f32_f16", [](Pair<Half> a) { return f32(a.high); }),
    op("v_cvt_f32_bf16", [](BFloat a) { return f32(a); }),
    op("v_cvt_f32_ubyte0", [](u32 a) { return f32(u8(a)); }),
    op("v_cvt_f32_ubyte1", [](u32 a) { return f32(u8(a >> 8)); }),
    op("v_cvt_f32_ubyte2", [](u32 a) { return f32(u8(a >> 16)); }),
    op("v_cvt_f32_ubyte3", [](u32 a) { return f32(a >> 24); }),
    op("v_cvt_f64_i32", [](i32 a) { return f64(a); }),
    op("v_cvt_f64_u32", [](u32 a) { return f64(a); }),
    op("v_cvt_f64_f32", [](f32 a) { return f64(a); }),
    op("v_cvt_f16_f32", [](f32 a) { return Half(a); }),
    op("v_cvt_f16_i16", [](i16 a) { return Half(a); }),
    op("v_cvt_f16_u16", [](u16 a) { return Half(a); }),
    op("v_cvt_i32_f32", [](f32 a) { return to_i32(a); }),
    op("v_cvt_u32_f32", [](f32 a) { return to_u32(a); }),
    op("v_cvt_i32_f64", [](f64 a) { return to_i32(a); }),
    op("v_cvt_u32_f64", [](f64 a) { return to_u32(a); }),
    op("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", [](f32 a) { return to_i32(__builtin_floorf(a)); }),
    op("v_cvt_rpi_i32_f32 v_cvt_nearest_i32_f32", [](f32 a) { return to_i32(__builtin_floor(a + 0.5)); }),
    op("v_cvt_i16_f16", [](Half a) -> i16 { return integer(a, INT16_MIN, INT16_MAX); }),
    op("v_cvt_u16_f16", [](Half a) -> u16 { return integer(a, 0, UINT16_MAX); }),
    op("v_cvt_i32_i16", [](i16 a) { return i32(a); }),
    op("v_cvt_u32_u16", [](u16 a) { return u32(a); }),
    op("v_pack_b32_f16", [](Half a, Half b) { return Pair<Half>{a, b}; }),
    op("v_cvt_pk_f16_f32", [](f32 a, f32 b) { return Pair<Half>{a, b}; }),
    op("v_cvt_pk_bf16_f32", [](f32 a, f32 b) { return Pair<BFloat>{a, b}; }),
    op("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32",
       [](f32 a, f32 b) { return Pair<Half>{toward_zero(a), toward_zero(b)}; }),
    op("v_cvt_f32_fp8", [](u32 a) { return widen(Float8::E4M3, a); }),
    op("v_cvt_f32_bf8", [](u32 a) { return widen(Float8::E5M2, a); }),
    op("v_cvt_pk_f32_fp8", [](u16 a) { return widen_pair(Float8::E4M3, a); }),
    op("v_cvt_pk_f32_bf8", [](u16 a) { return widen_pair(Float8::E5M2, a); }),
    op("v_cvt_pk_fp8_f32", [](f32 a, f32 b) { return narrow_pair(Float8::E4M3, a, b); }),
    op("v_cvt_pk_bf8_f32", [](f32 a, f32 b) { return narrow_pair(Float8::E5M2, a, b); }),
    op("v_sat_pk_u8_i16", [](Pair<i16> a) { return saturate_bytes(a.low, a.high, 0); }),
    op("v_ashr_pk_u8_i32", [](i32 a, i32 b, u32 c) { return saturate_bytes(a >> (c & 31), b >> (c & 31), 0); }),
    op("v_ashr_pk_i8_i32", [](i32 a, i32 b, u32 c) { return saturate_bytes(a >> (c & 31), b >> (c & 31), -128); }),
    op("v_cvt_pk_u16_u32", [](u32 a, u32 b) { return lesser(a, 0xFFFFu) | lesser(b, 0xFFFFu) << 16; }),
    op("v_cvt_pk_i16_i32",
       [](i32 a, i32 b) { return Pair<i16>{i16(clamp(a, -32768, 32767)), i16(clamp(b, -32768, 32767))}; }),
};

template <class T>
constexpr Operation comparison(const char* type) {
  return op(type, [](T a, T b, u32 outcomes) -> bool { return outcome(a, b) & outcomes; });
}

// Found by the end of the instruction's name. The decoder passes the condition as a last source.
constexpr Operation kComparisonTable[] = {
    comparison<i16>("i16"),
    comparison<u16>("u16"),
    comparison<i32>("i32"),
    comparison<u32>("u32"),
    comparison<i64>("i64"),
    comparison<u64>("u64"),
    comparison<Half>("f16"),
    comparison<f32>("f32"),
    comparison<f64>("f64"),
    op("class_f16", [](Half a, u16 classes) -> bool { return class_bit(a.bits, 5, 10) & classes; }),
    op("class_f32", [](u32 a, u32 classes) -> bool { return class_bit(a, 8, 23) & classes; }),  // never flushed
    op("class_f64", [](f64 a, u32 classes) -> bool { return class_bit(as<u64>(a), 11, 52) & classes; }),
};

}  // namespace

const Operations kConversions = kConversionTable, kComparisons = kComparisonTable;

}  // namespace emu
