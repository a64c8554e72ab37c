"""The import guard: it says in one message why a compiled extension does not fit this machine.

rocmbuild copies this package into a wheel and appends what was built to this file. It runs at import, with no
rocmbuild installed, so until something is wrong it imports only what the interpreter has loaded already.
"""

# Importing pathlib or typing would cost more than all the checks.
# ruff: noqa: PTH110, PTH112, PTH123, PTH208
from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, TypeVar

    Facts = Mapping[str, Any]
    T = TypeVar("T")

OFF_SWITCH = "ROCMBUILD_SKIP_GUARD"
NODES = "/sys/class/kfd/kfd/topology/nodes"
RENDER_DEVICES = "/dev/dri"
FLAVOURS = {"rocm": "a ROCm build", "cuda": "a CUDA build", "cpu": "a CPU build"}


def check(built: Facts) -> None:
    """Raise ImportError unless the extension can work here, and see that it binds to torch's HIP runtime."""
    emulated = os.environ.get("ROCMBUILD_EMULATE")
    if built["torch"]:
        _import_torch(built)
    if _switched_off():
        return
    if built["hip"] and not emulated and "torch" not in sys.modules:
        _load_runtime_of_torch(built["hip"])
    torch, gpus = _loaded_torch(), visible_gpus() if built["processors"] else []
    if emulated:
        torch = torch and {**torch, "flavour": built["flavour"], "hip": None}
    if reasons := mismatches(built, torch, gpus):
        raise _refusal(built, reasons)


def load(built: Facts, open_library: Callable[[], T]) -> T:
    """Open the library. A loader error that comes of another torch or ROCm gets the same message as the checks give."""
    try:
        return open_library()
    except (ImportError, OSError) as error:
        words = ("undefined symbol", "cannot open shared object file", "' not found (required by")
        if _switched_off() or not any(word in str(error) for word in words):
            raise
        raise _refusal(built, [f"the loader refused it ({error})"]) from None


def mismatches(built: Facts, torch: Facts | None, gpus: list[str]) -> list[str]:
    """Why what was built cannot work with this torch and these GPUs."""
    reasons = _torch_mismatches(built, torch) if torch else []
    if gpus and built["processors"] and not set(gpus) & set(built["processors"]):
        reasons.append(f"it has no code for {', '.join(dict.fromkeys(gpus))}")
    return reasons


def _torch_mismatches(built: Facts, torch: Facts) -> list[str]:
    if built["torch"] and built["flavour"] not in (None, torch["flavour"]):
        return [f"it needs {FLAVOURS[built['flavour']]} of torch, and this is {FLAVOURS[torch['flavour']]}"]
    reasons = []
    # CUDA runtimes of two major versions can share a process, so that matters only through torch's own types.
    for key in ("hip", "cuda") if built["torch"] else ("hip",):
        if built[key] and torch[key] and _numbers(built[key], 1) != _numbers(torch[key], 1):
            name = key.upper()
            reasons.append(f"it needs {name} {_numbers(built[key], 1)}, and torch runs on {name} {torch[key]}")
    if built["torch"] and not built["stable_abi"]:
        if _numbers(built["torch"], 2) != _numbers(torch["version"], 2):
            reasons.append(f"it needs torch {_numbers(built['torch'], 2)}, as torch's C++ ABI changes in each release")
        elif built["cxx11_abi"] != torch["cxx11_abi"]:
            reasons.append("it and torch use different C++ library ABIs (_GLIBCXX_USE_CXX11_ABI)")
    return reasons


def _numbers(version: str, count: int) -> str:
    return ".".join(version.partition("+")[0].split(".")[:count])


def _switched_off() -> bool:
    return os.environ.get(OFF_SWITCH, "").strip().lower() not in ("", "0", "off", "false", "no")


