// The scalar unit's integer instructions. Its floating-point ones share the vector unit's tables.
#include "isa/bits.h"
#include "isa/instruction.h"

namespace emu {
namespace {

enum Flags : u8 {
  kNonZero = 1,   // SCC says whether the result is not zero
  kUpdates = 2,   // the destination is also the first source
  kShort = 4,     // the last operand is a signed 16-bit constant
  kTestsOnly = 8  // there is no destination
};

struct Operation {
  const char* names;
  u64 (*apply)(u64 a, u64 b, bool& scc);
  Type a, b;
  u8 flags;
};

template <class F, class R, class A>
constexpr Operation describe(R (F::*)(A) const) {
  return {"", [](u64 a, u64, bool&) -> u64 { return F{}(A(a)); }, type_of<A>, Type::None, 0};
}

template <class F, class R, class A, class B>
constexpr Operation describe(R (F::*)(A, B) const) {
  return {"", [](u64 a, u64 b, bool&) -> u64 { return F{}(A(a), B(b)); }, type_of<A>, type_of<B>, 0};
}

template <class F, class R, class A, class B>
constexpr Operation describe(R (F::*)(A, B, bool&) const) {
  return {"", [](u64 a, u64 b, bool& scc) -> u64 { return F{}(A(a), B(b), scc); }, type_of<A>, type_of<B>, 0};
}

template <class F>
constexpr Operation op(const char* names, F, u8 flags = 0) {
  Operation operation = describe<F>(&F::operator());
  operation.names = names, operation.flags = flags;
  return operation;
}

u32 carry(u64 wide, bool& scc) { return scc = wide >> 32, wide; }
u32 overflow(i64 wide, bool& scc) { return scc = wide != i32(wide), wide; }

constexpr Operation kOperations[] = {
    op("s_mov_b32", [](u32 a) { return a; }),
    op("s_mov_b64", [](u64 a) { return a; }),
    op("s_movk_i32", [](u32 a) { return a; }, kShort),
    op("s_cmov_b32", [](u32 d, u32 a, bool& scc) { return scc ? a : d; }, kUpdates),
    op("s_cmov_b64", [](u64 d, u64 a, bool& scc) { return scc ? a : d; }, kUpdates),
    op("s_cmovk_i32", [](u32 d, u32 a, bool& scc) { return scc ? a : d; }, kUpdates | kShort),
    op("s_cselect_b32", [](u32 a, u32 b, bool& scc) { return scc ? a : b; }),
    op("s_cselect_b64", [](u64 a, u64 b, bool& scc) { return scc ? a : b; }),

    op("s_add_u32 s_add_co_u32", [](u32 a, u32 b, bool& scc) { return carry(u64(a) + b, scc); }),
    op("s_sub_u32 s_sub_co_u32", [](u32 a, u32 b, bool& scc) { return carry(u64(a) - b, scc); }),
    op("s_addc_u32 s_add_co_ci_u32", [](u32 a, u32 b, bool& scc) { return carry(u64(a) + b + scc, scc); }),
    op("s_subb_u32 s_sub_co_ci_u32", [](u32 a, u32 b, bool& scc) { return carry(u64(a) - b - scc, scc); }),
    op("s_add_i32 s_add_co_i32", [](i32 a, i32 b, bool& scc) { return overflow(i64(a) + b, scc); }),
    op("s_sub_i32 s_sub_co_i32", [](i32 a, i32 b, bool& scc) { return overflow(i64(a) - b, scc); }),
    op("s_addk_i32 s_addk_co_i32", [](i32 a, i32 b, bool& scc) { return overflow(i64(a) + b, scc); },
       kUpdates | kShort),
    op("s_add_nc_u64", [](u64 a, u64 b) { return a + b; }),
    op("s_sub_nc_u64", [](u64 a, u64 b) { return a - b; }),
    op("s_lshl1_add_u32", [](u32 a, u32 b, bool& scc) { return carry((u64(a) << 1) + b, scc); }),
    op("s_lshl2_add_u32", [](u32 a, u32 b, bool& scc) { return carry((u64(a) << 2) + b, scc); }),
    op("s_lshl3_add_u32", [](u32 a, u32 b, bool& scc) { return carry((u64(a) << 3) + b, scc); }),
    op("s_lshl4_add_u32", [](u32 a, u32 b, bool& scc) { return carry((u64(a) << 4) + b, scc); }),
    op("s_mul_i32", [](u32 a, u32 b) { return a * b; }),
    op("s_mulk_i32", [](u32 a, u32 b) { return a * b; }, kUpdates | kShort),
    op("s_mul_u64", [](u64 a, u64 b) { return a * b; }),
    op("s_mul_hi_u32", [](u32 a, u32 b) { return u64(a) * b >> 32; }),
    op("s_mul_hi_i32", [](i32 a, i32 b) { return i64(a) * b >> 32; }),
    op("s_abs_i32", [](i32 a) { return a < 0 ? -a : a; }, kNonZero),
    op("s_absdiff_i32", [](i32 a, i32 b) { return a - b < 0 ? b - a : a - b; }, kNonZero),
    op("s_min_i32", [](i32 a, i32 b, bool& scc) { return (scc = a < b) ? a : b; }),
    op("s_min_u32", [](u32 a, u32 b, bool& scc) { return (scc = a < b) ? a : b; }),
    op("s_max_i32", [](i32 a, i32 b, bool& scc) { return (scc = a > b) ? a : b; }),
    op("s_max_u32", [](u32 a, u32 b, bool& scc) { return (scc = a > b) ? a : b; }),

    op("s_not_b32", [](u32 a) { return ~a; }, kNonZero),
    op("s_not_b64", [](u64 a) { return ~a; }, kNonZero),
    op("s_lshl_b32", [](u32 a, u32 b) { return a << (b & 31); }, kNonZero),
    op("s_lshl_b64", [](u64 a, u32 b) { return a << (b & 63); }, kNonZero),
    op("s_lshr_b32", [](u32 a, u32 b) { return a >> (b & 31); }, kNonZero),
    op("s_lshr_b64", [](u64 a, u32 b) { return a >> (b & 63); }, kNonZero),
    op("s_ashr_i32", [](i32 a, u32 b) { return a >> (b & 31); }, kNonZero),
    op("s_ashr_i64", [](i64 a, u32 b) { return a >> (b & 63); }, kNonZero),
    op("s_bfm_b32", [](u32 a, u32 b) { return low_bits(a & 31) << (b & 31); }),
    op("s_bfm_b64", [](u32 a, u32 b) { return low_bits(a & 63) << (b & 63); }),
    op("s_bfe_u32", [](u32 a, u32 b) { return unsigned_field(a, b & 31, b >> 16 & 127); }, kNonZero),
    op("s_bfe_i32", [](i32 a, u32 b) { return signed_field(a, b & 31, b >> 16 & 127); }, kNonZero),
    op("s_bfe_u64", [](u64 a, u32 b) { return unsigned_field(a, b & 63, b >> 16 & 127); }, kNonZero),
    op("s_bfe_i64", [](i64 a, u32 b) { return signed_field(a, b & 63, b >> 16 & 127); }, kNonZero),
    op("s_brev_b32", [](u32 a) { return __builtin_bitreverse32(a); }),
    op("s_brev_b64", [](u64 a) { return __builtin_bitreverse64(a); }),
    op("s_bcnt0_i32_b32", [](u32 a) { return __builtin_popcount(~a); }, kNonZero),
    op("s_bcnt0_i32_b64", [](u64 a) { return __builtin_popcountll(~a); }, kNonZero),
    op("s_bcnt1_i32_b32", [](u32 a) { return __builtin_popcount(a); }, kNonZero),
    op("s_bcnt1_i32_b64", [](u64 a) { return __builtin_popcountll(a); }, kNonZero),
    op("s_ff0_i32_b32", [](u32 a) { return trailing_zeros(~a); }),
    op("s_ff0_i32_b64", [](u64 a) { return trailing_zeros(~a); }),
    op("s_ff1_i32_b32 s_ctz_i32_b32", [](u32 a) { return trailing_zeros(a); }),
    op("s_ff1_i32_b64 s_ctz_i32_b64", [](u64 a) { return trailing_zeros(a); }),
    op("s_flbit_i32_b32 s_clz_i32_u32", [](u32 a) { return leading_zeros(a); }),
    op("s_flbit_i32_b64 s_clz_i32_u64", [](u64 a) { return leading_zeros(a); }),
    op("s_flbit_i32 s_cls_i32", [](i32 a) { return leading_signs(a); }),
    op("s_flbit_i32_i64 s_cls_i32_i64", [](i64 a) { return leading_signs(a); }),
    op("s_sext_i32_i8", [](u32 a) { return i8(a); }),
    op("s_sext_i32_i16", [](u32 a) { return i16(a); }),
    op("s_bitset0_b32", [](u32 d, u32 a) { return d & ~(1u << (a & 31)); }, kUpdates),
    op("s_bitset1_b32", [](u32 d, u32 a) { return d | 1u << (a & 31); }, kUpdates),
    op("s_bitset0_b64", [](u64 d, u32 a) { return d & ~(u64{1} << (a & 63)); }, kUpdates),
    op("s_bitset1_b64", [](u64 d, u32 a) { return d | u64{1} << (a & 63); }, kUpdates),
    op("s_bitcmp0_b32", [](u32 a, u32 b) { return ~a >> (b & 31) & 1; }, kTestsOnly | kNonZero),
    op("s_bitcmp1_b32", [](u32 a, u32 b) { return a >> (b & 31) & 1; }, kTestsOnly | kNonZero),
    op("s_bitcmp0_b64", [](u64 a, u32 b) { return ~a >> (b & 63) & 1; }, kTestsOnly | kNonZero),
    op("s_bitcmp1_b64", [](u64 a, u32 b) { return a >> (b & 63) & 1; }, kTestsOnly | kNonZero),
    op("s_pack_ll_b32_b16", [](u32 a, u32 b) { return (a & 0xFFFF) | b << 16; }),
    op("s_pack_lh_b32_b16", [](u32 a, u32 b) { return (a & 0xFFFF) | (b & 0xFFFF0000); }),
    op("s_pack_hl_b32_b16", [](u32 a, u32 b) { return a >> 16 | b << 16; }),
    op("s_pack_hh_b32_b16", [](u32 a, u32 b) { return a >> 16 | (b & 0xFFFF0000); }),
};

void write(Wave& wave, int reg, bool wide, u64 value) { wide ? wave.set_pair(reg, value) : void(wave.s[reg] = value); }

Instruction* decode_operation(const Syntax& syntax, const Operation& operation) {
  bool unary = operation.b == Type::None, tests_only = operation.flags & kTestsOnly;
  int first = tests_only || operation.flags & kUpdates ? 0 : 1;
  syntax.expect(first + (unary ? 1 : 2));
  Value a = syntax[first].value(operation.a), b = unary ? Value{} : syntax[first + 1].value(operation.b);
  if (operation.flags & kShort) (unary ? a : b).bits = i16(syntax.word);
  int result = tests_only ? kNull : syntax[0].scalar();
  bool wide = result == kNull ? syntax.name.ends("64") : syntax[0].count == 2;
  return instruction([=, apply = operation.apply, sets_scc = operation.flags & kNonZero](Wave& wave) {
    u64 value = apply(a.uniform(wave), b.uniform(wave), wave.scc);
    write(wave, result, wide, value);
    if (sets_scc) wave.scc = wide ? value : u32(value);
  });
}

// s_cmp_lt_i32, s_cmpk_eq_u32 and their kind.
Instruction* decode_compare(const Syntax& syntax) {
  Text name = syntax.name;
  bool is_short = name.drop("s_cmpk_");
  if (!is_short && !name.drop("s_cmp_")) return nullptr;
  Text relation = name.until("_");
  if (!name.among("i32 u32 u64")) return nullptr;
  u32 outcomes = condition(relation, false);
  Type type = name == "u64" ? Type::B64 : Type::B32;
  Value a = syntax[0].value(type), b = syntax[1].value(type);
  if (is_short) b.bits = name == "i32" ? u32(i16(syntax.word)) : u16(syntax.word);
  u64 bias = name == "i32" ? 0x80000000 : 0;  // maps signed order onto unsigned order
  return instruction(
      [=](Wave& wave) { wave.scc = outcome(a.uniform(wave) ^ bias, b.uniform(wave) ^ bias) & outcomes; });
}

struct Logic {
  const char* names;
  u64 (*apply)(u64, u64);
};

constexpr Logic kLogic[] = {
    {"and", [](u64 a, u64 b) { return a & b; }},
    {"or", [](u64 a, u64 b) { return a | b; }},
    {"xor", [](u64 a, u64 b) { return a ^ b; }},
    {"nand", [](u64 a, u64 b) { return ~(a & b); }},
    {"nor", [](u64 a, u64 b) { return ~(a | b); }},
    {"xnor", [](u64 a, u64 b) { return ~(a ^ b); }},
    {"andn1 and_not0", [](u64 a, u64 b) { return ~a & b; }},
    {"andn2 and_not1", [](u64 a, u64 b) { return a & ~b; }},
    {"orn1 or_not0", [](u64 a, u64 b) { return ~a | b; }},
    {"orn2 or_not1", [](u64 a, u64 b) { return a | ~b; }},
};

// s_and_b32 and its kind, with the forms that combine a source with EXEC and keep its old or its new value.
Instruction* decode_logic(const Syntax& syntax) {
  Text name = syntax.name.from(2);
  bool wide = name.drop_end("_b64");
  if (!wide && !name.drop_end("_b32")) return nullptr;
  bool saves = name.drop_end("_saveexec"), sets_exec = saves || name.drop_end("_wrexec");
  for (const Logic& logic : kLogic) {
    if (!name.among(logic.names)) continue;
    syntax.expect(sets_exec ? 2 : 3);
    Type type = wide ? Type::B64 : Type::B32;
    Value a = syntax[1].value(type), b = sets_exec ? Value{Value::Scalar, wide, kExec} : syntax[2].value(type);
    return instruction([=, apply = logic.apply, result = syntax[0].scalar()](Wave& wave) {
      u64 old = b.uniform(wave), value = apply(a.uniform(wave), old) & low_bits(wide ? 64 : 32);
      write(wave, result, wide, saves ? old : value);
      if (sets_exec) write(wave, kExec, wide, value);
      wave.scc = value;
    });
  }
  return nullptr;
}

Instruction* decode_relative_move(const Syntax& syntax) {
  if (!syntax.name.among("s_movrels_b32 s_movrels_b64 s_movreld_b32 s_movreld_b64")) return nullptr;
  bool wide = syntax.name.ends("64"), reads = syntax.name.has("rels");
  Value source = syntax[1].value(wide ? Type::B64 : Type::B32);
  return instruction([=, result = syntax[0].scalar()](Wave& wave) {
    u64 reg = u64(reads ? source.reg : result) + wave.s[kM0];
    if (reg + wide >= kVcc) fail(Fault::Address, "register index %u is outside the scalar registers", wave.s[kM0]);
    if (reads) write(wave, result, wide, wave.pair(reg));
    else write(wave, reg, wide, source.uniform(wave));
  });
}

}  // namespace

Instruction* decode_scalar(Syntax& syntax) {
  if (!syntax.name.starts("s_")) return nullptr;
  for (const Operation& operation : kOperations)
    if (syntax.name.among(operation.names)) return decode_operation(syntax, operation);
  if (Instruction* decoded = decode_logic(syntax)) return decoded;
  if (Instruction* decoded = decode_compare(syntax)) return decoded;
  return decode_relative_move(syntax);
}

}  // namespace emu
