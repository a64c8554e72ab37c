"""What a user sees when a build fails or is cut short, and what the next run finds."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from backend_helpers import compiled, kernel, library_bytes, pyproject

RUNTIME = "#include <hip/hip_runtime.h>\n"

EXPLAINED = {
    "warp size": ("__global__ void k() { constexpr int n = warpSize; }", "ROCMBUILD_WARP_SIZE"),
    "old macro": ("__global__ void k(int* x) { *x = __AMDGCN_WAVEFRONT_SIZE; }", "ROCMBUILD_WARP_SIZE"),
    "mask": ("__global__ void k(int* x) { *x = __shfl_sync(0xffffffffu, *x, 0); }", "__activemask()"),
    "other family": (
        "__device__ int f(int x) { return __builtin_amdgcn_permlane64(x); } __global__ void k(int* x) { *x = f(*x); }",
        "leave gfx942 out",
    ),
    "assembly": ('__global__ void k() { asm volatile("bar.sync 0;"); }', "__HIP_PLATFORM_AMD__"),
    "lds": (
        "__global__ void k(char* x) { __shared__ char s[70000]; s[*x] = 1; __syncthreads(); *x = s[x[1]]; }",
        "smaller tiles",
    ),
    "libcu++": ("::cuda::std::tuple<int> pair;", "libhipcxx"),
    "header": ('#include "generated.h"', "include-dirs"),
    "torch": ("namespace c10::hip {} int x = c10::hip::getNewThing();", "supports torch 2."),
}


@pytest.mark.parametrize("case", EXPLAINED)
def test_a_known_error_is_located_and_explained(write_project, build, case):
    line, advice = EXPLAINED[case]
    root = write_project({"pyproject.toml": pyproject("csrc/*.hip"), "csrc/k.hip": RUNTIME + line + "\n"})
    error = build(root, status=1).stderr
    assert "csrc/k.hip did not compile" in error
    assert re.search(r"^  (reached from )?csrc/k\.hip:2\b", error, re.MULTILINE), error
    assert advice in error.splitlines()[-1], error
    assert len(error.splitlines()) <= 40


def test_the_first_error_is_shown_in_the_original_file_and_the_log_has_the_rest(write_project, build):
    noise = "".join(f"#warning noise {index}\n" for index in range(300))
    header = "cudaStream_t stream;\nint first = undeclared_one;  // out of memory\nint second = undeclared_two;\n"
    root = write_project(
        {"pyproject.toml": pyproject("*.cu"), "k.cu": noise + '#include "h/a.cuh"\n', "h/a.cuh": header}
    )
    error = build(root, status=1).stderr
    assert "\n  h/a.cuh:2:13: error: use of undeclared identifier 'undeclared_one'" in error
    assert "undeclared_two" not in error and "noise" not in error
    log = Path(re.search(r"full log: (.*)", error)[1]).read_text()
    assert "undeclared_two" in log and "noise 299" in log


def test_a_repeated_warning_appears_once_with_its_count(write_project, build):
    files = {f"{name}.cpp": '#include "old.h"\n' for name in "abc"}
    root = write_project({"pyproject.toml": pyproject("*.cpp"), "old.h": "#warning going away\n", **files})
    (line,) = [line for line in build(root).stderr.splitlines() if "going away" in line]
    assert "old.h:1:" in line and line.endswith("(3 times)")


@pytest.fixture
def flaky(write_project, tmp_path):
    """A project of two C++ files, whose compiler runs some shell text before it compiles `slow.cpp`."""

    def make(before_compiling):
        compiler = tmp_path / "g++"
        compiler.write_text(f'#!/bin/sh\ncase "$*" in *"-c slow.cpp"*) {before_compiling};; esac\nexec g++ "$@"\n')
        compiler.chmod(0o755)
        files = {"quick.cpp": "int quick() { return 1; }\n" + "\n" * 9000, "slow.cpp": "int slow() { return 2; }\n"}
        root = write_project({"pyproject.toml": pyproject("*.cpp"), **files})
        return root, {"CXX": str(compiler), "ROCMBUILD_CACHE": "off", "TROUBLE": str(tmp_path / "trouble")}

    return make


def test_a_killed_compiler_is_tried_again_with_fewer_jobs(flaky, build):
    root, env = flaky('mkdir "$TROUBLE" 2>/dev/null && kill -KILL $$')
    result = build(root, "--jobs", "4", env=env)
    assert "slow.cpp was killed" in result.stderr and "jobs=2" in result.stderr
    assert b"_Z4slowv" in library_bytes(result)


def test_a_compiler_that_is_always_killed(flaky, build, tmp_path):
    root, env = flaky("kill -KILL $$")
    error = build(root, "--jobs", "2", env=env, status=1).stderr
    assert "slow.cpp was killed, even with no other job" in error and "memory" in error.splitlines()[-1]
    assert not list(tmp_path.glob("dist/*"))


def start(root, out, env):
    command = [sys.executable, "-m", "rocmbuild", "wheel", root, "-w", out, "--jobs=1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    # A test run in the background inherits an ignored SIGINT.
    return subprocess.Popen(
        command, env={**os.environ, **env}, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    )


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists() or not path.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_build_leaves_nothing_running_and_resumes(flaky, build, tmp_path, send, number):
    root, env = flaky(
        '[ -e "$TROUBLE" ] || { for out; do :; done; echo half >"$out"; echo $$ >"$TROUBLE"; exec sleep 600; }'
    )
    process = start(root, tmp_path / "dist", env)
    wait_for(tmp_path / "trouble")
    send(process.pid, number)
    error = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "interrupted" in error and "Traceback" not in error
    status = Path(f"/proc/{(tmp_path / 'trouble').read_text().strip()}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert not list(tmp_path.glob("dist/*"))
    assert compiled(build(root, "--verbose", env=env)) == {"slow.cpp"}


def test_a_second_build_waits_for_the_first_and_progress_shows_in_a_pipe(flaky, tmp_path):
    root, env = flaky('echo . >"$TROUBLE"; while [ -e "$TROUBLE" ]; do sleep 0.05; done')
    first = start(root, tmp_path / "one", env)
    wait_for(tmp_path / "trouble")
    second = start(root, tmp_path / "two", env)
    assert "waiting for another build" in second.stderr.readline()
    assert any(re.search(r"compiling: \d+% after .*, about .* left", line) for line in first.stderr)
    (tmp_path / "trouble").unlink()
    assert "nothing to compile" in second.communicate(timeout=120)[1]
    assert (first.wait(timeout=120), second.returncode) == (0, 0)
    assert len(list(tmp_path.glob("*/demo-1.0-*.whl"))) == 2


ON_A_GROWING_DISK = """
import ctypes, json, os, subprocess, sys
disk, root = sys.argv[1:]
for step, size in enumerate((4, 24, 48, 72, 96, 128, 192, 256, 9999)):
    remount = 32 if step else 0
    assert ctypes.CDLL(None).mount(b"tmpfs", os.fsencode(disk), b"tmpfs", remount, b"size=%dk" % size) == 0
    command = ["-m", "rocmbuild", "wheel", root, "-w", f"{disk}/dist", "--build-dir", f"{disk}/build"]
    result = subprocess.run([sys.executable, *command, "--targets=gfx942"], capture_output=True, text=True)
    made = os.listdir(f"{disk}/dist") if "dist" in os.listdir(disk) else []
    print(json.dumps([result.returncode, result.stderr, made]))
"""


def test_a_full_disk(write_project, tmp_path):
    """A real small file system: the build fails cleanly wherever space runs out, and resumes once there is more."""
    root = write_project({"pyproject.toml": pyproject(), "k.hip": kernel()})
    (disk := tmp_path / "disk").mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    output = subprocess.check_output([*unshare, sys.executable, "-c", ON_A_GROWING_DISK, disk, root], text=True)
    runs = [json.loads(line) for line in output.splitlines()]
    failures = [(error, files) for status, error, files in runs if status]
    assert len(failures) >= 3
    for error, files in failures:
        assert "space" in error.splitlines()[-1] and "Traceback" not in error and not files, error
    assert (runs[-1][0], runs[-1][2]) == (0, ["demo-1.0-py3-none-linux_x86_64.whl"])
