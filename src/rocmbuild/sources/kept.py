"""The packages that are never installed or replaced for the user, because an index would give their CUDA builds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmbuild.errors import refusal

# Those that must match torch's build, and ROCm's own, whose names on the default index are placeholders.
TORCH = r"torch|torchvision|torchaudio|rocm|rocm-sdk-.*"
# They all unpack into `triton/`, so installing one damages another.
TRITON = r"(?:pytorch-)?triton(?:-rocm)?"


def installed_versions(site_packages: Sequence[Path]) -> dict[str, str]:
    found = reversed(list(metadata.distributions(path=list(map(str, site_packages)))))
    return {canonicalize_name(name): each.version for each in found if (name := each.metadata["Name"])}


def kept_pattern(installed: Iterable[str]) -> str:
    """The names to leave alone in an environment that has these. With no triton there, the index's will do."""
    return f"{TORCH}|{TRITON}" if any(re.fullmatch(TRITON, name) for name in installed) else TORCH


def parse(text: object, origin: str) -> Requirement:
    try:
        return Requirement(text if isinstance(text, str) else "")
    except InvalidRequirement:
        raise refusal(f"{text!r} in {origin} is not a requirement", "write it as NAME or NAME>=VERSION") from None


def without_torch(requirements: Iterable[object], origin: str) -> list[str]:
    parsed = (parse(text, origin) for text in requirements)
    return [str(each) for each in parsed if not re.fullmatch(TORCH, canonicalize_name(each.name))]
