// One vector operation with its operands. Dual-issue and packed instructions are two such steps.
#pragma once

#include "isa/operation.h"

namespace emu {

// A data-parallel primitive: the first source comes from another lane.
struct Dpp {
  bool present = false;
  bool zero_fill = false;       // a lane with no source reads 0, where it would otherwise not be written
  bool fetch_inactive = false;  // an inactive lane can be a source
  u64 enabled = ~u64{0};        // by row_mask and bank_mask
  i8 source[kMaxLanes];         // -1 for none
};

Dpp take_dpp(Syntax& syntax);

// A run of bits within a register.
struct Field {
  u8 shift = 0, width = 32;

  bool whole() const { return width == 32; }
};

// The members after `type` apply in the order given.
struct Source {
  Value value;
  Type type = Type::None;
  Field field{};
  bool sign_extends = false;
  bool widens = false;      // from f16 to f32
  u8 halves = 0b10;         // of a pair: which half gives the low value (bit 0) and which the high
  u32 clear = 0, flip = 0;  // sign bits, for abs and neg

  bool modified() const { return !field.whole() || widens || halves != 0b10 || clear || flip; }
};

struct Step {
  enum Rest : u8 { Zeros, Signs, Kept };  // what becomes of the destination's bits outside the field

  const Operation* operation = nullptr;
  Source sources[kMaxSources];
  Dpp dpp;
  f32 scale = 1;
  bool clamps = false;
  int result = -1;  // a vector register, or a scalar one if `uniform`
  Field field;
  Rest rest = Zeros;
  int flag = -1;  // the scalar register for the lane mask
  bool sets_exec = false;
  bool uniform = false;  // runs once whatever EXEC is, and a comparison sets SCC
};

Instruction* vector_instruction(const Step& step);
// Both steps read their sources before either writes.
Instruction* vector_instruction(const Step& first, const Step& second);

}  // namespace emu
