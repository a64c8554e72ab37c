"""Every setting, declared once. The flag, config setting, variable, TOML key, schema and reference derive from it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Generic, TypeVar

from rocmbuild.errors import Findings, Problem, nearest

T = TypeVar("T")


@dataclass(frozen=True)
class Given(Generic[T]):
    """A value, and where the user gave it, such as `PYTORCH_ROCM_ARCH` or `--targets`."""

    value: T
    origin: str


@dataclass(frozen=True)
class Kind:
    """How a setting's text is read. `read` takes the text and the folder that relative paths start from."""

    read: Callable[[str, Path], Any]
    metavar: str
    schema: Mapping[str, Any]


def _unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _path(text: str, base: Path) -> Path:
    # Symbolic links are kept: the one at a virtual environment's `python` is what makes it that environment.
    return Path(os.path.normpath(base / os.path.expanduser(text)))  # noqa: PTH111 (Path raises on an unknown ~user)


def _folder(text: str, base: Path) -> Path:
    path = _path(text, base)
    if not next(parent for parent in (path, *path.parents) if parent.exists()).is_dir():
        raise ValueError("a folder, and a file is in its way")
    return path


def _existing(text: str, base: Path) -> Path:
    if not (path := _path(text, base)).exists():
        raise ValueError("a file or folder that exists")
    return path


def _interpreter(text: str, base: Path) -> Path:
    path = _path(shutil.which(text) or text if os.sep not in text else text, base)
    path = path / "bin" / "python" if path.is_dir() else path
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise ValueError("a Python interpreter, or the folder of a virtual environment")
    return path


def _count(text: str, _: Path) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,6}", text) or int(text) < 1:
        raise ValueError("a whole number, 1 or more")
    return int(text)


_SWITCH_WORDS = dict.fromkeys(("1", "on", "true", "yes"), True) | dict.fromkeys(("0", "off", "false", "no"), False)


def _switch(text: str, _: Path) -> bool:
    if text.lower() not in _SWITCH_WORDS:
        raise ValueError("on or off")
    return _SWITCH_WORDS[text.lower()]


def _cache(text: str, base: Path) -> Path | bool:
    return _SWITCH_WORDS[text.lower()] if text.lower() in _SWITCH_WORDS else _folder(text, base)


def _size(text: str, _: Path) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([MGT])(?:i?B)?", text, re.IGNORECASE)
    if not match or float(match[1]) == 0:
        raise ValueError("a size such as 500M or 20G")
    return int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2].upper())))


def _choice(*choices: str, **aliases: str) -> Kind:
    def read(text: str, _: Path) -> str:
        if (word := aliases.get(text.lower(), text.lower())) not in choices:
            raise ValueError(" or ".join(choices))
        return word

    return Kind(read, "|".join(choices), {"enum": list(choices)})


_STRING = {"type": "string"}
TEXT = Kind(lambda text, _: text, "TEXT", _STRING)
LIST = Kind(lambda text, _: text, "LIST", {"type": ["string", "array"], "items": _STRING})
PATH = Kind(_path, "PATH", _STRING)
EXISTING = Kind(_existing, "PATH", _STRING)
FOLDER = Kind(_folder, "DIR", _STRING)
INTERPRETER = Kind(_interpreter, "PATH", _STRING)
COUNT = Kind(_count, "N", {"type": "integer", "minimum": 1})
SIZE = Kind(_size, "SIZE", _STRING)
SWITCH = Kind(_switch, "on|off", {"type": "boolean"})
CACHE = Kind(_cache, "off|DIR", {"type": ["string", "boolean"]})


@dataclass(frozen=True)
class Declaration:
    """One setting. `key` is its TOML spelling."""

    key: str
    kind: Kind
    meaning: str
    ecosystem: tuple[str, ...]

    @property
    def attribute(self) -> str:
        return self.key.replace("-", "_")

    @property
    def variable(self) -> str:
        return f"ROCMBUILD_{self.attribute.upper()}"


