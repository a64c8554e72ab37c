"""`rocmbuild inspect`: the device code in a wheel or library, the audit's verdict, and whether it fits here."""

from __future__ import annotations

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocmbuild.binary import Kernel
from rocmbuild.binary.library import Unit
from rocmbuild.binary.names import demangled
from rocmbuild.cli import options
from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.wheel.contents import open_contents
from rocmbuild.wheel.coverage import in_order
from rocmbuild.wheel.guard_runtime.message import describe
from rocmbuild.wheel.inspection import Inspection, inspect
from rocmbuild.wheel.record import Record

# Names come from the file, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a wheel, shared library, code object or bundle")
    parser.add_argument("--summary", action="store_true", help="a line for each target, and not for each kernel")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_settings(parser, "python", "rocm-path")


def run(args: argparse.Namespace) -> int:
    """The exit status is the verdict's. A sound wheel for another machine has not failed."""
    contents = open_contents(args.file)
    found = inspect(args.file, contents, detect(options.request(args).settings(), Findings(), all_gpus=True))
    if args.json:
        print(json.dumps(found.to_json(), indent=2))
    else:
        print(_CONTROL.sub("?", "\n".join([*_code(found, args.summary), *_judgement(found)])))
    return 1 if found.verdict.problems else 0


def _code(found: Inspection, summary: bool) -> Iterator[str]:
    contents = found.contents
    if contents.loose_units:
        yield from _targets(contents.loose_units, summary)
    for path, library in contents.libraries.items():
        yield path
        if library.dynamic.needed:
            yield f"  needs {' '.join(library.dynamic.needed)}"
        yield from _targets(library.units, summary)
        yield ""


def _targets(units: Sequence[Unit], summary: bool) -> Iterator[str]:
    by_target: dict[str, list[Kernel]] = defaultdict(list)
    for code in (code for unit in units for code in unit):
        by_target[code.target] += code.kernels
    unread = {code.target for unit in units for code in unit if code.opaque}
    for target in in_order(by_target):
        kernels = by_target[target]
        yield f"  {target}" if target in unread else f"  {target}: {_totals(kernels)}"
        if kernels and not summary:
            yield "    lanes  VGPRs  SGPRs     LDS  scratch  kernel"
            for name, k in sorted(zip(demangled([k.name for k in kernels]), kernels, strict=True), key=lambda p: p[0]):
                yield f"    {k.warp_size:5}  {k.vgprs:5}  {k.sgprs:5}  {k.lds_bytes:6}  {k.scratch_bytes:7}  {name}"


def _totals(kernels: Sequence[Kernel]) -> str:
    if not kernels:
        return "no kernels"
    lanes = " and ".join(map(str, sorted({kernel.warp_size for kernel in kernels})))
    scratch = sum(kernel.scratch_bytes > 0 for kernel in kernels)
    parts = [f"{len(kernels)} kernel{'s' * (len(kernels) > 1)} at {lanes} lanes"]
    parts.append(f"at most {max(k.vgprs for k in kernels)} VGPRs and {max(k.lds_bytes for k in kernels)} bytes of LDS")
    return ", ".join(parts + [f"{scratch} with scratch memory"] * bool(scratch))


def _judgement(found: Inspection) -> Iterator[str]:
    yield f"targets: {' '.join(found.contents.targets) or 'none; it has no device code'}"
    if record := found.contents.record:
        yield f"built:   {_built(record)}"
    yield from (f"note:    {note}" for note in found.verdict.notes)
    if found.misfits:
        yield f"fit:     it does not fit this machine: {'; '.join(found.misfits)}"
    elif found.unchecked:
        yield f"fit:     nothing speaks against it here, but {' and '.join(found.unchecked)}"
    else:
        yield "fit:     it fits this machine"
    yield f"audit:   {'failed' if found.verdict.problems else 'passed'}"
    yield from (warning.render("warning") for warning in found.verdict.warnings)
    yield from (problem.render() for problem in found.verdict.problems)


def _built(record: Record) -> str:
    parts = [f"by rocmbuild {record.rocmbuild_version}", record.compiler]
    parts.append(describe(record.torch.version if record.torch else None, record.hip_version, record.cuda_version, []))
    if record.torch:
        parts.append("C++11 ABI" if record.torch.cxx11_abi else "old C++ ABI")
    return ", ".join(filter(None, [*parts, *(f"{key}={value}" for key, value in record.settings.items())]))
