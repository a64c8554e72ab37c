// Tells the user about a fault, and records it so that `rocmbuild emulate` fails even if the program carries on.
#pragma once

namespace emu {

void report_fault(const char* text);

}  // namespace emu
