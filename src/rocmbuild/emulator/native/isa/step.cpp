// Runs vector steps: gathers the sources, applies the operation, and writes the active lanes.
#include "isa/step.h"

namespace emu {
namespace {

// The wave size is a template parameter throughout, so that every loop becomes a few host vector instructions.
#define EACH_LANE for (int lane = 0; lane < Size; ++lane)

struct Buffer {
  alignas(64) Lanes low, high;
};

template <int Size>
void expand_mask(u64 mask, u32* __restrict lanes) {
  for (int first = 0; first < Size; first += 32)
    for (int i = 0; i < 32; ++i) lanes[first + i] = u32(mask >> first) >> i & 1;
}

template <int Size>
u64 gather_mask(const u32* lanes) {
  u64 mask = 0;
  for (int first = 0; first < Size; first += 32) {
    u32 part = 0;
    for (int i = 0; i < 32; ++i) part |= lanes[first + i] << i;
    mask |= u64(part) << first;
  }
  return mask;
}

template <int Size>
[[gnu::always_inline]] inline Input read(const Wave& wave, const Source& source, Buffer& buffer) {
  const Value& value = source.value;
  if (value.kind == Value::Vector) return {wave.v[value.reg], wave.v[value.reg + value.wide]};
  if (source.type == Type::Bit) {
    expand_mask<Size>(value.kind == Value::Scalar ? wave.mask(value.reg) : value.bits, buffer.low);
  } else {
    u64 bits = value.uniform(wave);
    EACH_LANE buffer.low[lane] = bits;
    if (is_wide(source.type)) EACH_LANE buffer.high[lane] = bits >> 32;
  }
  return {buffer.low, buffer.high};
}

// Also removes from `writes` the lanes that the primitive leaves alone.
template <int Size>
[[gnu::noinline]] Input move_across(const Dpp& dpp, const Wave& wave, Input input, bool wide, Buffer& buffer,
                                    u64& writes) {
  u64 readable = dpp.fetch_inactive ? wave.all_lanes() : wave.exec(), found = 0;
  EACH_LANE {
    int from = dpp.source[lane];
    bool valid = from >= 0 && readable >> from & 1;
    buffer.low[lane] = valid ? input.low[from] : 0;
    if (wide) buffer.high[lane] = valid ? input.high[from] : 0;
    found |= u64(valid) << lane;
  }
  writes &= dpp.zero_fill ? dpp.enabled : dpp.enabled & found;
  return {buffer.low, buffer.high};
}

template <int Size>
[[gnu::noinline]] Input modify(const Source& source, Input input, bool flushes, Buffer& buffer) {
  u32 clear = source.clear, flip = source.flip;
  bool wide = is_wide(source.type);
  u32* x = wide ? buffer.high : buffer.low;
  memmove(x, wide ? input.high : input.low, 4 * Size);
  if (!source.field.whole()) {
    int up = 32 - source.field.shift - source.field.width, down = 32 - source.field.width;
    if (source.sign_extends) EACH_LANE x[lane] = i32(x[lane] << up) >> down;
    else EACH_LANE x[lane] = x[lane] << up >> down;
  }
  if (source.widens) EACH_LANE x[lane] = as<u32>(f32(as<Half>(u16(x[lane]))));
  if (source.halves != 0b10) {
    int low = 16 * (source.halves & 1), high = 16 * (source.halves >> 1);
    EACH_LANE x[lane] = u16(x[lane] >> low) | x[lane] >> high << 16;
  }
  EACH_LANE x[lane] = (x[lane] & ~clear) ^ flip;
  if (flushes) EACH_LANE x[lane] = as<u32>(flush(as<f32>(x[lane])));
  return wide ? Input{input.low, x} : Input{x, nullptr};
}

// The output modifiers. Clamping turns a NaN into zero.
[[gnu::noinline]] void adjust(const Step& step, int size, bool flushes, Output& output) {
  auto adjusted = [&](f64 x) { return x *= step.scale, !step.clamps ? x : x > 0 ? lesser(x, 1.0) : 0; };
  for (int lane = 0; lane < size; ++lane) {
    u32& low = output.low[lane];
    if (step.operation->result == Type::F16) {
      low = Half(adjusted(as<Half>(u16(low)))).bits;
    } else if (step.operation->result == Type::F32) {
      f32 x = adjusted(as<f32>(low));
      low = as<u32>(flushes ? flush(x) : x);
    } else {
      u64 bits = as<u64>(adjusted(as<f64>(low | u64(output.high[lane]) << 32)));
      low = bits, output.high[lane] = bits >> 32;
    }
  }
}

// Returns the lanes to write.
template <int Size>
u64 compute(const Step& step, const Wave& wave, Output& output) {
  const Operation& operation = *step.operation;
  Buffer buffers[kMaxSources], moved;
  Input inputs[kMaxSources];
  u64 writes = wave.exec();
  bool flushes = wave.flushes_f32();
  for (int i = 0; i < operation.arity; ++i) {
    const Source& source = step.sources[i];
    inputs[i] = read<Size>(wave, source, buffers[i]);
    if (i == 0 && step.dpp.present)
      inputs[0] = move_across<Size>(step.dpp, wave, inputs[0], source.value.wide, moved, writes);
    bool flushed = flushes && source.type == Type::F32;
    if (flushed || source.modified()) inputs[i] = modify<Size>(source, inputs[i], flushed, buffers[i]);
  }
  for (int first = 0; first < Size; first += kBatch) operation.apply(inputs, &output, first);
  if (step.clamps || step.scale != 1 || (flushes && operation.result == Type::F32)) adjust(step, Size, flushes, output);
  return writes;
}

template <int Size>
void write(u32* __restrict to, const u32* __restrict from, u64 writes) {
  if (writes == low_bits(Size)) return void(memcpy(to, from, 4 * Size));
  for (int first = 0; first < Size; first += 32)
    for (int i = 0; i < 32; ++i) {
      u32 active = -(u32(writes >> first) >> i & 1);
      to[first + i] = (from[first + i] & active) | (to[first + i] & ~active);
    }
}

template <int Size>
[[gnu::noinline]] void place_field(const Step& step, const u32* __restrict old, u32* __restrict x) {
  int up = 32 - step.field.width, down = up - step.field.shift;
  u32 kept = step.rest == Step::Kept ? ~u32(low_bits(step.field.width) << step.field.shift) : 0;
  if (step.rest == Step::Signs) EACH_LANE x[lane] = i32(x[lane] << up) >> down;
  else EACH_LANE x[lane] = x[lane] << up >> down | (old[lane] & kept);
}

template <int Size>
void commit(const Step& step, Wave& wave, Output& output, u64 writes) {
  if (step.uniform) {
    if (step.result < 0) wave.scc = output.flag[0];
    else wave.s[step.result] = output.low[0];
    return;
  }
  if (step.result >= 0) {
    if (!step.field.whole()) place_field<Size>(step, wave.v[step.result], output.low);
    write<Size>(wave.v[step.result], output.low, writes);
    if (is_wide(step.operation->result)) write<Size>(wave.v[step.result + 1], output.high, writes);
  }
  if (!step.operation->flagged) return;
  u64 mask = gather_mask<Size>(output.flag) & writes;
  if (step.flag >= 0) wave.set_mask(step.flag, mask);
  if (step.sets_exec) wave.set_mask(kExec, mask);
}

template <int Size>
void run(const Step& step, Wave& wave) {
  Output output;
  commit<Size>(step, wave, output, compute<Size>(step, wave, output));
}

template <int Size>
void run(const Step& first, const Step& second, Wave& wave) {
  Output outputs[2];
  u64 first_writes = compute<Size>(first, wave, outputs[0]), second_writes = compute<Size>(second, wave, outputs[1]);
  commit<Size>(first, wave, outputs[0], first_writes);
  commit<Size>(second, wave, outputs[1], second_writes);
}

// After s_set_gpr_idx_on, which only gfx9 has.
[[gnu::noinline]] void run_indexed(Step step, Wave& wave) {
  auto shifted = [index = int(u8(wave.s[kM0]))](int reg) {
    if (reg + index >= kAgpr) fail(Fault::Address, "register index %d is outside the vector registers", index);
    return reg + index;
  };
  for (int i = 0; i < 3; ++i)
    if (Value& value = step.sources[i].value; wave.indexed >> i & 1 && value.kind == Value::Vector)
      value.reg = shifted(value.reg);
  if (wave.indexed & 8 && step.result >= 0) step.result = shifted(step.result);
  run<64>(step, wave);
}

}  // namespace

Instruction* vector_instruction(const Step& step) {
  return instruction([step](Wave& wave) {
    if (wave.indexed) run_indexed(step, wave);
    else if (wave.size == 32) run<32>(step, wave);
    else run<64>(step, wave);
  });
}

Instruction* vector_instruction(const Step& first, const Step& second) {
  return instruction(
      [=](Wave& wave) { wave.size == 32 ? run<32>(first, second, wave) : run<64>(first, second, wave); });
}

}  // namespace emu
