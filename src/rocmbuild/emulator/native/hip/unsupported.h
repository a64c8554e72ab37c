// Stands in for the HIP functions that the emulator lacks, so that a library which merely links to one still loads.
// runtime.py lists the real runtime's exports after this file; those that are defined elsewhere override these.
#pragma once

namespace emu {

int refuse_call(const char* name, bool& warned);

}  // namespace emu

#define UNSUPPORTED(name)                                           \
  extern "C" [[gnu::weak, gnu::visibility("default")]] int name() { \
    static bool warned;                                             \
    return emu::refuse_call(#name, warned);                         \
  }
