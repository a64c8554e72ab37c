"""Whether compiled libraries fit a machine: by their build record, as the import guard judges, or by themselves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict

from rocmbuild.binary import Library
from rocmbuild.machine import Machine, dotted
from rocmbuild.targets import Target
from rocmbuild.wheel import guard, guard_runtime, runtimes
from rocmbuild.wheel.coverage import in_order, runs_on
from rocmbuild.wheel.describe import built_torch
from rocmbuild.wheel.loader import Loader
from rocmbuild.wheel.record import Record

_NAMES = {"rocm": "ROCm", "cuda": "CUDA", "cpu": "CPU"}


def visible_gpus(machine: Machine) -> list[Target]:
    return list(dict.fromkeys(gpu.target for gpu in machine.gpus if not gpu.hidden_by))


def misfits_of_record(record: Record, machine: Machine) -> list[str]:
    torch = None
    if machine.torch:
        torch = asdict(built_torch(machine.torch))
        torch |= {"hip": torch["hip_version"], "cuda": torch["cuda_version"]}
    with_ptx = {target.id for target in record.targets if target.ptx}
    reasons = []
    for extension in record.extensions:
        if extension.torch_abi and torch is None:
            reasons.append("it needs torch, which is not installed")
        reasons += guard_runtime.mismatches(guard.facts(record, extension), torch, [])
        ptx = [name.replace("sm_", "compute_") for name in extension.targets if name in with_ptx]
        reasons += lacks_code([*extension.targets, *ptx], machine)
    return list(dict.fromkeys(reasons))


def misfits_of_libraries(libraries: Mapping[str, Library], machine: Machine, loader: Loader) -> list[str]:
    """A package may ship a library for each ROCm and choose among them, so one that fits speaks for the rest."""
    judged = {
        path: _runtime_misfits(library, machine, loader)
        for path, library in libraries.items()
        if runtimes.links_torch(library.dynamic.needed) or runtimes.linked_platform(library.dynamic.needed)
    }
    fitting = [path for path, reasons in judged.items() if not reasons]
    reasons = [] if fitting else [reason for found in judged.values() for reason in found][:1]
    reasons += next(filter(None, (_torch_misfits(path, libraries[path], machine, loader) for path in fitting)), [])
    return reasons + lacks_code({name for library in libraries.values() for name in library.targets}, machine)


def loader_misfits(libraries: Mapping[str, Library], loader: Loader, alternatives: bool = False) -> list[str]:
    """What the libraries need of this system and would not find. Of `alternatives`, the nearest to loading counts."""
    bindings = [loader.bind(path, library) for path, library in libraries.items()]
    if alternatives:
        bindings = sorted(bindings, key=lambda binding: len(binding.missing) + len(binding.missing_versions))[:1]
    missing = sorted({name for binding in bindings for name in binding.missing})
    versions = {library.name: version for binding in bindings for version, library in sorted(binding.missing_versions)}
    reasons = [f"it needs {', '.join(missing)}, which this machine does not have"] if missing else []
    return reasons + [f"it needs a newer {library}, one with {version}" for library, version in versions.items()]


def lacks_code(targets: Iterable[str], machine: Machine) -> list[str]:
    targets, gpus = list(targets), visible_gpus(machine)
    if not targets or not gpus or any(runs_on(target, gpu) for target in targets for gpu in gpus):
        return []
    return [f"it has no code for {' or '.join(gpu.id for gpu in gpus)}, only for {', '.join(in_order(targets))}"]


def _runtime_misfits(library: Library, machine: Machine, loader: Loader) -> list[str]:
    needed, torch = library.dynamic.needed, machine.torch
    platform = runtimes.linked_platform(needed)
    if runtimes.links_torch(needed):
        if torch is None:
            return ["it needs torch, which is not installed"]
        if platform not in (None, torch.flavour):
            return [f"it needs a {_NAMES[platform or '']} build of torch, and this is a {_NAMES[torch.flavour]} build"]
    return [
        f"it needs {name}, and torch runs on HIP {dotted(torch.hip_version)}"
        for name in filter(runtimes.HIP_RUNTIME.fullmatch, needed)
        if torch and loader.runtime_names and name not in {*loader.runtime_names, "libamdhip64.so"}
    ]


def _torch_misfits(path: str, library: Library, machine: Machine, loader: Loader) -> list[str]:
    """With no record of the torch that a library was built for, the symbols that it needs are the only sign."""
    if not (machine.torch and runtimes.links_torch(library.dynamic.needed)):
        return []
    binding = loader.bind(path, library)
    lacking = [symbol for symbol in binding.undefined if runtimes.is_torch_symbol(symbol.name)]
    if not lacking or not all(map(runtimes.TORCH.fullmatch, binding.missing)):  # a missing library may define them
        return []
    return [f"it was built for another torch: {machine.torch.version} lacks {len(lacking)} of the symbols it needs"]
