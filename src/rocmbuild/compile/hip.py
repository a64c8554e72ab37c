"""The jobs that take a HIP file to an object.

clang's driver runs a device pass for each target, bundles their code, and then runs the host pass, all in a row.
The staged route runs the same passes as separate jobs, and cuts each device pass into parts:

    source ─► bitcode ─► parts ─► objects ─► code object ─┐ (for each target)
                                                          bundle ─┐
    source ─► host object ────────────────────────────────────────┴─► library

The ordinary route leaves it all to the driver.
"""

from __future__ import annotations

import platform
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile import split
from rocmbuild.compile.job import CACHED, PYTHON, Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.passes import Passes, for_target
from rocmbuild.compile.precompiled import shared_starts
from rocmbuild.compile.unit import Compiled, Unit, compile_job
from rocmbuild.compile.wrapper import INSTEAD_VARIABLE
from rocmbuild.files import digest
from rocmbuild.machine import Rocm
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.project.includes import search_path
from rocmbuild.project.model import Extension
from rocmbuild.targets import Target

# A first guess at the time that these take, where parsing takes 1.
_OPTIMISING, _GENERATING_CODE = 4, 8
_DEVICE_PASS = 1 + _OPTIMISING + _GENERATING_CODE
_PARTITIONER = Path(__file__).with_name("partition")
_RUN_PACKAGE = "import sys; sys.path.insert(0, sys.argv.pop(1)); from partition.commands import main; main()"


def hip_jobs(
    plan: Plan, rocm: Rocm, layout: Layout, planned: PlannedExtension, extension: Extension, units: Sequence[Unit]
) -> Compiled:
    """The jobs for the HIP files of one extension, which is given in its translated form."""
    staged = not split.obstacle(plan, rocm, extension)
    precompile = staged and not plan.settings.launcher  # another machine would not have the header
    starts = shared_starts([unit.path for unit in units], _own_folders(plan, extension)) if precompile else {}
    passes = Passes(plan, rocm, layout, planned, extension, Compiled(), starts)
    if staged:
        _Staged(passes, split.cut_for(rocm, extension, len(units))).compile(units)
    else:
        for unit in units:
            _ordinary(passes, unit)
    return passes.compiled


def _own_folders(plan: Plan, extension: Extension) -> list[Path]:
    """Where the project's own headers are. A folder that a flag names elsewhere is a library's."""
    folders = search_path(extension, plan.workspace.stage)
    return [each for each in folders if each in extension.include_dirs or each.is_relative_to(plan.workspace.dir)]


def _ordinary(passes: Passes, unit: Unit) -> None:
    targets = passes.planned.targets
    # The driver lists the host pass's headers alone, so each device pass is preprocessed for its own.
    scans = [passes.scan(unit, target, for_target(unit.stem, target)) for target in targets]
    job = compile_job(
        passes.layout, Stage.WHOLE, unit, passes.compilers["both"], f"{unit.stem}.o",
        extra=[f"-cuid={passes.unit_id(unit)}", *flags.offload_arguments(targets)],
        target=", ".join(target.id for target in targets),
        after=scans,
        passes=1 + _DEVICE_PASS * len(targets),
    )  # fmt: skip
    passes.compiled.add(job, linked=True)


