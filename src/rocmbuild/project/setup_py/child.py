"""Runs a project's setup.py through setuptools, and records each extension at the moment it would be compiled.

That moment is the last one, so whatever a `build_ext` subclass generates, adds or changes first is in the record.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import shutil
import site
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import gates

_DOWNLOADS = re.compile(r"(?i)url|download|request")
_PLACEHOLDER = b"rocmbuild compiles this extension: "


class _Recorder:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.report: dict[str, Any] = {"extensions": {}, "declared": {}, "built": [], "notes": []}

    def install(self) -> None:
        import setuptools  # first, so that `distutils` is its copy

        build_ext = importlib.import_module("distutils.command.build_ext").build_ext
        build_ext.build_extension = lambda command, extension: self._record(command, extension)
        distribution: Any = setuptools.Distribution
        run_commands, run_command = distribution.run_commands, distribution.run_command

        def run_all(dist: Any) -> None:
            self._declare(dist)
            run_commands(dist)

        def run_one(dist: Any, name: str) -> None:
            if name == "bdist_wheel" and dist.ext_modules:
                self._make_wheel(dist, lambda: run_command(dist, name))
            elif name == "build_ext" and not dist.have_run.get(name):
                self._build_extensions(dist, lambda: run_command(dist, name))
            else:
                run_command(dist, name)
            dist.have_run[name] = 1

        distribution.run_commands, distribution.run_command = run_all, run_one
        if packed := self.job["sdist_files"]:
            listed = build_ext.get_source_files
            build_ext.get_source_files = lambda command: [*listed(command), *packed]

    def _declare(self, dist: Any) -> None:
        self.report |= {"name": dist.get_name(), "version": dist.get_version()}
        for extension in dist.ext_modules or ():
            extension.sources = [_relative(source) for source in extension.sources]  # setuptools insists
            self.report["declared"][extension.name] = extension.sources
            if not extension.sources and self.job["hook"] == "build_wheel":
                self.report["external"] = extension.name
                raise SystemExit(f"{extension.name} has no sources")

    def _make_wheel(self, dist: Any, run: Callable[[], None]) -> None:
        """A `bdist_wheel` subclass that fetches a wheel, or in any way builds none, gives way to its base class."""
        command = dist.get_command_obj("bdist_wheel")
        base: Any = next(
            each for each in type(command).__mro__ if each.__module__.startswith(("setuptools.", "wheel."))
        )
        if type(command).run is base.run:
            run()
            return
        if not _DOWNLOADS.search(" ".join(command.run.__code__.co_names)):
            try:
                run()
            except (Exception, SystemExit):
                if self.report["built"]:
                    raise
                traceback.print_exc()
            if self.report["built"]:
                return
        self.report["notes"].append(
            f"setup.py's {type(command).__name__} was passed over, so no prebuilt wheel is used"
        )
        command.ensure_finalized()
        shutil.rmtree(command.dist_dir, ignore_errors=True)
        base.run(command)

    def _build_extensions(self, dist: Any, run: Callable[[], None]) -> None:
        """What a `build_ext` subclass fails on, or keeps to itself, is taken as it then stands."""
        command, failure = dist.get_command_obj("build_ext"), ""
        try:
            run()
        except (Exception, SystemExit) as error:
            if type(command).__module__.startswith(("setuptools.", "distutils.")):
                raise
            traceback.print_exc()
            failure = f" ({type(error).__name__}: {str(error)[:200]})"
        if left := [each for each in dist.ext_modules if each.name not in self.report["built"]]:
            plain = importlib.import_module("setuptools.command.build_ext").build_ext(dist)
            plain.ensure_finalized()
            plain.extensions, plain.get_ext_filename = left, command.get_ext_filename
            plain.run()
        if failure or left:
            name = type(command).__name__
            self.report["notes"].append(
                f"setup.py's {name} did not finish{failure}; its extensions are built as declared"
            )
        self._remove_placeholders(Path(dist.get_command_obj("build").build_lib))

    def _record(self, command: Any, extension: Any) -> None:
        compiler, name = command.compiler, command.get_ext_fullname(extension.name)
        self.report["built"].append(extension.name)
        self.report["extensions"][name] = {
            "sources": extension.sources,
            "made_by": getattr(extension, "made_by", ""),
            "include_dirs": [*extension.include_dirs, *compiler.include_dirs],
            "define_macros": [*extension.define_macros, *(macro for macro in compiler.macros if len(macro) == 2)],
            "undef_macros": extension.undef_macros,
            "compile_args": extension.extra_compile_args or [],
            "link_args": extension.extra_link_args or [],
            "objects": extension.extra_objects or [],
            "libraries": [*extension.libraries, *compiler.libraries],
            "library_dirs": [*extension.library_dirs, *compiler.library_dirs],
            "runtime_dirs": extension.runtime_library_dirs,
            "optional": bool(extension.optional),
            "limited_api": bool(getattr(extension, "py_limited_api", False)),
            "path": os.path.relpath(command.get_ext_fullpath(extension.name), command.build_lib),
        }
        # A subclass may go on to move or rename the library, so there has to be one.
        placeholder = Path(command.get_ext_fullpath(extension.name))
        placeholder.parent.mkdir(parents=True, exist_ok=True)
        placeholder.write_bytes(_PLACEHOLDER + name.encode())

    def _remove_placeholders(self, build_lib: Path) -> None:
        for file in sorted(build_lib.rglob("*.so*")):
            if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(_PLACEHOLDER):
                name = file.read_bytes().removeprefix(_PLACEHOLDER).decode()
                self.report["extensions"][name]["path"] = str(file.relative_to(build_lib))
                file.unlink()


def _relative(source: str | os.PathLike[str]) -> str:
    return os.path.relpath(source) if Path(source).is_absolute() else os.fspath(source)


def _describe(error: BaseException, stage: Path) -> dict[str, str]:
    """The failure, and the last line of the project's own code that led to it."""
    # setuptools runs setup.py as a string, so only its globals know the file's name.
    frames = traceback.walk_tb(error.__traceback__)
    lines = ((stage / (frame.f_globals.get("__file__") or "/"), line) for frame, line in frames)
    places = [f"{file.relative_to(stage)}:{line}" for file, line in lines if file.is_relative_to(stage)]
    text = str(error) if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    return {"text": text, "place": places[-1] if places else "setup.py", "module": module or ""}


def main(job_file: str) -> None:
    job, stage = json.loads(Path(job_file).read_bytes()), Path.cwd()
    recorder = _Recorder(job)
    try:
        recorder.install()
        for folder in job["site_packages"]:
            if folder not in sys.path:
                site.addsitedir(folder)
        gates.install(job["gates"], recorder.report["notes"])
        # The legacy backend lets setup.py import its neighbours, which many assume.
        backend = importlib.import_module("setuptools.build_meta").__legacy__
        recorder.report["made"] = getattr(backend, job["hook"])(job["out_dir"])
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        recorder.report["error"] = _describe(error, stage)
    Path(job["report"]).write_text(json.dumps(recorder.report, default=_as_json))


def _as_json(value: object) -> object:
    return sorted(value) if isinstance(value, set | frozenset) else str(value)
