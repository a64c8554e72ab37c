// What a load, a store or an atomic does with one lane's data, whichever memory it addresses.
#pragma once

#include "isa/syntax.h"

namespace emu {

struct Transfer {
  u32 size = 0;  // in bytes
  bool is_signed = false;
  bool half = false;  // d16: the data is one half of the register, and a load keeps the other
  bool high = false;

  // From the end of an instruction's name: `dwordx2`, `b64`, `sbyte_d16_hi`, `d16_hi_u8`.
  explicit Transfer(Text format);

  // `data` has the bytes in memory order, with zeros after fewer than four.
  void to_registers(Wave& wave, int reg, int lane, const u32* data) const {
    if (size >= 4) {
      for (u32 i = 0; i < size / 4; ++i) wave.v[reg + i][lane] = data[i];
      return;
    }
    u32 value = is_signed ? sign_extend(data[0], 8 * size) : data[0], &word = wave.v[reg][lane];
    word = !half ? value : high ? value << 16 | u16(word) : (word & 0xFFFF0000) | u16(value);
  }

  void from_registers(const Wave& wave, int reg, int lane, u32* data) const {
    data[0] = wave.v[reg][lane] >> 16 * high;
    for (u32 i = 1; i < size / 4; ++i) data[i] = wave.v[reg + i][lane];
  }
};

struct Atomic {
  u64 (*combine)(u64 old, u64 data);
  u32 size;
  bool compares = false;  // stores only if the old value equals `expected`

  // From a name such as `add_u32`, `smin_x2` or `cmpst_b64`.
  explicit Atomic(Text name);

  // Returns the old value.
  u64 apply(u8* memory, u64 data, u64 expected) const;
  u64 read(const Wave& wave, int reg, int lane) const {
    return Value{Value::Vector, size == 8, u16(reg)}.at(wave, lane);
  }
  void write(Wave& wave, int reg, int lane, u64 value) const {
    wave.v[reg][lane] = value;
    if (size == 8) wave.v[reg + 1][lane] = value >> 32;
  }
};

// Cache policies change nothing where there are no caches.
inline void take_cache_policy(Syntax& syntax) { syntax.take_any("glc slc dlc scc sc0 sc1 nt th scope"); }

}  // namespace emu
