"""What a link reads besides its own objects: the project's other libraries, archives and linker scripts."""

from __future__ import annotations

import os
import posixpath
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild.errors import Findings
from rocmbuild.project.model import Extension

if TYPE_CHECKING:
    from rocmbuild.plan import PlannedExtension


def join_siblings(extensions: Sequence[PlannedExtension], findings: Findings) -> tuple[PlannedExtension, ...]:
    """The extensions, each after those that it links, and with a run path that finds them once installed."""
    joined = {planned.extension.name: _joined(planned, extensions) for planned in extensions}
    if not any(planned.links for planned in joined.values()):
        return tuple(extensions)
    try:
        order = TopologicalSorter({name: planned.links for name, planned in joined.items()}).static_order()
        return tuple(joined[name] for name in order)
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        findings.refuse(
            f"extensions link each other in a circle: {circle}", "merge them, or take one out of `libraries`"
        )
        return tuple(extensions)


def _joined(planned: PlannedExtension, extensions: Sequence[PlannedExtension]) -> PlannedExtension:
    here = planned.wheel_path.parent
    # Of two libraries with one file name, that in the same package comes last, and wins.
    others = sorted((each for each in extensions if each is not planned), key=lambda it: it.wheel_path.parent == here)
    by_file = {other.wheel_path.name: other for other in others}
    linked = [by_file[name] for name in _library_files(planned.extension) if name in by_file]
    steps = dict.fromkeys(posixpath.relpath(f"/{other.wheel_path.parent}", f"/{here}") for other in linked)
    run_paths = [f"-Wl,-rpath,$ORIGIN/{step}".removesuffix("/.") for step in steps]
    extension = replace(planned.extension, link_flags=(*planned.extension.link_flags, *run_paths))
    return replace(planned, extension=extension, links=tuple(other.extension.name for other in linked))


def default_folders(environment: Mapping[str, str]) -> list[str]:
    """Where the compiler looks for a library without being told."""
    system = ["/usr/local/lib", "/usr/local/lib64", "/usr/lib", "/usr/lib64"]
    if multiarch := sysconfig.get_config_var("MULTIARCH"):
        system += [f"/usr/local/lib/{multiarch}", f"/usr/lib/{multiarch}"]
    return [*filter(None, environment.get("LIBRARY_PATH", "").split(os.pathsep)), *system]


def linked_files(extension: Extension, stage: Path, more_folders: Sequence[str] = ()) -> list[Path]:
    """The files that the extension's link flags and libraries may stand for."""
    words = _words(extension)
    folders = [*extension.library_dirs, *_values("-L", words), *more_folders]
    names = [word.rpartition("=")[2].removeprefix("@") for word in words] + _values("-T", words)
    names += [f"{folder}/{name}" for folder in folders for name in _library_files(extension)]
    return list(map(Path, filter(os.path.isfile, dict.fromkeys(os.path.normpath(stage / name) for name in names))))


def _library_files(extension: Extension) -> list[str]:
    names = [*extension.libraries, *_values("-l", _words(extension))]
    return [file for name in names for file in ([name[1:]] if name[:1] == ":" else [f"lib{name}.so", f"lib{name}.a"])]


def _words(extension: Extension) -> list[str]:
    return [word for flag in extension.link_flags for word in flag.split(",")]


def _values(option: str, words: list[str]) -> list[str]:
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [word.removeprefix(option) or following for word, following in pairs if word.startswith(option)]
