"""Follows `#include` lines through a project's files, whatever conditions they stand under."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.directives import directives, read_source
from rocmbuild.errors import Findings
from rocmbuild.project.model import Extension
from rocmbuild.user_flags.options import read_options
from rocmbuild.user_flags.sorting import INCLUDE_OPTIONS


@dataclass(frozen=True)
class Reached:
    files: list[Path]  # those that were given, and all that they may include
    elsewhere: set[str]  # the names of headers that are in none of the folders


def search_path(extension: Extension, stage: Path) -> list[Path]:
    """The folders that the extension names for headers, in its table or in its flags."""
    return [*extension.include_dirs, *named_by(extension, INCLUDE_OPTIONS, stage)]


def named_by(extension: Extension, options: Iterable[str], stage: Path) -> list[Path]:
    """The paths that follow these options in the extension's compile flags."""
    given = read_options(extension.device_flags + extension.host_flags, "the flags", Findings())
    return [Path(os.path.normpath(stage / each.value)) for each in given if each.name in options and each.value]


def follow(files: Iterable[Path], folders: Iterable[Path]) -> Reached:
    """A name that several folders have leads to all of them, since the order may depend on the platform."""
    queue, searched = list(dict.fromkeys(map(str, files))), list(dict.fromkeys(map(str, folders)))
    seen, elsewhere = set(queue), set()
    for file in queue:
        for name, _ in filter(None, (each.included for each in directives(read_source(file)))):
            # Strings, because a vendored template library makes this thousands of look-ups.
            paths = (os.path.normpath(f"{folder}/{name}") for folder in (file.rpartition("/")[0], *searched))
            found = dict.fromkeys(filter(os.path.isfile, paths))
            if not found:
                elsewhere.add(name)
            queue += [path for path in found if path not in seen]
            seen.update(found)
    return Reached(list(map(Path, queue)), elsewhere)
