#include "gpu/report.h"

#include <limits.h>
#include <stdio.h>

#include "gpu/config.h"
#include "isa/text.h"

namespace emu {

void report_fault(const char* text) {
  Text lines = text;
  for (const char* lead = "rocmbuild: error: "; lines; lead = "  ") {
    Text line = lines.until("\n");
    fprintf(stderr, "%s%.*s\n", lead, line.size, line.data);
  }
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/faults", config().session);
  FILE* record = fopen(path, "ae");
  // With no record the run would pass.
  if (!record || fprintf(record, "%s%c", text, 0) < 0 || fclose(record)) abort();
}

}  // namespace emu
