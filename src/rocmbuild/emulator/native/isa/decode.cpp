// Hands a line of disassembly to the decoder of its family.
#include <stdarg.h>
#include <stdio.h>

#include "isa/instruction.h"

namespace emu {

void fail(Fault::Kind kind, const char* format, ...) {
  Fault fault{kind, {}};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.message, sizeof fault.message, format, arguments);
  va_end(arguments);
  throw fault;
}

u32 condition(Text name, bool floating) {
  // In the order of their outcome sets, 0 to 15.
  Text conditions = "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt tru";
  if (name == "t") name = "tru";
  if (name == "ne" && !floating) name = "lg";
  for (u32 outcomes = 0; conditions; ++outcomes)
    if (conditions.until(" ") == name) return outcomes;
  unsupported("condition", name);
}

Instruction* decode(Text line, u32 first_word, int generation) {
  Syntax syntax(line.until(" :: "), first_word, generation);
  if (line) {
    Syntax second(line, first_word, generation);
    return decode_dual(syntax, second);
  }
  static constexpr Instruction* (*kFamilies[])(Syntax&) = {decode_control,    decode_scalar_load, decode_scalar,
                                                           decode_cross_lane, decode_lds,         decode_vector_memory,
                                                           decode_matrix,     decode_vector};
  for (auto family : kFamilies) {
    Instruction* decoded = family(syntax);
    if (!decoded) continue;
    try {
      syntax.finish();
    } catch (const Fault&) {
      delete decoded;
      throw;
    }
    return decoded;
  }
  unsupported("instruction", syntax.name);
}

}  // namespace emu
