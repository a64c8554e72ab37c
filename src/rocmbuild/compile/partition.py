"""Cuts a file's unoptimised device bitcode into parts that compile on their own.

    partition.py LLVM_BIN INPUT.bc PART.bc...

Each kernel goes to one part, with a copy of all that it calls. Parts that are not needed are left empty. Where the
kernels cannot be told apart safely, the first part is the whole file. ninja runs this, with the standard library alone.
"""

from __future__ import annotations

import math
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

# A module of n times this many instructions gets the square root of n parts: more parts repeat more shared work.
_INSTRUCTIONS_FOR_ONE_PART = 2000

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


def inlined_lengths(module: Module) -> list[int]:
    """Each kernel's instructions once all that it calls is inlined, which is what compiling it costs."""
    known: dict[bytes, int] = {}

    def length(name: bytes) -> int:
        if name not in known:
            known[name] = 0  # for a recursive call
            calls = module.references.get(name, Counter()).items()
            known[name] = module.lengths.get(name, 0) + sum(count * length(callee) for callee, count in calls)
        return known[name]

    return [length(kernel) for kernel in module.kernels]


def group(lengths: list[int], most: int) -> list[list[int]]:
    """Runs of about equal length. Neighbours are instances of one template, so they share most of what they call."""
    total = sum(lengths)
    count = max(1, min(most, len(lengths), math.isqrt(total // _INSTRUCTIONS_FOR_ONE_PART)))
    groups: list[list[int]] = [[] for _ in range(count)]
    before = 0
    for index, length in enumerate(lengths):
        groups[min(count - 1, (2 * before + length) * count // max(1, 2 * total))].append(index)
        before += length
    return [members for members in groups if members]


def selection(module: Module, members: list[int]) -> bytes:
    """A module that needs these kernels, for `llvm-link --only-needed` to fill. The optimiser drops its pointers."""
    lines = list(module.header)
    for index in members:
        kernel = module.kernels[index]
        lines += [b"declare void %s()\n" % kernel, b"@rocmbuild.keep.%d = constant ptr %s\n" % (index, kernel)]
    # Every part gets the file's mark, so it must be one that the linker may see twice.
    lines += [b"%s = weak addrspace(1) global i8 0\n" % mark for mark in module.marks]
    return b"".join(lines)


def cut(tools: Path, bitcode: Path, most: int) -> Iterable[bytes]:
    with subprocess.Popen([tools / "llvm-dis", bitcode, "-o", "-"], stdout=subprocess.PIPE) as text:
        assert text.stdout
        try:
            module = read_module(text.stdout)
            groups = group(inlined_lengths(module), most)
        except (Unsafe, RecursionError) as reason:
            print(f"compiled whole, because {reason}")
            text.kill()
            groups = []
    if len(groups) < 2 or text.returncode:
        yield bitcode.read_bytes()
        return
    for members in groups:
        command = [str(tools / "llvm-link"), "--only-needed", "-", str(bitcode), "-o", "-"]
        yield subprocess.run(command, input=selection(module, members), stdout=subprocess.PIPE, check=True).stdout


def main(tools: Path, bitcode: Path, *parts: Path) -> None:
    contents = iter(cut(tools, bitcode, len(parts)))
    for part in parts:
        content = next(contents, b"")
        if not part.exists() or part.read_bytes() != content:  # a part that is unchanged is not compiled again
            part.write_bytes(content)


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
