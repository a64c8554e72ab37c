// How a launch is stopped.
#pragma once

namespace emu {

struct Fault {
  enum Kind { Instruction, Address, Trap, Other } kind;
  char message[512];
  bool reported = false;
};

[[noreturn, gnu::format(printf, 2, 3)]] void fail(Fault::Kind kind, const char* format, ...);

}  // namespace emu
