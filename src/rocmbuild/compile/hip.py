"""The jobs that take a HIP file to an object.

clang's driver runs a device pass for each target, bundles their code, and then runs the host pass, all in a row.
The staged route runs the same passes as separate jobs, and cuts each device pass into parts:

    source ─► bitcode ─► parts ─► objects ─► code object ─┐ (for each target)
                                                          bundle ─┐
    source ─► host object ────────────────────────────────────────┴─► library

The ordinary route leaves it all to the driver.
"""

from __future__ import annotations

import hashlib
import platform
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile import split
from rocmbuild.compile.job import CACHED, PYTHON, Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.precompiled import Headers, shared_starts
from rocmbuild.compile.unit import Compiled, Unit, compile_job
from rocmbuild.files import digest
from rocmbuild.machine import Rocm
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.project.model import Extension
from rocmbuild.targets import Target

# A first guess at the time that these take, where parsing takes 1.
_OPTIMISING, _GENERATING_CODE = 4, 8
_DEVICE_PASS = 1 + _OPTIMISING + _GENERATING_CODE
_PASSES = {Stage.OPTIMISE: 1 + _OPTIMISING, Stage.DEVICE: _DEVICE_PASS}


@dataclass(frozen=True)
class HipFiles:
    """Makes the jobs for the HIP files of one extension."""

    plan: Plan
    rocm: Rocm
    layout: Layout
    planned: PlannedExtension
    extension: Extension  # translated
    compiled: Compiled
    _starts: dict[Path, Headers] = field(default_factory=dict)
    _headers: dict[tuple[Headers, Target | None], str] = field(default_factory=dict)

    def compile(self, units: Sequence[Unit]) -> None:
        if split.obstacle(self.plan, self.rocm, self.extension):
            for unit in units:
                self._ordinary(unit)
            return
        if not self.plan.settings.launcher:  # another machine would not have the header
            self._starts.update(shared_starts([unit.path for unit in units], self.extension.include_dirs))
        cut = split.cut_for(self.rocm, len(units))
        bundles = {self._bundle_symbol(unit): self._staged(unit, cut) for unit in units}
        self.compiled.add(self._embed(bundles), linked=True)

    @cached_property
    def _compilers(self) -> dict[str, str]:
        """The start of a command, for the host pass, a device pass, and both."""
        both = flags.hip_arguments(self.plan, self.extension, Path(self.layout.borrow(flags.PRELUDE)))
        # Each pass ignores the options that are meant for the other.
        both += ["-Wno-unused-command-line-argument", "-fdebug-compilation-dir=."]
        passes = {"host": flags.for_pass(both, "host"), "device": flags.for_pass(both, "device"), "both": both}
        return {name: self.layout.command(flags.clang(self.rocm), arguments) for name, arguments in passes.items()}

    def _unit_id(self, unit: Unit) -> str:
        """clang puts this in symbol names. Its own choice is a hash of the whole command line."""
        return digest(self.plan.project.name, self.extension.name, unit.name)

    def _bundle_symbol(self, unit: Unit) -> str:
        """The name under which a host pass with no device code to embed expects the linker to supply it."""
        md5 = hashlib.md5(self._unit_id(unit).encode(), usedforsecurity=False).digest()
        return f"__hip_fatbin_{int.from_bytes(md5[:8], 'little'):x}"

    def _pass(self, target: Target | None) -> list[str]:
        """Selects the device pass for a target, or with none the host pass."""
        if target:
            return ["--cuda-device-only", "--no-gpu-bundle-output", *flags.offload_arguments([target])]
        return ["--cuda-host-only", *flags.warp_size_defines(self.planned.shared_warp_size)]

    def _pass_over(self, unit: Unit, target: Target | None) -> list[str]:
        return [*self._pass(target), f"-cuid={self._unit_id(unit)}"]

    def _pass_job(self, stage: Stage, unit: Unit, target: Target | None, output: str, *options: str) -> str:
        job = compile_job(
            self.layout, stage, unit, self._compilers["device" if target else "host"], output,
            extra=[*self._pass_over(unit, target), *options, *(_list_headers(output) if target else ())],
            target=target.id if target else "",
            passes=_PASSES.get(stage, 1),
            header=self._header_for(unit, target),
        )  # fmt: skip
        return self.compiled.add(job, linked=target is None)

    def _header_for(self, unit: Unit, target: Target | None) -> str:
        """The precompiled header that this pass over the file may start from, if there is one."""
        if not (headers := self._starts.get(unit.path)):
            return ""
        if (headers, target) not in self._headers:
            text = "".join(f"#include <{header}>\n" for header in headers)
            source = self.layout.write(f"{self.extension.name}/shared-{digest(text)[:6]}.hip", text)
            output = f"{_for_target(source, target) if target else source}.pch"
            options = ["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"]
            own = [*self._pass(target), "-cuid=shared", *options, *_list_headers(output), source, "-o", output]
            command = f"{self._compilers['device' if target else 'host']} {shlex.join(own)}"
            inputs, name = (source, self.layout.toolchain_stamp), target.id if target else ""
            job = Job(Stage.HEADER, f"the headers of {unit.name}", command, (output,), inputs, name, 5, f"{output}.d")
            self._headers[headers, target] = self.compiled.add(job)
        return self._headers[headers, target]

    def _ordinary(self, unit: Unit) -> None:
        # The driver lists the host pass's headers alone, so each device pass is preprocessed for its own.
        scans = [self.compiled.add(self._scan(unit, target)) for target in self.planned.targets]
        extra = [f"-cuid={self._unit_id(unit)}", *flags.offload_arguments(self.planned.targets)]
        targets = ", ".join(target.id for target in self.planned.targets)
        job = compile_job(
            self.layout, Stage.WHOLE, unit, self._compilers["both"], f"{unit.stem}.o",
            extra=extra, target=targets, after=scans, passes=1 + _DEVICE_PASS * len(scans),
        )  # fmt: skip
        self.compiled.add(job, linked=True)

    def _scan(self, unit: Unit, target: Target) -> Job:
        stamp = f"{_for_target(unit.stem, target)}.scanned"
        own = [*self._pass_over(unit, target), *_list_headers(stamp), "-w", "-E", unit.source, "-o", "/dev/null"]
        command = f"{self._compilers['device']} {shlex.join(own)} && touch {stamp}"
        inputs = (unit.source, self.layout.toolchain_stamp)
        return Job(Stage.SCAN, unit.name, command, (stamp,), inputs, target.id, 0.5, f"{stamp}.d")

    def _staged(self, unit: Unit, cut: split.Cut | None) -> str:
        code_objects = {
            target.id: self._in_parts(unit, target, cut) if cut else self._whole(unit, target)
            for target in self.planned.targets
        }
        self._pass_job(Stage.HOST, unit, None, f"{unit.stem}.o")
        bundle = f"{unit.stem}.hipfb"
        entries = [
            f"host-{platform.machine()}-unknown-linux-gnu",
            *(f"hipv4-amdgcn-amd-amdhsa--{t}" for t in code_objects),
        ]
        command = [
            *(str(self.rocm.llvm_bin / "clang-offload-bundler"), "-type=o", "-bundle-align=4096"),
            f"-targets={','.join(entries)}",
            *(f"-input={path}" for path in ("/dev/null", *code_objects.values())),
            f"-output={bundle}",
        ]
        return self.compiled.add(
            Job(Stage.LINK, unit.name, shlex.join(command), (bundle,), tuple(code_objects.values()))
        )

    def _whole(self, unit: Unit, target: Target) -> str:
        return self._pass_job(Stage.DEVICE, unit, target, f"{_for_target(unit.stem, target)}.hsaco")

    def _in_parts(self, unit: Unit, target: Target, cut: split.Cut) -> str:
        stem = _for_target(unit.stem, target)
        stage, options = (Stage.OPTIMISE, ()) if cut.after_optimiser else (Stage.FRONT_END, split.NO_OPTIMISER)
        bitcode = self._pass_job(stage, unit, target, f"{stem}.bc", "-emit-llvm", *options)
        pieces = tuple(f"{stem}/{index}.bc" for index in range(cut.most_parts))
        command = f"{PYTHON} {shlex.join([self._partitioner, str(self.rocm.llvm_bin), bitcode, *pieces])}"
        self.compiled.add(
            Job(Stage.PARTITION, unit.name, command, pieces, (bitcode, self._partitioner), target.id, 0.3)
        )
        objects = tuple(self.compiled.add(job) for job in self._part_jobs(unit, target, cut, pieces))
        linker = [str(self.rocm.llvm_bin / "ld.lld"), "-m", "elf64_amdgpu", "--no-undefined", "-shared"]
        command = shlex.join([*linker, *objects, "-o", f"{stem}.hsaco"])
        return self.compiled.add(Job(Stage.LINK, unit.name, command, (f"{stem}.hsaco",), objects, target.id))

    @cached_property
    def _partitioner(self) -> str:
        return self.layout.borrow(Path(__file__).with_name("partition.py"))

    def _part_jobs(self, unit: Unit, target: Target, cut: split.Cut, pieces: Sequence[str]) -> Iterator[Job]:
        """The graph is fixed before the sizes are known, so a part that is not needed is an empty file."""
        arguments = split.part_arguments(self.plan, self.extension, target, cut)
        compiler = self.layout.command([str(self.rocm.clang)], arguments)
        own = [*self._pass_over(unit, target), "-w", "-c", unit.source, "-o", f"{_for_target(unit.stem, target)}.whole"]
        locator = f"{self._compilers['device']} {shlex.join(own)}"
        cost = (_GENERATING_CODE + (0 if cut.after_optimiser else _OPTIMISING)) * unit.cost / len(pieces)
        for piece in pieces:
            output = f"{piece.removesuffix('.bc')}.o"
            command = f"if [ -s {piece} ]; then {CACHED} {compiler} -c {piece} -o {output}; else : > {output}; fi"
            inputs = (piece, self.layout.toolchain_stamp)
            yield Job(Stage.PART, unit.name, command, (output,), inputs, target.id, cost, locator=locator)

    def _embed(self, bundles: dict[str, str]) -> Job:
        """An object that holds each file's bundle, in the section and at the alignment that the runtime reads."""
        lines = ['.section .hip_fatbin,"a",%progbits']
        for symbol, path in bundles.items():
            lines += [".p2align 12", f".globl {symbol}", f".hidden {symbol}", f"{symbol}:", f'.incbin "{path}"']
        lines.append('.section .note.GNU-stack,"",%progbits\n')
        source = self.layout.write(f"{self.extension.name}/bundles.s", "\n".join(lines))
        output = f"{source}.o"
        command = shlex.join([str(self.rocm.clang), "-c", source, "-o", output])
        return Job(Stage.LINK, self.extension.name, command, (output,), (source, *bundles.values()))


def _for_target(stem: str, target: Target) -> str:
    return f"{stem}.{target.id.replace(':', '_')}"


def _list_headers(output: str) -> list[str]:
    """The driver drops -MD from a device pass, so ask the compiler proper. -MD stays, for ccache to keep the file."""
    options = ("-dependency-file", f"{output}.d", "-MT", output, "-sys-header-deps")
    return [word for option in options for word in ("-Xclang", option)]
