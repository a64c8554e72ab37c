// Loads, stores and atomics on global memory and scratch: the scalar, global, flat, scratch and buffer instructions.
#include "gpu/lds.h"
#include "gpu/memory.h"
#include "isa/instruction.h"
#include "isa/transfer.h"

namespace emu {
namespace {

enum class Space { Global, Flat, Scratch, Buffer };

// Fixed sizes let the host compiler use plain moves.
[[gnu::always_inline]] inline void copy(void* to, const void* from, u32 size) {
  if (size == 4) memcpy(to, from, 4);
  else if (size == 16) memcpy(to, from, 16);
  else if (size == 8) memcpy(to, from, 8);
  else if (size == 2) memcpy(to, from, 2);
  else memcpy(to, from, size);
}

// A buffer resource: four scalar registers.
struct Resource {
  u64 base;
  u32 stride, records;
  bool per_lane;  // the hardware interleaves the lanes' data, as scratch needs

  Resource(const Wave& wave, int reg)
      : base(wave.pair(reg) & low_bits(48)),
        stride(wave.s[reg + 1] >> 16 & 0x3FFF),
        records(wave.s[reg + 2]),
        per_lane(wave.s[reg + 3] >> 23 & 1) {}
};

struct Address {
  Space space;
  Value vector, scalar;
  i64 offset = 0;
  int resource = 0;  // buffers only
};

// The memory of one instruction's lanes. Scratch and LDS addresses are put in their apertures, as flat ones are.
class Access {
 public:
  Access(const Address& address, Wave& wave, const char* verb)
      : address_(address), wave_(wave), verb_(verb), base_(address.scalar.uniform(wave)) {
    if (address.space != Space::Buffer) return;
    Resource resource(wave, address.resource);
    scratch_ = resource.per_lane;
    if (!scratch_ && resource.stride) fail(Fault::Instruction, "the emulator knows only raw buffers, with no stride");
    // A wave's offset into scratch counts the bytes of all its lanes.
    base_ = scratch_ ? u32(base_ + resource.base) / wave.size : base_ + resource.base;
    if (!scratch_) limit_ = resource.records;
  }

  // A raw buffer ignores the dwords past its end, and reads them as zero.
  u32 within_buffer(int lane, u32 size) const {
    u64 offset = lane_offset(lane), room = limit_ > offset ? limit_ - offset : 0;
    return room >= size ? size : room & ~3;
  }

  u64 of(int lane) const {
    u64 address = base_ + lane_offset(lane);
    return scratch_ ? u64(kPrivateAperture) << 32 | u32(address) : address;
  }

  bool in_lds(u64 address) const { return address_.space == Space::Flat && address >> 32 == kSharedAperture; }

  u8* pointer(u64 address, int lane, u32 size) {
    if (last_.holds(address, size)) return as<u8*>(address);
    if (address >> 32 == kPrivateAperture && address_.space != Space::Global) return in_scratch(address, lane, size);
    last_ = allocation_for(address, size, verb_, lane);
    return as<u8*>(address);
  }

 private:
  u64 lane_offset(int lane) const {
    u64 offset = address_.vector.at(wave_, lane) + address_.offset;
    return address_.space == Space::Buffer ? u32(offset) : offset;
  }

  u8* in_scratch(u32 offset, int lane, u32 size) const {
    if (u64(offset) + size > wave_.scratch_size)
      fail(Fault::Address, "access outside scratch: lane %d %s %u bytes at offset %d, and has %u bytes", lane, verb_,
           size, offset, wave_.scratch_size);
    return wave_.scratch + u64(lane) * wave_.scratch_size + offset;
  }

