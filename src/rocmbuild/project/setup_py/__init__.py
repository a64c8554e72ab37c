"""Projects with a setup.py. It runs in a child process, in the staged copy, and declares what rocmbuild compiles."""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rocmbuild.detect import detect
from rocmbuild.errors import BuildError, Findings, refusal
from rocmbuild.fit import choose
from rocmbuild.identity import Identity, identify, setup_arguments
from rocmbuild.machine import Machine
from rocmbuild.project.model import DEVICE_SUFFIXES, HEADER_SUFFIXES, HOST_SUFFIXES, Extension, Project
from rocmbuild.project.setup_py.generated import project_files
from rocmbuild.project.setup_py.records import extension_from
from rocmbuild.project.setup_py.run import Run
from rocmbuild.project.table import read_table
from rocmbuild.recipes import Recipe, apply, find_recipe
from rocmbuild.settings import Settings
from rocmbuild.sources.kept import without_torch
from rocmbuild.workspace import Workspace

_MENTIONS_GPU = re.compile(r"""CUDAExtension|\.(?:cu|hip)['"]""")
_MENTIONS_TORCH = re.compile(r"(?m)^\s*(?:from|import)\s.*\btorch\b")
_COMPILES = re.compile(rb"cpp_extension|\bnvcc\b|nvrtc")
# What a setup.py may import without saying so, because every Python used to come with it.
_ASSUMED = {r"(?:from|import)\s+wheel\b": "wheel", r"(?:from|import)\s+pkg_resources\b": "setuptools<81"}


def requires(workspace: Workspace, settings: Settings) -> list[str]:
    """More build requirements, told without running setup.py: that would need torch, and may generate sources."""
    return requirements_of(workspace.stage)


def requirements_of(root: Path) -> list[str]:
    declared = setup_arguments(root).get("setup_requires", [])
    declared = declared.splitlines() if isinstance(declared, str) else list(declared or [])
    text = (root / "setup.py").read_text(errors="replace")
    assumed = [requirement for pattern, requirement in _ASSUMED.items() if re.search(pattern, text)]
    return without_torch([*filter(None, map(str.strip, declared)), *assumed], "setup_requires in setup.py")


def load(workspace: Workspace, settings: Settings, machine: Machine, findings: Findings) -> Project:
    """One run of setup.py gives both the extensions and the wheel that they go into."""
    identity = identify(workspace.stage)
    run, recipe = _prepare(Run(workspace, settings, machine, project_files(workspace)), identity, findings)
    out_dir = workspace.dir / "base"
    shutil.rmtree(out_dir, ignore_errors=True)
    report = run.hook("build_wheel", out_dir, findings)
    shims = apply.write_shims(recipe, workspace.dir / "shims")
    excluded = frozenset(path for pattern in recipe.no_translate for path in workspace.stage.glob(pattern))
    extensions = tuple(
        _with_recipe(
            extension_from(name, record, workspace.stage, machine, run.platform, findings), recipe, shims, excluded
        )
        for name, record in report["extensions"].items()
    )
    project = Project(report["name"], report["version"], extensions, out_dir / report["made"])
    _check_sources_exist(extensions, workspace.stage, identity)
    _check_gpu_code(project, run, identity)
    findings.raise_problems()
    return project


def run_hook(workspace: Workspace, settings: Settings, hook: str, out_dir: Path) -> Path:
    """Make the sdist or the metadata. These need no ROCm; with one, setup.py sees what it will see for the wheel."""
    run = Run(workspace, settings, detect(settings, Findings()), project_files(workspace))
    with suppress(BuildError):
        run, _ = _prepare(run, identify(workspace.stage), Findings())
    if hook == "build_sdist":
        # setuptools packs no headers, and no kernels that this machine's setup.py did not declare.
        native = DEVICE_SUFFIXES | HOST_SUFFIXES | HEADER_SUFFIXES
        run = replace(run, sdist_files=tuple(name for name in sorted(run.project_files) if Path(name).suffix in native))
    return out_dir / str(run.hook(hook, out_dir.absolute(), Findings())["made"])