class _Staged:
    def __init__(self, passes: Passes, cut: split.Cut | None) -> None:
        self.passes, self.cut = passes, cut
        self.rocm, self.layout, self.add = passes.rocm, passes.layout, passes.compiled.add

    def compile(self, units: Sequence[Unit]) -> None:
        bundles = {}
        for unit in units:
            code_objects = {target.id: self._code_object(unit, target) for target in self.passes.planned.targets}
            self.passes.compile(Stage.HOST, unit, None, f"{unit.stem}.o")
            bundles[self.passes.bundle_symbol(unit)] = self.add(self._bundle(unit, code_objects))
        self.add(self._embed(bundles), linked=True)

    def _code_object(self, unit: Unit, target: Target) -> str:
        stem = for_target(unit.stem, target)
        output = f"{stem}.hsaco"
        if not (cut := self.cut):
            return self.passes.compile(Stage.DEVICE, unit, target, output, passes=_DEVICE_PASS)
        bitcode = f"{stem}.bc"
        if cut.after_optimiser:
            self.passes.compile(Stage.OPTIMISE, unit, target, bitcode, "-emit-llvm", passes=1 + _OPTIMISING)
        else:
            self.passes.compile(Stage.FRONT_END, unit, target, bitcode, "-emit-llvm", *split.NO_OPTIMISER)
        pieces = tuple(f"{stem}/{index}.bc" for index in range(cut.most_parts))
        self.add(self._partition(unit, target, bitcode, pieces))
        objects = tuple(map(self.add, self._parts(unit, target, cut, pieces)))
        linker = [str(self.rocm.llvm_bin / "ld.lld"), "-m", "elf64_amdgpu", "--no-undefined", "-shared"]
        command = shlex.join([*linker, *objects, "-o", output])
        return self.add(Job(Stage.LINK, unit.name, command, (output,), objects, target.id))

    @cached_property
    def _partitioner(self) -> tuple[str, str]:
        """The command that runs a copy of it, and a name for its present form."""
        sources = {f"partition/{path.name}": path.read_bytes() for path in sorted(_PARTITIONER.glob("*.py"))}
        for name, source in sources.items():
            self.layout.write(name, source)
        return f"{PYTHON} -B {shlex.join(['-c', _RUN_PACKAGE, self.layout.prefix])}", digest(*sources.values())

    def _partition(self, unit: Unit, target: Target, bitcode: str, pieces: tuple[str, ...]) -> Job:
        """ccache keeps only what compilers make, so the cut poses as a compile whose object is an archive of parts."""
        (run, version), archive, most = self._partitioner, f"{bitcode}.parts", str(len(pieces))
        cut = f"{run} {shlex.join(['cut', str(self.rocm.llvm_bin), bitcode, most, archive])}"
        posed = [str(self.rocm.clang), "-mllvm", f"-cut={most},{version}", "-x", "ir", "-c", bitcode, "-o", archive]
        unpack = f"{run} {shlex.join(['unpack', archive, *pieces])}"
        command = f"{INSTEAD_VARIABLE}={shlex.quote(cut)} {CACHED} {shlex.join(posed)} && {unpack}"
        return Job(Stage.PARTITION, unit.name, command, pieces, (bitcode,), target.id, 0.3)

    def _parts(self, unit: Unit, target: Target, cut: split.Cut, pieces: Sequence[str]) -> Iterator[Job]:
        """The graph is fixed before the sizes are known, so a part that is not needed is an empty file."""
        arguments = split.part_arguments(self.passes.plan, self.passes.extension, target, cut)
        compiler = self.layout.command([str(self.rocm.clang)], arguments)
        whole = f"{for_target(unit.stem, target)}.whole"
        locator = self.passes.command(unit, target, "-w", "-c", unit.source, "-o", whole)
        cost = (_GENERATING_CODE + (0 if cut.after_optimiser else _OPTIMISING)) * unit.cost / len(pieces)
        for piece in pieces:
            output = f"{piece.removesuffix('.bc')}.o"
            command = f"if [ -s {piece} ]; then {CACHED} {compiler} -c {piece} -o {output}; else : > {output}; fi"
            inputs = (piece, self.layout.toolchain_stamp)
            yield Job(Stage.PART, unit.name, command, (output,), inputs, target.id, cost, locator=locator)

    def _bundle(self, unit: Unit, code_objects: dict[str, str]) -> Job:
        """`code_objects` are by the id of their target."""
        bundle, host = f"{unit.stem}.hipfb", f"host-{platform.machine()}-unknown-linux-gnu"
        entries = [host, *(f"hipv4-amdgcn-amd-amdhsa--{target}" for target in code_objects)]
        command = [
            *(str(self.rocm.llvm_bin / "clang-offload-bundler"), "-type=o", "-bundle-align=4096"),
            f"-targets={','.join(entries)}",
            *(f"-input={path}" for path in ("/dev/null", *code_objects.values())),
            f"-output={bundle}",
        ]
        return Job(Stage.LINK, unit.name, shlex.join(command), (bundle,), tuple(code_objects.values()))

    def _embed(self, bundles: dict[str, str]) -> Job:
        """An object that holds each file's bundle, in the section and at the alignment that the runtime reads."""
        lines = ['.section .hip_fatbin,"a",%progbits']
        for symbol, path in bundles.items():
            lines += [".p2align 12", f".globl {symbol}", f".hidden {symbol}", f"{symbol}:", f'.incbin "{path}"']
        lines.append('.section .note.GNU-stack,"",%progbits\n')
        name = self.passes.extension.name
        source = self.layout.write(f"{name}/bundles.s", "\n".join(lines))
        output = f"{source}.o"
        command = shlex.join([str(self.rocm.clang), "-c", source, "-o", output])
        return Job(Stage.LINK, name, command, (output,), (source, *bundles.values()))
