"""Cuts a file's device bitcode into parts that compile on their own.

    partition.py cut LLVM_BIN INPUT.bc MOST_PARTS ARCHIVE
    partition.py unpack ARCHIVE PART.bc...

Each kernel goes to one part, with a copy of all that it calls. Parts that are not needed are left empty. Where the
kernels cannot be told apart safely, the first part is the whole file. ninja runs this, with the standard library alone.
"""

from __future__ import annotations

import math
import re
import subprocess
import sys
import zipfile
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path

# A module of n times this weight gets the square root of n parts: more parts repeat more shared work.
_WEIGHT_OF_ONE_PART = 500
# Called code is simplified once, before it is inlined, and library wrappers then all but vanish.
_CALLED_CODE_DISCOUNT = 8
_WORTH_OF_SHARING = 4  # how far a cut may move, in weight, for each instruction that it then need not repeat
_LINKS_AT_ONCE = 4  # every part waits for this step, so it is worth a moment over the job count

_NAME = rb'@(?:[-\w$.]+|"[^"]*")'
_NAMES = re.compile(_NAME)
_CALL_THROUGH_A_POINTER = re.compile(rb"\bcall [^@\n]*? %[-\w$.]+\(")
_VARIABLE = re.compile(rb"(%s) = (.*?)\b(global|constant|alias|ifunc) " % _NAME)
_MAY_BE_COPIED = re.compile(rb"\b(private|internal|linkonce(_odr)?|weak(_odr)?|available_externally)\b")
_DECLARED_ONLY = re.compile(rb"\b(external|extern_weak)\b")
_UNIT_MARK = b"@__hip_cuid_"


class Unsafe(Exception):
    """The kernels share something that must exist once."""


@dataclass
class Module:
    header: list[bytes] = field(default_factory=list)
    kernels: list[bytes] = field(default_factory=list)
    marks: list[bytes] = field(default_factory=list)
    lengths: dict[bytes, int] = field(default_factory=dict)
    references: dict[bytes, Counter[bytes]] = field(default_factory=dict)


def read_module(lines: Iterable[bytes]) -> Module:
    """Read LLVM's text form."""
    module, remaining = Module(), iter(lines)
    for line in remaining:
        if line.startswith(b"define "):
            _read_function(line, b"".join(iter(remaining.__next__, b"}\n")), module)
        elif line.startswith(b"@"):
            _read_variable(line, module)
        elif line.startswith(b"target "):
            module.header.append(line)
        elif line.startswith((b"module asm", b"!llvm.printf.fmts")):
            raise Unsafe("it has a printf table or file-level assembly")
    kernels = set(module.kernels)
    if any(not kernels.isdisjoint(names) for names in module.references.values()):
        raise Unsafe("device code refers to a kernel")
    return module


def _read_function(head: bytes, body: bytes, module: Module) -> None:
    name = _NAMES.findall(head)[0]
    if b" amdgpu_kernel " in head:
        module.kernels.append(name)
        if head.startswith((b"define internal ", b"define private ")):
            raise Unsafe("a kernel is internal")
    if _CALL_THROUGH_A_POINTER.search(body):
        raise Unsafe("a function is called through a pointer")  # its callee may come from any other kernel
    module.lengths[name] = body.count(b"\n")
    module.references[name] = Counter(_NAMES.findall(body))


def _read_variable(line: bytes, module: Module) -> None:
    if not (match := _VARIABLE.match(line)):
        raise Unsafe("a variable has an unknown form")
    name, qualifiers, kind = match.groups()
    named = [other for other in _NAMES.findall(line[match.end() :]) if b' c"' not in line]
    if name.startswith(_UNIT_MARK):
        module.marks.append(name)
    elif name in (b"@llvm.compiler.used", b"@llvm.used"):
        if not all(other.startswith(_UNIT_MARK) for other in named):
            raise Unsafe("the host uses a device variable")
    elif b"addrspace(3)" not in qualifiers and not _DECLARED_ONLY.search(qualifiers):  # LDS belongs to one launch
        if kind != b"constant" or b"externally_initialized" in qualifiers or not _MAY_BE_COPIED.search(qualifiers):
            raise Unsafe(f"{name.decode(errors='replace')} must exist once")
        module.references[name] = Counter(named)


