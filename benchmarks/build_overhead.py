"""What rocmbuild itself costs: a build of the kernels with nothing changed, and planning many sources.

./dev bench build_overhead
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
PROJECT = """\
[project]
name = "many"
version = "1"
[[tool.rocmbuild.extension]]
name = "many._C"
kind = "library"
sources = ["csrc/**/*.cu"]
include-dirs = ["include"]
"""
# All that comes before the first compile: the Plan, translation, and ninja's file.
UP_TO_NINJA = """\
import resource, sys
from pathlib import Path
from rocmbuild import build, compile, settings
with build.planned(Path(sys.argv[1]), settings.Request()) as plan:
    compile.prepare(plan)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def timed(*arguments: str | Path, **variables: str) -> tuple[float, str]:
    environment = {**os.environ, "ROCMBUILD_TARGETS": "gfx942,gfx1100", **variables}
    start = time.perf_counter()
    output = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if output.returncode:
        sys.exit(output.stderr)
    return time.perf_counter() - start, output.stdout


def unchanged(work: Path) -> None:
    times = [timed("-m", "rocmbuild", "wheel", REPOSITORY / "csrc", "-w", work)[0] for _ in range(6)]
    print(f"`wheel csrc`, nothing changed: {statistics.median(times[1:]):.2f} s (median of 5)")


def planning(count: int, work: Path) -> tuple[float, int]:
    root = work / str(count)
    (root / "include").mkdir(parents=True)
    (root / "pyproject.toml").write_text(PROJECT)
    (root / "include/kernel.cuh").write_text("#include <cuda_runtime.h>\ntemplate <int N> __global__ void k() {}\n")
    for index in range(count):
        source = root / f"csrc/{index // 500}/k{index}.cu"
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(
            f'#include "kernel.cuh"\nvoid run{index}(cudaStream_t s) {{ k<{index}><<<1, 1, 0, s>>>(); }}\n'
        )
    seconds, megabytes = timed("-c", UP_TO_NINJA, root, ROCMBUILD_BUILD_DIR=str(work / f"build-{count}"))
    print(f"planning {count:,} sources for two targets, cold: {seconds:.1f} s, {int(megabytes)} MB")
    return seconds, int(megabytes)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        unchanged(Path(scratch))
        few, many = planning(2_500, Path(scratch)), planning(25_000, Path(scratch))
    print(f"ten times the sources: {many[0] / few[0]:.1f} times the time, {many[1] / few[1]:.1f} times the memory")


if __name__ == "__main__":
    main()