def _setting(kind: Kind, meaning: str, *ecosystem: str) -> Any:
    return field(default=None, metadata={"kind": kind, "meaning": meaning, "ecosystem": ecosystem})


@dataclass(frozen=True)
class Settings:
    """What the user asked for. None means that they did not say."""

    targets: Given[str] | None = _setting(
        LIST,
        "GPUs to build for: gfx targets, families, product names, or `sm_90` for CUDA. Default: the GPUs present",
        *("PYTORCH_ROCM_ARCH", "HIP_ARCHITECTURES", "GPU_ARCHS", "GPU_TARGETS", "AMDGPU_TARGETS"),
    )
    rocm_path: Given[Path] | None = _setting(
        PATH, "The ROCm install. Default: the one that fits your torch", "ROCM_PATH", "ROCM_HOME", "HIP_PATH"
    )
    python: Given[Path] | None = _setting(
        INTERPRETER, "The interpreter whose torch the build is for. Default: the one being installed into"
    )
    platform: Given[str] | None = _setting(
        _choice("rocm", "cuda", hip="rocm", amd="rocm", nvidia="cuda"),
        "Build with HIP or with nvcc. Default: what your torch, the targets and your GPUs say",
    )
    jobs: Given[int] | None = _setting(
        COUNT, "Compiles to run at once. Default: what cores, memory and cgroup limits allow", "MAX_JOBS"
    )
    build_dir: Given[Path] | None = _setting(FOLDER, "The lasting build folder. Default: in your cache folder")
    cache: Given[Path | bool] | None = _setting(
        CACHE, "`off`, or a folder for the compile cache (needs ccache). Default: on, in your cache folder"
    )
    cache_size: Given[int] | None = _setting(
        SIZE, "The limit for the compile cache, and again for the default build folders. Default: 10G"
    )
    split: Given[str] | None = _setting(
        _choice("auto", "off", on="auto", true="auto", false="off", no="off", **{"0": "off", "1": "auto"}),
        "`auto` compiles the targets and kernels of one file in parallel; `off` gives the compiler's ordinary output",
    )
    launcher: Given[str] | None = _setting(TEXT, "A command that runs compile jobs on other machines, such as `distcc`")
    timings: Given[bool] | None = _setting(SWITCH, "Show where the time went, and write a trace that Perfetto opens")
    verbose: Given[bool] | None = _setting(SWITCH, "Show each command and all that it prints")
    recipes: Given[Path] | None = _setting(
        EXISTING, "A recipe file, or a folder of them, read before the built-in ones"
    )
    local_version: Given[str] | None = _setting(
        TEXT, "A local version label for the wheel, or `auto` for one that names ROCm, torch and the targets"
    )
    abi3: Given[str] | None = _setting(TEXT, "Use Python's stable ABI from this version on, such as `3.10`")
    manylinux: Given[bool] | None = _setting(SWITCH, "Tag the wheel manylinux, if the audit allows")
    audit: Given[str] | None = _setting(
        _choice("strict", "warn"), "`warn` hands over a wheel that fails the audit. Default: `strict`"
    )
    guard: Given[bool] | None = _setting(SWITCH, "Check torch, ROCm and the GPU at import. Default: on")


DECLARATIONS = {
    item.name.replace("_", "-"): Declaration(item.name.replace("_", "-"), **item.metadata) for item in fields(Settings)
}
_CONFIG_PREFIX = "rocmbuild."


def value_or(given: Given[T] | None, default: T) -> T:
    return default if given is None else given.value


