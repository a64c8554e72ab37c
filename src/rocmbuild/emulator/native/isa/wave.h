// The registers of one wave.
#pragma once

#include "isa/numbers.h"

namespace emu {

class Lds;

constexpr int kMaxLanes = 64;
using Lanes = u32[kMaxLanes];

// Named scalar registers follow s0 to s105 in one array, and accumulation registers follow v0 to v255 in another.
enum : int { kVcc = 106, kTtmp = 108, kM0 = 124, kExec = 126, kFlatScratch = 128, kNull = 130, kScalars = 132 };
enum : int { kAgpr = 256, kVectors = 512 };

// Flat addresses with these upper halves mean LDS and scratch. No host pointer is that large.
constexpr u32 kSharedAperture = 0x10000000, kPrivateAperture = 0x20000000;

struct Wave {
  enum State { Running, Sleeping, AtBarrier, Ended };

  alignas(64) Lanes v[kVectors];
  u32 s[kScalars];
  bool scc;
  u32 mode;        // the MODE hardware register
  u32 indexed;     // which operands s_set_gpr_idx_on has made relative to M0
  bool signalled;  // between s_barrier_signal and s_barrier_wait
  u64 pc;          // of the next instruction
  State state;
  int size;   // 32 or 64 lanes
  int index;  // within the workgroup
  u64 clock;  // instructions run so far
  Lds* lds;
  u8* scratch;  // scratch_size bytes for each lane
  u32 scratch_size;

  u64 pair(int reg) const { return s[reg] | u64(s[reg + 1]) << 32; }
  void set_pair(int reg, u64 value) { s[reg] = value, s[reg + 1] = value >> 32; }

  // A lane mask fills one scalar register or two, according to the wave size.
  u64 mask(int reg) const { return size == 32 ? s[reg] : pair(reg); }
  void set_mask(int reg, u64 value) { size == 32 ? void(s[reg] = value) : set_pair(reg, value); }
  u64 exec() const { return mask(kExec); }
  u64 all_lanes() const { return low_bits(size); }

  bool flushes_f32() const { return (mode >> 4 & 3) != 3; }
};

// `for (int lane : Each{mask})` visits the lanes whose bits are set.
struct Each {
  u64 mask;

  Each begin() const { return *this; }
  Each end() const { return {0}; }
  bool operator!=(Each other) const { return mask != other.mask; }
  int operator*() const { return __builtin_ctzll(mask); }
  void operator++() { mask &= mask - 1; }
};

}  // namespace emu