def _prepare(run: Run, identity: Identity, findings: Findings) -> tuple[Run, Recipe]:
    """Settle the targets and the recipe, which setup.py has to be told before it can declare anything."""
    settings, machine, found = run.settings, run.machine, Findings()
    in_table = read_table(run.workspace.root).get("extension")
    if not (_MENTIONS_GPU.search(run.text) or (run.has_kernel_files and not in_table)):
        return run, Recipe()
    needs_torch = bool(_MENTIONS_TORCH.search(run.text))
    platform, targets = choose(settings, machine, found, needs_torch)
    if found.problems and _may_do_without_gpu(run, needs_torch):
        findings.warn(f"building no GPU code: {found.problems[0].what}", found.problems[0].fix)
        return run, Recipe()
    findings.add_problems(found.problems)
    findings.raise_problems()

    recipe = find_recipe(run.workspace.stage, identity, settings, machine) if platform == "rocm" else Recipe()
    targets = apply.admit(recipe, identity, run.workspace.stage, settings, machine, findings) or targets
    variables = apply.variables(recipe, machine, targets, findings)
    run = replace(run, platform=platform, targets=targets, variables=variables, expects_kernels=recipe.device_code)
    return run, recipe


def _may_do_without_gpu(run: Run, needs_torch: bool) -> bool:
    """Only for optional extensions, or where nothing speaks of a GPU: no setting, none present, and torch for CPUs."""
    settings, machine = run.settings, run.machine
    flavour = machine.torch.flavour if needs_torch and machine.torch else None
    if re.search(r"\boptional\s*=\s*True", run.text):
        return flavour != "rocm"
    return flavour == "cpu" and not (settings.targets or settings.platform or machine.gpus)


def _with_recipe(extension: Extension, recipe: Recipe, shims: tuple[Path, ...], excluded: frozenset[Path]) -> Extension:
    return replace(
        extension,
        defines=(*extension.defines, *recipe.defines),
        include_dirs=(*extension.include_dirs, *shims),
        no_translate=extension.no_translate | excluded,
        supported_targets=recipe.supported_targets,
        advice=recipe.advice,
    )


def _check_sources_exist(extensions: tuple[Extension, ...], stage: Path, identity: Identity) -> None:
    sources = [source for extension in extensions for source in extension.sources]
    if missing := [os.path.relpath(source, stage) for source in sources if not source.is_file()]:
        listed = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" if len(missing) > 3 else "")
        raise refusal(
            f"setup.py of {identity} lists sources that are missing: {listed}", _how_to_get_sources(identity, stage)
        )


def _check_gpu_code(project: Project, run: Run, identity: Identity) -> None:
    # With no kernel files anywhere, an extension that only calls GPU libraries is all that there can be.
    on_gpu = any(each.has_device_code or (each.cuda_api and not run.has_kernel_files) for each in project.extensions)
    if on_gpu or not run.expects_kernels:
        return
    if not project.extensions and _compiles_when_used(project.base_wheel):
        raise refusal(
            f"{identity} has nothing to build: it ships its kernels as source, and compiles them when it is used",
            "install it with `pip install --no-deps`, and start your program with `rocmbuild run -- python ...`",
        )
    switches = sorted(name for name in run.variables_read if run.machine.environment.get(name))
    unset = f"unset whichever of {', '.join(switches)} turns its GPU code off, or " if switches else ""
    raise refusal(
        f"setup.py of {identity} declared no GPU code, so the wheel would have none",
        f"{unset}set the variable that turns it on (a recipe can do that for you)"
        if run.variables_read
        else "look in setup.py for the condition under which it declares its GPU extension",
        f"it reads {', '.join(sorted(run.variables_read))}" if run.variables_read else "",
    )


def _compiles_when_used(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        scripts = (archive.read(name) for name in names if name.endswith(".py"))
        return any(Path(name).suffix in DEVICE_SUFFIXES for name in names) and any(map(_COMPILES.search, scripts))


def _how_to_get_sources(identity: Identity, stage: Path) -> str:
    if (stage / "PKG-INFO").is_file():
        url = identity.repository or "https://HOST/OWNER/NAME"
        return (
            f"this sdist is incomplete, so build the release's git tag: rocmbuild install git+{url}@v{identity.version}"
        )
    if (stage / ".gitmodules").is_file():
        return "run `git submodule update --init --recursive`, or correct the list in setup.py"
    return "add the files, or correct the list in setup.py"
