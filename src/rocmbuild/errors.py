"""How rocmbuild says that something is wrong: the problem, its cause and the fix."""

from __future__ import annotations

import difflib
import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong. `what` names the bad value and where it came from."""

    what: str
    fix: str = ""
    cause: str = ""

    def render(self, severity: str = "error") -> str:
        """The problem as the user reads it. The fix comes last, because installers show only the end of a log."""
        parts = [f"rocmbuild: {severity}: " + self.what.replace("\n", "\n  ")]
        for label, text in (("cause", self.cause), ("fix", self.fix)):
            if text:
                parts.append(f"  {label}: " + text.replace("\n", "\n    "))
        return "\n".join(parts)


class BuildError(Exception):
    """An expected failure. It reaches the user as its problems, with exit status 1 and no traceback."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(problem.render() for problem in problems))
        self.problems = problems


def refusal(what: str, fix: str = "", cause: str = "") -> BuildError:
    """The error for a single problem: `raise refusal(what, fix)`."""
    return BuildError(Problem(what, fix, cause))


@dataclass
class Findings:
    """Gathers what the checks find, so that every problem is reported in one go, and each only once."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refuse(self, what: str, fix: str = "", cause: str = "") -> None:
        """Record a reason why the build cannot work."""
        self.add_problems([Problem(what, fix, cause)])

    def warn(self, what: str, fix: str = "", cause: str = "") -> None:
        """Record an assumption that may be wrong, and how to change it."""
        self.add_warnings([Problem(what, fix, cause)])

    def note(self, text: str) -> None:
        """Record a choice made for the user."""
        if text not in self.notes:
            self.notes.append(text)

    def add_problems(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            if problem not in self.problems:
                self.problems.append(problem)

    def add_warnings(self, warnings: Iterable[Problem]) -> None:
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the problems of a BuildError raised in the block, and carry on after it."""
        try:
            yield
        except BuildError as error:
            self.add_problems(error.problems)

    def raise_problems(self) -> None:
        if self.problems:
            raise BuildError(*self.problems)


def nearest(word: str, candidates: Iterable[str], likeness: float = 0.6) -> str | None:
    """The candidate that `word` is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(word, list(candidates), n=1, cutoff=likeness)), None)


def say(text: str) -> None:
    """Print progress. It goes to stderr, so that stdout holds results alone."""
    print(f"rocmbuild: {text}", file=sys.stderr, flush=True)


def say_warnings(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        print(warning.render("warning"), file=sys.stderr, flush=True)


_SYSTEM_FIXES = {
    errno.ENOSPC: "free some space, or move the build with ROCMBUILD_BUILD_DIR and ROCMBUILD_CACHE; then build again",
    errno.EDQUOT: "free some of your quota, or move the build with ROCMBUILD_BUILD_DIR and ROCMBUILD_CACHE",
    errno.EACCES: "check its permissions, or name another place",
    errno.EPERM: "check its permissions, or name another place",
    errno.EROFS: "name a place that can be written",
    errno.ENOTDIR: "name a folder there, not a file",
    errno.ENAMETOOLONG: "use a shorter name or path",
    errno.ELOOP: "correct the symbolic link that leads back to itself",
    errno.EEXIST: "name a folder there, not a file",
}


@contextmanager
def user_facing() -> Iterator[None]:
    """The one boundary where expected failures become a message and an exit status. Bugs keep their traceback."""
    try:
        yield
    except BuildError as error:
        print(error, file=sys.stderr, flush=True)
        raise SystemExit(1) from None
    except OSError as error:
        if error.errno not in _SYSTEM_FIXES:
            raise
        what = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        print(Problem(what, _SYSTEM_FIXES[error.errno]).render(), file=sys.stderr, flush=True)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        say("interrupted; the next run resumes from here")
        raise SystemExit(130) from None
