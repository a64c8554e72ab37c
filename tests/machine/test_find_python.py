"""The interpreter that a build is for, in the cases that the real frontends' tests cannot set up."""

import json
import sys
from pathlib import Path

import pytest

from rocmbuild.errors import BuildError, Findings
from rocmbuild.probes.describe_python import MARK
from rocmbuild.probes.frontend import Hook, find_isolation
from rocmbuild.probes.python import find_python
from rocmbuild.settings import Given


def hook_in(machine, prefix, *command, opened=()):
    machine.write("proc/7/cmdline", "\0".join(command))
    (machine.root / "proc/7/fd").mkdir()
    for number, name in enumerate(opened):
        (machine.root / f"proc/7/fd/{number}").symlink_to(machine.write(name))
    return Hook(machine.root / prefix / "bin/python", machine.root / prefix, Path("/base/python"), 7)


def test_uv_installing_into_the_system_interpreter(bare):
    opened = ["cache/.lock", "tmp/uv-0123abcd.lock"]
    hook = hook_in(bare, "cache/builds-v0/.tmpX", "uv", "pip", "install", "--system", ".", opened=opened)
    assert find_isolation(hook, bare.system()).target == Path("/base/python")


def test_uvs_own_locks_do_not_name_a_target(bare):
    hook = hook_in(bare, "cache/builds-v0/.tmpX", "uv", "lock", opened=["cache/.lock", "tmp/uv-0123abcd.lock"])
    assert find_isolation(hook, bare.system()).target is None


def test_without_proc_the_target_is_unknown_and_never_guessed(bare):
    hook = Hook(Path(sys.executable), bare.root / "tmp/build-env-x", parent=7)
    bare.settings()
    python = find_python(None, hook, bare.system(CONDA_PREFIX=str(bare.root / "venv")), Findings()).python
    assert (python.known, python.frontend, python.suggestions) == (False, "build", (bare.python,))


def test_an_ordinary_environment_is_its_own_target(bare):
    python = find_python(None, Hook(), bare.system(), Findings()).python
    assert (python.executable, python.known, python.frontend) == (Path(sys.executable), True, "")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("kill -SEGV $$", "which crashed"),
        ("echo hello", "is not a Python interpreter"),
        (f"echo '{MARK}{json.dumps({'abi': 'cpython-39-x86_64-linux-gnu'})}'", "but the build is running on"),
    ],
)
def test_a_named_interpreter_that_cannot_serve_is_an_error_and_not_passed_over(bare, script, said):
    with pytest.raises(BuildError, match=f"--python is .*{said}"):
        find_python(Given(bare.program("python", script), "--python"), Hook(), bare.system(), Findings())
