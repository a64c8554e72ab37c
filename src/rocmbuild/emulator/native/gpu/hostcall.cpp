// The layouts are those of the device libraries' hostcall_impl.cl and services.cl.
#include "gpu/hostcall.h"

#include <stdio.h>

#include <vector>

#include "gpu/memory.h"
#include "isa/fault.h"
#include "isa/text.h"
#include "isa/wave.h"

namespace emu {
namespace {

constexpr int kPackets = 64;  // one for each wave of a workgroup is enough; packet 0 stands for none
constexpr u32 kPrintService = 2, kReady = 1;

struct Header {
  u64 next, lanes;
  u32 service, control;
};

struct Channel {
  Header* headers;
  u64 (*payloads)[kMaxLanes][8];
  u64* doorbell;
  u64 free_stack, ready_stack, index_mask;

  u64 signal[8];  // with no mailbox, so the device raises no interrupt
  Header header_store[kPackets];
  u64 payload_store[kPackets][kMaxLanes][8];
};

Channel* channel;
std::vector<std::vector<u64>>* messages;  // those that have not ended yet, by their number

// Removes a string, which is padded to whole words.
const char* take_string(const u64*& words) {
  const char* string = reinterpret_cast<const char*>(words);
  words += strlen(string) / 8 + 1;
  return string;
}

// `specifier` runs from the % to the conversion letter. Every argument is one word, or a string.
int print_argument(FILE* stream, Text specifier, const u64*& words, const u64* end) {
  char format[96];
  int size = 0;
  for (int i = 0; i < specifier.size && size < 80; ++i) {
    if (specifier.data[i] != '*') format[size++] = specifier.data[i];
    else if (words < end) size += snprintf(format + size, 16, "%d", int(*words++));
  }
  format[size] = 0;
  char letter = specifier.data[specifier.size - 1];
  if (words >= end || letter == 'n') return 0;
  if (letter == 's') return fprintf(stream, format, take_string(words));
  return strchr("fFeEgGaA", letter) ? fprintf(stream, format, as<f64>(*words++)) : fprintf(stream, format, *words++);
}

// A message is a word that chooses the stream, the format, and the arguments.
int print(std::vector<u64>& message) {
  u64 size = message.size();
  message.resize(size + 2);  // ends a string that lacks its end
  const u64 *words = message.data(), *end = words + size;
  FILE* stream = *words++ & 1 ? stderr : stdout;
  int printed = 0;
  for (const char* format = take_string(words); *format;) {
    int length = *format == '%' ? 2 + strcspn(format + 1, "diouxXfFeEgGaAcspn%") : strcspn(format, "%");
    if (!format[length - 1]) break;
    if (*format != '%') printed += fwrite(format, 1, length, stream);
    else if (format[length - 1] == '%') printed += fwrite("%", 1, 1, stream);
    else printed += print_argument(stream, {format, length}, words, end);
    format += length;
  }
  fflush(stream);
  return printed;
}

// The first word has flags for the first and the last part, the number of words in this part, and the message's number.
void receive(u64* payload) {
  if (payload[0] & 1) {
    payload[0] = (payload[0] & 0xFE) | messages->size() << 8;
    messages->emplace_back();
  }
  if (payload[0] >> 8 >= messages->size()) fail(Fault::Other, "the kernel continues a message that it has not begun");
  std::vector<u64>& message = (*messages)[payload[0] >> 8];
  for (u64 i = 0; i < (payload[0] >> 5 & 7); ++i) message.push_back(payload[1 + i]);
  if (payload[0] & 2) payload[0] = print(message), message = {};
}

}  // namespace

u64 fresh_hostcall_buffer() {
  if (!channel) {
    channel = as<Channel*>((new RuntimeMemory(sizeof(Channel)))->data);
    messages = new std::vector<std::vector<u64>>;
  }
  messages->clear();
  channel->headers = channel->header_store;
  channel->payloads = channel->payload_store;
  channel->doorbell = channel->signal;
  for (u64 i = 1; i < kPackets; ++i) channel->headers[i] = {i - 1, 0, 0, 0};
  channel->free_stack = channel->index_mask = kPackets - 1;
  channel->ready_stack = 0;
  return as<u64>(channel);
}

void serve_hostcalls() {
  while (channel && channel->ready_stack) {
    u64 packet = channel->ready_stack % kPackets;
    Header& header = channel->header_store[packet];
    channel->ready_stack = header.next;
    if (header.service != kPrintService) fail(Fault::Instruction, "the emulator serves no host call but printf");
    for (int lane : Each{header.lanes}) receive(channel->payload_store[packet][lane]);
    header.control &= ~kReady;
  }
}

}  // namespace emu
