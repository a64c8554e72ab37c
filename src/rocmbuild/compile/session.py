"""Runs a graph's jobs to the end: progress, the log, a retry for want of memory, and the one error that matters."""

from __future__ import annotations

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from rocmbuild.compile import timings
from rocmbuild.compile.diagnostics import Diagnostics
from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.progress import Forecast, Progress, duration
from rocmbuild.compile.runner import Ninja, Outcome
from rocmbuild.errors import BuildError, Problem, say
from rocmbuild.plan import Plan
from rocmbuild.settings import value_or

_FROM_SOURCE = (Stage.FRONT_END, Stage.OPTIMISE, Stage.DEVICE, Stage.HOST, Stage.WHOLE)


class Session:
    def __init__(self, plan: Plan, ninja: Ninja, diagnostics: Diagnostics) -> None:
        self._plan, self._ninja, self._diagnostics = plan, ninja, diagnostics
        self._spans: list[timings.Span] = []

    def run(self) -> None:
        if not (pending := self._ninja.pending()):
            say("nothing to compile")
            return
        layout, parallel = self._ninja.layout, self._plan.jobs
        progress = Progress(Forecast(layout, pending, timings.history(layout), parallel))
        with self._diagnostics.log.open("w", errors="replace") as log:
            while failure := self._attempt(parallel, progress, log):
                if not failure.killed:
                    raise BuildError(self._explained(failure, log))
                if parallel == 1:
                    raise BuildError(_out_of_memory(failure.job, self._diagnostics.log))
                parallel //= 2
                say(f"the compiler of {failure.job.label} was killed (out of memory?); going on with jobs={parallel}")
        self._report(progress.elapsed)

    def _attempt(self, parallel: int, progress: Progress, log: TextIO) -> Outcome | None:
        """Run ninja once. Return the first job that failed, if any did."""
        began, finished, killed = progress.elapsed, [], None
        try:
            with closing(self._ninja.run(parallel, progress.tick)) as outcomes:
                for outcome in outcomes:
                    self._record(outcome, progress, log)
                    if outcome.killed:
                        killed = killed or outcome  # the others may as well finish: their work is kept
                    elif outcome.failed:
                        return outcome
                    else:
                        finished.append(outcome.job)
                        progress.finished(outcome.job)
                        self._diagnostics.count_warnings(outcome.output)
        finally:
            progress.clear()
        self._spans += timings.spans_of(finished, self._ninja.layout, began)
        return killed

    def _record(self, outcome: Outcome, progress: Progress, log: TextIO) -> None:
        job = outcome.job
        if job.stage is Stage.PART and not self._ninja.layout.absolute(job.inputs[0]).stat().st_size:
            return
        entry = f"### {'FAILED: ' * outcome.failed}{job.stage.value}: {job.label}\n{job.command}\n{outcome.output}"
        log.write(entry)
        if value_or(self._plan.settings.verbose, False):
            progress.clear()
            print(entry, end="", file=sys.stderr, flush=True)

    def _explained(self, failure: Outcome, log: TextIO) -> Problem:
        if not failure.job.locator or "No space left" in failure.output:
            return self._diagnostics.problem(failure)
        say(f"{failure.job.label} failed; compiling it in one piece to find the line")
        whole = subprocess.run(
            ["/bin/sh", "-c", failure.job.locator],
            cwd=self._plan.workspace.stage,
            env=self._ninja.environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        log.write(f"### in one piece: {failure.job.label}\n{failure.job.locator}\n{whole.stderr}")
        if whole.returncode:
            return self._diagnostics.problem(replace(failure, output=whole.stderr))
        problem = self._diagnostics.problem(failure)
        return replace(problem, cause="it compiles in one piece, but not in parts", fix="set ROCMBUILD_SPLIT=off")

    def _report(self, wall: float) -> None:
        for line in self._diagnostics.warning_lines():
            say(line)
        jobs, generated = (span.job for span in self._spans), self._ninja.layout.prefix
        files = {
            job.subject
            for job in jobs
            if job.stage is Stage.PART or (job.stage in _FROM_SOURCE and not job.inputs[0].startswith(generated))
        }
        say(f"compiled {len(files)} file{'s' * (len(files) != 1)} in {duration(wall)}" if files else "linked")
        if value_or(self._plan.settings.timings, False):
            trace = self._plan.workspace.dir / "trace.json"
            timings.write_trace(self._spans, trace)
            say("\n  ".join([*timings.table(self._spans, wall, self._plan.jobs), f"trace, for Perfetto: {trace}"]))


def _out_of_memory(job: Job, log: Path) -> Problem:
    return Problem(
        f"the compiler of {job.label} was killed, even with no other job beside it\nfull log: {log}",
        "free some memory, add swap, or raise the container's limit; the next run resumes from this file",
        "the kernel kills a process when memory runs out",
    )
