"""Makes the parts. Each kernel goes to one, with a copy of all that it calls."""

from __future__ import annotations

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .bitcode import Bitcode, UnknownForm
from .groups import group, novelties, weights
from .module import Module, Unsafe, read_module

_BYTES_PER_INSTRUCTION = 6
_LINKS_AT_ONCE = 4  # every part waits for this step, so it is worth a moment over the job count


def cut(tools: Path, file: Path, most: int) -> list[bytes]:
    """At most this many parts. Where the kernels cannot be told apart safely, the only part is the whole file."""
    try:
        parts = _by_leaving_out(tools, file, most) or _by_linking(tools, file, most)
    except (Unsafe, RecursionError) as reason:
        print(f"compiled whole, because {reason}", file=sys.stderr)
        parts = []
    return parts or [file.read_bytes()]


def _by_leaving_out(tools: Path, file: Path, most: int) -> list[bytes]:
    """Once all else is inlined, a part is the file less the other kernels' bodies, and no body need be read."""
    outline = _read(tools, file, "--materialize-metadata")
    if not outline.has_only_kernels:
        return []
    try:
        bitcode = Bitcode(file.read_bytes())
    except UnknownForm:
        return []
    sizes = [size // _BYTES_PER_INSTRUCTION for size in bitcode.body_sizes]
    groups = group(sizes, [0] * len(sizes), most)
    if len(groups) < 2:
        return [bitcode.data]
    # Every part gets the file's mark, so it must be one that the linker may see twice.
    marks = [outline.variables.index(mark) for mark in outline.marks]
    return [bitcode.keeping(set(members), weak_variables=marks) for members in groups]


def _by_linking(tools: Path, file: Path, most: int) -> list[bytes]:
    module = _read(tools, file)
    groups = group(weights(module), novelties(module), most)
    if len(groups) < 2:
        return []
    link = [str(tools / "llvm-link"), "--only-needed", "--disable-verify", "-", str(file), "-o", "-"]
    with ThreadPoolExecutor(_LINKS_AT_ONCE) as pool:
        return list(pool.map(lambda members: subprocess.check_output(link, input=_selection(module, members)), groups))


def _read(tools: Path, file: Path, *options: str) -> Module:
    with subprocess.Popen([tools / "llvm-dis", *options, file, "-o", "-"], stdout=subprocess.PIPE) as text:
        assert text.stdout
        try:
            module = read_module(text.stdout)
        except Unsafe:
            text.kill()
            raise
    if text.returncode:
        raise Unsafe("llvm-dis cannot read it")
    return module


def _selection(module: Module, members: list[int]) -> bytes:
    """A module that needs these kernels, for `llvm-link --only-needed` to fill. Its pointers are never emitted."""
    lines = list(module.header)
    for index in members:
        kernel = module.kernels[index]
        lines.append(b"declare void %s()\n" % kernel)
        lines.append(b'@rocmbuild.keep.%d = constant ptr %s, section "llvm.metadata"\n' % (index, kernel))
    lines += [b"%s = weak addrspace(1) global i8 0\n" % mark for mark in module.marks]
    return b"".join(lines)
