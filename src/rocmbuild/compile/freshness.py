"""Catches the changes that ninja, which only asks whether an input is newer, would miss."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile.job import Job
from rocmbuild.compile.layout import Layout
from rocmbuild.files import digest, write_if_changed
from rocmbuild.plan import Plan

# Compilers read these on their own.
_COMPILER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH")
_NVCC_VARIABLES = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN")
_SAMPLE = 1024**2


def toolchain_identity(plan: Plan) -> str:
    """A name for the compilers and device libraries. It goes by content, so machines that share a cache agree on it."""
    machine = plan.machine
    programs = [*flags.host_compiler(machine), *flags.host_compiler(machine, c=True)]
    files = [Path(found) for word in programs if (found := shutil.which(word, path=plan.environment.get("PATH")))]
    facts: list[object] = []
    if plan.platform == "rocm" and (rocm := machine.rocm):
        files += [rocm.clang, *sorted(rocm.clang.parent.glob("*.cfg")), *sorted(rocm.bitcode_dir.glob("*.bc"))]
        files += sorted(rocm.llvm_bin.parent.glob("lib/libLLVM*.so*"))[:1]
        files += sorted(rocm.llvm_bin.parent.glob("lib/libclang-cpp.so*"))[:1]
        facts = [rocm.clang_version, rocm.hip_version, plan.environment.get("CCC_OVERRIDE_OPTIONS")]
    if plan.platform == "cuda" and (cuda := machine.cuda):
        files += [cuda.nvcc, *([cuda.host_compiler] if cuda.host_compiler else [])]
        facts = [cuda.version, *map(plan.environment.get, _NVCC_VARIABLES)]
    return digest(*facts, *map(_sampled, files), *map(plan.environment.get, _COMPILER_VARIABLES))


def _sampled(path: Path) -> str:
    """The size and the first megabyte, which holds all of a device library, and the build ID of a program."""
    try:
        with path.open("rb") as file:
            return f"{path.stat().st_size} {hashlib.sha256(file.read(_SAMPLE)).hexdigest()}"
    except OSError:
        return ""


@dataclass
class _Record:
    """What the last run left. Paths are as jobs spell them."""

    sizes: dict[str, int] = field(default_factory=dict)  # of outputs
    inputs: dict[str, list[int]] = field(default_factory=dict)  # size, time and inode of sources and headers
    namesakes: list[str] = field(default_factory=list)  # the project's files that are named like one of those


@contextmanager
def guarded(layout: Layout, jobs: Sequence[Job], toolchain: str) -> Iterator[None]:
    """Before ninja runs, drop what can no longer be trusted. After it, record what the next run should find."""
    record_file, stamp = layout.folder / "fresh.json", layout.absolute(layout.toolchain_stamp)
    earlier, stage, own_files = _read(record_file), str(layout.workspace.stage), layout.workspace.staged_names()
    write_if_changed(stamp, toolchain)
    for output, size in earlier.sizes.items():  # cut short by a full disk or a power cut
        if _stamp(stage, output)[0] != size:
            layout.absolute(output).unlink(missing_ok=True)
    # Package managers, `mv` and a link that is pointed elsewhere all put a changed header in place with an old time.
    recorded_at = _stamp(stage, str(record_file))[1]
    changed = (now for path, then in earlier.inputs.items() if (now := _stamp(stage, path)) != then)
    backdated = any(0 < now[1] <= recorded_at for now in changed)
    # A new file may come earlier on the include path than the header of that name which was used.
    if backdated or not set(earlier.namesakes).issuperset(_namesakes(own_files, earlier.inputs, jobs)):
        stamp.touch()
    try:
        yield
    finally:
        sizes = {output: _stamp(stage, output)[0] for job in jobs for output in job.outputs}
        sizes |= {layout.relative(header): header.stat().st_size for header in layout.folder.glob("*/*.pch")}
        paths = {*_header_paths(layout.folder / ".ninja_deps"), *(path for job in jobs for path in job.inputs)}
        inputs = {path: _stamp(stage, path) for path in sorted(paths) if not path.startswith(layout.prefix)}
        with suppress(OSError):
            record = _Record(sizes, inputs, _namesakes(own_files, inputs, jobs))
            write_if_changed(record_file, json.dumps(vars(record)))


def _namesakes(own_files: Iterable[str], inputs: Iterable[str], jobs: Sequence[Job]) -> list[str]:
    sources = {job.inputs[0] for job in jobs}
    headers = {path.rpartition("/")[2] for path in inputs if path not in sources}
    return sorted(name for name in own_files if name.rpartition("/")[2] in headers)


def _read(record_file: Path) -> _Record:
    try:
        return _Record(**json.loads(record_file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return _Record()


def _stamp(folder: str, path: str) -> list[int]:
    try:
        status = os.stat(os.path.join(folder, path))  # noqa: PTH116, PTH118 (thousands of these, on every build)
    except OSError:
        return [-1, 0, 0]
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def _header_paths(log: Path) -> Iterator[str]:
    """Every path in ninja's log of dependencies. `ninja -t deps` would print each once for every file that uses it."""
    with suppress(OSError), log.open("rb") as file:
        if file.read(16) != b"# ninjadeps\n" + struct.pack("=i", 4):
            return
        while len(head := file.read(4)) == 4:
            (size,) = struct.unpack("=I", head)
            if size >> 31:  # a list of paths, by number
                file.seek(size & 0x7FFFFFFF, os.SEEK_CUR)
            else:  # a path, padding and a checksum
                yield os.fsdecode(file.read(size)[:-4].rstrip(b"\0"))
