"""The command that installs a missing part, for this distribution and this kind of ROCm install."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from rocmbuild.files import read_toml
from rocmbuild.machine import InstallKind
from rocmbuild.probes.system import System, read

INSTALL_GUIDE = "https://rocm.docs.amd.com/projects/install-on-linux/"
_RELATIVES = {"ubuntu": "debian", "rhel": "fedora", "centos": "fedora", "opensuse": "suse", "sles": "suse"}


@cache
def _table() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("packages.toml"))


def find_distribution(system: System) -> str:
    """The family of this Linux distribution; empty if it is none that we know."""
    names = " ".join(re.findall(r"^ID(?:_LIKE)?=(.*)", read(system.path("/etc/os-release")), re.MULTILINE))
    families = (_RELATIVES.get(name, name) for name in re.findall(r"[a-z]+", names))
    return next((family for family in families if family in _table()["commands"]), "")


def rocm_libraries() -> dict[str, dict[str, Any]]:
    """The `[libraries]` of packages.toml, by the folder of their headers."""
    return dict(_table()["libraries"])


def rocm_fix(parts: Iterable[str], kind: InstallKind, distribution: str, llvm: int | None = None) -> str:
    """How to add parts of ROCm (keys of `[rocm]` or `[libraries]` in packages.toml) to an install."""
    if kind == "pip":
        return "pip install 'rocm[devel,libraries]' from the index that your ROCm came from, then run `rocm-sdk init`"
    packager = "conda" if kind == "conda" else distribution
    naming = "amd" if kind == "amd" and distribution not in ("arch", "gentoo") else packager
    if kind in ("nix", "other") or packager not in _table()["commands"]:
        names = dict.fromkeys(_rocm_package(part, "amd", llvm).removesuffix("-dev") for part in parts)
        return f"add {', '.join(names)} (with development files) to this ROCm install"
    names = dict.fromkeys(_rocm_package(part, naming, llvm) for part in parts)
    listed = " ".join(re.sub(r"-dev$", "-devel", name) if packager in ("fedora", "suse") else name for name in names)
    return f"{_table()['commands'][packager]} {listed}"


def _rocm_package(part: str, naming: str, llvm: int | None) -> str:
    table = _table()
    if part in table["libraries"]:
        return str(table["library_patterns"].get(naming, "{}").format(table["libraries"][part].get("package", part)))
    name: str = table["rocm"][part].get(naming, table["rocm"][part]["amd"])
    return name.format(n=llvm) if llvm and llvm >= 17 else name.replace("-{n}", "")


def host_fix(part: str, distribution: str, version: str = "") -> str:
    """How to install a key of `[host]` in packages.toml."""
    names = _table()["host"][part]
    if distribution not in names:
        return f"install your distribution's equivalent of {names['debian'].format(n=version)}"
    return f"{_table()['commands'][distribution]} {names[distribution].format(n=version)}"
