"""Takes the names from the real translators: torch's hipify, of either generation, and ROCm's hipify-perl.

Only their names are used. Their own rewriting moves lines, renames files, and damages strings and kernel launches.
"""

from __future__ import annotations

import builtins
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rocmbuild.errors import refusal, say


def torch_tables(torch_root: Path) -> Path:
    path = torch_root / "utils" / "hipify" / "cuda_to_hip_mappings.py"
    if not path.is_file():
        raise refusal(f"{path} is missing, and CUDA sources that use torch need it", "reinstall torch")
    return path


def torch_generation(torch_root: Path) -> int:
    """1 renames torch's own classes (`HIPGuardMasqueradingAsCUDA`), and 2 keeps their CUDA names."""
    path = torch_root / "utils" / "hipify" / "version.py"
    match = re.search(r"""__version__\s*=\s*['"](\d+)""", path.read_text()) if path.is_file() else None
    return int(match[1]) if match else 1


@cache
def read_torch_tables(path: Path) -> dict[str, str]:
    """The names that torch applies to extensions, less Caffe2's, which rename things such as `HIP_CHECK`."""
    module = _run_alone(path)
    caffe2_tables = [table for name, table in module.items() if name.startswith("CAFFE2_")]
    names: dict[str, str] = {}
    for table in module["CUDA_TO_HIP_MAPPINGS"]:
        if any(table is other for other in caffe2_tables):
            continue
        for old, entry in table.items():
            new, *kinds = [entry] if isinstance(entry, str) else entry  # the first generation tags each name
            if module.get("API_CAFFE2") not in kinds and not (module.get("API_SPECIAL") in kinds and old in names):
                names[old] = new
    return names


def _run_alone(path: Path) -> dict[str, Any]:
    """Run a module of plain data without importing torch, which takes seconds, or writing bytecode beside it."""

    def import_sibling(name: str, scope: Any, local: Any, names: Sequence[str], level: int) -> object:
        if level == 0:
            return __import__(name, scope, local, names)
        return SimpleNamespace(**_run_alone(path.with_name(f"{name}.py")))

    module = {"__builtins__": vars(builtins) | {"__import__": import_sibling}}
    exec(compile(path.read_bytes(), path, "exec"), module)
    return module


def find_perl(rocm_root: Path) -> Path | None:
    found = shutil.which("hipify-perl", path=rocm_root / "bin") or shutil.which("hipify-perl")
    return Path(found) if found else None


def ask_perl(tool: Path, words: Sequence[str]) -> dict[str, str]:
    """Have hipify-perl translate a list of words. That works whatever form its tables have in this release."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "names.cu")
        listing.write_text("".join(f"name{index} {word} ;\n" for index, word in enumerate(words)))
        try:
            command = [str(tool), "-quiet-warnings", str(listing)]
            output = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            say(f"{tool} does not run, so CUDA names are matched against HIP's headers alone")
            return {}
    answers = {words[int(index)]: new for index, new in re.findall(r"(?m)^name(\d+) (\w+) ;", output)}
    return {old: new for old, new in answers.items() if new != old}
