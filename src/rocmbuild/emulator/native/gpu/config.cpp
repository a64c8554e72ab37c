#include "gpu/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace emu {
namespace {

const char* text(const char* name) {
  char variable[64];
  snprintf(variable, sizeof variable, "_ROCMBUILD_EMULATE_%s", name);
  if (const char* value = getenv(variable)) return strdup(value);
  fprintf(stderr, "rocmbuild: error: this HIP runtime works only under `rocmbuild emulate`: %s is not set\n", variable);
  _Exit(1);
}

u64 number(const char* name) { return strtoull(text(name), nullptr, 10); }

}  // namespace

const Config& config() {
  static const Config given{.target = text("TARGET"),
                            .session = text("SESSION"),
                            .modules = text("MODULES"),
                            .generation = int(number("GENERATION")),
                            .wave_size = int(number("WAVE_SIZE")),
                            .compute_units = int(number("COMPUTE_UNITS")),
                            .lds_size = u32(number("LDS_SIZE")),
                            .seed = number("SEED"),
                            .instruction_limit = number("MAX_INSTRUCTIONS"),
                            .allow_races = bool(number("ALLOW_RACES")),
                            .allow_host_memory = bool(number("ALLOW_HOST_MEMORY"))};
  return given;
}

}  // namespace emu
