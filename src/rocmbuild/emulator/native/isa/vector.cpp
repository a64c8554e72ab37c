// Decodes vector arithmetic, in all its encodings, into steps.
#include <stdio.h>

#include "isa/step.h"

namespace emu {
namespace {

constexpr Field kLowHalf{0, 16}, kHighHalf{16, 16};

const Operation* find(const Operations& table, Text name) {
  for (const Operation& operation : table)
    if (name.among(operation.names)) return &operation;
  return nullptr;
}

// The operation `v_<stem>`. On an integer instruction, `clamp` selects another one, which saturates.
const Operation* take_operation(Syntax& syntax, Text stem) {
  char name[64];
  snprintf(name, sizeof name, "v_%.*s", stem.size, stem.data);
  if (const Operation* found = find(kSaturatingOperations, name); found && syntax.take("clamp")) return found;
  if (const Operation* found = find(kIntegerOperations, name)) return found;
  if (const Operation* found = find(kFloatOperations, name)) return found;
  return find(kConversions, name);
}

// `clamp` limits a float to [0, 1].
void take_output_modifiers(Syntax& syntax, Step& step) {
  Type type = step.operation->result;
  if (type == Type::F16 || type == Type::F32 || type == Type::F64) {
    step.clamps = syntax.take("clamp");
    step.scale = f32(syntax.take_number("mul", 1)) / syntax.take_number("div", 1);
  }
}

u32 sign_bit(Type type) { return is_narrow(type) ? 0x8000 : 0x80000000; }

Source source(const Operand& operand, Type type) {
  Source source{operand.value(type), type, operand.high ? kHighHalf : Field{}, operand.sext};
  if (operand.abs) source.clear = sign_bit(type);
  if (operand.neg) source.flip = sign_bit(type);
  return source;
}

Source constant(u32 bits) { return {{Value::Constant, false, 0, bits}, Type::B32}; }

// Reads the sources from operand `first` on, and supplies the last one where the text leaves it out.
void read_sources(Syntax& syntax, Text stem, int first, Step& step) {
  const Operation& operation = *step.operation;
  int given = syntax.count - first, last = operation.arity - 1;
  for (int i = 0; i < given && i <= last; ++i) step.sources[i] = source(syntax[first + i], operation.sources[i]);
  if (given == operation.arity) return;
  if (given != last) unsupported("operands of", syntax.name);
  if (operation.sources[last] == Type::Bit) step.sources[last] = {{Value::Scalar, false, kVcc}, Type::Bit};
  else if (stem.starts("bitop3")) step.sources[last] = constant(syntax.take_number("bitop3"));
  else if (stem.has("mac_") || stem.has("c_i32") || stem.has("c_f32"))  // these accumulate into the destination
    step.sources[last] = source(syntax[0], operation.sources[last]);
  else if (!stem.starts("cmp")) unsupported("operands of", syntax.name);
}

Field take_selection(Syntax& syntax, Text key) {
  Text name;
  if (!syntax.take(key, &name) || name == "DWORD") return {};
  if (name.drop("BYTE_")) return {u8(8 * name.number()), 8};
  if (name.drop("WORD_")) return {u8(16 * name.number()), 16};
  unsupported("selection", name);
}

void take_sdwa(Syntax& syntax, Step& step) {
  step.sources[0].field = take_selection(syntax, "src0_sel");
  step.sources[1].field = take_selection(syntax, "src1_sel");
  step.field = take_selection(syntax, "dst_sel");
  Text rest;
  syntax.take("dst_unused", &rest);
  step.rest = rest == "UNUSED_PRESERVE" ? Step::Kept : rest == "UNUSED_SEXT" ? Step::Signs : Step::Zeros;
}

// op_sel has a bit for each source, then one for the destination: set for the high half.
void take_halves(Syntax& syntax, Text stem, Step& step) {
  const Operation& operation = *step.operation;
  int sources = lesser(operation.arity, step.result < 0 ? 2 : 3);
  u32 high = syntax.take_list("op_sel");
  for (int i = 0; i < sources; ++i) {
    if (!(high >> i & 1)) continue;
    if (!is_narrow(operation.sources[i]) && !stem.starts("align")) unsupported("op_sel of", syntax.name);
    step.sources[i].field = kHighHalf;
  }
  if (!is_narrow(operation.result)) {
    if (high >> sources) unsupported("op_sel of", syntax.name);
    return;
  }
  // On gfx9 the instructions inherited from gfx8 clear the other half. All later ones keep it.
  bool inherited =
      stem.has("legacy") || (operation.arity < 3 && !stem.among("add_i16 sub_i16 cvt_pk_fp8_f32 cvt_pk_bf8_f32"));
  step.field = high >> sources || syntax[0].high ? kHighHalf : kLowHalf;
  step.rest = syntax.generation == 9 && inherited ? Step::Zeros : Step::Kept;
}

// v_fma_mix: op_sel_hi says which sources are f16, and op_sel which half holds them.
void take_mixed(Syntax& syntax, Text stem, Step& step) {
  u32 narrow = syntax.take_list("op_sel_hi"), high = syntax.take_list("op_sel");
  for (int i = 0; i < 3; ++i) {
    if (!(narrow >> i & 1)) continue;
    step.sources[i].value = syntax[i + 1].value(Type::F16);
    step.sources[i].field = high >> i & 1 ? kHighHalf : kLowHalf;
    step.sources[i].widens = true;
  }
  if (stem.ends("f16")) step.field = stem.has("mixhi") ? kHighHalf : kLowHalf, step.rest = Step::Kept;
}

void take_dot(Syntax& syntax, Step& step) {
  u32 low = syntax.take_list("op_sel"), high = syntax.take_list("op_sel_hi", 7);
  u32 negate_low = syntax.take_list("neg_lo"), negate_high = syntax.take_list("neg_hi");
  for (int i = 0; i < 2; ++i) {
    step.sources[i].halves = (low >> i & 1) | (high >> i & 1) << 1;
    step.sources[i].flip ^= (negate_low >> i & 1) << 15 | (negate_high >> i & 1) << 31;
  }
  if (negate_low & 4) step.sources[2].flip ^= 0x80000000;
  if (negate_high & 4) step.sources[2].clear = 0x80000000;
}

// gfx11 has one instruction for signed and unsigned dot products, and neg_lo marks the signed sources.
Text dot_by_sign(Syntax& syntax, Text stem) {
  u32 is_signed = syntax.take_list("neg_lo") & 3;
  if (is_signed == 3) return stem.ends("8") ? "dot4_i32_i8" : "dot8_i32_i4";
  if (is_signed == 0) return stem.ends("8") ? "dot4_u32_u8" : "dot8_u32_u4";
  unsupported("mixed signs of", syntax.name);
}

bool decode_compare(Syntax& syntax, Text stem, Step& step) {
  Text type = stem;
  step.sets_exec = type.until("_") == "cmpx";
  bool by_class = type.starts("class");
  Text relation = by_class ? "" : type.until("_");
  if (!(step.operation = find(kComparisons, type))) return false;
  int first = syntax.count - 2;  // from gfx10 on, v_cmpx names no destination
  if (first) step.flag = syntax[0].scalar();
  read_sources(syntax, stem, first, step);
  if (!by_class) step.sources[2] = constant(condition(relation, type.starts("f")));
  return true;
}

bool decode_arithmetic(Syntax& syntax, Text stem, Step& step) {
  if (!(step.operation = take_operation(syntax, stem))) return false;
  step.result = step.uniform ? syntax[0].scalar() : syntax[0].vector();
  if (step.operation->flagged) step.flag = syntax[1].scalar();
  read_sources(syntax, stem, 1 + step.operation->flagged, step);
  take_output_modifiers(syntax, step);
  return true;
}

bool decode_step(Syntax& syntax, Text stem, Step& step) {
  if (stem.among("dot4_i32_iu8 dot8_i32_iu4")) stem = dot_by_sign(syntax, stem);
  if (!(stem.starts("cmp") ? decode_compare(syntax, stem, step) : decode_arithmetic(syntax, stem, step))) return false;
  step.dpp = take_dpp(syntax);
  if (stem.among("cvt_f32_fp8 cvt_f32_bf8")) step.sources[0].field = {u8(8 * syntax.take_number("byte_sel")), 8};
  if (syntax.sdwa) take_sdwa(syntax, step);
  else if (stem.starts("fma_mix")) take_mixed(syntax, stem, step);
  else if (stem.starts("dot2_f32")) take_dot(syntax, step);
  else take_halves(syntax, stem, step);
  return true;
}

// Narrows a source of a packed instruction to one of its two values.
void pick(Source& source, bool high) {
  if (is_narrow(source.type)) source.field = high ? kHighHalf : kLowHalf;
  else if (source.value.kind != Value::Constant) source.value.reg += high;
  else if (high) source.value.bits = 0;
}

// A packed instruction is the ordinary one twice, on 16-bit halves or on the registers of a pair.
Instruction* decode_packed(Syntax& syntax, Text stem) {
  Step both;
  if (!(both.operation = take_operation(syntax, stem))) return nullptr;
  both.result = syntax[0].vector();
  bool moves = stem == "mov_b32";  // each half of the result has a source of its own
  if (!moves) read_sources(syntax, stem, 1, both);
  take_output_modifiers(syntax, both);
  u32 picks[] = {syntax.take_list("op_sel"), syntax.take_list("op_sel_hi", 7)};
  u32 negates[] = {syntax.take_list("neg_lo"), syntax.take_list("neg_hi")};
  Step steps[] = {both, both};
  for (int half = 0; half < 2; ++half) {
    Step& step = steps[half];
    if (moves) step.sources[0] = source(syntax[1 + half], Type::B32);
    for (int i = 0; i < step.operation->arity; ++i) {
      pick(step.sources[i], moves ? picks[0] >> half & 1 : picks[half] >> i & 1);
      if (negates[half] >> i & 1) step.sources[i].flip ^= sign_bit(step.sources[i].type);
    }
    if (is_narrow(step.operation->result)) step.field = half ? kHighHalf : kLowHalf, step.rest = Step::Kept;
    else step.result += half;
  }
  return vector_instruction(steps[0], steps[1]);
}

}  // namespace

Instruction* decode_vector(Syntax& syntax) {
  Text stem = syntax.name;
  if (stem.drop("v_pk_")) return decode_packed(syntax, stem);
  Step step;
  step.uniform = stem.drop("v_s_") || ((stem.has("_f32") || stem.has("_f16")) && stem.drop("s_"));
  if (!step.uniform && !stem.drop("v_")) return nullptr;
  return decode_step(syntax, stem, step) ? vector_instruction(step) : nullptr;
}

Instruction* decode_dual(Syntax& first, Syntax& second) {
  auto decode_half = [](Syntax& syntax) {
    Step step;
    Text stem = syntax.name;
    if (!stem.drop("v_dual_") || !decode_step(syntax, stem, step)) unsupported("instruction", syntax.name);
    syntax.finish();
    return step;
  };
  return vector_instruction(decode_half(first), decode_half(second));
}

}  // namespace emu
