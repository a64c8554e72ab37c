#include "gpu/module.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

#include "gpu/config.h"

namespace emu {
namespace {

template <class T>
T field(const u8* bytes, u64 offset) {
  T value;
  memcpy(&value, bytes + offset, sizeof value);
  return value;
}

// The runtime is given only an address.
u64 size_of(const u8* binary) {
  if (!memcmp(binary, "\177ELF", 4)) return field<u64>(binary, 40) + 64 * field<u16>(binary, 60);
  if (!memcmp(binary, "CCOB", 4) && field<u16>(binary, 4) > 1)
    return field<u16>(binary, 4) == 2 ? field<u32>(binary, 8) : field<u64>(binary, 8);
  if (memcmp(binary, "__CLANG_OFFLOAD_BUNDLE__", 24)) return 0;
  u64 index = 32, end = 0;
  for (u64 entries = field<u64>(binary, 24); entries--; index += 24 + field<u64>(binary, index + 16))
    end = greater(end, field<u64>(binary, index) + field<u64>(binary, index + 8));
  return greater(index, end);
}

u64 hash_of(const u8* bytes, u64 size) {
  u64 hash = 0xCBF29CE484222325;  // FNV-1a
  for (u64 i = 0; i < size; ++i) hash = (hash ^ bytes[i]) * 0x100000001B3;
  return hash;
}

void run_loader(const u8* binary, u64 size, const char* output) {
  char script[PATH_MAX], input[PATH_MAX];
  snprintf(script, sizeof script, "%s/load", config().session);
  snprintf(input, sizeof input, "%s/binary.%d", config().session, getpid());
  FILE* file = fopen(input, "we");
  bool written = file && fwrite(binary, size, 1, file) == 1;
  if ((file && fclose(file)) || !written) fail(Fault::Other, "cannot write %s: %s", input, strerror(errno));
  const char* command[] = {"/bin/sh", script, input, output, nullptr};
  pid_t child;
  if (!posix_spawn(&child, command[0], nullptr, nullptr, const_cast<char**>(command), environ))
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  unlink(input);
}

std::vector<char> prepared(const u8* binary, u64 size) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%016lx-%lx", config().modules, hash_of(binary, size), size);
  // The new time stamp keeps the file from being cleared out as unused.
  if (utime(path, nullptr)) run_loader(binary, size, path);
  FILE* file = fopen(path, "re");
  if (!file) fail(Fault::Other, "the device code could not be prepared for the emulator");
  fseek(file, 0, SEEK_END);
  std::vector<char> content(ftell(file));
  rewind(file);
  content.resize(fread(content.data(), 1, content.size(), file));
  fclose(file);
  return content;
}

u64 next_number(Text& record) { return record.until(" ").number(); }

}  // namespace

Module::Module(const void* binary) {
  const u8* bytes = static_cast<const u8*>(binary);
  u64 size = size_of(bytes);
  if (!size) {
    absence = "the device code is neither a bundle nor a code object";
    return;
  }
  file_ = prepared(bytes, size);
  Text rest(file_.data(), file_.size()), header = rest.until("\n");
  if (header.drop("absent ")) {
    absence = header;
    return;
  }
  header.drop("image ");
  u64 stored = next_number(header);
  image_ = new RuntimeMemory(next_number(header));
  memcpy(image_->data, rest.data, stored);
  Text source;
  for (rest = rest.from(stored); rest;) read_record(rest.until("\n"), source);
  if (lines_.empty()) return;
  code_start_ = image_->address() + lines_.front().offset;
  slots_.resize((lines_.back().offset - lines_.front().offset) / 4 + 1);
  for (Line& line : lines_) slots_[(line.offset - lines_.front().offset) / 4] = &line;
}

Module::~Module() {
  for (Line& line : lines_) delete line.decoded;
  delete image_;
}

// The members of a braced list are evaluated in order.
void Module::read_record(Text record, Text& source) {
  auto number = [&] { return u32(next_number(record)); };
  Text kind = record.until(" ");
  if (kind == "code") {
    lines_.push_back({number(), number(), number(), record, source});
  } else if (kind == "source") {
    source = record;
  } else if (kind == "argument") {
    kernels_.back().arguments.push_back({record.until(" "), number(), number()});
  } else if (kind == "kernel") {
    kernels_.push_back({this,
                        record.until(" "),
                        as<const Descriptor*>(image_->data + number()),
                        number(),
                        number(),
                        number(),
                        bool(number()),
                        {}});
  } else if (kind == "variable") {
    variables_.push_back({record.until(" "), image_->data + number(), next_number(record)});
  } else if (kind == "pointer") {
    u8* place = image_->data + number();
    u64 target = image_->address() + next_number(record);
    memcpy(place, &target, sizeof target);
  }
}

const Kernel* Module::kernel(Text name) const {
  for (const Kernel& kernel : kernels_)
    if (kernel.name == name) return &kernel;
  return nullptr;
}

const Variable* Module::variable(Text name) const {
  for (const Variable& variable : variables_)
    if (variable.name == name) return &variable;
  return nullptr;
}

}  // namespace emu
