#include "isa/text.h"

namespace emu {

int Text::find(Text part) const {
  const void* found = memmem(data, size, part.data, part.size);
  return found ? static_cast<const char*>(found) - data : -1;
}

bool Text::drop(Text prefix) {
  if (!starts(prefix)) return false;
  *this = from(prefix.size);
  return true;
}

bool Text::drop_end(Text suffix) {
  if (!ends(suffix)) return false;
  size -= suffix.size;
  return true;
}

Text Text::until(Text separator) {
  int at = find(separator);
  Text head = at < 0 ? *this : first(at);
  *this = from(at < 0 ? size : at + separator.size);
  return head;
}

long long Text::number() {
  char digits[32] = {};
  memcpy(digits, data, size < 31 ? size : 31);
  char* end;
  unsigned long long value = strtoull(digits, &end, starts("0x") || starts("-0x") ? 16 : 10);
  *this = from(end - digits);
  return value;
}

bool Text::among(Text words) const {
  if (!words.has(*this)) return false;
  while (words)
    if (words.until(" ") == *this) return true;
  return false;
}

}  // namespace emu
