"""What the import guard costs: one extension, built with it and without, imported in fresh interpreters.

The HIP runtime is loaded before the clock starts, as both builds need it. The guard reads a made-up list of eight GPUs
from ordinary files, so the kernel driver's own time to answer is not in the figure.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from rocmbuild.binary import read_library
from rocmbuild.build import build_wheel
from rocmbuild.settings import Request
from rocmbuild.wheel import guard_runtime

RUNS = 21
FILES = {
    "pyproject.toml": """
[project]
name = "demo"
version = "1.0"
[[tool.rocmbuild.extension]]
name = "demo._C"
sources = ["kernel.hip", "module.c"]
""",
    "demo/__init__.py": "",
    "kernel.hip": "#include <hip/hip_runtime.h>\n__global__ void fill(float* x) { *x = 1; }\n",
    "module.c": """#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&definition); }
""",
}
TIMED = """
import ctypes, time, demo
ctypes.CDLL({runtime!r})
start = time.thread_time()
import demo._C
print(time.thread_time() - start)
"""


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def install(scratch: Path, guard: str) -> Path:
    request = Request({"targets": "gfx942", "guard": guard, "build_dir": str(scratch / "build")})
    with zipfile.ZipFile(build_wheel(write(scratch / "project", FILES), scratch, request)) as wheel:
        wheel.extractall(site := scratch / guard)
    properties = "gfx_target_version 90402\n" + "".join(f"key_{index} {index}\n" for index in range(40))
    nodes = write(scratch / "nodes", {f"{node}/properties": properties for node in range(8)})
    for module in site.rglob("_rocmbuild_*/__init__.py"):
        module.write_text(module.read_text().replace(guard_runtime.NODES, str(nodes)))
    return site


def milliseconds(site: Path, *flags: str) -> float:
    (library,) = site.glob("demo/*.so")
    runtime = next(name for name in read_library(library).dynamic.needed if "amdhip64" in name)
    command = [sys.executable, *flags, "-c", TIMED.format(runtime=runtime)]
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    runs = (float(subprocess.check_output(command, cwd=site, env=environment)) for _ in range(RUNS))
    return 1000 * statistics.median(runs)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        guarded, bare = (install(Path(scratch), guard) for guard in ("on", "off"))
        print(f"CPU time of the import, median of {RUNS}")
        print(f"no guard                  {milliseconds(bare):.2f} ms")
        print(f"guard, with no bytecode   {milliseconds(guarded, '-B'):.2f} ms")
        print(f"guard                     {milliseconds(guarded):.2f} ms")


if __name__ == "__main__":
    main()
