// The host's side of the channel through which device code prints, for printf and for a failed assert.
#pragma once

#include "isa/numbers.h"

namespace emu {

// The address of an idle channel, for one launch.
u64 fresh_hostcall_buffer();
// Answers a waiting call, if there is one. A wave sleeps while it waits.
void serve_hostcalls();

}  // namespace emu
