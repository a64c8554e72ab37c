"""From a Plan to libraries: the jobs, ninja, the cache, progress and explained errors."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from rocmbuild.compile import freshness, split, timings
from rocmbuild.compile.cache import find_ccache, job_environment
from rocmbuild.compile.database import write_database
from rocmbuild.compile.diagnostics import Diagnostics
from rocmbuild.compile.graph import Graph, make_graph
from rocmbuild.compile.job import Job, Stage, ninja_file
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.runner import Ninja, find_ninja
from rocmbuild.compile.session import Session
from rocmbuild.errors import Findings
from rocmbuild.files import replacing
from rocmbuild.plan import Plan


def check_tools(plan: Plan, findings: Findings) -> None:
    """Refuse a build that lacks a tool, and say where one will be slower than it could be."""
    if plan.extensions and not find_ninja(plan.environment):
        findings.refuse("ninja is not installed", "pip install ninja")
    if (cache := plan.settings.cache) and cache.value and not find_ccache(plan):
        findings.warn(f"{cache.origin} asks for a compile cache, and ccache is not installed", "install ccache")
    if (launcher := plan.settings.launcher) and not _can_start(launcher.value, plan):
        findings.refuse(
            f"{launcher.origin} is {launcher.value!r}, which is no command on PATH", "install it, or unset it"
        )
    if plan.platform == "rocm" and plan.machine.rocm and not split.is_off(plan):
        for extension in (planned.extension for planned in plan.extensions if planned.extension.has_device_code):
            if reason := split.obstacle(plan, plan.machine.rocm, extension):
                findings.note(f"{extension.name}: each file is compiled in one piece, because {reason}")


def _can_start(command: str, plan: Plan) -> bool:
    try:
        return shutil.which(shlex.split(command)[0], path=plan.environment.get("PATH")) is not None
    except ValueError:
        return False


def prepare(plan: Plan) -> Graph:
    """Write all that the compilers and ninja will read."""
    layout = Layout(plan.workspace)
    graph = make_graph(plan, layout)
    first = _longest_first(graph.jobs, timings.history(layout))
    with replacing(layout.folder / "build.ninja") as path, path.open("w", errors="surrogateescape") as file:
        file.writelines(ninja_file(graph.jobs, layout.prefix, first))
    write_database(plan, layout)
    return graph


def build_libraries(plan: Plan) -> dict[str, Path]:
    """Bring every extension up to date, and return its library by its name."""
    if not plan.extensions:
        return {}
    graph, layout, toolchain = prepare(plan), Layout(plan.workspace), freshness.toolchain_identity(plan)
    ninja = Ninja(find_ninja(plan.environment) or "ninja", layout, graph.jobs, job_environment(plan, layout, toolchain))
    with freshness.guarded(layout, graph.jobs, toolchain):
        Session(plan, ninja, Diagnostics(plan, graph.origins, plan.workspace.dir / "build.log")).run()
    return graph.libraries


def _longest_first(jobs: list[Job], history: dict[str, float]) -> list[Job]:
    """The jobs that read a source, by the length of the longest chain that each begins.

    Quick host passes of files that are cut are left for the end, to fill the cores while the last parts finish. Their
    errors are not found late, as the device pass parses the host code too.
    """
    after: dict[str, float] = {}
    for job in reversed(jobs):  # a job is listed after those that it waits for
        own = history.get(job.outputs[0], job.cost) + max(after.get(output, 0.0) for output in job.outputs)
        after[job.outputs[0]] = own
        for path in job.inputs:
            after[path] = max(after.get(path, 0.0), own)
    parts = [job for job in jobs if job.stage is Stage.PART]
    cut, longest_part = {job.subject for job in parts}, max((after[job.outputs[0]] for job in parts), default=0.0)

    def can_wait(job: Job) -> bool:
        is_quick = after[job.outputs[0]] < longest_part
        return job.stage is Stage.HOST and job.subject in cut and is_quick and not job.goes_first

    reading = (job for job in jobs if job.depfile and not can_wait(job))
    return sorted(reading, key=lambda job: (not job.goes_first, -after[job.outputs[0]]))
