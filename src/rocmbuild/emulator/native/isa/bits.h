// Bit operations that the scalar and the vector unit share.
#pragma once

#include "isa/numbers.h"

namespace emu {

// The searches give -1 when they find nothing.
inline u32 leading_zeros(u32 x) { return x ? __builtin_clz(x) : -1; }
inline u32 leading_zeros(u64 x) { return x ? __builtin_clzll(x) : -1; }
inline u32 trailing_zeros(u64 x) { return x ? __builtin_ctzll(x) : -1; }
inline u32 leading_signs(i32 x) { return leading_zeros(u32(x < 0 ? ~x : x)); }
inline u32 leading_signs(i64 x) { return leading_zeros(u64(x < 0 ? ~x : x)); }

inline u64 unsigned_field(u64 x, u32 start, u32 width) { return x >> start & low_bits(width); }
inline i64 signed_field(i64 x, u32 start, u32 width) { return sign_extend(x >> start, lesser(width, 64u)); }

}  // namespace emu
