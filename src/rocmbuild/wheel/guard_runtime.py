"""The import guard: it says in one message why a compiled extension does not fit this machine.

rocmbuild copies this file into a wheel and appends what was built. It runs at import, with no rocmbuild installed,
so until something is wrong it imports only what the interpreter has loaded already.
"""

# Importing pathlib or typing would cost more than all the checks.
# ruff: noqa: PTH110, PTH112, PTH118, PTH123, PTH208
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
SOURCE_FILE = "rocmbuild-source.txt"
NODES = "/sys/class/kfd/kfd/topology/nodes"
RENDER_DEVICES = "/dev/dri"
_FLAVOURS = {"rocm": "a ROCm build", "cuda": "a CUDA build", "cpu": "a CPU build"}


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
        gpus = [emulated.partition(":")[0]] if emulated.startswith("gfx") else []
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
        return [f"it needs {_FLAVOURS[built['flavour']]} of torch, and this is {_FLAVOURS[torch['flavour']]}"]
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
    words = _read(f"{NODES}/{node}/properties").split()
    values = {key: int(value) for key, value in zip(words[::2], words[1::2]) if value.isdigit()}  # noqa: B905
    number, minor = values.get("gfx_target_version", 0), values.get("drm_render_minor")
    if not number or (minor and os.path.isdir(RENDER_DEVICES) and not _usable(f"{RENDER_DEVICES}/renderD{minor}")):
        return None
    version = [number // 10000, number // 100 % 100, number % 100]
    override = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    parts = override.strip().split(".")
    if len(parts) == 3 and all(map(str.isdecimal, parts)):
        version = [int(part) for part in parts]
    return "gfx{}{:x}{:x}".format(*version), f"GPU-{values.get('unique_id', 0):016X}"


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


def describe(torch: str | None, hip: str | None, cuda: str | None, targets: list[str]) -> str:
    parts = (torch and f"torch {torch}", hip and f"HIP {hip}", cuda and f"CUDA {cuda}", " ".join(targets))
    return ", ".join(filter(None, parts))


def installed_from(read_text: Callable[[str], str | None], requirement: str) -> tuple[str | None, bool]:
    """Where a distribution's source is, and whether it is editable. A wheel installed by its path does not say."""
    import json
    from urllib.parse import unquote, urlsplit

    if remembered := (read_text(SOURCE_FILE) or "").strip():
        return remembered, "_rocmbuild_editable_" in (read_text("RECORD") or "")
    if not (text := read_text("direct_url.json")):
        return requirement, False
    try:
        origin = json.loads(text)
        url, inside = origin["url"], origin.get("subdirectory")
        if "vcs_info" in origin:
            url = "{vcs}+{0}@{commit_id}".format(url, **origin["vcs_info"])
        elif url.startswith("file:") and ("dir_info" in origin or not inside):
            url, inside = os.path.join(unquote(urlsplit(url).path), inside or "").rstrip("/"), None
        source = None if urlsplit(url).path.endswith(".whl") else f"{url}#subdirectory={inside}" if inside else url
        return source, bool(origin.get("dir_info", {}).get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None, False


def _rebuild_advice(built: Facts) -> list[str]:
    import shlex
    from importlib import metadata

    name, source, editable = built["name"], None, False
    for distribution in metadata.distributions(name=name):
        source, editable = installed_from(distribution.read_text, f"{name}=={built['version'].partition('+')[0]}")
        break
    where = shlex.quote(source) if source else "PATH_OR_URL_OF_ITS_SOURCE"
    command = f"rocmbuild rebuild {name}" if source else f"rocmbuild install {where}"
    if not built["own_backend"]:
        return [command, f"pip and uv would reuse their cached wheel: pip cache remove {name}; uv cache clean {name}"]
    flags = f"--force-reinstall --no-deps --no-cache-dir --no-binary {name}{' -e' * editable}"
    return [
        f"{shlex.quote(sys.executable)} -m pip install {flags} {where}",
        f"(for uv pip, --no-cache; an installer would otherwise reuse this wheel), or: {command}",
    ]


def _refusal(built: Facts, reasons: list[str]) -> ImportError:
    torch = _loaded_torch() or {}
    found = describe(torch.get("version"), torch.get("hip"), torch.get("cuda"), list(dict.fromkeys(visible_gpus())))
    wanted = built["torch"] and built["flavour"] and built["flavour"] != torch.get("flavour")
    first = f"install {_FLAVOURS[built['flavour']]} of torch, or " if wanted else ""
    lines = [
        f"{built['module']} ({built['name']} {built['version']}) does not fit here: {'; '.join(reasons)}.",
        f"  built for: {describe(built['torch'], built['hip'], built['cuda'], built['targets'])}",
        f"  found:     {found or 'no torch loaded and no AMD GPU'}",
        f"  {OFF_SWITCH}=1 turns this check off.",
        f"  fix: {first}build it again for this machine:",
        *(f"    {line}" for line in _rebuild_advice(built)),
    ]
    return ImportError("\n".join(lines), name=built["module"])
