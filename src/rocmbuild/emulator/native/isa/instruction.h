// A decoded instruction, and the decoders of each family.
#pragma once

#include "isa/syntax.h"

namespace emu {

struct Instruction {
  virtual ~Instruction() = default;
  virtual void run(Wave& wave) const = 0;
};

template <class Action>
Instruction* instruction(Action action) {
  struct Closure final : Instruction {
    Action action;
    explicit Closure(Action action) : action(action) {}
    void run(Wave& wave) const override { action(wave); }
  };
  return new Closure(action);
}

// The caller owns the result. Fails on an unknown instruction, operand or modifier.
Instruction* decode(Text line, u32 first_word, int generation);

// Each gives null for an instruction that is not of its family.
Instruction* decode_control(Syntax& syntax);
Instruction* decode_scalar(Syntax& syntax);
Instruction* decode_scalar_load(Syntax& syntax);
Instruction* decode_vector_memory(Syntax& syntax);
Instruction* decode_lds(Syntax& syntax);
Instruction* decode_cross_lane(Syntax& syntax);
Instruction* decode_matrix(Syntax& syntax);
Instruction* decode_vector(Syntax& syntax);
Instruction* decode_dual(Syntax& first, Syntax& second);

// The outcomes of a comparison. A condition such as `le` is the set of outcomes for which it holds.
enum : u32 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
u32 condition(Text name, bool floating);

template <class T>
u32 outcome(T a, T b) {
  return a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
}

}  // namespace emu
