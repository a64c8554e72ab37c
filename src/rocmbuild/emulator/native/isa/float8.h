// The 8-bit floats. gfx942 has the FNUZ encodings, and later processors have those of the Open Compute Project.
#pragma once

#include "isa/numbers.h"

namespace emu {

enum class Float8 { E4M3, E5M2 };  // `fp8` and `bf8` in instruction names

f32 widen(Float8 format, u8 bits);
// Rounds to nearest even. What is too large becomes infinity if the format has one, and NaN if not.
u8 narrow(Float8 format, f32 x);

}  // namespace emu
