// A code object in memory, with its disassembly. loader.py writes the file that it is read from.
#pragma once

#include <vector>

#include "gpu/memory.h"
#include "isa/instruction.h"

namespace emu {

class Module;

// The 64 bytes of a kernel's `.kd` symbol.
struct Descriptor {
  u32 lds_size, scratch_size, kernarg_size, reserved0;
  i64 entry_offset;
  u32 reserved1[5], rsrc3, rsrc1, rsrc2;
  u16 properties, preload;
  u32 reserved2;
};
static_assert(sizeof(Descriptor) == 64);

struct Argument {
  Text kind;
  u32 offset, size;
};

struct Kernel {
  Module* module;
  Text name;  // mangled
  const Descriptor* descriptor;
  u32 max_threads, vgprs, agprs;
  bool dynamic_stack;
  std::vector<Argument> arguments;

  int wave_size() const { return descriptor->properties >> 10 & 1 ? 32 : 64; }
};

struct Variable {
  Text name;
  u8* address;
  u64 size;
};

struct Line {
  u32 offset, size, first_word;
  Text text, source;               // `source` is a file and a line number, if the code has debug information
  Instruction* decoded = nullptr;  // on first use, so that code which never runs may hold anything
};

class Module {
 public:
  // `binary` is a bundle or a bare code object, whose size is found from its headers.
  explicit Module(const void* binary);
  Module(const Module&) = delete;
  ~Module();

  // Why there is no code for the target; empty if there is.
  Text absence;

  const Kernel* kernel(Text name) const;
  const Variable* variable(Text name) const;

  Line& line_at(u64 address) {
    u64 slot = (address - code_start_) / 4;
    if (address % 4 || slot >= slots_.size() || !slots_[slot])
      fail(Fault::Address, "jump to %#lx, where no instruction is", address);
    return *slots_[slot];
  }

 private:
  void read_record(Text record, Text& source);

  std::vector<char> file_;  // all Texts point into it
  RuntimeMemory* image_ = nullptr;
  std::vector<Kernel> kernels_;
  std::vector<Variable> variables_;
  std::vector<Line> lines_;
  std::vector<Line*> slots_;  // one for each four bytes of code
  u64 code_start_ = 0;
};

}  // namespace emu
