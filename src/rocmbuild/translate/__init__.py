"""Translates an extension's CUDA sources to HIP, into a mirror of the project that keeps names and line numbers."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild.errors import Problem, say
from rocmbuild.files import digest, write_if_changed
from rocmbuild.machine import Machine
from rocmbuild.project.model import Extension
from rocmbuild.translate import bridges, gaps
from rocmbuild.translate.dictionary import Dictionary
from rocmbuild.translate.reach import File, path_options, reach
from rocmbuild.translate.rewrite import rewrite, words_of

if TYPE_CHECKING:
    from rocmbuild.workspace import Workspace

_HERE = Path(__file__).parent
_OUTSIDE = "_outside"
# nvcc only warns of these, and clang makes errors of them.
_AS_LENIENT_AS_NVCC = ("-Wno-error=c++11-narrowing", "-Wno-error=register")


@dataclass(frozen=True)
class _Result:
    """What translating one file gave. It holds for as long as `key` does."""

    key: str
    changed: bool
    traits: list[str]


def origins(extension: Extension, workspace: Workspace) -> dict[Path, Path]:
    """Each folder of translated files, with the folder that it mirrors. The first that matches a path is its own."""
    folder = _folder(extension, workspace)
    return {folder / _OUTSIDE: Path("/"), folder: _top(workspace)}


def translate(extension: Extension, workspace: Workspace, machine: Machine) -> Extension:
    """The extension as HIP's compiler takes it. Only files that changed since the last call are translated again."""
    if machine.rocm is None or not any(source.suffix != ".hip" or extension.cuda_api for source in extension.sources):
        return extension
    mirror = _Mirror(_top(workspace), workspace.stage, _folder(extension, workspace))
    files = reach(extension, workspace.stage, _system_folders(machine))
    dictionary = Dictionary(machine.rocm, machine.torch if extension.torch else None)
    results, texts = _translate_files([file for file in files if file.translated], dictionary, mirror)
    traits = {trait for result in results.values() for trait in result.traits}
    if texts:
        _report(extension.name, results, workspace.stage)
    if any(result.changed for result in results.values()):
        mirror.write(files, texts, {path for path, result in results.items() if result.changed})
        extension = _pointed_at(mirror, extension, files, dictionary)
    mirror.save(results)
    return _with_forced_headers(extension, traits, mirror.folder)