@dataclass(frozen=True)
class Request:
    """The places a setting can come from, before the project's own table. The first one that gives it wins."""

    command_line: Mapping[str, Any] = field(default_factory=dict)
    config_settings: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    def settings(
        self, table: Mapping[str, Any] | None = None, root: Path | None = None, *, compiling: bool = True
    ) -> Settings:
        """Read and check every setting. `table` is `[tool.rocmbuild]`, whose paths start from `root`.

        Unless it is `compiling`, a bad value in a variable that other tools share, such as MAX_JOBS, is passed over.
        """
        findings = Findings()
        table = table or {}
        config = {
            key.removeprefix(_CONFIG_PREFIX).replace("_", "-"): value
            for key, value in self.config_settings.items()
            if key.startswith(_CONFIG_PREFIX)  # uv hands every package's settings to every backend
        }
        refuse_unknown_keys(config, list(DECLARATIONS), "the config settings (-C rocmbuild.KEY)", findings)
        refuse_unknown_keys(table, [*DECLARATIONS, "extension"], "[tool.rocmbuild] of pyproject.toml", findings)
        values = {}
        for key, declaration in DECLARATIONS.items():
            for raw, origin, base in self._candidates(declaration, config, table.get(key), root):
                if text := _text_of(raw, declaration.kind):
                    heeded = findings if compiling or origin not in declaration.ecosystem else Findings()
                    values[declaration.attribute] = _read(declaration, text, origin, base, heeded)
                    break
        findings.raise_problems()
        return Settings(**values)

    def near_misses(self) -> Iterator[Problem]:
        """What looks like a setting and is none. It cannot be refused, since it may be meant for another tool."""
        for key in filter(DECLARATIONS.__contains__, self.config_settings):
            yield Problem(f"-C {key} is ignored", f"did you mean -C {_CONFIG_PREFIX}{key}?")
        for name in self.environment:
            key = name.removeprefix("ROCMBUILD_").lower().replace("_", "-")
            if name.startswith("ROCMBUILD_") and key not in DECLARATIONS and (guess := nearest(key, DECLARATIONS, 0.8)):
                yield Problem(f"{name} is no setting, and is ignored", f"did you mean {DECLARATIONS[guess].variable}?")

    def _candidates(
        self, declaration: Declaration, config: Mapping[str, Any], in_table: object, root: Path | None
    ) -> Iterator[tuple[object, str, Path]]:
        key, here = declaration.key, Path.cwd()
        yield self.command_line.get(declaration.attribute), f"--{key}", here
        bare_switch = declaration.kind is SWITCH and config.get(key) == ""
        yield bare_switch or config.get(key), f"-C {_CONFIG_PREFIX}{key}", here
        for variable in (declaration.variable, *declaration.ecosystem):
            yield self.environment.get(variable), variable, here
        yield in_table, f"`{key}` in [tool.rocmbuild]", root or here


def _text_of(raw: object, kind: Kind) -> str:
    """A given value as text; empty when it counts as not given. A repeated setting adds to a list, or replaces."""
    if isinstance(raw, list):
        items = [_text_of(item, kind) for item in raw]
        return ";".join(filter(None, items if kind is LIST else items[-1:]))
    text = "" if raw is None else str(raw).strip()
    # In a list, the outer quotes may belong to the first and last items.
    return text if kind is LIST and _unquote(text) else _unquote(text)


def _read(declaration: Declaration, text: str, origin: str, base: Path, findings: Findings) -> Given[Any] | None:
    try:
        if "\0" in text:
            raise ValueError("text with no NUL character")
        return Given(declaration.kind.read(text, base), origin)
    except ValueError as expected:
        findings.refuse(f"{origin} is {text!r}, but it must be {expected}", f"correct {origin}, or leave it out")
    except OSError as error:
        findings.refuse(f"{origin} is {text!r}: {error.strerror}", f"correct {origin}, or leave it out")
    return None


def refuse_unknown_keys(given: Iterable[str], known: list[str], where: str, findings: Findings) -> None:
    for key in given:
        if key not in known:
            guess = nearest(key.lower().replace("_", "-"), known)
            fix = f"did you mean `{guess}`?" if guess else f"use one of: {', '.join(known)}"
            findings.refuse(f"unknown key `{key}` in {where}", fix)
