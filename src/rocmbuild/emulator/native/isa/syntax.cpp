#include "isa/syntax.h"

namespace emu {
namespace {

struct NamedRegister {
  Text name;
  int reg, count;
};

constexpr NamedRegister kNamedRegisters[] = {
    {"vcc", kVcc, 2},
    {"vcc_lo", kVcc, 1},
    {"vcc_hi", kVcc + 1, 1},
    {"exec", kExec, 2},
    {"exec_lo", kExec, 1},
    {"exec_hi", kExec + 1, 1},
    {"m0", kM0, 1},
    {"flat_scratch", kFlatScratch, 2},
    {"flat_scratch_lo", kFlatScratch, 1},
    {"flat_scratch_hi", kFlatScratch + 1, 1},
};

bool is_digit(Text text) { return text && text.data[0] >= '0' && text.data[0] <= '9'; }

bool unwrap(Text& text, Text open, Text close) { return text.ends(close) && text.drop(open) && text.drop_end(close); }

// `7`, `7.h` or `[4:7]`, after the letter of a register file.
bool parse_range(Text text, Operand::Kind kind, int base, int limit, Operand& operand) {
  bool range = unwrap(text, "[", "]");
  if (!is_digit(text)) return false;
  int first = text.number(), last = range && text.drop(":") ? text.number() : first;
  operand.low = text.drop(".l");
  operand.high = text.drop(".h");
  if (text || last < first || last >= limit) return false;
  operand.kind = kind, operand.reg = base + first, operand.count = last - first + 1;
  return true;
}

bool parse_register(Text text, Operand& operand) {
  for (const NamedRegister& named : kNamedRegisters) {
    if (text != named.name) continue;
    operand.kind = Operand::Scalar, operand.reg = named.reg, operand.count = named.count;
    return true;
  }
  if (text.drop("ttmp")) return parse_range(text, Operand::Scalar, kTtmp, 16, operand);
  if (text.drop("s")) return parse_range(text, Operand::Scalar, 0, kVcc, operand);
  if (text.drop("v")) return parse_range(text, Operand::Vector, 0, 256, operand);
  return text.drop("a") && parse_range(text, Operand::Vector, kAgpr, 256, operand);
}

// LLVM prints inline constants in decimal, and literals in hexadecimal.
void parse_number(Text text, Operand& operand) {
  if (text.has(".")) {
    // Not strtod, which follows the program's locale. Inline reals are halves and whole numbers, or 1/(2 pi).
    f64 sign = text.drop("-") ? -1 : 1;
    f64 whole = text.number();
    if (text.starts(".159154")) operand.real = as<f64>(u64{0x3FC45F306DC9C882});
    else if (text.among(".0 .5")) operand.real = sign * (whole + (text == ".5" ? 0.5 : 0));
    else return;
    operand.kind = Operand::Real;
    return;
  }
  Operand::Kind kind = text.starts("0x") ? Operand::Literal : Operand::Integer;
  operand.integer = text.number();
  if (!text) operand.kind = kind;
}

Operand parse_operand(Text text) {
  Operand operand;
  operand.text = text;
  operand.sext = unwrap(text, "sext(", ")");
  operand.neg = unwrap(text, "neg(", ")") || (text.starts("-") && !is_digit(text.from(1)) && text.drop("-"));
  operand.abs = unwrap(text, "|", "|") || unwrap(text, "abs(", ")");
  unwrap(text, "lit(", ")");
  if (is_digit(text) || text.starts("-")) parse_number(text, operand);
  else if (text == "off") operand.kind = Operand::Off;
  else if (text == "null") operand.kind = Operand::Null;
  else if (text.among("scc src_scc")) operand.kind = Operand::Scc;
  else if (text.among("src_shared_base src_private_base")) {
    operand.kind = Operand::Integer;
    operand.integer = u64(text.has("shared") ? kSharedAperture : kPrivateAperture) << 32;
  } else parse_register(text, operand);
  return operand;
}

// Removes the next word. Spaces and commas inside brackets belong to it.
Text next_word(Text& line) {
  int depth = 0, end = 0;
  for (; end < line.size; ++end) {
    char c = line.data[end];
    depth += (c == '(' || c == '[') - (c == ')' || c == ']');
    if (!depth && (c == ' ' || c == ',')) break;
  }
  Text word = line.first(end);
  line = line.from(end);
  return word;
}

u64 real_bits(f64 real, Type type) {
  if (is_wide(type)) return as<u64>(real);
  if (type == Type::F16 || type == Type::PairF16) return Half(real).bits;
  if (type == Type::BF16 || type == Type::PairBF16) return as<u32>(f32(real)) >> 16;
  return as<u32>(f32(real));
}

// A literal has 32 bits. They are the upper half of a double.
u64 literal_bits(u64 literal, Type type) {
  if (literal >> 32) return literal;
  return type == Type::F64 ? literal << 32 : type == Type::I64 ? sign_extend(literal, 32) : literal;
}

}  // namespace

void unsupported(const char* what, Text text) {
  fail(Fault::Instruction, "the emulator does not know the %s `%.*s`", what, text.size, text.data);
}

Value Operand::value(Type type) const {
  bool wide = is_wide(type);
  switch (kind) {
    case Scalar: return {Value::Scalar, wide && count > 1, u16(reg)};
    case Vector: return {Value::Vector, wide && count > 1, u16(reg)};
    case Scc: return {Value::Scc};
    case Off:
    case Null: return {Value::Constant, wide};
    case Integer: return {Value::Constant, wide, 0, wide || type == Type::Bit ? u64(integer) : u32(integer)};
    case Literal: return {Value::Constant, wide, 0, literal_bits(integer, type)};
    case Real: return {Value::Constant, wide, 0, real_bits(real, type)};
    default: unsupported("operand", text);
  }
}

int Operand::vector() const {
  if (kind != Vector) unsupported("operand", text);
  return reg;
}

int Operand::scalar() const {
  if (kind != Scalar && kind != Null) unsupported("operand", text);
  return kind == Null ? kNull : reg;
}

Syntax::Syntax(Text line, u32 first_word, int generation) : word(first_word), generation(generation) {
  name = next_word(line);
  sdwa = name.drop_end("_sdwa");
  name.drop_end("_dpp");
  name.drop_end("_e32");
  name.drop_end("_e64");
  for (bool is_operand = true; line; is_operand = line.drop(",")) {
    while (line.drop(" ")) continue;
    Text item = next_word(line);
    if (!item) continue;
    if (count == kMost || modifier_count_ == kMost) unsupported("operand", item);
    if (is_operand) operands_[count++] = parse_operand(item);
    else modifiers_[modifier_count_++] = item;
  }
}

const Operand& Syntax::operator[](int index) const {
  if (index >= count) unsupported("operands of", name);
  return operands_[index];
}

void Syntax::expect(int operands) const {
  if (count != operands) unsupported("operands of", name);
}

bool Syntax::take(Text key, Text* value) {
  for (int i = 0; i < modifier_count_; ++i) {
    Text rest = modifiers_[i];
    if (rest.until(":") != key) continue;
    if (value) *value = rest;
    modifiers_[i] = modifiers_[--modifier_count_];
    return true;
  }
  return false;
}

i64 Syntax::take_number(Text key, i64 otherwise) {
  Text value;
  if (!take(key, &value)) return otherwise;
  i64 number = value.number();
  if (value) unsupported("value of", key);
  return number;
}

u32 Syntax::take_list(Text key, u32 otherwise, int width) {
  Text items;
  if (!take(key, &items)) return otherwise;
  if (!unwrap(items, "[", "]")) unsupported("value of", key);
  u32 packed = 0;
  for (int shift = 0; items; shift += width) packed |= items.until(",").number() << shift;
  return packed;
}

void Syntax::take_any(Text keys) {
  while (keys) take(keys.until(" "));
}

void Syntax::finish() const {
  if (modifier_count_) unsupported("modifier", modifiers_[0]);
}

}  // namespace emu
