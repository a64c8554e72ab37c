"""The command line: usage, selecting tests, the verdict, and the check that a wheel is portable."""

import os
import signal
import subprocess
import sys
import zipfile

import pytest

from devtools import host, portability
from devtools.console import DevError
from devtools.environment import CHECKOUT, Environment
from devtools.selection import Selection, select
from devtools.stages import Stages
from devtools.toolchains import System


def dev(*arguments, **options):
    return subprocess.run([sys.executable, CHECKOUT / "dev", *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "usage:"),
        (["biuld"], 2, "no command 'biuld'"),
        (["run"], 2, "run what?"),
        (["--toolchain", "focal", "run", "true"], 1, "choose from experimental, forky"),
        (["build", "--targets", "gfx942"], 1, "--targets is not a target"),
        (["bench", "nothing"], 1, "no benchmark named 'nothing'"),
        (["test-gpu", str(CHECKOUT / "tests/devtools")], 1, "only what is in tests/kernels"),
    ],
)
def test_wrong_usage_is_refused_before_any_set_up(tmp_path, arguments, status, message):
    result = dev(*arguments, env={**os.environ, "ROCMBUILD_DEV_CACHE": str(tmp_path / "cache")})
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "cache").exists()


def test_run_keeps_the_folder_the_arguments_the_input_and_the_status(tmp_path):
    script = 'cat; pwd; printf "[%s]" "$@"; exit 7'
    result = dev("run", "sh", "-c", script, "sh", "a b", "--", "$HOME", "--help", cwd=tmp_path, input="in\n")
    assert (result.returncode, result.stdout) == (7, f"in\n{tmp_path}\n[a b][--][$HOME][--help]")


def test_run_leaves_signals_as_a_shell_would():
    assert dev("run", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_arguments_reach_the_suite_that_they_select(tmp_path, monkeypatch):
    tests = tmp_path / "tests"
    for folder in ("kernels", "backend"):
        (tests / folder).mkdir(parents=True)
    monkeypatch.chdir(tests)
    both = ["-k", "backend"]
    assert select(both, tests) == Selection([*both, f"{tests}"], [*both, f"{tests}/kernels"])
    assert select([".."], tests) == select([], tests)
    assert select(["backend", "-x"], tests) == Selection(["-x", f"{tests}/backend"], None)
    assert select(["kernels::test_a[1]"], tests) == Selection(None, [f"{tests}/kernels::test_a[1]"])


@pytest.mark.parametrize(
    ("may_be_empty", "statuses", "verdict"),
    [
        (False, [0, 0], 0),
        (False, [1, 0], 1),
        (False, [0, -11], 1),
        (False, [0, 5], 1),
        (True, [0, 5], 0),
        (True, [5, 5], 1),
        (True, [1, 5], 1),
    ],
)
def test_a_failure_or_a_run_with_no_tests_fails_the_whole(may_be_empty, statuses, verdict):
    stages = Stages(may_be_empty)
    stages.run("wheel", lambda: 0)
    for status in statuses:
        stages.run("tests", lambda status=status: status)
    assert stages.finish() == verdict


def test_a_stage_that_is_refused_fails_and_the_next_still_runs(capsys):
    def refuse():
        raise DevError("no compiler")

    stages = Stages()
    assert [stages.run("first", refuse), stages.run("second", lambda: 0), stages.finish()] == [1, 0, 1]
    assert "no compiler" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("version", "portable"),
    [("GLIBC_2.4", True), ("hip_7.1", True), ("GLIBC_2.38", False), ("GLIBCXX_3.4.32", False), ("GLIBC_ABI_X", False)],
)
def test_a_wheel_that_needs_a_new_runtime_is_refused(tmp_path, version, portable):
    (tmp_path / "versions").write_text(f"{version} {{ global: f; }};")
    for source, flags in (
        ("void f(void) {}", ["-o", "runtime.so", "-Wl,--version-script=versions"]),
        ("void f(void); void g(void) { f(); }", ["-o", "user.so", "-xnone", "runtime.so"]),
    ):
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", *flags], input=source.encode(), cwd=tmp_path, check=True)
    with zipfile.ZipFile(tmp_path / "demo.whl", "w") as wheel:
        wheel.write(tmp_path / "user.so", "demo/user.so")
    env = Environment(System(host.Rocm(tmp_path, 7)), testing=False, cache=tmp_path)
    if portable:
        portability.check(env, tmp_path / "demo.whl")
    else:
        with pytest.raises(DevError, match=f"demo/user.so needs {version}"):
            portability.check(env, tmp_path / "demo.whl")
