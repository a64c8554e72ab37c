// Which block takes which rows of which head, and the launch that goes with it.
#pragma once

#include "attention/tiling.h"

namespace rocmbuild::attention {

// Heads go in sections whose keys and values stay in L2. Inside a section heads vary fastest, so that the longest rows
// of a causal mask all start first. Sections are multiples of 8, which keeps each head on one of an MI300's 8 dies.
struct Schedule {
  int heads;  // For each sequence.
  int section;
  int row_blocks;
};

struct Work {
  int sequence, head, row_block;
};

DEVICE Work find_work(const Schedule& schedule, int batch) {
  const unsigned section_blocks = schedule.section * schedule.row_blocks;
  const unsigned first = blockIdx.x / section_blocks * schedule.section, index = blockIdx.x % section_blocks;
  const unsigned size = min(unsigned(schedule.section), batch * schedule.heads - first);
  const unsigned head = first + index % size;
  return {uniform(head / schedule.heads), uniform(head % schedule.heads), uniform(index / size)};
}

template <typename Args>
struct Scheduled : Args {
  Schedule schedule;
};

// What a pass has to cover for each sequence.
struct Extent {
  int heads, rows, columns;
  int splits = 1;
};

template <typename S, typename Storage, typename Args>
void launch_pass(Launcher& launcher, void (*kernel)(Scheduled<Args>), const Args& args, const Extent& extent) {
  constexpr int64_t kSectionBytes = 32 << 20;
  const Problem& p = args.problem;
  const Tiling tiling = find_tiling(current_family(launcher), S::kPass, S::kHeadSize);
  const int64_t heads = int64_t{p.batch} * extent.heads;
  const int64_t head_bytes = int64_t{4} * p.head_size * (extent.columns + 1);
  const int64_t section = 8 * ceil_div(kSectionBytes, 8 * head_bytes);
  const int row_blocks = ceil_div(extent.rows, tiling.rows());
  const Schedule schedule{extent.heads, int(section < heads ? section : heads), row_blocks};
  const dim3 grid(launcher.blocks(heads * row_blocks), extent.splits * tiling.slices);
  launcher.launch(kernel, grid, tiling.waves * launcher.wave_size(), Scheduled<Args>{args, schedule},
                  kDynamicSharedBytes<Storage>);
}

}  // namespace rocmbuild::attention
