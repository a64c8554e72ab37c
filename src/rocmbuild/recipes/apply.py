"""What a recipe means for one build: its refusals, its variables and its shim headers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmbuild.errors import Findings
from rocmbuild.files import write_if_changed
from rocmbuild.fit import fit
from rocmbuild.identity import Identity
from rocmbuild.machine import Machine, Rocm
from rocmbuild.probes.packages import rocm_fix, rocm_libraries
from rocmbuild.project.model import Extension
from rocmbuild.recipes import BUILT_IN, Recipe
from rocmbuild.settings import Settings
from rocmbuild.targets import Target


def admit(
    recipe: Recipe, identity: Identity, root: Path, settings: Settings, machine: Machine, findings: Findings
) -> tuple[Target, ...] | None:
    """Raise for all that the recipe rules out. Returns the targets that it leaves, if it has a say in them."""
    if recipe.file is None:
        return None
    findings.note(f"using {'the built-in' if recipe.file.parent == BUILT_IN else recipe.file} recipe for {identity}")
    if recipe.refuse:
        findings.refuse(f"{identity} cannot be built: {recipe.refuse}", recipe.advice)
        findings.raise_problems()
    targets = None
    if recipe.supported_targets:
        sources = (root / "kernels.hip",)  # no source is known yet, but there will be device code
        whole = Extension(str(identity), sources, supported_targets=recipe.supported_targets, advice=recipe.advice)
        targets = fit((whole,), settings, machine, findings).targets
    if machine.rocm and (missing := [name for name in recipe.needs_libraries if not _has(machine.rocm, name)]):
        packaged = [name for name in missing if name in rocm_libraries()]
        fixes = [rocm_fix(packaged, machine.rocm.kind, machine.distribution)] if packaged else []
        fixes += [f"install lib{name}.so, with its headers" for name in missing if name not in packaged]
        findings.refuse(
            f"{identity} needs {', '.join(missing)}, which the ROCm in {machine.rocm.root} lacks", "\n".join(fixes)
        )
    if missing := [name for name in recipe.needs_files if not (root / name).exists()]:
        fix = "in its git checkout, run `git submodule update --init --recursive`; or give its git URL"
        findings.refuse(f"{identity} needs {', '.join(missing)}, which {root} lacks", fix)
    findings.raise_problems()
    return targets


def _has(rocm: Rocm, library: str) -> bool:
    """The name without a version is the one that the linker needs, and it comes with the headers."""
    return any((folder / f"lib{library}.so").exists() for folder in (rocm.runtime.parent, rocm.root / "lib"))


def expanded(values: Mapping[str, str], rocm: Rocm, targets: Sequence[Target]) -> dict[str, str]:
    """Fill in `{targets}`, `{rocm}`, `{clang}` and `{clang++}`. Any other text stays as it is."""
    known = {
        "{targets}": ";".join(target.id for target in targets),
        "{rocm}": str(rocm.root),
        "{clang}": str(rocm.llvm_bin / "clang"),
        "{clang++}": str(rocm.clang),
    }
    return {name: re.sub(r"\{[^{}]*\}", lambda m: known.get(m[0], m[0]), value) for name, value in values.items()}


def variables(recipe: Recipe, machine: Machine, targets: Sequence[Target], findings: Findings) -> dict[str, str]:
    """The recipe's variables, less those that the user has set."""
    wanted = expanded(recipe.environment, machine.rocm, targets) if machine.rocm else {}
    for name, value in wanted.items():
        if (own := machine.environment.get(name)) and own != value:
            findings.warn(
                f"{name} is {own!r}, and the recipe would set {value!r}", f"unset {name} to follow the recipe"
            )
    chosen = {name: value for name, value in wanted.items() if not machine.environment.get(name)}
    if chosen:
        findings.note("set " + " ".join(f"{name}={value}" for name, value in chosen.items()))
    return chosen


def write_shims(recipe: Recipe, folder: Path) -> tuple[Path, ...]:
    """Write the shim headers. Returns the folder to search for them, if there are any."""
    for stale in set(folder.rglob("*")) - {folder / name for name in recipe.shims}:
        if stale.is_file():
            stale.unlink()
    for name, text in recipe.shims.items():
        write_if_changed(folder / name, text + "\n")
    return (folder,) if recipe.shims else ()
