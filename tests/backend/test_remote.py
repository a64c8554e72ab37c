"""Compile jobs on two real distcc workers, both on this machine's loopback address."""

import os
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from backend_helpers import free_port, kernel, kernels_of, pyproject


@contextmanager
def worker(before_compiling):
    """Yields a worker's address and a function that lists what it compiled."""
    port = free_port()
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)  # started by root, distccd becomes another user
        clang = subprocess.run(["hipconfig", "--hipclangpath"], capture_output=True, text=True).stdout.strip()
        hook = folder / "clang++"
        hook.write_text(f'#!/bin/sh\ncd {folder}\n{before_compiling}\n{clang}/clang++ "$@" && echo "$*" >>done\n')
        hook.chmod(0o755)
        (folder / "compilers").write_text(f"{hook}\n")
        command = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--log-level=info", "--jobs=1", "--nice=0"]
        command += ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
        environment = {**os.environ, "DISTCC_CMDLIST": str(folder / "compilers"), "TMPDIR": name}
        with subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
        ) as server:
            try:
                (folder / "server").write_text(str(server.pid))
                assert any("listening on" in line for line in server.stderr)
                yield f"127.0.0.1:{port}/1", lambda: (folder / "done").read_text().splitlines(), server
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.parametrize("cache", ["off", "cache"])
def test_a_build_survives_a_worker_that_dies(write_project, build, tmp_path, cache):
    table = pyproject(["a.hip", "b.cpp"], device_flags=["-x hip"])
    root = write_project({"pyproject.toml": table, "a.hip": kernel("a"), "b.cpp": kernel("b")})
    local = kernels_of(build(root, "--build-dir", tmp_path / "local"))
    with ExitStack() as stack:
        # Its second job ends the worker's own process group, and itself.
        dying, done_by_dying, server = stack.enter_context(worker("[ -e done ] && kill -KILL -$(cat server) $$"))
        steady, done_by_steady, _ = stack.enter_context(worker(""))
        env = {"DISTCC_HOSTS": f"{dying} {steady}", "DISTCC_DIR": str(tmp_path)}
        result = build(root, "--launcher=distcc", "--jobs=2", "--cache", cache, env=env, cwd=tmp_path)
        assert "warning: distcc: " in result.stderr
        assert server.poll() == -signal.SIGKILL
        assert len(done_by_dying()) == 1
        languages = {re.search(r"--language=(\S+)", line)[1] for line in done_by_dying() + done_by_steady()}
        assert languages == {"hip", "ir"}
    assert kernels_of(result) == local


def test_a_launcher_that_is_not_installed(write_project, build):
    root = write_project({"pyproject.toml": pyproject(), "k.hip": kernel()})
    assert "--launcher is 'no-such-engine'" in build(root, "--launcher=no-such-engine", status=1).stderr
