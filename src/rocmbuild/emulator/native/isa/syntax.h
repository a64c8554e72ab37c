// One line of LLVM's disassembly, taken apart.
#pragma once

#include "isa/fault.h"
#include "isa/text.h"
#include "isa/wave.h"

namespace emu {

// How an instruction reads an operand. That decides what a constant means and where the sign bit is.
enum class Type : u8 { None, Bit, B16, F16, BF16, B32, F32, PairF16, PairBF16, B64, I64, F64 };

constexpr bool is_narrow(Type type) { return type >= Type::B16 && type <= Type::BF16; }
constexpr bool is_wide(Type type) { return type >= Type::B64; }

// One lane's bit of a lane mask.
struct Bit {
  u32 set;
};

template <class T>
constexpr Type type_of = sizeof(T) == 2   ? Type::B16
                         : sizeof(T) == 4 ? Type::B32
                                          : Type::B64;
template <>
inline constexpr Type type_of<Bit> = Type::Bit;
template <>
inline constexpr Type type_of<bool> = Type::Bit;
template <>
inline constexpr Type type_of<Half> = Type::F16;
template <>
inline constexpr Type type_of<BFloat> = Type::BF16;
template <>
inline constexpr Type type_of<f32> = Type::F32;
template <>
inline constexpr Type type_of<Pair<Half>> = Type::PairF16;
template <>
inline constexpr Type type_of<Pair<BFloat>> = Type::PairBF16;
template <>
inline constexpr Type type_of<i64> = Type::I64;
template <>
inline constexpr Type type_of<f64> = Type::F64;

// An operand with its constant, if it is one, turned into bits.
struct Value {
  enum Kind : u8 { Constant, Scalar, Vector, Scc } kind = Constant;
  bool wide = false;
  u16 reg = 0;
  u64 bits = 0;

  u64 uniform(const Wave& wave) const {
    return kind == Scalar ? (wide ? wave.pair(reg) : wave.s[reg]) : kind == Scc ? wave.scc : bits;
  }
  u64 at(const Wave& wave, int lane) const {
    if (kind != Vector) return uniform(wave);
    return wave.v[reg][lane] | (wide ? u64(wave.v[reg + 1][lane]) << 32 : 0);
  }
};

struct Operand {
  enum Kind : u8 { Unknown, Off, Null, Scc, Scalar, Vector, Integer, Literal, Real } kind = Unknown;
  bool neg = false, abs = false, sext = false;
  bool low = false, high = false;  // v0.l, v0.h
  int reg = 0, count = 1;
  i64 integer = 0;
  f64 real = 0;
  Text text;

  Value value(Type type) const;
  // The first register. These fail if the operand is of another kind.
  int vector() const;
  int scalar() const;
};

// A decoder takes the modifiers that it understands. Any that are left over stop the run.
class Syntax {
 public:
  Syntax(Text line, u32 first_word, int generation);

  Text name;       // without _e32, _e64, _dpp or _sdwa
  u32 word;        // the first 32 bits of the encoding
  int generation;  // 9 for gfx9 and CDNA, 10, 11 or 12
  bool sdwa = false;
  int count = 0;

  const Operand& operator[](int index) const;
  void expect(int operands) const;

  bool take(Text key, Text* value = nullptr);
  i64 take_number(Text key, i64 otherwise = 0);
  // `key:[1,0,1]` as a number, with `width` bits for each item and the first item lowest.
  u32 take_list(Text key, u32 otherwise = 0, int width = 1);
  void take_any(Text keys);
  void take_all() { modifier_count_ = 0; }
  void finish() const;

 private:
  static constexpr int kMost = 12;
  Operand operands_[kMost];
  Text modifiers_[kMost];
  int modifier_count_ = 0;
};

[[noreturn]] void unsupported(const char* what, Text text);

}  // namespace emu
