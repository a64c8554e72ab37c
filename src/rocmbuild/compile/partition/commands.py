"""The two commands that a build runs.

    cut LLVM_BIN INPUT.bc MOST_PARTS ARCHIVE
    unpack ARCHIVE PART.bc...

Parts that are not needed are left empty.
"""

from __future__ import annotations

import subprocess
import sys
import zipfile
from pathlib import Path

from .cut import cut


def pack(tools: str, bitcode: str, most: str, archive: str) -> None:
    parts = cut(Path(tools), Path(bitcode), int(most))
    with zipfile.ZipFile(archive, "w") as file:
        for index, content in enumerate(parts):
            file.writestr(str(index), content)


def unpack(archive: str, *parts: str) -> None:
    with zipfile.ZipFile(archive) as file:
        contents = map(file.read, file.namelist())
        for part in map(Path, parts):
            content = next(contents, b"")
            if not part.exists() or part.read_bytes() != content:  # a part that is unchanged is not compiled again
                part.write_bytes(content)
    Path(archive).unlink()


def main() -> None:
    try:
        (pack if sys.argv[1] == "cut" else unpack)(*sys.argv[2:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