  const Address& address_;
  Wave& wave_;
  const char* verb_;
  u64 base_, limit_ = ~u64{0};
  bool scratch_ = address_.space == Space::Scratch;
  Allocation last_;
};

Instruction* load(Address address, Transfer transfer, int result) {
  return instruction([=](Wave& wave) {
    Access access(address, wave, "reads");
    for (int lane : Each{wave.exec()}) {
      u32 data[4] = {},
          size = address.space == Space::Buffer ? access.within_buffer(lane, transfer.size) : transfer.size;
      u64 at = access.of(lane);
      if (access.in_lds(at)) wave.lds->read(wave.index, at, data, size);
      else if (size) copy(data, access.pointer(at, lane, size), size);
      transfer.to_registers(wave, result, lane, data);
    }
  });
}

Instruction* store(Address address, Transfer transfer, int source) {
  return instruction([=](Wave& wave) {
    Access access(address, wave, "writes");
    for (int lane : Each{wave.exec()}) {
      u32 data[4], size = address.space == Space::Buffer ? access.within_buffer(lane, transfer.size) : transfer.size;
      transfer.from_registers(wave, source, lane, data);
      u64 at = access.of(lane);
      if (access.in_lds(at)) wave.lds->write(wave.index, at, data, size);
      else if (size) copy(access.pointer(at, lane, size), data, size);
    }
  });
}

// A compare-and-swap has the value to expect in the registers after its data. `result` is -1 for none.
Instruction* update(Address address, Atomic atomic, int source, int result) {
  return instruction([=](Wave& wave) {
    Access access(address, wave, "updates");
    for (int lane : Each{wave.exec()}) {
      u64 at = access.of(lane), old = 0;
      if (address.space != Space::Buffer || access.within_buffer(lane, atomic.size) == atomic.size) {
        if (at % atomic.size) fail(Fault::Address, "lane %d has a misaligned atomic at %#lx", lane, at);
        u8* memory =
            access.in_lds(at) ? wave.lds->update(wave.index, at, atomic.size) : access.pointer(at, lane, atomic.size);
        u64 expected = atomic.compares ? atomic.read(wave, source + atomic.size / 4, lane) : 0;
        old = atomic.apply(memory, atomic.read(wave, source, lane), expected);
      }
      if (result >= 0) atomic.write(wave, result, lane, old);
    }
  });
}

// One register or two, as many as the text names.
Value address_part(const Operand& operand) { return operand.value(operand.count == 2 ? Type::B64 : Type::B32); }

Transfer vector_transfer(Text format) {
  Transfer transfer(format);
  if (transfer.size > 16) unsupported("data format", format);
  return transfer;
}

// The operands are: data, vector offset, resource, scalar offset.
Instruction* decode_buffer(Syntax& syntax, Text name) {
  syntax.expect(4);
  int data = syntax[0].vector();
  Value vector = syntax.take("offen") ? syntax[1].value(Type::B32) : Value{};
  Address address{Space::Buffer, vector, syntax[3].value(Type::B32), syntax.take_number("offset"), syntax[2].scalar()};
  Text hint;
  bool returns = syntax.take("glc") || syntax.take("sc0") || (syntax.take("th", &hint) && hint.has("RETURN"));
  take_cache_policy(syntax);
  if (name.drop("load_")) return load(address, vector_transfer(name), data);
  if (name.drop("store_")) return store(address, vector_transfer(name), data);
  return name.drop("atomic_") ? update(address, Atomic(name), data, returns ? data : -1) : nullptr;
}

// The operands are: result if any, vector address, data if any, and scalar address unless flat.
Instruction* decode_segment(Syntax& syntax, Space space, Text name) {
  bool loads = name.drop("load_"), stores = !loads && name.drop("store_");
  if (!loads && !stores && !name.drop("atomic_")) return nullptr;
  int vectors = syntax.count - (space != Space::Flat), returns = loads || vectors == 3;
  Value scalar = space == Space::Flat ? Value{} : address_part(syntax[vectors]);
  Address address{space, address_part(syntax[returns]), scalar, syntax.take_number("offset")};
  take_cache_policy(syntax);
  if (loads) return load(address, vector_transfer(name), syntax[0].vector());
  if (stores) return store(address, vector_transfer(name), syntax[1].vector());
  return update(address, Atomic(name), syntax[returns + 1].vector(), returns ? syntax[0].vector() : -1);
}

}  // namespace

Instruction* decode_vector_memory(Syntax& syntax) {
  Text name = syntax.name;
  if (name.drop("global_")) return decode_segment(syntax, Space::Global, name);
  if (name.drop("flat_")) return decode_segment(syntax, Space::Flat, name);
  if (name.drop("scratch_")) return decode_segment(syntax, Space::Scratch, name);
  return name.drop("buffer_") ? decode_buffer(syntax, name) : nullptr;
}

Instruction* decode_scalar_load(Syntax& syntax) {
  Text format = syntax.name;
  if (!format.drop("s_load_")) return nullptr;
  syntax.expect(3);
  Transfer transfer(format);
  int result = syntax[0].scalar(), base = syntax[1].scalar();
  bool in_register = syntax[2].kind == Operand::Scalar;
  Value index = in_register ? syntax[2].value(Type::B32) : Value{};
  i64 offset = syntax.take_number("offset") + (in_register ? 0 : i32(syntax[2].integer));
  take_cache_policy(syntax);
  return instruction([=, size = transfer.size, is_signed = transfer.is_signed](Wave& wave) {
    u64 address = (wave.pair(base) + index.uniform(wave) + offset) & ~u64(lesser(size, 4u) - 1);
    // The compiler widens an aligned load to a size that exists, so its end may overhang. That part reads as poison.
    Allocation allocation = allocation_at(address);
    u64 present = size;
    if (allocation.size && address % size == 0)
      present = lesser<u64>(size, allocation.start + allocation.size - address);
    else if (!allocation.holds(address, size)) allocation_for(address, size, "reads", -1);
    u32 data[16] = {};
    if (present < size) poison(data, size);
    memcpy(data, as<void*>(address), present);
    if (is_signed) data[0] = sign_extend(data[0], 8 * size);
    if (result != kNull) memcpy(&wave.s[result], data, greater(size, 4u));
  });
}

}  // namespace emu
