"""The command line of `./dev`."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from devtools import provision
from devtools.console import DevError, say

USAGE = """\
usage: ./dev [--toolchain experimental|forky|bookworm|system] COMMAND

  build [TARGET...]          leave the backend's and the kernels' wheels in dist/
  test [PYTEST ARGS]         lint, types, tests, and the kernels on the emulator; arguments select tests
  run COMMAND...             run a command in the test environment
  lint                       ruff and mypy alone
  test-all [TARGET...]       `test` with the long tests, and every target
  test-toolchains [ARGS]     the tests marked `toolchains`, in each private toolchain
  test-gpu [PYTEST ARGS]     the kernels' tests on this machine's GPU, with your own torch
  compat [ARGS]              build other people's packages, unedited
  bench NAME [ARGS]          run benchmarks/NAME.py
  add PACKAGE...             add Debian packages to the private root

Each sets up what it needs on first use, in ~/.cache/rocmbuild-dev. See docs/development.md."""
COMMANDS = ("build", "test", "run", "lint", "test-all", "test-toolchains", "test-gpu", "compat", "bench", "add")


def main(arguments: Sequence[str]) -> int:
    toolchain, words = split_toolchain(arguments)
    if words[:1] in (["-h"], ["--help"], ["help"]) or words in (["build", "--help"], ["test", "--help"]):
        print(USAGE)
        return 0
    if not words or words[0] not in COMMANDS or words in (["run"], ["run", "--"]):
        print(USAGE, file=sys.stderr)
        if words:
            say("error: run what?" if words[0] == "run" else f"error: there is no command {words[0]!r}")
        return 2
    try:
        return _dispatch(words[0], toolchain, words[1:])
    except DevError as error:
        say(f"error: {error}")
    except OSError as error:
        say(f"error: {error}\nfix: check free space and permissions; ROCMBUILD_DEV_CACHE moves the cache folder")
    except KeyboardInterrupt:
        say("interrupted; the same command resumes")
        return 128 + signal.SIGINT
    return 1


def split_toolchain(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """The toolchain asked for, and the remaining words. Not argparse, which would take a command's own options."""
    match list(arguments):
        case ["--toolchain", name, *words]:
            return name, words
        case [option, *words] if option.startswith("--toolchain="):
            return option.partition("=")[2], words
    return os.environ.get("ROCMBUILD_DEV_TOOLCHAIN") or None, list(arguments)


def _dispatch(command: str, toolchain: str | None, arguments: Sequence[str]) -> int:
    if command == "run":
        _run(toolchain, arguments[1:] if arguments[0] == "--" else arguments)
    from devtools import commands  # late, to keep `run` quick

    status: int = getattr(commands, command.replace("-", "_"))(toolchain, arguments)
    return status


def _run(toolchain: str | None, command: Sequence[str]) -> NoReturn:
    """Become the command, so that its signals, terminal and exit status are its own."""
    env = provision.for_tests(toolchain)
    words = env.command(command)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(words[0], words, env.variables())