def weights(module: Module) -> list[int]:
    """A guess at what each kernel costs to compile, in instructions."""
    known: dict[bytes, int] = {}

    def called(name: bytes) -> int:
        if name not in known:
            known[name] = 0  # for a recursive call
            calls = module.references.get(name, Counter()).items()
            known[name] = sum(count * (module.lengths.get(callee, 0) + called(callee)) for callee, count in calls)
        return known[name]

    return [module.lengths[kernel] + called(kernel) // _CALLED_CODE_DISCOUNT for kernel in module.kernels]


def novelties(module: Module) -> list[int]:
    """For each kernel, the instructions that it calls and no kernel before it does."""
    seen: set[bytes] = set()

    def unseen(name: bytes) -> int:
        callees = module.references.get(name, Counter()).keys() - seen
        seen.update(callees)
        return sum(module.lengths.get(callee, 0) + unseen(callee) for callee in callees)

    return [unseen(kernel) for kernel in module.kernels]


def group(weights: list[int], novelties: list[int], most: int) -> list[list[int]]:
    """Cut the kernels into runs of about equal weight, and deal those out.

    Neighbours are instances of one template, and what they both call is optimised again if a cut falls between them.
    So a cut moves a little to fall before a kernel that brings new code. Weights cannot see how far loops unroll, so
    where there are many parts, each takes several runs from all over the file.
    """
    before = [0, *accumulate(weights)]
    count = max(1, min(most, len(weights), math.isqrt(before[-1] // _WEIGHT_OF_ONE_PART)))
    runs = count * max(1, count // 8)
    step = before[-1] / runs

    def cut_near(place: float) -> int:
        first, last = bisect(before, place - step / 2) - 1, bisect(before, place + step / 2)
        near = range(max(first, 0), min(last + 1, len(weights)))
        return max(near, key=lambda index: novelties[index] * _WORTH_OF_SHARING - abs(before[index] - place))

    cuts = sorted({0, len(weights), *(cut_near(run * step) for run in range(1, runs))})
    groups: list[list[int]] = [[] for _ in range(count)]
    for run, (start, end) in enumerate(pairwise(cuts)):
        groups[run % count] += range(start, end)
    return [members for members in groups if members]


def selection(module: Module, members: list[int]) -> bytes:
    """A module that needs these kernels, for `llvm-link --only-needed` to fill. Its pointers are never emitted."""
    lines = list(module.header)
    for index in members:
        kernel = module.kernels[index]
        lines.append(b"declare void %s()\n" % kernel)
        lines.append(b'@rocmbuild.keep.%d = constant ptr %s, section "llvm.metadata"\n' % (index, kernel))
    # Every part gets the file's mark, so it must be one that the linker may see twice.
    lines += [b"%s = weak addrspace(1) global i8 0\n" % mark for mark in module.marks]
    return b"".join(lines)


def cut(tools: Path, bitcode: Path, most: int) -> list[bytes]:
    with subprocess.Popen([tools / "llvm-dis", bitcode, "-o", "-"], stdout=subprocess.PIPE) as text:
        assert text.stdout
        try:
            module = read_module(text.stdout)
            groups = group(weights(module), novelties(module), most)
        except (Unsafe, RecursionError) as reason:
            print(f"compiled whole, because {reason}", file=sys.stderr)
            text.kill()
            groups = []
    if len(groups) < 2 or text.returncode:
        return [bitcode.read_bytes()]
    link = [str(tools / "llvm-link"), "--only-needed", "-", str(bitcode), "-o", "-"]
    with ThreadPoolExecutor(_LINKS_AT_ONCE) as pool:
        return list(pool.map(lambda members: subprocess.check_output(link, input=selection(module, members)), groups))


def pack(tools: str, bitcode: str, most: str, archive: str) -> None:
    parts = cut(Path(tools), Path(bitcode), int(most))
    with zipfile.ZipFile(archive, "w") as file:
        for index, content in enumerate(parts):
            file.writestr(str(index), content)


def unpack(archive: str, *parts: str) -> None:
    with zipfile.ZipFile(archive) as file:
        contents = map(file.read, file.namelist())
        for part in map(Path, parts):
            content = next(contents, b"")
            if not part.exists() or part.read_bytes() != content:  # a part that is unchanged is not compiled again
                part.write_bytes(content)
    Path(archive).unlink()


if __name__ == "__main__":
    try:
        (pack if sys.argv[1] == "cut" else unpack)(*sys.argv[2:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