def _import_torch(built: Facts) -> None:
    try:
        __import__("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        if not _switched_off():
            raise _refusal(built, ["it needs torch, which is not installed"]) from None


def _loaded_torch() -> Facts | None:
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "version"):
        return None
    hip, cuda = getattr(torch.version, "hip", None), getattr(torch.version, "cuda", None)
    return {
        "version": str(torch.version.__version__),
        "flavour": "rocm" if hip else "cuda" if cuda else "cpu",
        "hip": hip,
        "cuda": cuda,
        "cxx11_abi": getattr(getattr(torch, "_C", None), "_GLIBCXX_USE_CXX11_ABI", True),
    }


def _load_runtime_of_torch(hip: str) -> None:
    """Take the HIP runtime that torch will use if it is imported later, since two in one process break launches."""
    major = _numbers(hip, 1)
    for folder in sys.path:
        runtime = f"{folder}/_rocm_sdk_core/lib/libamdhip64.so.{major}"
        if os.path.exists(bundled := f"{folder}/torch/lib/libamdhip64.so"):
            lines = _read(f"{folder}/torch/version.py").replace('"', "'").splitlines()
            runtime = bundled if any(line.startswith("hip") and f"'{major}." in line for line in lines) else ""
        if os.path.exists(runtime):
            import contextlib
            import ctypes

            with contextlib.suppress(OSError):
                ctypes.CDLL(runtime)
            return


def visible_gpus() -> list[str]:
    """The processor that each AMD GPU presents to this process. Asking the HIP runtime would take far longer."""
    if emulated := os.environ.get("ROCMBUILD_EMULATE"):
        return [emulated.partition(":")[0]] if emulated.startswith("gfx") else []
    try:
        nodes = sorted(filter(str.isdigit, os.listdir(NODES)), key=int)
    except OSError:
        return []
    gpus = [gpu for gpu in map(_gpu, nodes) if gpu]
    gpus = _selected(gpus, os.environ.get("ROCR_VISIBLE_DEVICES"))
    gpus = _selected(gpus, os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES")))
    return [processor for processor, _ in gpus]


def _gpu(node: str) -> tuple[str, str] | None:
    """A node's processor and unique id; None for a CPU, and for a GPU that this container may not use."""
    text = _read(f"{NODES}/{node}/properties")
    number, minor = _property(text, "gfx_target_version"), _property(text, "drm_render_minor")
    if not number or (minor and os.path.isdir(RENDER_DEVICES) and not _usable(f"{RENDER_DEVICES}/renderD{minor}")):
        return None
    version = [number // 10000, number // 100 % 100, number % 100]
    override = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    parts = override.strip().split(".")
    if len(parts) == 3 and all(map(str.isdecimal, parts)):
        version = [int(part) for part in parts]
    return "gfx{}{:x}{:x}".format(*version), f"GPU-{_property(text, 'unique_id'):016X}"


def _property(text: str, key: str) -> int:
    value = f"\n{text}".partition(f"\n{key} ")[2].partition("\n")[0].strip()
    return int(value) if value.isdecimal() else 0


def _usable(device: str) -> bool:
    return os.access(device, os.R_OK | os.W_OK)


def _selected(gpus: list[tuple[str, str]], choice: str | None) -> list[tuple[str, str]]:
    """Apply a list of indices and unique ids as the runtime does: the first bad item ends it."""
    if choice is None:
        return gpus
    chosen: list[int] = []
    for item in map(str.strip, choice.upper().split(",")):
        named = [index for index, gpu in enumerate(gpus) if item.startswith("GPU-") and gpu[1].startswith(item)]
        found = [int(item)] if item.isdecimal() and int(item) < len(gpus) else named
        if len(found) != 1:
            break
        chosen += found
    return [gpus[index] for index in dict.fromkeys(chosen)]


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _refusal(built: Facts, reasons: list[str]) -> ImportError:
    from .message import explain

    return ImportError(explain(built, reasons, _loaded_torch() or {}, visible_gpus()), name=built["module"])