def _report(name: str, results: dict[Path, _Result], stage: Path) -> None:
    for note in bridges.notes({trait for result in results.values() for trait in result.traits}):
        say(f"{name}: {note}")
    if files := [os.path.relpath(path, stage) for path, each in results.items() if bridges.LOSES_CODE in each.traits]:
        listed = ", ".join(files[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")
        problem = Problem(
            f"{name}: code under `#if __CUDA_ARCH__ >= N` with no #else is left out on AMD GPUs, in {listed}",
            "if a kernel needs that code, add `|| defined(__HIP_DEVICE_COMPILE__)` to the condition",
        )
        print(problem.render("warning"), file=sys.stderr)


def _folder(extension: Extension, workspace: Workspace) -> Path:
    # One folder each, because two extensions may share a header and translate it differently.
    return workspace.dir / "translated" / extension.name


def _top(workspace: Workspace) -> Path:
    """The staged copy, with the neighbours that a project inside a larger repository reaches by `../`."""
    return workspace.dir / workspace.stage.relative_to(workspace.dir).parts[0]


def _system_folders(machine: Machine) -> list[Path]:
    folders = [Path("/usr/include"), *machine.python.include_dirs]
    folders += [machine.rocm.include_dir] if machine.rocm else []
    return folders + ([machine.torch.root, machine.torch.include_dir] if machine.torch else [])


@dataclass(frozen=True)
class _Mirror:
    """The folder of one extension's translated files."""

    top: Path
    stage: Path
    folder: Path

    def of(self, path: Path) -> Path:
        if path.is_relative_to(self.top):
            return self.folder / path.relative_to(self.top)
        return self.folder / _OUTSIDE / path.relative_to(path.anchor)

    @property
    def _record(self) -> Path:
        return self.folder.with_name(self.folder.name + ".json")

    def load(self) -> dict[Path, _Result]:
        try:
            return {Path(path): _Result(**result) for path, result in json.loads(self._record.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)

    def save(self, results: dict[Path, _Result]) -> None:
        write_if_changed(self._record, json.dumps({str(path): asdict(result) for path, result in results.items()}))

    def write(self, files: list[File], texts: dict[Path, bytes], changed: set[Path]) -> None:
        """Unchanged files are copied too, so that an include beside a file never leads back to untranslated code."""
        first_names: dict[Path, Path] = {}
        for file in files:
            target = self.of(file.path)
            first = first_names.setdefault(file.path.resolve(), target)
            if first != target:  # a symbolic link stays one, or `#pragma once` would see two files
                _link(target, first)
            elif file.path in texts or file.path not in changed:
                if target.is_symlink():
                    target.unlink()
                write_if_changed(target, texts.get(file.path, file.content))
        wanted = {self.of(file.path) for file in files}
        for folder, _, names in os.walk(self.folder):
            for stale in {Path(folder, name) for name in names} - wanted:
                stale.unlink()


def _link(path: Path, target: Path) -> None:
    if not (path.is_symlink() and path.resolve() == target.resolve()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))


def _translate_files(
    files: list[File], dictionary: Dictionary, mirror: _Mirror
) -> tuple[dict[Path, _Result], dict[Path, bytes]]:
    """The result for every file, and the new text of those that had to be translated now."""
    earlier, results, stale = mirror.load(), {}, {}
    for file in files:
        key = digest(_own_version(), dictionary.identity, hashlib.sha256(file.content).hexdigest(), file.local_includes)
        known = earlier.get(file.path)
        if known and known.key == key and (not known.changed or mirror.of(file.path).exists()):
            results[file.path] = known
        else:
            stale[file] = key
    if stale:
        mirror.forget()  # if this run is cut short, the record must not vouch for half-written files
    dictionary.learn(set().union(*(words_of(file.text) for file in stale)))
    texts = {}
    for file, key in stale.items():
        text, traits = rewrite(file.text, dictionary, file.local_includes)
        texts[file.path] = text.encode("latin-1")
        results[file.path] = _Result(key, text != file.text, sorted(traits))
    return results, texts


@cache
def _own_version() -> str:
    return digest(*(path.read_bytes() for path in sorted(_HERE.glob("*.py"))))


def _pointed_at(mirror: _Mirror, extension: Extension, files: list[File], dictionary: Dictionary) -> Extension:
    reached = {file.path for file in files}
    parents = {parent for path in reached for parent in path.parents}

    def folders(originals: Iterable[Path]) -> Iterator[Path]:
        for folder in originals:
            if folder in parents or folder.is_relative_to(mirror.top):
                mirror.of(folder).mkdir(parents=True, exist_ok=True)  # even if empty: an include may start with `../`
                yield mirror.of(folder)
            yield folder

    def flags(given: tuple[str, ...]) -> Iterator[str]:
        for words, option, path in path_options(given, mirror.stage):
            if path is None:
                yield from words
            elif option == "-include":
                yield from (option, str(mirror.of(path))) if path in reached else words
            else:
                yield from (f"{option}{folder}" for folder in folders([path]))

    # Files that are taken as they are still test the original macro, so both spellings are defined.
    dictionary.learn(words_of(" ".join(extension.defines)))
    renamed = {define: rewrite(define, dictionary, ())[0] for define in extension.defines}
    kept = [old for old, new in renamed.items() if old.partition("=")[0] != new.partition("=")[0]]
    return replace(
        extension,
        sources=tuple(mirror.of(source) for source in extension.sources),
        include_dirs=tuple(folders(extension.include_dirs)),
        defines=tuple(dict.fromkeys([*kept, *renamed.values()])),
        device_flags=tuple(flags(extension.device_flags)),
        host_flags=tuple(flags(extension.host_flags)),
    )


def _with_forced_headers(extension: Extension, traits: set[str], folder: Path) -> Extension:
    lenient: tuple[str, ...] = ()
    flags = []
    if any(source.suffix == ".cu" for source in extension.sources):
        lenient = _AS_LENIENT_AS_NVCC
        flags += ["-include", "hip/hip_runtime.h"]  # nvcc includes its own runtime header unasked
    parts = {
        "cuda_gaps.h": gaps.header_defines(traits),
        "cuda_warps.h": bridges.header_defines(traits, extension.defines + extension.device_flags),
    }
    for name, defines in parts.items():
        if defines:
            # A copy, because rocmbuild itself may live in a build environment that is gone by the next build.
            write_if_changed(header := folder.with_name(name), (_HERE / name).read_bytes())
            flags += [*(f"-D{define}" for define in defines), "-include", str(header)]
    return replace(extension, device_flags=(*lenient, *extension.device_flags, *flags))
