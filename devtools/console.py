"""What `./dev` says, and how it fails."""

import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

Command = Sequence[str | Path]


class DevError(Exception):
    """A failure that the user can act on: printed with its fix, and without a traceback."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem}\nfix: {fix}" if fix else problem)


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)


def call(command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
    """Run a set-up command. Its output goes to stderr, so that `./dev run CMD > file` holds only CMD's."""
    status = subprocess.call(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=2)
    if status:
        raise DevError(f"`{_brief(command)}` failed with status {status}")


def output(command: Command, *, env: Mapping[str, str] | None = None) -> str:
    result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise DevError(f"`{_brief(command)}` failed with status {result.returncode}")
    return result.stdout


def _brief(command: Command) -> str:
    """The command as the user would know it: without the sandbox's prefix or a long tail."""
    words = [str(word) for word in command]
    if "--" in words:
        words = words[words.index("--") + 1 :]
    return shlex.join([Path(words[0]).name, *words[1:6]]) + (" ..." if len(words) > 6 else "")
