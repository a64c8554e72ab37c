"""Print a project's requirements, one a line: requirements.py PYPROJECT [all]

These are what it needs to be built and to run; `all` adds every extra and dependency group. torch is left out, as the
environment has a stand-in for it.
"""

import importlib
import re
import sys
from pathlib import Path
from typing import Any


def requirements(document: dict[str, Any], *, everything: bool) -> list[str]:
    project = document["project"]
    lists = [document["build-system"]["requires"], project.get("dependencies", [])]
    if everything:
        lists += [*project.get("optional-dependencies", {}).values(), *document.get("dependency-groups", {}).values()]
    # Entries that only pull in another group or extra add nothing, when all are taken.
    entries = [entry for entries in lists for entry in entries if isinstance(entry, str)]
    left_out = ("torch", project["name"])
    return [entry for entry in dict.fromkeys(entries) if re.split(r"[^\w.-]", entry)[0].lower() not in left_out]


def main() -> None:
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli")
    try:
        document = toml.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    except ValueError as error:
        sys.exit(f"{sys.argv[1]}: {error}")
    print(*requirements(document, everything="all" in sys.argv[2:]), sep="\n")


if __name__ == "__main__":
    main()
