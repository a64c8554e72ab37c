"""Boils a compiler's output down to the first real error, or to each warning once, in the user's own files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.compile.job import Stage
from rocmbuild.compile.known_errors import explain
from rocmbuild.compile.runner import Outcome
from rocmbuild.errors import Problem
from rocmbuild.plan import Plan

_PLACE = r"(?P<file>[^\n]+?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\))"
_MESSAGE = re.compile(
    rf"(?:{_PLACE}: +)?(?P<severity>(?:fatal |catastrophic )?error|warning|note)(?: #[\w-]+)?: (?P<text>.*)"
)
_TOOL_ERROR = re.compile(
    r"^\S+ ?(?:fatal|error) *:|: (?:fatal )?error: |undefined reference|multiple definition|cannot find"
)
_ONLY_REPORTS_A_STATUS = re.compile(r"ld returned \d+ exit status|linker command failed")
_DISTCC_WARNING = re.compile(r"^distcc\[\d+\] .*?(?:Warning|ERROR): ", re.MULTILINE)
_LEADS_HERE = re.compile(rf"(?:In file included from| +from|.* at line \d+ of)? ?{_PLACE}[:,]")
_WARNINGS_SHOWN = 5
_EXCERPT_LINES = 8
_WIDTH = 300


@dataclass(frozen=True)
class Message:
    severity: str
    text: str
    file: str = ""
    line: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}: " if self.file else ""


@dataclass
class Diagnostics:
    plan: Plan
    origins: Mapping[Path, Path]
    log: Path
    warnings: Counter[tuple[str, str]] = field(default_factory=Counter)
    _examples: dict[tuple[str, str], Message] = field(default_factory=dict)
    _originals: dict[str, str] = field(default_factory=dict)

    def count_warnings(self, output: str) -> None:
        for line in _DISTCC_WARNING.sub("warning: distcc: ", output).splitlines():
            if "warning" in line and (message := self._parse(line)) and message.severity == "warning":
                option = re.search(r"\[-W[^\]]+\]$", message.text)
                key = (message.place, option[0] if option else message.text)
                self.warnings[key] += 1
                self._examples.setdefault(key, message)

    def warning_lines(self) -> list[str]:
        ranked = self.warnings.most_common()
        lines = [
            _clipped(f"warning: {self._examples[key].place}{self._examples[key].text}")
            + f" ({count} times)" * (count > 1)
            for key, count in ranked[:_WARNINGS_SHOWN]
        ]
        if len(ranked) > _WARNINGS_SHOWN:
            lines.append(f"and {len(ranked) - _WARNINGS_SHOWN} more warnings in {self.log}")
        return lines

    def problem(self, outcome: Outcome) -> Problem:
        """A failed job in at most 20 lines."""
        job, lines = outcome.job, outcome.output.splitlines()
        first = next((index for index, line in enumerate(lines) if self._is_error(line)), max(0, len(lines) - 5))
        blamed = re.search(r"when compiling for (\S+?)\.?$", outcome.output, re.MULTILINE)
        target = blamed[1] if blamed and job.stage is Stage.WHOLE and blamed[1] != "host" else job.target
        verb = "link" if job.stage is Stage.LINK else "compile"
        what = [f"{job.subject} did not {verb}" + (f" for {target}" if target else ""), *self._excerpt(lines, first)]
        cause, fix = explain("\n".join(self._until_next_error(lines, first)), target, self.plan)
        return Problem("\n".join([*map(_clipped, what), f"full log: {self.log}"]), fix, cause)

    def _is_error(self, line: str) -> bool:
        if _ONLY_REPORTS_A_STATUS.search(line):
            return False
        message = self._parse(line)
        return "error" in message.severity if message else bool(_TOOL_ERROR.search(line)) and " | " not in line

    def _until_next_error(self, lines: list[str], first: int) -> Iterator[str]:
        yield from lines[first : first + 1]
        for line in lines[first + 1 :]:
            if (message := self._parse(line)) and message.severity != "note":
                return
            yield line

    def _excerpt(self, lines: list[str], first: int) -> list[str]:
        """The error with its source line, and the user's own line that led to it if the error is in a library."""
        if not lines:
            return ["it printed nothing"]
        block = list(self._until_next_error(lines, first))
        shown = [
            line for line in block[:_EXCERPT_LINES] if not re.match(r"\d+ (errors?|warnings?) |In file incl", line)
        ]
        error = self._parse(lines[first])
        if not (error and self._is_users(error.file)):
            leads = (_LEADS_HERE.match(line) for line in (*block[1:], *reversed(lines[:first])))
            own = next((m for m in leads if m and self._is_users(self._original(m["file"].strip()))), None)
            if own:
                shown.append(f"reached from {self._original(own['file'].strip())}:{own['line'] or own['nvcc_line']}")
        return [self._in_users_terms(line) for line in shown]

    def _parse(self, line: str) -> Message | None:
        if not (match := _MESSAGE.match(line)):
            return None
        file = self._original(match["file"]) if match["file"] else ""
        return Message(match["severity"], match["text"], file, match["line"] or match["nvcc_line"] or "")

    def _in_users_terms(self, line: str) -> str:
        match = _MESSAGE.match(line)
        return self._original(match["file"]) + line[match.end("file") :] if match and match["file"] else line

    def _original(self, path: str) -> str:
        """The user's file that a staged or translated one was made from, from the project's top if it is inside."""
        if path not in self._originals:
            workspace = self.plan.workspace
            found = Path(os.path.normpath(workspace.stage / path))
            if mirror := next((folder for folder in self.origins if found.is_relative_to(folder)), None):
                found = self.origins[mirror] / found.relative_to(mirror)
            self._originals[path] = str(found).removeprefix(f"{workspace.root}/")
        return self._originals[path]

    def _is_users(self, file: str) -> bool:
        return bool(file) and not file.startswith("/") and (self.plan.workspace.root / file).is_file()


def _clipped(line: str) -> str:
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH * 2 // 3]} ... {line[-_WIDTH // 3 :]}"
