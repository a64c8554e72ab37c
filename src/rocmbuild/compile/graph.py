"""Turns a Plan into jobs: one compile path for every way in."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile.hip import hip_jobs
from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.unit import Compiled, Unit, compile_job, guess_cost
from rocmbuild.files import digest
from rocmbuild.linking import default_folders, linked_files
from rocmbuild.machine import Cuda
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.project.model import Extension
from rocmbuild.translate import origins, translate
from rocmbuild.wheel.guard import native_guard

# GCC collects garbage from 128 MiB on, and finds little in torch's headers. The object is the same either way.
_FEWER_COLLECTIONS = f"--param=ggc-min-heapsize={1400 * 1024}"


@dataclass(frozen=True)
class Graph:
    jobs: list[Job]
    libraries: dict[str, Path]  # by extension name
    origins: dict[Path, Path]  # the folders that jobs read sources from, each with the user's folder it stands for


def make_graph(plan: Plan, layout: Layout) -> Graph:
    """Translate what needs it, and list every job."""
    graph = Graph([], {}, {})
    for planned in plan.extensions:
        builder = _Builder(plan, layout, planned, [graph.libraries[name] for name in planned.links])
        graph.jobs.extend(builder.jobs())
        graph.libraries[planned.extension.name] = layout.absolute(builder.library)
        for mirror, original in origins(planned.extension, plan.workspace).items():
            graph.origins[mirror] = plan.workspace.origins.get(original, original)
    graph.origins.update(plan.workspace.origins)
    return graph


def _is_gcc(program: str) -> bool:
    return re.search(r"(^|-)g\+\+", Path(program).resolve().name) is not None


class _Builder:
    """The jobs of one extension."""

    def __init__(self, plan: Plan, layout: Layout, planned: PlannedExtension, siblings: list[Path]) -> None:
        self.plan, self.layout, self.planned = plan, layout, planned
        self.siblings = siblings  # the project's other libraries that this one links
        self.guard = native_guard(plan, planned)
        extension = planned.extension
        if plan.platform == "rocm":
            extension = translate(extension, plan.workspace, plan.machine)
        self.extension: Extension = replace(
            extension,
            defines=(*extension.defines, *self.guard.defines),
            link_flags=(*extension.link_flags, *self.guard.link_flags),
        )
        self.library = f"{layout.prefix}/{extension.name}/{planned.wheel_path.name}"
        self.compiled = Compiled()

    def jobs(self) -> list[Job]:
        machine = self.plan.machine
        device, cxx, c = list[Unit](), list[Unit](), list[Unit]()
        for original, source in zip(self.planned.extension.sources, self.extension.sources, strict=True):
            kind = device if self.planned.extension.is_device_source(original) else c if source.suffix == ".c" else cxx
            name = self.layout.relative(original)
            kind.append(Unit(self.layout.source(source), name, self._stem(name), guess_cost(source), source))
        if device and self.plan.platform == "rocm" and machine.rocm:
            self.compiled = hip_jobs(self.plan, machine.rocm, self.layout, self.planned, self.extension, device)
        elif device and machine.cuda:
            self._compile_cuda(device, machine.cuda)
        self._compile_host(cxx, c=False)
        self._compile_host(c, c=True)
        self._compile_guard()
        return [*self.compiled.jobs, self._link()]

    def _stem(self, name: str) -> str:
        return self.layout.stem(self.extension.name, name)

    def _compile_host(self, units: list[Unit], *, c: bool) -> None:
        if not units:
            return
        prelude = Path(self.layout.borrow(flags.PRELUDE))
        arguments = flags.host_arguments(self.plan, self.extension, self.planned.shared_warp_size, c=c, prelude=prelude)
        program = flags.host_compiler(self.plan.machine, c=c)
        if self.extension.torch and _is_gcc(program[0]):
            arguments.insert(0, _FEWER_COLLECTIONS)
        compiler = self.layout.command(program, arguments)
        if any(flag.startswith("-g") for flag in arguments):  # debug information would name the build folder
            compiler += ' -fdebug-prefix-map="$PWD"=.'
        for unit in units:
            self.compiled.add(compile_job(self.layout, Stage.HOST, unit, compiler, f"{unit.stem}.o"), linked=True)

    def _compile_cuda(self, units: list[Unit], cuda: Cuda) -> None:
        targets = self.planned.targets
        compiler = self.layout.command(flags.nvcc(cuda), flags.nvcc_arguments(self.plan, self.extension, targets))
        names, passes = ", ".join(target.id for target in targets), 1 + 3 * len(targets)
        for unit in units:
            extra, output = flags.nvcc_stable_names(cuda, f"file{digest(unit.stem)}"), f"{unit.stem}.o"
            job = compile_job(
                self.layout, Stage.WHOLE, unit, compiler, output, extra=extra, target=names, passes=passes
            )
            self.compiled.add(job, linked=True)
        if flags.is_relocatable(self.extension):
            output, objects = f"{self._stem('device-link')}.o", tuple(self.compiled.objects)
            options = ["-dlink", "-Xcompiler=-fPIC", f"-L{cuda.library_dir}", *flags.gencode_arguments(targets)]
            command = self.layout.command(flags.nvcc(cuda), [*options, *objects, "-o", output])
            self.compiled.add(Job(Stage.LINK, self.extension.name, command, (output,), objects, names), linked=True)

    def _compile_guard(self) -> None:
        if self.guard.source:
            source = self.layout.write(f"{self.extension.name}/guard.c", self.guard.source)
            compiler = shlex.join([*flags.host_compiler(self.plan.machine, c=True), "-O2", "-fPIC"])
            unit = Unit(source, "the import guard", self._stem("guard.c/"), 0.05, self.layout.absolute(source))
            self.compiled.add(compile_job(self.layout, Stage.HOST, unit, compiler, f"{source}.o"), linked=True)

    def _link(self) -> Job:
        arguments = [*self.compiled.objects, *(f"-L{sibling.parent}" for sibling in self.siblings)]
        arguments += [*flags.link_arguments(self.plan, self.extension), "-o", self.library]
        command = self.layout.command(flags.link_command(self.plan, self.extension, self.planned.targets), arguments)
        files = linked_files(self.extension, self.plan.workspace.stage, default_folders(self.plan.environment))
        inputs = (
            *self.compiled.objects,
            *map(self.layout.relative, self.siblings + files),
            self.layout.toolchain_stamp,
        )
        return Job(Stage.LINK, self.extension.name, command, (self.library,), inputs, cost=0.5)
