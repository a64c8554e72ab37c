"""The import guard's message: what was built, what was found, and how to rebuild. Imported only when it is needed."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from . import FLAVOURS, OFF_SWITCH

if TYPE_CHECKING:
    from . import Facts

SOURCE_FILE = "rocmbuild-source.txt"  # in the installed .dist-info; `rocmbuild install` writes it


def describe(torch: str | None, hip: str | None, cuda: str | None, targets: list[str]) -> str:
    parts = (torch and f"torch {torch}", hip and f"HIP {hip}", cuda and f"CUDA {cuda}", " ".join(targets))
    return ", ".join(filter(None, parts))


def installed_from(read_text: Callable[[str], str | None], name: str, version: str) -> tuple[str | None, bool]:
    """Where a distribution's source is, and whether it is editable. A wheel installed by its path does not say."""
    if remembered := (read_text(SOURCE_FILE) or "").strip():
        return remembered, "_rocmbuild_editable_" in (read_text("RECORD") or "")
    if not (text := read_text("direct_url.json")):
        # A local version came from no public index, where this name may be someone else's.
        return None if "+" in version else f"{name}=={version}", False
    try:
        origin = json.loads(text)
        url, inside = origin["url"], origin.get("subdirectory")
        if "vcs_info" in origin:
            url = "{vcs}+{0}@{commit_id}".format(url, **origin["vcs_info"])
        elif url.startswith("file:") and ("dir_info" in origin or not inside):
            url, inside = str(Path(unquote(urlsplit(url).path), inside or "")), None
        source = None if urlsplit(url).path.endswith(".whl") else f"{url}#subdirectory={inside}" if inside else url
        return source, bool(origin.get("dir_info", {}).get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None, False


def _rebuild_advice(built: Facts, gpus: list[str]) -> list[str]:
    from importlib import metadata  # slow, and `rocmbuild doctor` imports this file

    name, source, editable = built["name"], None, False
    for distribution in metadata.distributions(name=name):
        source, editable = installed_from(distribution.read_text, name, built["version"])
        break
    where = shlex.quote(source) if source else "PATH_OR_URL_OF_ITS_SOURCE"
    command = f"rocmbuild rebuild {name}" if source else f"rocmbuild install {where}"
    if not built["own_backend"]:
        return [command, f"pip and uv would reuse their cached wheel: pip cache remove {name}; uv cache clean {name}"]
    flags = f"--force-reinstall --no-deps --no-cache-dir --no-binary {name}{' -e' * editable}"
    # The old build's targets may have come from the environment or the project, and would then be chosen again.
    targets = f"ROCMBUILD_TARGETS={','.join(dict.fromkeys(gpus))} " if gpus and built["processors"] else ""
    return [
        f"{targets}{shlex.quote(sys.executable)} -m pip install {flags} {where}",
        f"(for uv pip, --no-cache; an installer would otherwise reuse this wheel), or: {command}",
    ]


def explain(built: Facts, reasons: list[str], torch: Facts, gpus: list[str]) -> str:
    found = describe(torch.get("version"), torch.get("hip"), torch.get("cuda"), list(dict.fromkeys(gpus)))
    wanted = built["torch"] and built["flavour"] and built["flavour"] != torch.get("flavour")
    first = f"install {FLAVOURS[built['flavour']]} of torch, or " if wanted else ""
    lines = [
        f"{built['module']} ({built['name']} {built['version']}) does not fit here: {'; '.join(reasons)}.",
        f"  built for: {describe(built['torch'], built['hip'], built['cuda'], built['targets'])}",
        f"  found:     {found or 'no torch loaded and no AMD GPU'}",
        f"  {OFF_SWITCH}=1 turns this check off.",
        f"  fix: {first}build it again for this machine:",
        *(f"    {line}" for line in _rebuild_advice(built, gpus)),
    ]
    return "\n".join(lines)
