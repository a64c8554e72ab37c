"""Check that a wheel built in the private root, whose C and C++ runtimes are brand new, loads on older systems."""

import re
import tempfile
import zipfile
from pathlib import Path

from devtools.console import DevError
from devtools.environment import Environment

# What Ubuntu 22.04 has. Debian 12 has as much or more of each.
NEWEST_VERSIONS = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}


def check(env: Environment, wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as scratch:
        for name in (name for name in archive.namelist() if name.endswith(".so")):
            if versions := too_new(env.output("objdump", "--private-headers", archive.extract(name, scratch))):
                raise DevError(
                    f"{name} needs {', '.join(versions)}, so it would not load on Ubuntu 22.04",
                    "find the symbols with `objdump -T`, and keep them out of the host code in csrc/",
                )


def too_new(headers: str) -> list[str]:
    """The required symbol versions, in objdump's listing, that an older system lacks."""
    required = re.findall(r"^\s+0x\w+ 0x\w+ \d+ ([A-Z]+)_(\S+)$", headers.partition("Version References:")[2], re.M)
    return [f"{family}_{version}" for family, version in required if not _is_old_enough(family, version)]


def _is_old_enough(family: str, version: str) -> bool:
    if family not in NEWEST_VERSIONS:
        return True
    # A name in place of a number, as in GLIBC_ABI_DT_RELR, marks a recent loader feature.
    return version[0].isdigit() and tuple(map(int, version.split("."))) <= NEWEST_VERSIONS[family]
