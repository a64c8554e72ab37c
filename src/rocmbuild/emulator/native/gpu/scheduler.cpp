// Runs a grid: workgroups one after another, and the waves of each in a shuffled order between its barriers.
#include <cxxabi.h>
#include <fenv.h>
#include <stdio.h>

#include "gpu/config.h"
#include "gpu/dispatch.h"
#include "gpu/hostcall.h"
#include "gpu/lds.h"
#include "gpu/report.h"

namespace emu {
namespace {

constexpr int kMostWaves = 1024 / 32;
// A wave keeps the processor for this long, so one that spins on a flag lets the others set it.
constexpr int kTimeSlice = 1 << 16;

u64 next_random() {
  static u64 state = config().seed;
  u64 x = state += 0x9E3779B97F4A7C15;  // SplitMix64
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// The program may have changed the rounding mode, or turned denormals off.
struct DefaultArithmetic {
  fenv_t saved;

  DefaultArithmetic() { fegetenv(&saved), fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { fesetenv(&saved); }
};

class Scheduler {
 public:
  explicit Scheduler(const Dispatch& dispatch)
      : dispatch_(dispatch),
        kernel_(dispatch.launch.kernel),
        count_((dispatch.launch.block.volume() + kernel_.wave_size() - 1) / kernel_.wave_size()),
        lds_(dispatch.lds_size, !config().allow_races && count_ > 1),
        scratch_(u64(count_) * kernel_.wave_size() * dispatch.scratch_size) {}

  u64 instructions = 0;

  void run_group(Extent group) {
    group_ = group;
    u64 limit = instructions + config().instruction_limit;
    start_waves();
    do {
      while (run_round())
        if (instructions > limit) stop_endless_loop();
      if (instructions > limit) stop_endless_loop();
    } while (pass_barrier());
  }

  void report(const Fault& fault) const;

 private:
  // Registers are too large for the stack, and too slow to allocate for each launch.
  static Wave& wave(int index) {
    static Wave waves[kMostWaves];
    return waves[index];
  }

  void start_waves() {
    lds_.reset();
    poison(scratch_.data(), scratch_.size());
    for (int i = 0; i < count_; ++i) {
      dispatch_.start(wave(i), group_, i);
      wave(i).lds = &lds_;
      wave(i).scratch = scratch_.data() + scratch_.size() / count_ * i;
      wave(i).scratch_size = dispatch_.scratch_size;
    }
  }

  // Gives every wave that can run one turn. Returns whether any of them can go on.
  bool run_round() {
    int order[kMostWaves];
    for (int i = 0; i < count_; ++i) {
      int j = next_random() % (i + 1);
      order[i] = i, order[i] = order[j], order[j] = i;
    }
    bool unfinished = false;
    for (int i = 0; i < count_; ++i) {
      Wave& next = wave(order[i]);
      if (next.state != Wave::Running) continue;
      run_slice(next);
      if (next.state == Wave::Sleeping) serve_hostcalls(), next.state = Wave::Running;
      unfinished |= next.state == Wave::Running;
    }
    return unfinished;
  }

  void run_slice(Wave& wave) {
    current_ = &wave;
    int done = 0;
    for (; done < kTimeSlice && wave.state == Wave::Running; ++done, ++wave.clock) {
      Line& line = kernel_.module->line_at(wave.pc);
      lines_[wave.index] = &line;
      if (!line.decoded) line.decoded = decode(line.text, line.first_word, config().generation);
      wave.pc += line.size;
      line.decoded->run(wave);
    }
    instructions += done;
  }

  // As on the hardware, waves that have ended do not count. Returns whether any wave is left.
  bool pass_barrier() {
    const Wave* first = nullptr;
    for (int i = 0; i < count_; ++i) {
      if (wave(i).state == Wave::Ended) continue;
      if (!first) first = &wave(i);
      current_ = &wave(i);
      if (wave(i).pc != first->pc)
        fail(Fault::Other,
             "a barrier that not all waves reach: wave %d waits at this one, and wave %d at the one at %#x", i,
             first->index, lines_[first->index]->offset);
      wave(i).state = Wave::Running;
    }
    lds_.pass_barrier();
    return first;
  }

  void stop_endless_loop() {
    for (int i = 0; i < count_; ++i)
      if (wave(i).state == Wave::Running) current_ = &wave(i);
    fail(Fault::Other, "endless loop: the workgroup has run more than %lu instructions (--max-instructions)",
         config().instruction_limit);
  }

  const Dispatch& dispatch_;
  const Kernel& kernel_;
  int count_;
  Lds lds_;
  std::vector<u8> scratch_;
  Extent group_{};
  const Wave* current_ = nullptr;
  const Line* lines_[kMostWaves] = {};  // the instruction that each wave began last
};

void Scheduler::report(const Fault& fault) const {
  char name[2048], text[8192];
  snprintf(name, sizeof name, "%.*s", kernel_.name.size, kernel_.name.data);
  char* plain = kernel_.name.starts("_Z") ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr;
  const Line line = lines_[current_->index] ? *lines_[current_->index] : Line{};
  Extent grid = dispatch_.launch.grid, block = dispatch_.launch.block;
  snprintf(text, sizeof text,
           "%s\nkernel: %.2000s\ninstruction: %.*s, at %#x%s%.*s\n"
           "in: wave %d of workgroup (%u, %u, %u); grid (%u, %u, %u), block (%u, %u, %u), on %s",
           fault.message, plain ? plain : name, line.text.size, line.text.data, line.offset,
           line.source ? "\nsource: " : "", line.source.size, line.source.data, current_->index, group_.x, group_.y,
           group_.z, grid.x, grid.y, grid.z, block.x, block.y, block.z, config().target);
  free(plain);
  report_fault(text);
}

}  // namespace

u64 run(const Launch& launch) {
  DefaultArithmetic arithmetic;
  Dispatch dispatch(launch);
  Scheduler scheduler(dispatch);
  try {
    // In rising order, because single-pass scans wait for the results of earlier workgroups.
    for (u64 group = 0; group < launch.grid.volume(); ++group) scheduler.run_group(launch.grid.position(group));
  } catch (Fault& fault) {
    scheduler.report(fault);
    fault.reported = true;
    throw;
  }
  return scheduler.instructions;
}

}  // namespace emu
