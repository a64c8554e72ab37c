"""Answers what a setup.py asks before it declares GPU code, from the build's targets instead of from this machine.

This runs in setup.py's own process. torch is changed only in memory, and only if setup.py imports it.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import sys
import urllib.error
import urllib.request
from collections.abc import Callable
from email.message import Message
from importlib.machinery import ModuleSpec, PathFinder
from types import SimpleNamespace
from typing import Any


class _UsersTorch(importlib.abc.MetaPathFinder):
    """Finds the user's torch, even where listing torch as a build requirement has put another in front of it."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folder]) if name in ("torch", "torchgen", "functorch") else None


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function on a module once it has been imported."""

    def __init__(self, changes: dict[str, Callable[[Any], None]]) -> None:
        self.changes = changes

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.changes:
            return None
        change = self.changes.pop(name)  # so that the search below passes this finder by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.changes[name] = change
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                change(module)

            loader.exec_module = execute_and_change
        return spec


def install(facts: dict[str, Any], notes: list[str]) -> None:
    def note(text: str) -> None:
        if text not in notes:
            notes.append(text)

    changes = {
        "torch": lambda torch: _show_gpus(torch, facts, note),
        "torch.utils.cpp_extension": lambda module: _take_over(module, facts),
    }
    if facts["torch_folder"]:
        sys.meta_path.insert(0, _UsersTorch(facts["torch_folder"]))
    sys.meta_path.insert(0, _AfterImport(changes))
    _refuse_prebuilt_wheels(note)


def _show_gpus(torch: Any, facts: dict[str, Any], note: Callable[[str], None]) -> None:
    gpus = [SimpleNamespace(**gpu) for gpu in facts["gpus"]]
    if not gpus:
        return

    def gpu(device: object = None) -> SimpleNamespace:
        return gpus[device % len(gpus)] if isinstance(device, int) else gpus[0]

    answers: dict[str, Callable[..., object]] = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_properties": gpu,
        "get_device_name": lambda device=None: gpu(device).name,
        "get_device_capability": lambda device=None: (gpu(device).major, gpu(device).minor),
        "get_arch_list": lambda: [each.name for each in gpus],
    }

    def answering(name: str, real: Callable[..., object]) -> Callable[..., object]:
        def answer(*args: object, **kwargs: object) -> object:
            # torch itself must keep seeing the machine as it is, or it would start a runtime that has no GPU.
            if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "torch":
                return real(*args, **kwargs)
            note(f"setup.py asked torch.cuda.{name}(), which was answered for the targets")
            return answers[name](*args, **kwargs)

        return answer

    for name in answers:
        setattr(torch.cuda, name, answering(name, getattr(torch.cuda, name)))
    torch.has_cuda = True  # this and the next are older ways to ask whether GPU code can be built
    torch.backends.cuda.is_built = answering("is_available", torch.backends.cuda.is_built)
    if facts["cuda_version"]:
        torch.version.cuda = facts["cuda_version"]


def _take_over(module: Any, facts: dict[str, Any]) -> None:
    """Make torch's extension helpers declare and do no more. Its own translate in place and pick the compiler."""
    import setuptools

    def declaring(made_by: str) -> Callable[..., object]:
        def declare(name: str, sources: Any, *args: Any, **kwargs: Any) -> object:
            linked_libraries = kwargs.pop("dlink_libraries", [])
            kwargs.pop("dlink", None)
            kwargs["libraries"] = [*(kwargs.get("libraries") or []), *linked_libraries]
            extension: Any = setuptools.Extension(name, [str(source) for source in sources], *args, **kwargs)
            extension.language, extension.made_by = "c++", made_by
            return extension

        return declare

    def build_extensions(command: Any) -> None:
        for extension in command.extensions:
            command.build_extension(extension)

    module.CppExtension, module.CUDAExtension = declaring("CppExtension"), declaring("CUDAExtension")
    module.BuildExtension.build_extensions = build_extensions
    vars(module).update(facts["homes"])


def _refuse_prebuilt_wheels(note: Callable[[str], None]) -> None:
    """Such a wheel is chosen with no regard to the targets. Told that there is none, setup.py builds from source."""
    open_url = urllib.request.OpenerDirector.open

    def open_unless_wheel(opener: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        url = str(getattr(request, "full_url", request))
        if url.partition("?")[0].endswith(".whl"):
            note(f"setup.py was kept from downloading a prebuilt wheel, {url.rpartition('/')[2]}")
            raise urllib.error.HTTPError(url, 404, "rocmbuild builds from source", Message(), None)
        return open_url(opener, request, *args, **kwargs)

    urllib.request.OpenerDirector.open = open_unless_wheel  # type: ignore[method-assign, assignment]
