// A view of characters. <string_view> would double the compile time of most files here.
#pragma once

#include <stdlib.h>
#include <string.h>

namespace emu {

struct Text {
  const char* data = "";
  int size = 0;

  constexpr Text() = default;
  constexpr Text(const char* start, int count) : data(start), size(count) {}
  constexpr Text(const char* string) : data(string), size(__builtin_strlen(string)) {}

  bool operator==(Text other) const { return size == other.size && !memcmp(data, other.data, size); }
  explicit operator bool() const { return size; }
  Text first(int count) const { return {data, count}; }
  Text from(int start) const { return {data + start, size - start}; }
  bool starts(Text prefix) const { return size >= prefix.size && first(prefix.size) == prefix; }
  bool ends(Text suffix) const { return size >= suffix.size && from(size - suffix.size) == suffix; }
  bool has(Text part) const { return find(part) >= 0; }

  int find(Text part) const;
  // These remove what they match, and say whether they did.
  bool drop(Text prefix);
  bool drop_end(Text suffix);
  // Removes and returns all before the separator, which goes too; with no separator, everything.
  Text until(Text separator);
  // Removes and returns a leading decimal or 0x number.
  long long number();
  // Whether this is one of the space-separated words.
  bool among(Text words) const;
};

}  // namespace emu
