// What the vector unit's moves and its integer instructions compute.
#include "isa/bits.h"
#include "isa/operation.h"

namespace emu {
namespace {

u32 u24(u32 x) { return x & 0xFFFFFF; }
i32 i24(u32 x) { return i32(x << 8) >> 8; }
Flagged<u32> carry(u64 wide) { return {u32(wide), bool(wide >> 32)}; }

template <class T>
T median(T a, T b, T c) {
  return greater(lesser(a, b), lesser(greater(a, b), c));
}

template <class T>
T distance(T a, T b) {
  return a > b ? a - b : b - a;
}

template <class T>
T saturate(i64 value) {
  constexpr bool is_signed = T(-1) < 0;
  constexpr i64 highest = low_bits(8 * sizeof(T) - is_signed);
  return clamp<i64>(value, is_signed ? -highest - 1 : 0, highest);
}

// Selectors 0 to 7 pick a byte, 8 to 11 spread the sign of an odd byte, 12 gives zeros, and the rest give ones.
u32 permute_bytes(u64 bytes, u32 selectors) {
  u32 result = 0;
#pragma unroll
  for (int i = 0; i < 32; i += 8) {
    u32 pick = selectors >> i & 255;
    u8 sign = -(bytes >> (16 * (pick & 3) + 15) & 1);
    result |= u32(pick < 8 ? u8(bytes >> 8 * (pick & 7)) : pick < 12 ? sign : pick == 12 ? 0 : 255) << i;
  }
  return result;
}

// Bit 4a + 2b + c of the table is the result for the input bits a, b and c.
u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
#pragma unroll
  for (int row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

[[gnu::noinline]] i64 dot(u32 a, u32 b, int width, bool is_signed) {
  auto item = [=](u32 x, int at) {
    return is_signed ? sign_extend(x >> at, width) : i64(unsigned_field(x, at, width));
  };
  i64 sum = 0;
  for (int at = 0; at < 32; at += width) sum += item(a, at) * item(b, at);
  return sum;
}

[[gnu::noinline]] u32 byte_distances(u32 a, u32 b) {
  u32 sum = 0;
  for (int at = 0; at < 32; at += 8) sum += distance(a >> at & 255, b >> at & 255);
  return sum;
}

// The sum has 65 bits, and the flag is the last of them.
Flagged<u64> wide_sum(__int128 sum) { return {u64(sum), bool(sum >> 64 & 1)}; }

constexpr Operation kTable[] = {
    op("v_mov_b16", [](u16 a) { return a; }),
    op("v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", [](u32 a) { return a; }),
    op("v_mov_b64", [](u64 a) { return a; }),
    op("v_cndmask_b16", [](u16 a, u16 b, Bit c) { return c.set ? b : a; }),
    op("v_cndmask_b32", [](u32 a, u32 b, Bit c) { return c.set ? b : a; }),

    op("v_add_u32 v_add_i32 v_add_nc_u32 v_add_nc_i32", [](u32 a, u32 b) { return a + b; }),
    op("v_sub_u32 v_sub_i32 v_sub_nc_u32 v_sub_nc_i32", [](u32 a, u32 b) { return a - b; }),
    op("v_subrev_u32 v_subrev_nc_u32", [](u32 a, u32 b) { return b - a; }),
    op("v_add_co_u32", [](u32 a, u32 b) { return Flagged<u32>{a + b, a + b < a}; }),
    op("v_sub_co_u32", [](u32 a, u32 b) { return Flagged<u32>{a - b, a < b}; }),
    op("v_subrev_co_u32", [](u32 a, u32 b) { return Flagged<u32>{b - a, b < a}; }),
    op("v_addc_co_u32 v_add_co_ci_u32", [](u32 a, u32 b, Bit c) { return carry(u64(a) + b + c.set); }),
    op("v_subb_co_u32 v_sub_co_ci_u32", [](u32 a, u32 b, Bit c) { return carry(u64(a) - b - c.set); }),
    op("v_subbrev_co_u32 v_subrev_co_ci_u32", [](u32 a, u32 b, Bit c) { return carry(u64(b) - a - c.set); }),
    op("v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; }),
    op("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; }),
    op("v_add_lshl_u32", [](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); }),
    op("v_lshl_add_u32", [](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; }),
    op("v_lshl_add_u64", [](u64 a, u32 b, u64 c) { return (a << (b & 7)) + c; }),
    op("v_sad_u8", [](u32 a, u32 b, u32 c) { return byte_distances(a, b) + c; }),
    op("v_sad_u16",
       [](Pair<u16> a, Pair<u16> b, u32 c) { return c + distance(a.low, b.low) + distance(a.high, b.high); }),
    op("v_sad_u32", [](u32 a, u32 b, u32 c) { return distance(a, b) + c; }),

    op("v_mul_lo_u32", [](u32 a, u32 b) { return a * b; }),
    op("v_mul_hi_u32", [](u32 a, u32 b) -> u32 { return u64(a) * b >> 32; }),
    op("v_mul_hi_i32", [](i32 a, i32 b) -> i32 { return i64(a) * b >> 32; }),
    op("v_mul_u32_u24", [](u32 a, u32 b) { return u24(a) * u24(b); }),
    op("v_mul_i32_i24", [](u32 a, u32 b) { return i24(a) * i24(b); }),
    op("v_mul_hi_u32_u24", [](u32 a, u32 b) -> u32 { return u64(u24(a)) * u24(b) >> 32; }),
    op("v_mul_hi_i32_i24", [](u32 a, u32 b) -> i32 { return i64(i24(a)) * i24(b) >> 32; }),
    op("v_mad_u32_u24", [](u32 a, u32 b, u32 c) { return u24(a) * u24(b) + c; }),
    op("v_mad_i32_i24", [](u32 a, u32 b, i32 c) { return i24(a) * i24(b) + c; }),
    op("v_mad_u32_u16", [](u16 a, u16 b, u32 c) { return u32(a) * b + c; }),
    op("v_mad_i32_i16", [](i16 a, i16 b, i32 c) { return a * b + c; }),
    op("v_mad_u64_u32 v_mad_co_u64_u32",
       [](u32 a, u32 b, u64 c) { return Flagged<u64>{u64(a) * b + c, u64(a) * b + c < c}; }),
    op("v_mad_i64_i32 v_mad_co_i64_i32", [](i32 a, i32 b, i64 c) { return wide_sum(__int128(i64(a) * b) + c); }),
    op("v_dot2_i32_i16 v_dot2c_i32_i16", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 16, true) + c; }),
    op("v_dot2_u32_u16", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 16, false) + c; }),
    op("v_dot4_i32_i8 v_dot4c_i32_i8", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 8, true) + c; }),
    op("v_dot4_u32_u8", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 8, false) + c; }),
    op("v_dot8_i32_i4 v_dot8c_i32_i4", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 4, true) + c; }),
    op("v_dot8_u32_u4", [](u32 a, u32 b, u32 c) -> u32 { return dot(a, b, 4, false) + c; }),

    op("v_min_i32", [](i32 a, i32 b) { return lesser(a, b); }),
    op("v_min_u32", [](u32 a, u32 b) { return lesser(a, b); }),
    op("v_max_i32", [](i32 a, i32 b) { return greater(a, b); }),
    op("v_max_u32", [](u32 a, u32 b) { return greater(a, b); }),
    op("v_min3_i32", [](i32 a, i32 b, i32 c) { return lesser(lesser(a, b), c); }),
    op("v_min3_u32", [](u32 a, u32 b, u32 c) { return lesser(lesser(a, b), c); }),
    op("v_max3_i32", [](i32 a, i32 b, i32 c) { return greater(greater(a, b), c); }),
    op("v_max3_u32", [](u32 a, u32 b, u32 c) { return greater(greater(a, b), c); }),
    op("v_med3_i32", [](i32 a, i32 b, i32 c) { return median(a, b, c); }),
    op("v_med3_u32", [](u32 a, u32 b, u32 c) { return median(a, b, c); }),
    op("v_minmax_i32", [](i32 a, i32 b, i32 c) { return greater(lesser(a, b), c); }),
    op("v_minmax_u32", [](u32 a, u32 b, u32 c) { return greater(lesser(a, b), c); }),
    op("v_maxmin_i32", [](i32 a, i32 b, i32 c) { return lesser(greater(a, b), c); }),
    op("v_maxmin_u32", [](u32 a, u32 b, u32 c) { return lesser(greater(a, b), c); }),

    op("v_not_b32", [](u32 a) { return ~a; }),
    op("v_and_b32", [](u32 a, u32 b) { return a & b; }),
    op("v_or_b32", [](u32 a, u32 b) { return a | b; }),
    op("v_xor_b32", [](u32 a, u32 b) { return a ^ b; }),
    op("v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); }),
    op("v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; }),
    op("v_xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; }),
    op("v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; }),
    op("v_lshl_or_b32", [](u32 a, u32 b, u32 c) { return a << (b & 31) | c; }),
    op("v_bitop3_b32", [](u32 a, u32 b, u32 c, u32 table) { return truth_table(a, b, c, table); }),
    op("v_lshlrev_b32", [](u32 a, u32 b) { return b << (a & 31); }),
    op("v_lshrrev_b32", [](u32 a, u32 b) { return b >> (a & 31); }),
    op("v_ashrrev_i32", [](u32 a, i32 b) { return b >> (a & 31); }),
    op("v_lshlrev_b64", [](u32 a, u64 b) { return b << (a & 63); }),
    op("v_lshrrev_b64", [](u32 a, u64 b) { return b >> (a & 63); }),
    op("v_ashrrev_i64", [](u32 a, i64 b) { return b >> (a & 63); }),
    op("v_bfe_u32", [](u32 a, u32 b, u32 c) { return a >> (b & 31) & ((1u << (c & 31)) - 1); }),
    op("v_bfe_i32", [](i32 a, u32 b, u32 c) -> i32 { return signed_field(a, b & 31, c & 31); }),
    op("v_bfi_b32", [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }),
    op("v_bfm_b32", [](u32 a, u32 b) { return ((1u << (a & 31)) - 1) << (b & 31); }),
    op("v_alignbit_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64(a) << 32 | b) >> (c & 31); }),
    op("v_alignbyte_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64(a) << 32 | b) >> 8 * (c & 3); }),
    op("v_perm_b32", [](u32 a, u32 b, u32 c) { return permute_bytes(u64(a) << 32 | b, c); }),
    op("v_bfrev_b32", [](u32 a) { return __builtin_bitreverse32(a); }),
    op("v_bcnt_u32_b32", [](u32 a, u32 b) { return __builtin_popcount(a) + b; }),
    op("v_ffbh_u32 v_clz_i32_u32", [](u32 a) { return leading_zeros(a); }),
    op("v_ffbl_b32 v_ctz_i32_b32", [](u32 a) { return trailing_zeros(a); }),
    op("v_ffbh_i32 v_cls_i32", [](i32 a) { return leading_signs(a); }),

    op("v_add_u16 v_add_i16 v_add_nc_u16 v_add_nc_i16", [](u16 a, u16 b) -> u16 { return a + b; }),
    op("v_sub_u16 v_sub_i16 v_sub_nc_u16 v_sub_nc_i16", [](u16 a, u16 b) -> u16 { return a - b; }),
    op("v_subrev_u16", [](u16 a, u16 b) -> u16 { return b - a; }),
    op("v_mul_lo_u16", [](u16 a, u16 b) -> u16 { return a * b; }),
    op("v_mad_u16 v_mad_i16 v_mad_legacy_u16 v_mad_legacy_i16", [](u16 a, u16 b, u16 c) -> u16 { return a * b + c; }),
    op("v_min_i16", [](i16 a, i16 b) { return lesser(a, b); }),
    op("v_min_u16", [](u16 a, u16 b) { return lesser(a, b); }),
    op("v_max_i16", [](i16 a, i16 b) { return greater(a, b); }),
    op("v_max_u16", [](u16 a, u16 b) { return greater(a, b); }),
    op("v_min3_i16", [](i16 a, i16 b, i16 c) { return lesser(lesser(a, b), c); }),
    op("v_min3_u16", [](u16 a, u16 b, u16 c) { return lesser(lesser(a, b), c); }),
    op("v_max3_i16", [](i16 a, i16 b, i16 c) { return greater(greater(a, b), c); }),
    op("v_max3_u16", [](u16 a, u16 b, u16 c) { return greater(greater(a, b), c); }),
    op("v_med3_i16", [](i16 a, i16 b, i16 c) { return median(a, b, c); }),
    op("v_med3_u16", [](u16 a, u16 b, u16 c) { return median(a, b, c); }),
    op("v_not_b16", [](u16 a) -> u16 { return ~a; }),
    op("v_and_b16", [](u16 a, u16 b) -> u16 { return a & b; }),
    op("v_or_b16", [](u16 a, u16 b) -> u16 { return a | b; }),
    op("v_xor_b16", [](u16 a, u16 b) -> u16 { return a ^ b; }),
    op("v_bitop3_b16", [](u16 a, u16 b, u16 c, u32 table) -> u16 { return truth_table(a, b, c, table); }),
    op("v_lshlrev_b16", [](u16 a, u16 b) -> u16 { return b << (a & 15); }),
    op("v_lshrrev_b16", [](u16 a, u16 b) -> u16 { return b >> (a & 15); }),
    op("v_ashrrev_i16", [](u16 a, i16 b) -> i16 { return b >> (a & 15); }),
};

constexpr Operation kSaturating[] = {
    op("v_add_u32 v_add_nc_u32", [](u32 a, u32 b) { return saturate<u32>(i64(a) + b); }),
    op("v_sub_u32 v_sub_nc_u32", [](u32 a, u32 b) { return saturate<u32>(i64(a) - b); }),
    op("v_subrev_u32 v_subrev_nc_u32", [](u32 a, u32 b) { return saturate<u32>(i64(b) - a); }),
    op("v_add_i32 v_add_nc_i32", [](i32 a, i32 b) { return saturate<i32>(i64(a) + b); }),
    op("v_sub_i32 v_sub_nc_i32", [](i32 a, i32 b) { return saturate<i32>(i64(a) - b); }),
    op("v_add_u16 v_add_nc_u16", [](u16 a, u16 b) { return saturate<u16>(a + b); }),
    op("v_sub_u16 v_sub_nc_u16", [](u16 a, u16 b) { return saturate<u16>(a - b); }),
    op("v_add_i16 v_add_nc_i16", [](i16 a, i16 b) { return saturate<i16>(a + b); }),
    op("v_sub_i16 v_sub_nc_i16", [](i16 a, i16 b) { return saturate<i16>(a - b); }),
};

}  // namespace

const Operations kIntegerOperations = kTable, kSaturatingOperations = kSaturating;

}  // namespace emu
