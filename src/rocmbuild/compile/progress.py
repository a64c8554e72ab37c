"""Shows how far a build is and how long it has left, on a terminal or in a log."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.errors import say

_BITCODE_BYTES_PER_SECOND = 75_000
_PRIOR = 10.0
_FIRST_LINE_AFTER = 5.0
_LONGEST_SILENCE = 300.0


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60:02} min"


@dataclass
class _Estimates:
    """Jobs whose times were estimated in one way, and so are likely to be wrong by one factor."""

    waiting: dict[str, float] = field(default_factory=dict)  # by first output
    expected: float = _PRIOR  # of the jobs that have ended
    taken: float = _PRIOR

    @property
    def seconds_left(self) -> float:
        return sum(self.waiting.values()) * self.taken / self.expected


class Forecast:
    """Jobs differ a thousandfold in length, so progress is counted in expected seconds and not in jobs."""

    def __init__(self, layout: Layout, pending: Sequence[Job], history: Mapping[str, float], parallel: int) -> None:
        self._layout, self._history, self._parallel = layout, history, parallel
        self._by_source = _Estimates({job.outputs[0]: history.get(job.outputs[0], job.cost) for job in pending})
        self._by_bitcode = _Estimates()
        self._pieces_of = {job.inputs[0]: job.outputs for job in pending if job.stage is Stage.PARTITION}
        self._part_of = {job.inputs[0]: job.outputs[0] for job in pending if job.stage is Stage.PART}
        self._last_end, self._percent = 0.0, 0

    def finished(self, job: Job, elapsed: float) -> None:
        for estimates in (self._by_source, self._by_bitcode):
            if job.outputs[0] in estimates.waiting:
                estimates.expected += estimates.waiting.pop(job.outputs[0])
                estimates.taken += (elapsed - self._last_end) * self._parallel  # right on average, over many jobs
        self._last_end = elapsed
        if pieces := self._pieces_of.get(job.outputs[0]):
            self._resize(dict.fromkeys(pieces, self._size(job.outputs[0]) // len(pieces)))
        elif job.stage is Stage.PARTITION:
            self._resize({piece: self._size(piece) for piece in job.outputs})

    def at(self, elapsed: float) -> tuple[int, float]:
        """The percentage done, which never falls, and the seconds left."""
        left = (self._by_source.seconds_left + self._by_bitcode.seconds_left) / self._parallel
        begun = min(elapsed - self._last_end, left / 2)  # what the running jobs have done, as far as it is trusted
        self._percent = max(self._percent, int(100 * (self._last_end + begun) / max(self._last_end + left, 1e-9)))
        return self._percent, left - begun

    def _size(self, path: str) -> int:
        return self._layout.absolute(path).stat().st_size

    def _resize(self, sizes: Mapping[str, int]) -> None:
        """A piece of bitcode says far more of its part's time than the source did."""
        for piece, size in sizes.items():
            if (part := self._part_of.get(piece)) and (not size or part not in self._history):
                self._by_source.waiting.pop(part, None)
                self._by_bitcode.waiting[part] = size / _BITCODE_BYTES_PER_SECOND


class Progress:
    def __init__(self, forecast: Forecast) -> None:
        self._forecast, self._last = forecast, ""
        self._terminal = sys.stderr.isatty()
        self._start = time.monotonic()
        self._next_line = 0.5 if self._terminal else _FIRST_LINE_AFTER

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def finished(self, job: Job) -> None:
        self._forecast.finished(job, self.elapsed)
        self._last = job.label

    def tick(self) -> None:
        if (elapsed := self.elapsed) < self._next_line:
            return
        percent, left = self._forecast.at(elapsed)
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
