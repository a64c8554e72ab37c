#include "isa/transfer.h"

namespace emu {
namespace {

struct Format {
  const char* names;
  u32 size;
  bool is_signed = false;
};

constexpr Format kFormats[] = {
    {"ubyte byte u8 b8", 1}, {"sbyte i8", 1, true}, {"ushort short u16 b16", 2}, {"sshort i16", 2, true},
    {"dword b32", 4},        {"dwordx2 b64", 8},    {"dwordx3 b96", 12},         {"dwordx4 b128", 16},
    {"dwordx8 b256", 32},    {"dwordx16 b512", 64},
};

struct Combination {
  const char *narrow, *wide;  // the names of the 32-bit and the 64-bit form
  u64 (*combine)(u64 old, u64 data);
};

f32 single(u64 bits) { return as<f32>(u32(bits)); }

template <class T>
u64 add_pairs(u64 old, u64 data) {
  auto a = as<Pair<T>>(u32(old)), b = as<Pair<T>>(u32(data));
  return as<u32>(Pair<T>{a.low + b.low, a.high + b.high});
}

// 32-bit values arrive with zeros above them.
constexpr Combination kCombinations[] = {
    {"swap swap_b32 wrxchg_b32 storexchg_b32", "swap_x2 swap_b64 wrxchg_b64 storexchg_b64",
     [](u64, u64 b) { return b; }},
    {"cmpswap cmpswap_b32 cmpst_b32 cmpstore_b32", "cmpswap_x2 cmpswap_b64 cmpst_b64 cmpstore_b64",
     [](u64, u64 b) { return b; }},
    {"add add_u32", "add_x2 add_u64", [](u64 a, u64 b) { return a + b; }},
    {"sub sub_u32", "sub_x2 sub_u64", [](u64 a, u64 b) { return a - b; }},
    {"rsub_u32", "rsub_u64", [](u64 a, u64 b) { return b - a; }},
    {"and and_b32", "and_x2 and_b64", [](u64 a, u64 b) { return a & b; }},
    {"or or_b32", "or_x2 or_b64", [](u64 a, u64 b) { return a | b; }},
    {"xor xor_b32", "xor_x2 xor_b64", [](u64 a, u64 b) { return a ^ b; }},
    {"inc inc_u32", "inc_x2 inc_u64", [](u64 a, u64 b) { return a >= b ? 0 : a + 1; }},
    {"dec dec_u32", "dec_x2 dec_u64", [](u64 a, u64 b) { return a == 0 || a > b ? b : a - 1; }},
    {"umin min_u32", "umin_x2 min_u64", [](u64 a, u64 b) { return lesser(a, b); }},
    {"umax max_u32", "umax_x2 max_u64", [](u64 a, u64 b) { return greater(a, b); }},
    {"smin min_i32", "", [](u64 a, u64 b) -> u64 { return lesser<i32>(a, b); }},
    {"smax max_i32", "", [](u64 a, u64 b) -> u64 { return greater<i32>(a, b); }},
    {"", "smin_x2 min_i64", [](u64 a, u64 b) -> u64 { return lesser<i64>(a, b); }},
    {"", "smax_x2 max_i64", [](u64 a, u64 b) -> u64 { return greater<i64>(a, b); }},
    {"add_f32", "", [](u64 a, u64 b) -> u64 { return as<u32>(single(a) + single(b)); }},
    {"fmin min_f32 min_num_f32", "", [](u64 a, u64 b) -> u64 { return as<u32>(min_number(single(a), single(b))); }},
    {"fmax max_f32 max_num_f32", "", [](u64 a, u64 b) -> u64 { return as<u32>(max_number(single(a), single(b))); }},
    {"", "add_f64", [](u64 a, u64 b) { return as<u64>(as<f64>(a) + as<f64>(b)); }},
    {"", "fmin_x2 min_f64 min_num_f64", [](u64 a, u64 b) { return as<u64>(min_number(as<f64>(a), as<f64>(b))); }},
    {"", "fmax_x2 max_f64 max_num_f64", [](u64 a, u64 b) { return as<u64>(max_number(as<f64>(a), as<f64>(b))); }},
    {"pk_add_f16", "", add_pairs<Half>},
    {"pk_add_bf16", "", add_pairs<BFloat>},
};

}  // namespace

Transfer::Transfer(Text format) {
  high = format.drop("d16_hi_") || format.drop_end("_d16_hi");
  half = high || format.drop("d16_") || format.drop_end("_d16");
  for (const Format& known : kFormats)
    if (format.among(known.names)) size = known.size, is_signed = known.is_signed;
  if (!size) unsupported("data format", format);
}

Atomic::Atomic(Text name) : compares(name.starts("cmp")) {
  for (const Combination& known : kCombinations) {
    if (!name.among(known.narrow) && !name.among(known.wide)) continue;
    combine = known.combine, size = name.among(known.wide) ? 8 : 4;
    return;
  }
  unsupported("atomic operation", name);
}

u64 Atomic::apply(u8* memory, u64 data, u64 expected) const {
  u64 old = 0;
  memcpy(&old, memory, size);
  if (u64 value = combine(old, data); !compares || old == expected) memcpy(memory, &value, size);
  return old;
}

}  // namespace emu
