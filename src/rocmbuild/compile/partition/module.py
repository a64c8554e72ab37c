"""What a module of device code holds, read from LLVM's text form, and whether its kernels may be parted."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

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
    variables: list[bytes] = field(default_factory=list)
    lengths: dict[bytes, int] = field(default_factory=dict)
    references: dict[bytes, Counter[bytes]] = field(default_factory=dict)  # of each function and constant

    @property
    def marks(self) -> list[bytes]:
        """clang gives each file a variable that only names it."""
        return [name for name in self.variables if name.startswith(_UNIT_MARK)]

    @property
    def has_only_kernels(self) -> bool:
        return len(self.references) == len(self.kernels)


def read_module(lines: Iterable[bytes]) -> Module:
    """Functions may come without their bodies, as `llvm-dis --materialize-metadata` prints them."""
    module, remaining = Module(), iter(lines)
    for line in remaining:
        if line.startswith(b"define "):
            body = b"" if line.endswith(b"{}\n") else b"".join(iter(remaining.__next__, b"}\n"))
            _read_function(line, body, module)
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
    module.variables.append(name)
    if name.startswith(_UNIT_MARK):
        return
    if name in (b"@llvm.compiler.used", b"@llvm.used"):
        if not all(other.startswith(_UNIT_MARK) for other in named):
            raise Unsafe("the host uses a device variable")
    elif b"addrspace(3)" not in qualifiers and not _DECLARED_ONLY.search(qualifiers):  # LDS belongs to one launch
        if kind != b"constant" or b"externally_initialized" in qualifiers or not _MAY_BE_COPIED.search(qualifiers):
            raise Unsafe(f"{name.decode(errors='replace')} must exist once")
        module.references[name] = Counter(named)
