"""Lets clangd read the CUDA files of a ROCm build, which an editor opens as they are and not as they are translated.

Translation keeps every line in its place, so comparing the two forms shows what it renamed. Each name becomes a macro,
and each header a file that includes its counterpart. No build reads these.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rocmbuild.directives import directives, read_source
from rocmbuild.files import write_if_changed
from rocmbuild.project.model import Extension
from rocmbuild.translate import origins
from rocmbuild.workspace import Workspace

# Not `cuda` itself or `__CUDACC__`: as macros, they would change the meaning of torch's and the system's headers.
_CUDA_NAME = re.compile(r"(?!cuda$|CUDA$)(?:cu|CU|nv|NV|__nv_|make_cu)\w+")
_WORD = re.compile(r"\w+")


def cuda_spellings(extension: Extension, workspace: Workspace) -> list[str]:
    """The compiler arguments that give CUDA's names their meaning in HIP, as of the latest translation."""
    pairs = dict(_translated_files(extension, workspace))
    if not pairs:
        return []
    folder = workspace.dir / "editor" / extension.name
    names = folder / "rocmbuild_cuda_names.h"
    if not names.exists() or names.stat().st_mtime <= max(os.lstat(path).st_mtime for path in pairs):
        changed = [line for translated, original in pairs.items() for line in _changed_lines(original, translated)]
        shutil.rmtree(folder, ignore_errors=True)
        for cuda, hip in _renamed_headers(changed).items():
            write_if_changed(folder / cuda, f"#include <{hip}>\n")
        write_if_changed(names, "".join(f"#define {cuda} {hip}\n" for cuda, hip in _renamed_words(changed).items()))
    return [f"-I{folder}", "-include", str(names)]


def _translated_files(extension: Extension, workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Each with its original. A file that comes twice has the right one last."""
    for mirror, original in reversed(origins(extension, workspace).items()):
        for folder, _, names in os.walk(mirror):
            beside = original / Path(folder).relative_to(mirror)
            yield from ((f"{folder}/{name}", f"{beside}/{name}") for name in names)


def _changed_lines(original: str, translated: str) -> Iterator[tuple[str, str]]:
    lines = zip(read_source(original).split("\n"), read_source(translated).split("\n"), strict=False)
    return ((old, new) for old, new in lines if old != new)


def _renamed_headers(changed: list[tuple[str, str]]) -> dict[str, str]:
    includes = ([each.included.name for each in directives("\n".join(pair)) if each.included] for pair in changed)
    renamed = {names[0]: names[1] for names in includes if len(names) == 2}
    return {cuda: hip for cuda, hip in renamed.items() if cuda != hip and not re.search(r"^/|\.\.", cuda)}


def _renamed_words(changed: list[tuple[str, str]]) -> dict[str, str]:
    renamed: dict[str, str] = {}
    for old, new in changed:
        before, after = _WORD.findall(old), _WORD.findall(new)
        if len(before) == len(after) and "include" not in before:
            renamed.update((a, b) for a, b in zip(before, after, strict=True) if a != b and _CUDA_NAME.fullmatch(a))
    return renamed
