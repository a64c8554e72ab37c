// What `rocmbuild emulate` was asked for. It arrives in the environment; see session.py.
#pragma once

#include "isa/numbers.h"

namespace emu {

struct Config {
  const char* target;   // with its features, as gcnArchName has it
  const char* session;  // a folder with the script `load`, in which faults are recorded
  const char* modules;  // the folder of code objects that have been prepared already
  int generation, wave_size, compute_units;
  u32 lds_size;
  u64 seed, instruction_limit;
  bool allow_races, allow_host_memory;
};

const Config& config();

}  // namespace emu
