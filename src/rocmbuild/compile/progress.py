"""Shows how far a build is and how long it has left, on a terminal or in a log."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import islice

from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.errors import say

_BITCODE_BYTES_PER_SECOND = 50_000
_PRIOR = 10.0
_FIRST_LINE_AFTER = 5.0
_LONGEST_SILENCE = 300.0


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60:02} min"


class Progress:
    """Jobs differ a thousandfold in length, so progress is counted in expected seconds and not in jobs."""

    def __init__(self, layout: Layout, pending: Sequence[Job], history: Mapping[str, float], parallel: int) -> None:
        self._layout, self._history, self._parallel = layout, history, parallel
        self._left = {job.outputs[0]: history.get(job.outputs[0], job.cost) for job in pending}
        self._part_of = {job.inputs[0]: job.outputs[0] for job in pending if job.stage is Stage.PART}
        self._done, self._last, self._last_end = 0.0, "", 0.0
        self._terminal = sys.stderr.isatty()
        self._start = time.monotonic()
        self._next_line = 0.5 if self._terminal else _FIRST_LINE_AFTER

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def finished(self, job: Job) -> None:
        self._done += self._left.pop(job.outputs[0], 0.0)
        self._last, self._last_end = job.label, self.elapsed
        if job.stage is Stage.PARTITION:  # only now are the sizes of its parts known
            for piece in job.outputs:
                size, part = self._layout.absolute(piece).stat().st_size, self._part_of.get(piece, "")
                if part in self._left and (not size or part not in self._history):
                    self._left[part] = size / _BITCODE_BYTES_PER_SECOND

    def tick(self) -> None:
        if (elapsed := self.elapsed) < self._next_line:
            return
        remaining = sum(self._left.values())
        # The jobs that are running now have done some of their work, and at most half is taken on trust.
        running = sum(islice(self._left.values(), self._parallel))
        begun = min((elapsed - self._last_end) * self._parallel, running / 2)
        done, remaining = self._done + begun, remaining - begun
        # The guesses are scaled by the pace so far, which counts for more as the build goes on.
        left = remaining * (elapsed + _PRIOR / self._parallel) / (done + _PRIOR)
        percent = int(100 * done / max(done + remaining, 1e-9))
        line = f"compiling: {percent}% after {duration(elapsed)}, about {duration(max(left, 1))} left"
        line += f" ({self._last})" if self._last else ""
        if self._terminal:
            print(
                f"\r\x1b[Krocmbuild: {line}"[: shutil.get_terminal_size().columns + 3],
                end="",
                file=sys.stderr,
                flush=True,
            )
            self._next_line = elapsed + 0.5
        else:  # ever rarer, so that an hour's build stays readable
            say(line)
            self._next_line = elapsed + min(max(10.0, elapsed / 3), _LONGEST_SILENCE)

    def clear(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
