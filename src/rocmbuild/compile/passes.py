"""The jobs that run one of clang's passes over a HIP file: the device pass for a target, or with none the host pass."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.precompiled import Headers
from rocmbuild.compile.unit import Compiled, Unit, compile_job, scan_stamp
from rocmbuild.files import digest
from rocmbuild.machine import Rocm
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.project.model import Extension
from rocmbuild.targets import Target

_PRECOMPILE = ("-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates")


@dataclass(frozen=True)
class Passes:
    """The passes over the files of one extension. Their jobs go to `compiled`."""

    plan: Plan
    rocm: Rocm
    layout: Layout
    planned: PlannedExtension
    extension: Extension  # translated
    compiled: Compiled
    starts: Mapping[Path, Headers]  # what to precompile for each file
    _headers: dict[tuple[Headers, Target | None], str] = field(default_factory=dict)

    @cached_property
    def compilers(self) -> dict[str, str]:
        """The start of a command, for the host pass, a device pass, and both."""
        both = flags.hip_arguments(self.plan, self.extension, Path(self.layout.borrow(flags.PRELUDE)))
        # Each pass ignores the options that are meant for the other.
        both += ["-Wno-unused-command-line-argument", "-fdebug-compilation-dir=."]
        passes = {"host": flags.for_pass(both, "host"), "device": flags.for_pass(both, "device"), "both": both}
        return {name: self.layout.command(flags.clang(self.rocm), arguments) for name, arguments in passes.items()}

    def unit_id(self, unit: Unit) -> str:
        """clang puts this in symbol names. Its own choice is a hash of the whole command line."""
        return digest(self.plan.project.name, self.extension.name, unit.name)

    def bundle_symbol(self, unit: Unit) -> str:
        """The name under which a host pass with no device code to embed expects the linker to supply it."""
        md5 = hashlib.md5(self.unit_id(unit).encode(), usedforsecurity=False).digest()
        return f"__hip_fatbin_{int.from_bytes(md5[:8], 'little'):x}"

    def command(self, unit: Unit, target: Target | None, *options: str) -> str:
        return f"{self._compiler(target)} {shlex.join([*self._selection(target, self.unit_id(unit)), *options])}"

    def compile(
        self, stage: Stage, unit: Unit, target: Target | None, output: str, *options: str, passes: int = 1
    ) -> str:
        start = self.starts.get(unit.path)
        makes_header = bool(start) and (start, target) not in self._headers
        job = compile_job(
            self.layout, stage, unit, self._compiler(target), output,
            extra=[*self._selection(target, self.unit_id(unit)), *options, *(_list_headers(output) if target else ())],
            target=target.id if target else "",
            passes=passes,
            header=self._header(start, target, unit) if start else "",
        )  # fmt: skip
        return self.compiled.add(replace(job, goes_first=makes_header), linked=target is None)

    def scan(self, unit: Unit, target: Target | None, stem: str, before: str = "") -> str:
        """A job that only finds the headers of a pass, and so runs again when one of them changes."""
        stamp = scan_stamp(stem)
        preprocess = self.command(unit, target, *_list_headers(stamp), "-w", "-E", unit.source, "-o", "/dev/null")
        inputs, name = (unit.source, self.layout.toolchain_stamp), target.id if target else ""
        command = f"{before}{preprocess} && touch {stamp}"
        return self.compiled.add(Job(Stage.SCAN, unit.name, command, (stamp,), inputs, name, 0.5, f"{stamp}.d"))

    def _header(self, start: Headers, target: Target | None, user: Unit) -> str:
        """A precompiled header. ninja removes it when it is stale, and the first compile to miss the cache makes it."""
        if (start, target) not in self._headers:
            text = "".join(f"#include <{header}>\n" for header in start)
            name = f"{self.extension.name}/shared-{digest(text)[:6]}.hip"
            unit = replace(user, source=self.layout.write(name, text), name="shared headers")
            name = f"{for_target(name, target) if target else name}.pch"
            header = self._headers[start, target] = f"{self.layout.prefix}/{name}"
            self.layout.write(f"{name}.sh", self.command(unit, target, *_PRECOMPILE, unit.source, "-o", header))
            self.scan(unit, target, header, before=f"rm -f {header} && ")
        return self._headers[start, target]

    def _compiler(self, target: Target | None) -> str:
        return self.compilers["device" if target else "host"]

    def _selection(self, target: Target | None, unit_id: str) -> list[str]:
        if not target:
            return ["--cuda-host-only", *flags.warp_size_defines(self.planned.shared_warp_size), f"-cuid={unit_id}"]
        return ["--cuda-device-only", "--no-gpu-bundle-output", *flags.offload_arguments([target]), f"-cuid={unit_id}"]


def for_target(stem: str, target: Target) -> str:
    return f"{stem}.{target.id.replace(':', '_')}"


def _list_headers(output: str) -> Sequence[str]:
    """The driver drops -MD from a device pass, so ask the compiler proper. -MD stays, for ccache to keep the file."""
    options = ("-dependency-file", f"{output}.d", "-MT", output, "-sys-header-deps")
    return [word for option in options for word in ("-Xclang", option)]
