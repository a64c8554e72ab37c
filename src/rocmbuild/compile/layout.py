"""Where a build's files go, and how commands spell them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rocmbuild.compile.job import shell
from rocmbuild.files import digest, write_if_changed
from rocmbuild.workspace import Workspace


@dataclass(frozen=True)
class Layout:
    """Commands run in the staged copy and use relative paths.

    So a project's own relative flags mean what they say, and neither objects nor cache keys depend on where the
    project or the build folder is.
    """

    workspace: Workspace

    @cached_property
    def folder(self) -> Path:
        return self.workspace.dir / "compiled"

    @cached_property
    def prefix(self) -> str:
        return os.path.relpath(self.folder, self.workspace.stage)

    @cached_property
    def toolchain_stamp(self) -> str:
        """An input of every compile, which changes when the tools or their headers do."""
        return f"{self.prefix}/toolchain"

    @cached_property
    def _shortenings(self) -> tuple[tuple[re.Pattern[str], str], ...]:
        stage, folder = self.workspace.stage, self.workspace.dir
        return (
            (re.compile(re.escape(f"{stage}/")), ""),
            (re.compile(re.escape(str(stage)) + "$"), "."),
            (re.compile(re.escape(f"{folder}/")), f"{os.path.relpath(folder, stage)}/"),
        )

    def absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self.workspace.stage / path))

    def relative(self, argument: str | Path) -> str:
        text = str(argument)
        if not text.startswith("-D"):  # a macro's text is the program's business
            for pattern, short in self._shortenings:
                text = pattern.sub(short, text)
        return text

    def source(self, path: Path) -> str:
        """A source file as an argument, which must not read as an option or a response file."""
        text = self.relative(path)
        return f"./{text}" if text.startswith(("-", "@")) else text

    def command(self, program: Sequence[str], arguments: Iterable[str | Path]) -> str:
        words = [self.relative(argument) for argument in arguments]
        return shell(program, words, self.folder / "arguments", f"{self.prefix}/arguments")

    def write(self, name: str, content: str | bytes) -> str:
        """Write a file that jobs read, and return their name for it."""
        write_if_changed(self.folder / name, content)
        return f"{self.prefix}/{name}"

    def borrow(self, file: Path) -> str:
        """Copy in one of rocmbuild's own files, whose build environment may be gone by the next build."""
        return self.write(file.name, file.read_bytes())

    def stem(self, extension: str, source: str) -> str:
        """The start of the names of all that is made from one source. It needs no quoting."""
        name = re.sub(r"[^A-Za-z0-9_.]+", "_", source.rpartition("/")[2])[:80]
        return f"{self.prefix}/{extension}/{name}-{digest(source)[:6]}"
