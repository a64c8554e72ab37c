#include "gpu/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <map>

#include "gpu/config.h"
#include "isa/fault.h"

namespace emu {
namespace {

constexpr u64 kPage = 4096, kGap = 16 * kPage;

// Never destroyed: libraries free memory while the process exits.
std::map<u64, Allocation>& allocations() {
  static auto& table = *new std::map<u64, Allocation>;
  return table;
}

Allocation at_or_below(u64 address) {
  auto above = allocations().upper_bound(address);
  return above == allocations().begin() ? Allocation{} : (--above)->second;
}

Allocation above(u64 address) {
  auto found = allocations().upper_bound(address);
  return found == allocations().end() ? Allocation{} : found->second;
}

// The pages of an access, if the process has mapped them.
Allocation host_pages(u64 address, u64 size) {
  u64 start = address / kPage * kPage, end = (address + size + kPage - 1) / kPage * kPage;
  return msync(as<void*>(start), end - start, MS_ASYNC) ? Allocation{} : Allocation{start, end - start};
}

void describe_place(u64 address, u64 size, char* text, size_t room) {
  Allocation lower = at_or_below(address), upper = above(address);
  u64 past = lower.size ? address + size - lower.start - lower.size : ~u64{0};
  u64 before = upper.size ? upper.start - address : ~u64{0};
  if (u32(address >> 32) == kPoison || u32(address) == kPoison)
    snprintf(text, room, "an address made from a register or memory that was never written");
  else if (address < kGap) snprintf(text, room, "through a null pointer");
  else if (past <= before && past < kGap)
    snprintf(text, room, "ending %lu bytes past the end of an allocation of %lu bytes", past, lower.size);
  else if (before < kGap)
    snprintf(text, room, "%lu bytes before the start of an allocation of %lu bytes", before, upper.size);
  else snprintf(text, room, "far from any allocation (host memory needs hipHostRegister, or --allow-host-memory)");
}

}  // namespace

void poison(void* start, u64 size) {
  static_assert(u16(kPoison) == kPoison >> 16);
  u16* halves = static_cast<u16*>(start);
  for (u64 i = 0; i < size / 2; ++i) halves[i] = u16(kPoison);
  if (size % 2) static_cast<u8*>(start)[size - 1] = u8(kPoison);
}

u8* allocate(u64 size, Owner owner) {
  if (size >> 46) return nullptr;
  void* mapping = mmap(nullptr, size + 2 * kGap, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  u8* start = static_cast<u8*>(mapping) + kGap;
  if (owner != Owner::Runtime) poison(start, size);
  allocations()[as<u64>(start)] = {as<u64>(start), size, owner};
  return start;
}

void release(void* start) {
  munmap(static_cast<u8*>(start) - kGap, allocations()[as<u64>(start)].size + 2 * kGap);
  disown(as<u64>(start));
}

bool adopt(u64 start, u64 size) {
  Allocation last = at_or_below(start + size - 1);
  if (last.start + last.size > start) return false;
  allocations()[start] = {start, size, Owner::Registered};
  return true;
}

void disown(u64 start) { allocations().erase(start); }

Allocation allocation_at(u64 address) {
  Allocation found = at_or_below(address);
  return found.holds(address, 1) ? found : Allocation{};
}

Allocation allocation_for(u64 address, u64 size, const char* verb, int lane) {
  Allocation lower = at_or_below(address);
  if (lower.holds(address, size)) return lower;
  if (config().allow_host_memory) {
    // The gaps around the runtime's own allocations stay out of bounds.
    auto guards = [=](Allocation near) {
      return near.size && near.owner != Owner::Registered && address + kGap - near.start < near.size + 2 * kGap;
    };
    Allocation pages = guards(lower) || guards(above(address)) ? Allocation{} : host_pages(address, size);
    if (pages.size) return pages;
  }
  char who[24] = "the wave", place[128];
  if (lane >= 0) snprintf(who, sizeof who, "lane %d", lane);
  describe_place(address, size, place, sizeof place);
  fail(Fault::Address, "access outside an allocation: %s %s %lu bytes at %#lx, %s", who, verb, size, address, place);
}

RuntimeMemory::RuntimeMemory(u64 size) : data(allocate(greater<u64>(size, 1), Owner::Runtime)) {
  if (!data) fail(Fault::Other, "the host is out of memory");
}

}  // namespace emu
