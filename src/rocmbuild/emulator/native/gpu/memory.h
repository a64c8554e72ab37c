// The allocations that a kernel may touch. Device addresses are host addresses.
#pragma once

#include "isa/numbers.h"

namespace emu {

enum class Owner : u8 { Device, Managed, Pinned, Registered, Runtime };

struct Allocation {
  u64 start = 0, size = 0;
  Owner owner = Owner::Runtime;

  bool holds(u64 address, u64 count) const { return address - start < size && count <= size - (address - start); }
};

// Poisoned, and with a gap on each side so that an overrun does not land in a neighbour. Null if memory is short.
u8* allocate(u64 size, Owner owner);
void release(void* start);

// For memory that belongs to the program. False if it overlaps an allocation.
bool adopt(u64 start, u64 size);
void disown(u64 start);

// The allocation that holds the address, or an empty one.
Allocation allocation_at(u64 address);
// The allocation that holds all of an access by a kernel. Fails if there is none. `lane` is -1 for the scalar unit.
Allocation allocation_for(u64 address, u64 size, const char* verb, int lane);

void poison(void* start, u64 size);

// Memory that the runtime itself hands to kernels.
class RuntimeMemory {
 public:
  explicit RuntimeMemory(u64 size);  // zeroed
  RuntimeMemory(const RuntimeMemory&) = delete;
  ~RuntimeMemory() { release(data); }

  u8* const data;
  u64 address() const { return as<u64>(data); }
};

}  // namespace emu
