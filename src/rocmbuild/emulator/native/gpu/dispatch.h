// One launch of a kernel: its arguments, and the state in which its waves start.
#pragma once

#include "gpu/module.h"

namespace emu {

struct Extent {
  u32 x, y, z;

  u64 volume() const { return u64(x) * y * z; }
  Extent position(u64 index) const { return {u32(index % x), u32(index / x % y), u32(index / x / y)}; }
};

struct Launch {
  const Kernel& kernel;
  Extent grid, block;
  u32 dynamic_lds;
  void* const* arguments;  // a pointer to each, or null if they are `packed`
  const u8* packed = nullptr;
};

class Dispatch {
 public:
  explicit Dispatch(const Launch& launch);

  const Launch& launch;
  const u32 lds_size, scratch_size;

  // All but the wave's memory.
  void start(Wave& wave, Extent group, int index) const;

 private:
  void write_arguments();
  void write_packet();
  u64 hidden_argument(Text kind) const;
  void set_scalars(Wave& wave, Extent group) const;
  void set_vectors(Wave& wave) const;

  RuntimeMemory kernargs_, packet_;
};

// Runs the whole grid, and returns the number of wave-instructions. A Fault is reported, then thrown on.
u64 run(const Launch& launch);

}  // namespace emu
