#include "gpu/lds.h"

#include <stdio.h>

#include "gpu/memory.h"
#include "isa/fault.h"

namespace emu {
namespace {

u32 word_at(const u8* bytes) {
  u32 word;
  memcpy(&word, bytes, 4);
  return word;
}

void set_word(u8* bytes, u32 word) { memcpy(bytes, &word, 4); }

constexpr u32 four_times(u8 byte) { return byte * 0x01010101u; }

}  // namespace

Lds::Lds(u32 size, bool finds_races)
    : size_(size),
      finds_races_(finds_races),
      bytes_(new u8[3 * size]),
      writers_(bytes_ + size),
      readers_(writers_ + size) {}

void Lds::reset() {
  poison(bytes_, size_);
  pass_barrier();
}

void Lds::check_bounds(u32 address, u32 count, const char* verb) const {
  if (u64(address) + count > size_)
    fail(Fault::Address, "access outside LDS: a lane %s %u bytes at offset %d, and the workgroup has %u bytes", verb,
         count, address, size_);
}

void Lds::check_alone(u8 me, u8 other, u32 address, const char* verb, const char* other_verb) const {
  if (other == kNobody || other == me) return;
  char who[16] = "another wave";
  if (other != kSeveral) snprintf(who, sizeof who, "wave %d", other - 1);
  fail(Fault::Other, "missing barrier: wave %d %s LDS offset %u, which %s %s since the last barrier", me - 1, verb,
       address, who, other_verb);
}

[[gnu::noinline]] void Lds::note_read(u8 me, u32 address, u32 count) {
  for (u32 at = address; at < address + count; ++at) {
    check_alone(me, writers_[at], at, "reads", "wrote");
    readers_[at] = readers_[at] == kNobody || readers_[at] == me ? me : u8(kSeveral);
  }
}

// Storing the value that is there already gives the same result in any order, so it is no race.
[[gnu::noinline]] void Lds::note_write(u8 me, u32 address, const u8* from, u32 count) {
  bool changes = memcmp(bytes_ + address, from, count);
  for (u32 at = address; at < address + count; ++at) {
    if (changes) {
      check_alone(me, writers_[at], at, "writes", "wrote");
      check_alone(me, readers_[at], at, "writes", "read");
    }
    if (changes || writers_[at] != me) writers_[at] = changes ? me : u8(kNobody);
  }
}

// Both loops settle the usual cases four bytes at a time.
void Lds::read(int wave, u32 address, void* to, u32 count) {
  check_bounds(address, count, "reads");
  u8* out = static_cast<u8*>(to);
  u8 me = wave + 1;
  if (count < 4) {
    if (finds_races_) note_read(me, address, count);
    out[0] = bytes_[address], out[count - 1] = bytes_[address + count - 1];
    return;
  }
  for (u32 at = address, mine = four_times(me); at < address + count; at += 4, out += 4) {
    set_word(out, word_at(bytes_ + at));
    if (!finds_races_) continue;
    u32 writers = word_at(writers_ + at), readers = word_at(readers_ + at);
    if ((writers && writers != mine) || readers != four_times(readers)) note_read(me, at, 4);
    else set_word(readers_ + at, !readers || readers == mine ? mine : four_times(kSeveral));
  }
}

void Lds::write(int wave, u32 address, const void* from, u32 count) {
  check_bounds(address, count, "writes");
  const u8* in = static_cast<const u8*>(from);
  u8 me = wave + 1;
  if (count < 4) {
    if (finds_races_) note_write(me, address, in, count);
    bytes_[address] = in[0], bytes_[address + count - 1] = in[count - 1];
    return;
  }
  for (u32 at = address, mine = four_times(me); at < address + count; at += 4, in += 4) {
    u32 writers = word_at(writers_ + at), readers = word_at(readers_ + at);
    bool alone = (!writers || writers == mine) && (!readers || readers == mine);
    if (alone && word_at(bytes_ + at) != word_at(in)) set_word(writers_ + at, mine);
    else if (finds_races_) note_write(me, at, in, 4);
    set_word(bytes_ + at, word_at(in));
  }
}

u8* Lds::update(int wave, u32 address, u32 count) {
  check_bounds(address, count, "updates");
  for (u32 at = address; finds_races_ && at < address + count; ++at)
    check_alone(wave + 1, writers_[at], at, "updates", "wrote");
  return bytes_ + address;
}

}  // namespace emu
