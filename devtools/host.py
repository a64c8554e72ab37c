"""What the machine already has: a ROCm install, the user's torch, GPUs.

This is just enough to choose a toolchain. rocmbuild's own detection cannot run yet, as it has dependencies.
"""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Rocm:
    root: Path
    hip_major: int


def hip_major_at(root: Path) -> int | None:
    try:
        header = (root / "include/hip/hip_version.h").read_text(encoding="utf-8")
    except OSError:
        return None
    found = re.search(r"HIP_VERSION_MAJOR\s+(\d+)", header)
    return int(found[1]) if found else None


def rocm_installs() -> list[Rocm]:
    """Installs with a compiler driver, headers and a runtime to link, the likeliest first."""
    installs = []
    for root in dict.fromkeys(path.resolve() for path in _candidate_roots()):
        major = hip_major_at(root)
        runtime = any(any(root.glob(f"{folder}/libamdhip64.so")) for folder in ("lib", "lib64", "lib/*-linux-gnu"))
        if major and runtime and (root / "bin/hipcc").exists():
            installs.append(Rocm(root, major))
    return installs


def _candidate_roots() -> Iterator[Path]:
    yield from (Path(os.environ[name]) for name in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH") if os.environ.get(name))
    if hipcc := shutil.which("hipcc"):
        yield Path(hipcc).resolve().parent.parent
    yield from (Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True), Path("/usr"))


def torch_folder() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_hip_major() -> int | None:
    """The HIP major of this interpreter's torch, read without importing it. None for CPU, CUDA or no torch."""
    folder = torch_folder()
    if folder is None or not (folder / "version.py").exists():
        return None
    found = re.search(r"""^hip\b[^=\n]*=\s*['"](\d+)\.""", (folder / "version.py").read_text(encoding="utf-8"), re.M)
    return int(found[1]) if found else None


def can_make_venvs() -> bool:
    """Debian and Ubuntu leave ensurepip out of Python, until python3-venv is installed."""
    return importlib.util.find_spec("ensurepip") is not None


def cores() -> int:
    return len(os.sched_getaffinity(0))
