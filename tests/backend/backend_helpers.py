"""Small projects, and ways to see what a build did."""

import json
import re
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

from rocmbuild.binary import read_library

KERNEL = """\
#include <hip/hip_runtime.h>
__global__ void {name}(int* out) {{ out[threadIdx.x] = {value}; }}
extern "C" void launch_{name}(int* out) {{ {name}<<<1, 64>>>(out); }}
"""


def pyproject(sources="*.hip", **keys):
    """A project with one plain library, `demo._C`. Keys are spelt with underscores."""
    table = {"name": "demo._C", "kind": "library", "sources": sources} | keys
    lines = [f"{key.replace('_', '-')} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    return (
        '[build-system]\nrequires = ["rocmbuild"]\nbuild-backend = "rocmbuild.backend"\n'
        '[project]\nname = "demo"\nversion = "1.0"\n[[tool.rocmbuild.extension]]\n' + "\n".join(lines) + "\n"
    )


def kernel(name="fill", value="1", before=""):
    return before + KERNEL.format(name=name, value=value)


def wheel_of(result):
    return Path(result.stdout.strip())


def library_bytes(result):
    with zipfile.ZipFile(wheel_of(result)) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith(".so")))


def run_installed(result, folder, *arguments):
    """Unpack a build's wheel in `folder`, run Python there, and give what it printed."""
    with zipfile.ZipFile(wheel_of(result)) as wheel:
        wheel.extractall(folder)
    ran = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def run_emulated(result, folder, target, code):
    (script := folder / "use.py").parent.mkdir(exist_ok=True)
    script.write_text(code)
    return run_installed(result, folder, "-m", "rocmbuild", "emulate", "--target", target, script)


def kernels_of(result):
    return read_library(library_bytes(result)).kernels


def lds_by_target(result):
    """Tests put the number that they want to see from device code into the size of a shared array."""
    return {kernel.target: kernel.lds_bytes for kernel in kernels_of(result)}


def sized_by(expression, before=""):
    return (
        f"{before}#include <hip/hip_runtime.h>\n"
        f"__global__ void sized(char* out) {{ __shared__ char s[{expression}];\n"
        "  s[out[0]] = out[1]; __syncthreads(); out[2] = s[out[3]]; }\n"
    )


def compiled(result):
    """What a `--verbose` build compiled from source: "file", or "file for target"."""
    stages = "parse (?:and optimise )?device code|compile device code|compile host code|compile for host and device"
    return set(re.findall(rf"^### (?:{stages}): (.*)$", result.stderr, re.MULTILINE))


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cache_counts(folder):
    text = subprocess.run(["ccache", "-d", folder, "--print-stats"], capture_output=True, text=True, check=True).stdout
    return {name: int(count) for name, count in (line.split("\t") for line in text.splitlines())}
