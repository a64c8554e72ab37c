"""Where a build's time went: a table to read, and a trace for Perfetto."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.compile.job import Job
from rocmbuild.compile.layout import Layout

_SLOWEST_SHOWN = 5


@dataclass(frozen=True)
class Span:
    job: Job
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def _read_log(layout: Layout) -> dict[str, tuple[float, float]]:
    """When each output's job last started and ended, in seconds from the start of its run of ninja."""
    times = {}
    with suppress(OSError):
        for line in (layout.folder / ".ninja_log").read_text(errors="surrogateescape").splitlines():
            with suppress(ValueError):
                start, end, _, output, _ = line.split("\t")
                times[output] = (int(start) / 1000, int(end) / 1000)
    return times


def history(layout: Layout) -> dict[str, float]:
    """How long each output's job took when it last ran."""
    return {output: end - start for output, (start, end) in _read_log(layout).items()}


def spans_of(jobs: Sequence[Job], layout: Layout, offset: float) -> list[Span]:
    """The times of jobs that have just run, in a run of ninja that began at `offset`."""
    log = _read_log(layout)
    return [Span(job, *(offset + t for t in log[job.outputs[0]])) for job in jobs if job.outputs[0] in log]


def longest_chain(spans: Sequence[Span]) -> float:
    """The time that the build would take with any number of cores."""
    ready: dict[str, float] = {}
    for span in sorted(spans, key=lambda span: span.end):
        done = span.seconds + max((ready.get(path, 0.0) for path in span.job.inputs), default=0.0)
        ready.update(dict.fromkeys(span.job.outputs, done))
    return max(ready.values(), default=0.0)


def table(spans: Sequence[Span], wall: float, parallel: int) -> list[str]:
    by_stage: dict[str, float] = defaultdict(float)
    by_file: dict[str, float] = defaultdict(float)
    for span in spans:
        by_stage[span.job.stage.value] += span.seconds
        by_file[span.job.subject] += span.seconds
    total = sum(by_stage.values())
    lines = [
        f"{total:.1f} s of jobs in {wall:.1f} s; {total / max(wall * parallel, 1e-9):.0%} of {parallel} job "
        f"slots busy; longest chain {longest_chain(spans):.1f} s"
    ]
    for title, totals, count in (("by stage", by_stage, None), ("slowest files", by_file, _SLOWEST_SHOWN)):
        rows = sorted(totals.items(), key=lambda row: -row[1])[:count]
        lines += [f"{title}:", *(f"{seconds:9.1f} s  {name}" for name, seconds in rows)]
    return lines


def write_trace(spans: Sequence[Span], path: Path) -> None:
    """Write Chrome's trace format, with one track for each job slot."""
    events, free_from = [], list[float]()
    for span in sorted(spans, key=lambda span: span.start):
        track = next((index for index, time in enumerate(free_from) if time <= span.start), len(free_from))
        free_from[track : track + 1] = [span.end]
        times = {"ts": round(span.start * 1e6), "dur": round(span.seconds * 1e6)}
        events.append({"name": span.job.label, "cat": span.job.stage.value, "ph": "X", "pid": 1, "tid": track, **times})
    path.write_text(json.dumps({"traceEvents": events, "otherData": {"longest_chain_s": longest_chain(spans)}}))
