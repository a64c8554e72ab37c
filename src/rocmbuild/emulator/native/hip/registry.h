// Finds the device code behind the host's address for a kernel.
#pragma once

#include "gpu/module.h"

namespace emu {

// Null if the address is unknown, or if its library has no code for the target.
const Kernel* registered_kernel(const void* host_function);

}  // namespace emu
