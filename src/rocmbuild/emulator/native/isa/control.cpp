// Branches, calls, barriers, waits and the hardware registers.
#include "isa/instruction.h"

namespace emu {
namespace {

// Every instruction completes before the next begins, and there are no caches, so these have nothing to do.
bool only_waits(Text name) {
  return name.starts("s_wait") || name.starts("s_prefetch_") ||
         name.among(
             "s_nop v_nop s_delay_alu s_clause s_setprio s_inst_prefetch s_set_inst_prefetch_distance "
             "s_icache_inv s_dcache_inv s_dcache_inv_vol s_dcache_wb s_gl1_inv s_wakeup buffer_wbinvl1 "
             "buffer_wbinvl1_vol buffer_gl0_inv buffer_gl1_inv buffer_inv buffer_invl2 buffer_wbl2 global_inv "
             "global_wb global_wbinv");
}

Instruction* decode_branch(const Syntax& syntax) {
  i64 distance = 4 * i16(syntax.word);
  auto when = [distance](auto taken) {
    return instruction([=](Wave& wave) { wave.pc += taken(wave) ? distance : 0; });
  };
  Text name = syntax.name;
  if (name == "s_branch") return when([](Wave&) { return true; });
  if (!name.drop("s_cbranch_")) return nullptr;
  if (name == "scc0") return when([](Wave& wave) { return !wave.scc; });
  if (name == "scc1") return when([](Wave& wave) { return wave.scc; });
  if (name == "vccz") return when([](Wave& wave) { return !wave.mask(kVcc); });
  if (name == "vccnz") return when([](Wave& wave) { return wave.mask(kVcc); });
  if (name == "execz") return when([](Wave& wave) { return !wave.exec(); });
  if (name == "execnz") return when([](Wave& wave) { return wave.exec(); });
  return nullptr;
}

Instruction* decode_call(const Syntax& syntax) {
  if (!syntax.name.among("s_getpc_b64 s_setpc_b64 s_swappc_b64")) return nullptr;
  int first = syntax[0].scalar(), last = syntax[syntax.count - 1].scalar();
  bool links = syntax.name != "s_setpc_b64", jumps = syntax.name != "s_getpc_b64";
  return instruction([=](Wave& wave) {
    u64 target = wave.pair(last);
    if (links) wave.set_pair(first, wave.pc);
    if (jumps) wave.pc = target;
  });
}

Instruction* decode_barrier(const Syntax& syntax) {
  if (syntax.name == "s_barrier") return instruction([](Wave& wave) { wave.state = Wave::AtBarrier; });
  if (!syntax.name.among("s_barrier_signal s_barrier_wait")) return nullptr;
  if (i16(syntax[0].integer) != -1) unsupported("barrier", syntax[0].text);
  if (syntax.name == "s_barrier_signal") return instruction([](Wave& wave) { wave.signalled = true; });
  return instruction([](Wave& wave) {
    if (!wave.signalled) fail(Fault::Other, "the wave waits at a barrier that it has not signalled");
    wave.signalled = false;
    wave.state = Wave::AtBarrier;
  });
}

void set_mode(Wave& wave, u32 field, u32 value) {
  wave.mode = (wave.mode & ~field) | (value & field);
  if (wave.mode & 15) fail(Fault::Instruction, "the emulator only rounds to nearest");
}

Instruction* decode_hardware_register(const Syntax& syntax) {
  Text name = syntax.name;
  u32 immediate = u16(syntax.word);
  if (name == "s_round_mode") return instruction([=](Wave& wave) { set_mode(wave, 0x0F, immediate); });
  if (name == "s_denorm_mode") return instruction([=](Wave& wave) { set_mode(wave, 0xF0, immediate << 4); });
  if (!name.among("s_getreg_b32 s_setreg_b32 s_setreg_imm32_b32")) return nullptr;

  u32 shift = immediate >> 6 & 31, field = low_bits((immediate >> 11) + 1) << shift;
  bool reads = name == "s_getreg_b32";
  Text which = syntax[reads].text;
  bool mode = which.has("_MODE");
  if (!reads) {
    Value source = syntax[1].value(Type::B32);
    if (mode) return instruction([=](Wave& wave) { set_mode(wave, field, source.uniform(wave) << shift); });
    if (which.has("FLAT_SCR")) return instruction([](Wave&) {});  // each wave has its scratch already
    unsupported("hardware register", which);
  }
  int result = syntax[0].scalar();
  if (mode) return instruction([=](Wave& wave) { wave.s[result] = (wave.mode & field) >> shift; });
  if (which.has("SHADER_CYCLES") && !which.has("_HI"))
    return instruction([=](Wave& wave) { wave.s[result] = (wave.clock & field) >> shift; });
  if (!which.has("MEM_BASES") && !which.has("_ID") && !which.has("CYCLES_HI")) unsupported("hardware register", which);
  u32 value = which.has("MEM_BASES") ? kSharedAperture | kPrivateAperture >> 16 : 0;
  return instruction([=](Wave& wave) { wave.s[result] = (value & field) >> shift; });
}

// gfx9 indexes an array held in registers by making the operands of the following moves relative to M0.
Instruction* decode_indexing(const Syntax& syntax) {
  if (syntax.name == "s_set_gpr_idx_off") return instruction([](Wave& wave) { wave.indexed = 0; });
  if (syntax.name != "s_set_gpr_idx_on") return nullptr;
  Value index = syntax[0].value(Type::B32);
  u32 operands = syntax.word >> 8 & 15;
  return instruction([=](Wave& wave) {
    wave.s[kM0] = (wave.s[kM0] & ~0xF0FFu) | operands << 12 | u8(index.uniform(wave));
    wave.indexed = operands;
  });
}

Instruction* decode_clock(const Syntax& syntax) {
  bool message = syntax.name == "s_sendmsg_rtn_b64" && syntax[1].text.has("REALTIME");
  if (!message && !syntax.name.among("s_memtime s_memrealtime")) return nullptr;
  int result = syntax[0].scalar();
  return instruction([=](Wave& wave) { wave.set_pair(result, wave.clock); });
}

}  // namespace

Instruction* decode_control(Syntax& syntax) {
  Text name = syntax.name;
  if (only_waits(name) || (name == "s_sendmsg" && syntax[0].text.has("MSG_DEALLOC_VGPRS"))) {
    syntax.take_all();
    return instruction([](Wave&) {});
  }
  if (name == "s_endpgm") return instruction([](Wave& wave) { wave.state = Wave::Ended; });
  if (name == "s_sleep") return instruction([](Wave& wave) { wave.state = Wave::Sleeping; });
  if (name == "s_trap")
    return instruction([](Wave&) { fail(Fault::Trap, "the kernel trapped: a failed assert, or abort()"); });
  static constexpr Instruction* (*kKinds[])(const Syntax&) = {
      decode_branch, decode_call, decode_barrier, decode_hardware_register, decode_indexing, decode_clock};
  for (auto kind : kKinds)
    if (Instruction* decoded = kind(syntax)) return decoded;
  return nullptr;
}

}  // namespace emu
