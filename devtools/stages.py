"""Run the stages of a check to the end, whatever fails, and sum them up."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from devtools.console import DevError, say

NOTHING_SELECTED = 5  # pytest's exit status


@dataclass
class Stages:
    """With `may_be_empty`, a selection need not match in every suite, as long as it matches in one."""

    may_be_empty: bool = False
    results: list[tuple[str, int, float]] = field(default_factory=list)

    def run(self, name: str, action: Callable[[], int]) -> int:
        say(f"== {name}")
        start = time.monotonic()
        try:
            status = action()
        except DevError as error:
            say(f"error: {error}")
            status = 1
        self.results.append((name, status, time.monotonic() - start))
        return status

    def finish(self) -> int:
        """Print one line a stage, and return the exit status."""
        tests = [status for name, status, _ in self.results if name.startswith("tests")]
        tolerated = (0, NOTHING_SELECTED) if self.may_be_empty and set(tests) != {NOTHING_SELECTED} else (0,)
        sys.stdout.flush()
        for name, status, seconds in self.results:
            verdict = {0: "ok", NOTHING_SELECTED: "no tests"}.get(status, "FAILED")
            say(f"{verdict:<9}{seconds:5.0f} s  {name}")
        return int(any(status not in tolerated for _, status, _ in self.results))
