"""One step of a build, and how a list of them is written for ninja."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from rocmbuild.errors import refusal
from rocmbuild.files import digest, write_if_changed

# Commands name these through the environment, because their values differ from one isolated build to the next and
# ninja runs a command again when its text changes.
PYTHON_VARIABLE = "ROCMBUILD_JOB_PYTHON"
CACHE_VARIABLE = "ROCMBUILD_JOB_CACHE"
PYTHON = f'"${PYTHON_VARIABLE}" -I -S'
CACHED = f'"${CACHE_VARIABLE}"'

_LONGEST_COMMAND = 100_000  # Linux takes 128 KiB in the one argument that ninja hands to the shell
_LONGEST_CHAIN = 7


class Stage(Enum):
    """What a job does, in the words of `--timings`."""

    SCAN = "find headers"
    FRONT_END = "parse device code"
    OPTIMISE = "parse and optimise device code"
    PARTITION = "split"
    PART = "generate device code"
    DEVICE = "compile device code"
    HOST = "compile host code"
    WHOLE = "compile for host and device"
    LINK = "bundle and link"


@dataclass(frozen=True, slots=True)
class Job:
    """A shell command. Its paths start from the staged copy of the project, where it runs."""

    stage: Stage
    subject: str  # the source file or the extension that it is for
    own_text: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    target: str = ""
    cost: float = 0.05  # a guess in seconds, for a job that has never run
    depfile: str = ""
    locator: str = ""  # a command that fails the same way, and can say on which line of the source
    shared_text: str = ""  # the start of the command, where thousands of jobs may have the same
    goes_first: bool = False  # it makes a precompiled header, which others would wait for

    @property
    def command(self) -> str:
        return self.shared_text + self.own_text

    @property
    def label(self) -> str:
        return f"{self.subject} for {self.target}" if self.target else self.subject


def shell(command: Sequence[str], arguments: Sequence[str], response_files: Path, cwd_to_folder: str) -> str:
    """A command as shell text, with its arguments in a response file if they are too long for the system."""
    if any("\n" in argument or "\r" in argument for argument in arguments):
        bad = next(argument for argument in arguments if "\n" in argument or "\r" in argument)
        raise refusal(f"the option or path {bad!r} has a line break in it", "put it on one line")
    text = shlex.join(arguments)
    if len(text) > _LONGEST_COMMAND:
        content = "".join(re.sub(r"""([\s\\'"])""", r"\\\1", argument) + "\n" for argument in arguments)
        name = f"{digest(content)}.rsp"
        write_if_changed(response_files / name, content)
        is_nvcc = Path(command[0]).name == "nvcc"
        text = shlex.quote(f"{'--options-file=' if is_nvcc else '@'}{cwd_to_folder}/{name}")
    return f"{shlex.join(command)} {text}"


def ninja_file(jobs: Sequence[Job], folder: str, longest_first: Sequence[Job]) -> Iterator[str]:
    """The lines of `build.ninja`. Each job's description is its index, by which the runner knows it."""
    yield f"builddir = {_value(folder)}\nbar = |\n"
    yield "rule job\n  command = $run\n  description = $index\n  restat = $keeps_unchanged\n"
    yield "rule compile\n  command = $run\n  description = $index\n  depfile = $headers\n  deps = gcc\n"
    yield "rule rung\n  command = touch $out\n  description = -\n"
    shared = {text: f"shared{index}" for index, text in enumerate(dict.fromkeys(job.shared_text for job in jobs))}
    yield from (f"{name} = {_value(text)}\n" for text, name in shared.items())
    number = {id(job): index for index, job in enumerate(jobs)}
    first = {id(job) for job in longest_first}
    for job in (*longest_first, *(job for job in jobs if id(job) not in first)):
        yield f"build {_paths(job.outputs)}: {'compile' if job.depfile else 'job'} {_paths(job.inputs)}\n"
        yield f"  run = ${{{shared[job.shared_text]}}}{_value(job.own_text)}\n  index = {number[id(job)]}\n"
        if job.depfile:
            yield f"  headers = {_value(job.depfile)}\n"
        if job.stage is Stage.PARTITION:
            yield "  keeps_unchanged = 1\n"
    yield from _ladder(folder, longest_first)


def _ladder(folder: str, jobs: Sequence[Job]) -> Iterator[str]:
    """Make ninja start these jobs first, in the order written.

    It prefers the job with most steps still to follow, whatever they cost, and so would leave a slow C++ file for
    last. Hanging all of them from one long chain of empty steps makes them equal, and then the order decides.
    """
    above = _paths(job.outputs[0] for job in jobs)
    for height in range(_LONGEST_CHAIN):
        rung = _paths([f"{folder}/ladder/{height}"])
        yield f"build {rung}: rung || {above}\n"
        above = rung


def _value(text: str) -> str:
    return text.replace("$", "$$")


def _paths(paths: Iterable[str]) -> str:
    return " ".join(_value(path).replace(" ", "$ ").replace(":", "$:").replace("|", "${bar}") for path in paths)
