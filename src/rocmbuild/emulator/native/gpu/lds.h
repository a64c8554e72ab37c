// A workgroup's LDS, with a record of which wave touched each byte since the last barrier.
#pragma once

#include <string.h>

#include "isa/numbers.h"

namespace emu {

// Two waves race if one changes a byte that the other reads or writes, with no barrier between.
class Lds {
 public:
  Lds(u32 size, bool finds_races);
  Lds(const Lds&) = delete;
  ~Lds() { delete[] bytes_; }

  void reset();
  void pass_barrier() { memset(writers_, kNobody, 2 * size_); }

  void read(int wave, u32 address, void* to, u32 count);
  void write(int wave, u32 address, const void* from, u32 count);
  // For an atomic, which races only with a plain write.
  u8* update(int wave, u32 address, u32 count);

 private:
  enum : u8 { kNobody = 0, kSeveral = 255 };  // otherwise a wave's index plus 1

  void check_bounds(u32 address, u32 count, const char* verb) const;
  void check_alone(u8 me, u8 other, u32 address, const char* verb, const char* other_verb) const;
  void note_read(u8 me, u32 address, u32 count);
  void note_write(u8 me, u32 address, const u8* from, u32 count);

  u32 size_;
  bool finds_races_;
  u8 *bytes_, *writers_, *readers_;
};

}  // namespace emu
