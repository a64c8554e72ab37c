"""The stages of `./dev lint`, `test`, `test-all` and `test-toolchains`."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from devtools import host, provision, wheels
from devtools.console import Command, say
from devtools.environment import CHECKOUT, Environment
from devtools.stages import Stages

TESTS = CHECKOUT / "tests"
TYPED = ("src", "csrc/python", "devtools", "benchmarks", "checks")
ALL_TARGETS = ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201")
QUICK, THOROUGH = "not long and not toolchains and not gpu", "not toolchains and not gpu"


def lint(env: Environment, stages: Stages) -> None:
    typed = [folder for folder in TYPED if any((CHECKOUT / folder).rglob("*.py"))]
    stages.run("ruff check", partial(_status, env, ["ruff", "check", ".", "dev"]))
    stages.run("ruff format", partial(_status, env, ["ruff", "format", "--check", ".", "dev"]))
    stages.run("mypy", partial(_status, env, ["mypy", *typed]))


def native(env: Environment, stages: Stages, markers: str, arguments: Sequence[str]) -> None:
    # A file's tests stay on one worker, so that what its fixtures compile is compiled once.
    spread = ["-n", str(host.cores()), "--dist", "loadfile"]
    command = ["pytest", "-q", *spread, "--ignore", str(TESTS / "kernels"), "-m", markers, *arguments]
    stages.run("tests", partial(_status, env, command))


def kernels(env: Environment, stages: Stages, targets: Sequence[str], markers: str, arguments: Sequence[str]) -> None:
    """Build the kernels wheel, and test what it installs on the emulator, several targets at once."""
    with tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as scratch:
        site = Path(scratch, "site")
        if stages.run(f"kernels wheel for {' '.join(targets)}", partial(_install_kernels, env, targets, site)):
            return
        say(f"== tests on the emulator: {' '.join(targets)}")
        pool = ThreadPoolExecutor(host.cores())
        try:
            stages.results += pool.map(partial(_emulate, env, site, ["-m", markers, *arguments]), targets)
        finally:
            pool.shutdown(cancel_futures=True)


def in_toolchain(env: Environment, arguments: Sequence[str]) -> int:
    provision.prepare(env)
    # Other files are not even collected: they may import torch, which the oldest toolchain does not have.
    files = [path for path in sorted(TESTS.rglob("test_*.py")) if b"mark.toolchains" in path.read_bytes()]
    return _status(env, ["pytest", "-q", "-m", "toolchains", *arguments, *files])


def _install_kernels(env: Environment, targets: Sequence[str], site: Path) -> int:
    wheel = wheels.kernels(env, targets, site.parent)
    return _status(env, ["python", "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", site, wheel])


def _emulate(env: Environment, site: Path, arguments: Sequence[str], target: str) -> tuple[str, int, float]:
    command = ["rocmbuild", "emulate", "--target", target, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = {"OMP_NUM_THREADS": "1", **env.variables(), "PYTHONPATH": search_path}
    start = time.monotonic()
    result = subprocess.run(
        env.command(command), env=variables, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    print(f"---- {target}\n{result.stdout.decode(errors='replace')}", end="", flush=True)
    return f"tests on emulated {target}", result.returncode, time.monotonic() - start


def _status(env: Environment, command: Command) -> int:
    return subprocess.call(env.command(command), env=env.variables(), cwd=CHECKOUT)
