// Instructions that move values between lanes, or between registers chosen at run time.
#include "isa/step.h"

namespace emu {
namespace {

struct DppControl {
  const char* names;
  int (*source)(int lane, int n);  // negative for none
};

constexpr DppControl kDppControls[] = {
    {"row_shl", [](int lane, int n) { return lane % 16 + n < 16 ? lane + n : -1; }},
    {"row_shr", [](int lane, int n) { return lane % 16 >= n ? lane - n : -1; }},
    {"row_ror", [](int lane, int n) { return (lane & ~15) | ((lane - n) & 15); }},
    {"row_mirror", [](int lane, int) { return lane ^ 15; }},
    {"row_half_mirror", [](int lane, int) { return lane ^ 7; }},
    {"row_share row_newbcast", [](int lane, int n) { return (lane & ~15) | n; }},
    {"row_xmask", [](int lane, int n) { return lane ^ n; }},
    {"row_bcast", [](int lane, int n) { return lane > n ? (lane & ~n) - 1 : lane; }},
    {"wave_shl", [](int lane, int) { return lane < 63 ? lane + 1 : -1; }},
    {"wave_shr", [](int lane, int) { return lane - 1; }},
    {"wave_rol", [](int lane, int) { return (lane + 1) & 63; }},
    {"wave_ror", [](int lane, int) { return (lane - 1) & 63; }},
};

int within_quad(int lane, int picks) { return (lane & ~3) | (picks >> 2 * (lane & 3) & 3); }
int within_eight(int lane, int picks) { return (lane & ~7) | (picks >> 3 * (lane & 7) & 7); }

void route(Dpp& dpp, int (*source)(int, int), int n) {
  dpp.present = true;
  for (int lane = 0; lane < kMaxLanes; ++lane) dpp.source[lane] = source(lane, n);
}

// Sets each active lane of `result` to `value(lane)`, reading everything before it writes anything.
template <class F>
void assign(Wave& wave, int result, F value) {
  Lanes values;
  for (int lane : Each{wave.exec()}) values[lane] = value(lane);
  for (int lane : Each{wave.exec()}) wave.v[result][lane] = values[lane];
}

u32 if_active(const Wave& wave, int reg, int lane) { return wave.exec() >> lane & 1 ? wave.v[reg][lane] : 0; }

Instruction* decode_single_lane(Syntax& syntax) {
  if (syntax.name == "v_readfirstlane_b32")
    return instruction([result = syntax[0].scalar(), source = syntax[1].value(Type::B32)](Wave& wave) {
      wave.s[result] = source.at(wave, wave.exec() ? *Each{wave.exec()} : 0);
    });
  if (!syntax.name.among("v_readlane_b32 v_writelane_b32")) return nullptr;
  Value source = syntax[1].value(Type::B32), lane = syntax[2].value(Type::B32);
  if (syntax.name == "v_readlane_b32")
    return instruction([=, result = syntax[0].scalar()](Wave& wave) {
      wave.s[result] = source.at(wave, lane.uniform(wave) & (wave.size - 1));
    });
  return instruction([=, result = syntax[0].vector()](Wave& wave) {
    wave.v[result][lane.uniform(wave) & (wave.size - 1)] = source.uniform(wave);
  });
}

// Counts the set bits of a mask that belong to lower lanes.
Instruction* decode_count(Syntax& syntax) {
  if (!syntax.name.among("v_mbcnt_lo_u32_b32 v_mbcnt_hi_u32_b32")) return nullptr;
  Value mask = syntax[1].value(Type::B32), start = syntax[2].value(Type::B32);
  return instruction([=, result = syntax[0].vector(), shift = syntax.name.has("_hi_") ? 32 : 0](Wave& wave) {
    assign(wave, result, [&](int lane) {
      return __builtin_popcountll(mask.at(wave, lane) << shift & low_bits(lane)) + start.at(wave, lane);
    });
  });
}

Instruction* decode_permlane(Syntax& syntax) {
  Text name = syntax.name;
  if (name == "v_permlane64_b32")
    return instruction([result = syntax[0].vector(), source = syntax[1].vector()](Wave& wave) {
      if (wave.size == 64) assign(wave, result, [&](int lane) { return wave.v[source][lane ^ 32]; });
    });
  if (!name.among("v_permlane16_b32 v_permlanex16_b32 v_permlane16_var_b32 v_permlanex16_var_b32")) return nullptr;
  bool per_lane = name.has("_var_");
  int result = syntax[0].vector(), source = syntax[1].vector(), other_row = name.has("x16") ? 16 : 0;
  Value low = syntax[2].value(Type::B32), high = per_lane ? Value{} : syntax[3].value(Type::B32);
  u32 options = syntax.take_list("op_sel");
  return instruction([=, fetch_inactive = options & 1, zero_fill = options & 2](Wave& wave) {
    assign(wave, result, [&](int lane) {
      u64 pick = per_lane ? low.at(wave, lane) : (low.uniform(wave) | high.uniform(wave) << 32) >> 4 * (lane & 15);
      int from = ((lane & ~15) ^ other_row) | (pick & 15);
      if (fetch_inactive || wave.exec() >> from & 1) return wave.v[source][from];
      return zero_fill ? 0 : wave.v[result][lane];
    });
  });
}

// The gfx950 swaps exchange the odd rows, or the upper half, of one register with the even or lower of another.
Instruction* decode_swap(Syntax& syntax) {
  if (!syntax.name.among("v_swap_b32 v_swap_b16 v_permlane16_swap_b32 v_permlane32_swap_b32")) return nullptr;
  int a = syntax[0].vector(), b = syntax[1].vector();
  if (syntax.name.starts("v_swap")) {
    u32 field = syntax.name.ends("16") ? 0xFFFF : ~0u;
    return instruction([=, a_shift = 16 * syntax[0].high, b_shift = 16 * syntax[1].high](Wave& wave) {
      for (int lane : Each{wave.exec()}) {
        u32 difference = (wave.v[a][lane] >> a_shift ^ wave.v[b][lane] >> b_shift) & field;
        wave.v[a][lane] ^= difference << a_shift;
        wave.v[b][lane] ^= difference << b_shift;
      }
    });
  }
  syntax.take_any("fi bound_ctrl");  // they concern inactive lanes
  return instruction([=, span = syntax.name.has("16") ? 16 : 32](Wave& wave) {
    if (wave.exec() != wave.all_lanes())
      fail(Fault::Instruction, "the emulator only swaps rows with every lane active");
    for (int lane = 0; lane < wave.size; ++lane) {
      if (lane & span) continue;
      u32 kept = wave.v[b][lane];
      wave.v[b][lane] = wave.v[a][lane + span];
      wave.v[a][lane + span] = kept;
    }
  });
}

// These use the LDS crossbar, and no LDS memory. An inactive lane supplies zero.
Instruction* decode_crossbar(Syntax& syntax) {
  if (!syntax.name.among("ds_bpermute_b32 ds_permute_b32 ds_swizzle_b32")) return nullptr;
  int result = syntax[0].vector(), address = syntax[1].vector(), data = syntax[syntax.count - 1].vector();
  int offset = u16(syntax.word);
  syntax.take("offset");
  if (syntax.name == "ds_swizzle_b32") {
    if (offset >= 0xC000) unsupported("rotate and FFT modes of", syntax.name);
    return instruction([=](Wave& wave) {
      assign(wave, result, [&](int lane) {
        int masked = (lane & 32) | ((((lane & offset) | offset >> 5) ^ offset >> 10) & 31);
        return if_active(wave, data, offset & 0x8000 ? within_quad(lane, offset) : masked);
      });
    });
  }
  // gfx10 and gfx11 permute each half of a 64-lane wave on its own.
  auto partner = [=, halves = syntax.generation == 10 || syntax.generation == 11](const Wave& wave, int lane) {
    int reach = halves ? 31 : wave.size - 1;
    return (lane & ~reach) | ((wave.v[address][lane] + offset) / 4 & reach);
  };
  if (syntax.name == "ds_bpermute_b32")
    return instruction([=](Wave& wave) {
      assign(wave, result, [&](int lane) { return if_active(wave, data, partner(wave, lane)); });
    });
  return instruction([=](Wave& wave) {
    Lanes received = {};
    for (int lane : Each{wave.exec()}) received[partner(wave, lane)] = wave.v[data][lane];
    assign(wave, result, [&](int lane) { return received[lane]; });
  });
}

Instruction* decode_relative_move(Syntax& syntax) {
  if (!syntax.name.among("v_movrels_b32 v_movreld_b32 v_movrelsd_b32")) return nullptr;
  bool reads = syntax.name.has("rels"), writes = syntax.name.has("d_b32");
  return instruction([=, result = syntax[0].vector(), source = syntax[1].value(Type::B32)](Wave& wave) {
    u64 index = wave.s[kM0], to = result + writes * index, from = source.reg + reads * index;
    if (greater(to, from) >= kAgpr) fail(Fault::Address, "register index %lu is outside the vector registers", index);
    assign(wave, to, [&](int lane) { return reads ? wave.v[from][lane] : source.at(wave, lane); });
  });
}

}  // namespace

Dpp take_dpp(Syntax& syntax) {
  Dpp dpp;
  if (int picks = syntax.take_list("quad_perm", -1, 2); picks >= 0) route(dpp, within_quad, picks);
  if (int picks = syntax.take_list("dpp8", -1, 3); picks >= 0) route(dpp, within_eight, picks), dpp.zero_fill = true;
  for (const DppControl& control : kDppControls)
    for (Text names = control.names, n; names;)
      if (syntax.take(names.until(" "), &n)) route(dpp, control.source, n.number());
  if (!dpp.present) return dpp;
  dpp.zero_fill |= syntax.take("bound_ctrl");  // printed only when set, whichever digit follows
  dpp.fetch_inactive = syntax.take_number("fi");
  u32 rows = syntax.take_number("row_mask", 15), banks = syntax.take_number("bank_mask", 15);
  for (int lane = 0; lane < kMaxLanes; ++lane)
    if (!(rows >> lane / 16 & banks >> lane / 4 % 4 & 1)) dpp.enabled &= ~(u64{1} << lane);
  return dpp;
}

Instruction* decode_cross_lane(Syntax& syntax) {
  static constexpr Instruction* (*kKinds[])(Syntax&) = {decode_single_lane, decode_count,    decode_permlane,
                                                        decode_swap,        decode_crossbar, decode_relative_move};
  for (auto kind : kKinds)
    if (Instruction* decoded = kind(syntax)) return decoded;
  return nullptr;
}

}  // namespace emu
