"""The facts in `gpus.toml`, and the Target record that is built on them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rocmbuild.files import read_toml

Platform = Literal["rocm", "cuda"]


@dataclass(frozen=True)
class Processor:
    """One AMD GPU design. `gpus.toml` explains the fields."""

    architecture: str
    lanes: int
    kind: Literal["dcgpu", "dgpu", "igpu"]
    features: tuple[str, ...] = ()
    matrix: Literal["mfma", "wmma"] | None = None
    lds: int = 64
    rare: bool = False


_DATA = read_toml(Path(__file__).with_name("gpus.toml"))
PROCESSORS = {
    name: Processor(**row | {"features": tuple(row.get("features", ()))}) for name, row in _DATA["processors"].items()
}
GENERICS: dict[str, list[str]] = _DATA["generics"]
PRODUCTS: dict[str, list[str]] = _DATA["products"]
CUDA_ARCHITECTURES: dict[str, list[str]] = _DATA["cuda_architectures"]


@dataclass(frozen=True)
class Target:
    """One thing to compile device code for."""

    id: str  # canonical: "gfx90a:xnack-", "gfx11-generic", "sm_90"
    warp_size: int
    ptx: bool = False  # CUDA only: also embed PTX, for newer GPUs

    @classmethod
    def of(cls, id: str, *, ptx: bool = False) -> Target:
        """The target with this canonical ID. A processor newer than our table takes its generation's width."""
        processor = id.partition(":")[0]
        if facts := PROCESSORS.get(GENERICS.get(processor, [processor])[0]):
            return cls(id, facts.lanes)
        return cls(id, 64 if re.match(r"gfx[6-9]", processor) else 32, ptx)

    @property
    def processor(self) -> str:
        return self.id.partition(":")[0]

    @property
    def features(self) -> dict[str, str]:
        """The features that the ID fixes, such as `{"xnack": "-"}`."""
        return {feature[:-1]: feature[-1] for feature in self.id.split(":")[1:]}

    @property
    def platform(self) -> Platform:
        return "cuda" if self.id.startswith("sm_") else "rocm"

    @property
    def is_generic(self) -> bool:
        return self.processor.endswith("-generic")

    @property
    def members(self) -> tuple[str, ...]:
        """The processors that this target's code is made for."""
        return tuple(GENERICS.get(self.processor, [self.processor]))

    def runs_on(self, gpu: Target) -> bool:
        """Whether a GPU can load this target's code. A feature that either side leaves open matches."""
        if self.platform == "cuda":
            return gpu.platform == "cuda" and self._runs_on_nvidia(gpu)
        agree = all(gpu.features.get(name, sign) == sign for name, sign in self.features.items())
        return agree and gpu.processor in (self.processor, *self.members)

    def _runs_on_nvidia(self, gpu: Target) -> bool:
        built, present = compute_capability(self.id), compute_capability(gpu.id)
        if self.id.endswith("a"):
            return built == present
        return built <= present and (built // 10 == present // 10 or (self.ptx and not self.id.endswith("f")))


def compute_capability(id: str) -> int:
    """90 for `sm_90a`."""
    return int(id.removeprefix("sm_").rstrip("af"))


def processor_of_version(major: int, minor: int, stepping: int) -> str:
    """The processor that the driver and the runtime number this way: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def features_of(processor: str) -> tuple[str, ...]:
    """The features that a target ID may name for this processor, generic or not."""
    members = [PROCESSORS.get(member) for member in GENERICS.get(processor, [processor])]
    return tuple(name for name in ("sramecc", "xnack") if all(not facts or name in facts.features for facts in members))


def described(processor: str) -> str:
    """A processor with a product that people know it by: `gfx942 (MI300X)`."""
    return f"{processor} ({PRODUCTS[processor][0]})" if processor in PRODUCTS else processor


def family_members(label: str) -> list[str]:
    """Every processor of a family such as `gfx110x`, `gfx103x-dgpu`, `gfx11`, `rdna3` or `instinct`."""
    label = {"instinct": "dcgpu", "vega": "gcn5"}.get(label, label).removesuffix("-all")
    if label in ("dcgpu", "dgpu", "igpu"):
        label = f"all-{label}"
    stem, _, kind = label.partition("-")
    return [
        name
        for name, facts in PROCESSORS.items()
        if kind in ("", facts.kind) and _belongs(name.partition("-")[0], facts, stem)
    ]


def _belongs(name: str, facts: Processor, stem: str) -> bool:
    if re.fullmatch(r"gfx[0-9a-fx*]+", stem):
        pattern = "gfx" + stem[3:].replace("x", ".").replace("*", ".*")
        return stem == name[:-2] or bool(re.fullmatch(pattern, name))
    if stem == "radeon":
        return facts.kind != "dcgpu"
    return stem in ("all", facts.architecture, facts.architecture.rstrip("0123456789.m"), facts.matrix)
