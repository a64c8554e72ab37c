"""GPU targets: their facts, and how people write them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Platform = Literal["rocm", "cuda"]


@dataclass(frozen=True)
class Target:
    """One thing to compile device code for."""

    id: str  # canonical: "gfx90a:xnack-", "gfx11-generic", "sm_90"
    warp_size: int
    ptx: bool = False  # CUDA only: also embed PTX, for newer GPUs

    @property
    def processor(self) -> str:
        return self.id.partition(":")[0]

    @property
    def platform(self) -> Platform:
        return "cuda" if self.id.startswith("sm_") else "rocm"
