"""Symbol names as people read them."""

from __future__ import annotations

import subprocess
from contextlib import suppress


def demangled(names: list[str]) -> list[str]:
    """The C++ spelling of each name where binutils can give it, and otherwise the name itself."""
    with suppress(OSError, subprocess.SubprocessError):
        text = "".join(f"{name}\n" for name in names)
        done = subprocess.run(["c++filt"], input=text, capture_output=True, text=True, errors="replace", timeout=10)
        if len(lines := done.stdout.splitlines()) == len(names):
            return lines
    return names
