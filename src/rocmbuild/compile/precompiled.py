"""Finds the library headers that several files start with, so that each pass parses them once.

A precompiled header is read before the first line of a file, so it may only hold what the file would have included
first anyway, in the same order. The project's own headers stay out: they change, and may define device variables,
whose use by host code clang does not keep in a precompiled header.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from rocmbuild.directives import Directive, decode, lines

Headers = tuple[str, ...]

_FEWEST_FILES = 3  # making one costs about as much as two files save
_SLOW = re.compile(r"(torch|ATen|c10|hipcub|rocprim|thrust|pybind11)/")
# All of these may be included twice, as they will be.
_GUARDED = re.compile(rf"{_SLOW.pattern}.*|hip/.*|(?!cassert$)[a-z_]+")
_ALWAYS_DEFINED = ("USE_ROCM", "__HIP_PLATFORM_AMD__", "__HIPCC__")
_HEAD = 8192
_DEEPEST = 8


def shared_starts(sources: Sequence[Path], include_dirs: Sequence[Path]) -> Mapping[Path, Headers]:
    """For each file where it pays, the longest run of library headers that enough files start with."""
    starts = {source: tuple(_leading(source, tuple(include_dirs), _DEEPEST)) for source in sources}
    _head_of.cache_clear()
    counts = Counter(start[:length] for start in starts.values() for length in range(1, len(start) + 1))
    chosen = {}
    for source, start in starts.items():
        runs = (start[:length] for length in range(len(start), 0, -1))
        run = next((run for run in runs if counts[run] >= _FEWEST_FILES), ())
        if any(map(_SLOW.match, run)):
            chosen[source] = run
    users = Counter(chosen.values())
    return {source: run for source, run in chosen.items() if users[run] >= _FEWEST_FILES}


@lru_cache(maxsize=64)
def _head_of(path: Path) -> list[Directive]:
    with path.open("rb") as file:
        return list(lines(decode(file.read(_HEAD))))


def _leading(path: Path, include_dirs: tuple[Path, ...], depth: int) -> Iterator[str]:
    """The library headers included before anything else that could change their meaning."""
    active: list[bool] = []
    for line in _head_of(path):
        directive, name = line
        if directive in ("ifdef", "ifndef") and name in _ALWAYS_DEFINED:
            active.append(directive == "ifdef")
        elif directive == "else" and active:
            active[-1] = not active[-1]
        elif directive == "endif" and active:
            active.pop()
        elif directive.startswith(("if", "el")):
            return
        elif all(active) and (directive, name) != ("pragma", "once"):
            if directive != "include" or not line.included:
                return
            name, quoted = line.included
            folders = (path.parent, *include_dirs) if quoted else include_dirs
            if own := next((folder / name for folder in folders if (folder / name).is_file()), None):
                yield from _leading(own, include_dirs, depth - 1) if depth else ()
                return
            if not _GUARDED.fullmatch(name):
                return
            yield name
