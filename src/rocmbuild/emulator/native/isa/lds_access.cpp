// The ds_ instructions that read, write and update LDS.
#include <stdio.h>

#include "gpu/lds.h"
#include "isa/instruction.h"
#include "isa/transfer.h"

namespace emu {
namespace {

// The `2addr` forms move two elements, at offsets counted in elements or in 64s of them.
struct Layout {
  Transfer transfer;
  int elements;
  u32 offsets[2];
};

Layout take_layout(Syntax& syntax, Text format) {
  bool spread = format.drop("2st64_") || format.drop("_2addr_stride64_");
  bool two = spread || format.drop("2_") || format.drop("_2addr_");
  format.drop("_");
  Transfer transfer(format);
  if (!two) return {transfer, 1, {u32(syntax.take_number("offset"))}};
  u32 unit = transfer.size * (spread ? 64 : 1);
  return {transfer, 2, {unit * u32(syntax.take_number("offset0")), unit * u32(syntax.take_number("offset1"))}};
}

Instruction* decode_read(Syntax& syntax, Layout layout) {
  syntax.expect(2);
  return instruction([layout, result = syntax[0].vector(), base = syntax[1].vector()](Wave& wave) {
    const Transfer& transfer = layout.transfer;
    for (int lane : Each{wave.exec()}) {
      u32 address = wave.v[base][lane];
      for (int i = 0; i < layout.elements; ++i) {
        u32 data[4] = {};
        wave.lds->read(wave.index, address + layout.offsets[i], data, transfer.size);
        transfer.to_registers(wave, result + i * transfer.size / 4, lane, data);
      }
    }
  });
}

Instruction* decode_write(Syntax& syntax, Layout layout) {
  syntax.expect(1 + layout.elements);
  int first = syntax[1].vector(), second = syntax[layout.elements].vector();
  return instruction([=, base = syntax[0].vector()](Wave& wave) {
    for (int i = 0; i < layout.elements; ++i)
      for (int lane : Each{wave.exec()}) {
        u32 data[4];
        layout.transfer.from_registers(wave, i ? second : first, lane, data);
        wave.lds->write(wave.index, wave.v[base][lane] + layout.offsets[i], data, layout.transfer.size);
      }
  });
}

// gfx950: every lane reads four 16-bit values, and each row of 16 lanes takes them as a 4 x 16 matrix by columns.
Instruction* decode_transposing_read(Syntax& syntax) {
  u32 offset = syntax.take_number("offset");
  return instruction([=, result = syntax[0].vector(), base = syntax[1].vector()](Wave& wave) {
    if (wave.exec() != wave.all_lanes()) fail(Fault::Other, "a transposing read needs every lane active");
    u16 rows[4][4][16];
    for (int lane = 0; lane < 64; ++lane)
      wave.lds->read(wave.index, wave.v[base][lane] + offset, &rows[lane / 16][lane / 4 % 4][lane % 4 * 4], 8);
    for (int lane = 0; lane < 64; ++lane)
      for (int i = 0; i < 2; ++i)
        wave.v[result + i][lane] = rows[lane / 16][2 * i][lane % 16] | rows[lane / 16][2 * i + 1][lane % 16] << 16;
  });
}

Instruction* decode_atomic(Syntax& syntax, Text name) {
  bool returns = name.has("_rtn");
  Text verb = name.until("_rtn");
  char plain[48];
  snprintf(plain, sizeof plain, "%.*s%.*s", verb.size, verb.data, name.size, name.data);
  Atomic atomic(plain);
  syntax.expect(returns + 2 + atomic.compares);
  int result = syntax[0].vector(), base = syntax[returns].vector();
  int first = syntax[returns + 1].vector(), last = syntax[syntax.count - 1].vector();
  // gfx11 renamed ds_cmpst to ds_cmpstore, and exchanged its two values.
  bool data_first = verb.starts("cmpstore");
  int data = data_first ? first : last, expected = data_first ? last : first;
  return instruction([=, offset = u32(syntax.take_number("offset"))](Wave& wave) {
    for (int lane : Each{wave.exec()}) {
      u8* memory = wave.lds->update(wave.index, wave.v[base][lane] + offset, atomic.size);
      u64 old = atomic.apply(memory, atomic.read(wave, data, lane), atomic.read(wave, expected, lane));
      if (returns) atomic.write(wave, result, lane, old);
    }
  });
}

}  // namespace

Instruction* decode_lds(Syntax& syntax) {
  Text name = syntax.name;
  if (!name.drop("ds_")) return nullptr;
  if (name == "read_b64_tr_b16") return decode_transposing_read(syntax);
  if (name.drop("read") || name.drop("load")) return decode_read(syntax, take_layout(syntax, name));
  if (!name.has("xchg") && (name.drop("write") || name.drop("store")))
    return decode_write(syntax, take_layout(syntax, name));
  return decode_atomic(syntax, name);
}

}  // namespace emu
