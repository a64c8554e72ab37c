"""`rocmbuild emulate` from the command line."""

import dataclasses
import os
import subprocess
import sys

import pytest

from rocmbuild.emulator.device import emulated_device
from rocmbuild.emulator.session import Options, emulate
from rocmbuild.errors import BuildError

# Ignores the launch's error, from another folder and in a child process, as test runners do.
CARELESS = """
import ctypes, os, subprocess, sys
if sys.argv[1] != "child":
    os.chdir("/")
    subprocess.run([sys.executable, __file__, "child", *sys.argv[1:]], stderr=subprocess.DEVNULL)
else:
    data = (ctypes.c_int * 100)(*range(100))
    ctypes.CDLL(sys.argv[2]).scale_in_place(data, int(sys.argv[3]), 100)
    print(data[7])
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "my script.py").write_text(text)
        return tmp_path / "my script.py"

    return write


def test_a_script_gets_its_arguments_and_gives_its_status(rocmbuild, script):
    path = script("import os, sys; print(os.environ['ROCMBUILD_EMULATE'], sys.argv[1:]); sys.exit(7)")
    result = rocmbuild("emulate", "--target", "MI300X", path, "--target", "a b", "-m", "--se", status=7)
    assert result.stdout == "gfx942 ['--target', 'a b', '-m', '--se']\n"


def test_a_module_gets_all_that_follows_it(rocmbuild, tmp_path):
    (tmp_path / "show.py").write_text("import sys; print(sys.argv[1:])")
    result = rocmbuild("emulate", "--target", "gfx1100", "-m", "show", "-m", "x", "--seed", "--", "-y", cwd=tmp_path)
    assert result.stdout == "['-m', 'x', '--seed', '--', '-y']\n"


def test_a_fault_fails_a_program_that_ignores_it(rocmbuild, script, compile_hip):
    command = ("emulate", "--target", "gfx942", script(CARELESS), compile_hip("host.hip", "gfx942 gfx1100"))
    assert rocmbuild(*command, 100).stdout == "21\n"
    result = rocmbuild(*command, 99, status=1)
    assert "access outside an allocation" in result.stderr and "demo::scale<int>" in result.stderr


@pytest.mark.toolchains
def test_each_toolchain_works_or_is_refused(request, rocmbuild, script):
    if os.environ.get("ROCMBUILD_DEV_TOOLCHAIN") == "bookworm":  # HIP 5.2
        assert "too old" in rocmbuild("emulate", "--target", "gfx90a", "-m", "site", status=1).stderr
        return
    library = request.getfixturevalue("compile_hip")("host.hip", "gfx942 gfx1100")
    for target in ("gfx942", "gfx1100"):
        assert rocmbuild("emulate", "--target", target, script(CARELESS), library, 100).stdout == "21\n"


def test_compressed_generic_code_with_per_thread_streams(rocmbuild, script, compile_hip):
    library = compile_hip("host.hip", "gfx11-generic", "--offload-compress", "-fgpu-default-stream=per-thread")
    assert rocmbuild("emulate", "--target", "gfx1102", script(CARELESS), library, 100).stdout == "21\n"


@pytest.mark.parametrize("soname", ["libamdhip64.so.6", "libamdhip64.so.7"])
def test_libraries_linked_with_either_hip_share_one_runtime(rocmbuild, script, tmp_path, soname):
    (tmp_path / "hip.c").write_text("int hipMalloc() { return -1; }")
    (tmp_path / "hip.map").write_text("hip_4.2 { hipMalloc; };")
    (tmp_path / "user.c").write_text("int hipMalloc(void**, long); int get(void** p) { return hipMalloc(p, 4); }")
    for arguments in (f"hip.c -o hip.so -Wl,--version-script=hip.map,-soname,{soname}", "user.c hip.so -o user.so"):
        subprocess.run(["cc", "-shared", "-fPIC", *arguments.split()], cwd=tmp_path, check=True)
    text = "from ctypes import *; p = c_void_p()\n"
    text += "print(CDLL('./user.so').get(byref(p)), CDLL('libamdhip64.so').hipFree(p))"
    assert rocmbuild("emulate", "--target", "gfx942", script(text), cwd=tmp_path).stdout == "0 0\n"


def test_hip_5_is_refused(rocm):
    with pytest.raises(BuildError, match="needs HIP 6 or later"):
        emulate(["true"], emulated_device("gfx90a"), Options(), dataclasses.replace(rocm, hip_version=(5, 7, 1)), 1)


def test_a_crash_is_named(rocmbuild, script):
    path = script("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    assert "Killed" in rocmbuild("emulate", "--target", "gfx942", path, status=137).stderr


def test_terminating_the_command_ends_the_program(script):
    path = script("import time; print(flush=True); time.sleep(100)")
    command = [sys.executable, "-m", "rocmbuild", "emulate", "--target", "gfx942", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate(timeout=50)
    assert process.returncode == 143


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--target gfx1010 -m site", 1, "the emulator has no gfx1010"),
        ("--target sm_90 -m site", 1, "use one of gfx906"),
        ("--target gfx924 -m site", 1, "gfx942"),
        ("--target gfx942,gfx1100 -m site", 1, "name one processor"),
        ("--target gfx942 pytest", 1, "-m pytest"),
        ("--target gfx942", 2, "name a script"),
        ("--target gfx942 -m", 2, "name a script"),
        ("--target gfx942 --max-instructions 0 -m site", 2, "not a whole number from 1"),
        ("-m site", 2, "--target"),
    ],
)
def test_bad_usage(rocmbuild, tmp_path, arguments, status, message):
    assert message in rocmbuild("emulate", *arguments.split(), status=status, cwd=tmp_path).stderr
