"""What each CUDA name and header is called in HIP: by torch's hipify, by ROCm's, or by HIP's own headers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rocmbuild.files import digest
from rocmbuild.machine import Rocm, Torch
from rocmbuild.translate import hipify, spelling
from rocmbuild.translate.bridges import Releases

_TORCH_GPU_HEADER = re.compile(r"(?:ATen|c10)/(?:\w+/)*cuda/.*|THC(?!P).*")
# All that these did was to include the other, and newer torches are without them.
_FORWARDING_HEADERS = {
    "THC/THCAtomics.cuh": "ATen/cuda/Atomic.cuh",
    "THC/THCDeviceUtils.cuh": "ATen/cuda/DeviceUtils.cuh",
}
_NAMED_AS_CUDA = {
    "c10/hip/HIPStream.h": ("c10/cuda/CUDAStream.h", "Stream"),
    "c10/hip/HIPGuard.h": ("c10/cuda/CUDAGuard.h", "CUDA"),
}


@dataclass
class Dictionary:
    """The tool that the code's authors would have used speaks first, and HIP's headers fill what it leaves."""

    rocm: Rocm
    torch: Torch | None
    _names: dict[str, str] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)

    @cached_property
    def _tool(self) -> Path | None:
        return hipify.torch_tables(self.torch.root) if self.torch else hipify.find_perl(self.rocm.root)

    @cached_property
    def _torch_table(self) -> dict[str, str]:
        return hipify.read_torch_tables(self._tool) if self.torch and self._tool else {}

    @cached_property
    def _phrases(self) -> list[tuple[set[str], str, str]]:
        """Entries such as `cuda::CUDAGuard`, each with the words that a file must have for it to apply."""
        table = {old.removesuffix("::"): new.removesuffix("::") for old, new in self._torch_table.items()}
        table["thrust::cuda"] = "thrust::hip"
        return [(set(old.split("::")), old, new) for old, new in table.items() if re.fullmatch(r"\w+(::\w+)+", old)]

    @cached_property
    def releases(self) -> Releases:
        generation = hipify.torch_generation(self.torch.root) if self.torch else None
        return Releases(self.rocm.hip_version, self.rocm.clang_version, generation)

    @cached_property
    def identity(self) -> str:
        """Changes whenever a translation might."""
        stamp = (self._tool, self._tool.stat().st_mtime_ns) if self._tool else None
        return digest(stamp, self.releases, self.rocm.include_dir, spelling.libraries_present(self.rocm.include_dir))

    def learn(self, words: Iterable[str]) -> None:
        """Look words up. It is done for many files at once, because starting ROCm's hipify takes a second."""
        new = set(words) - self._asked
        if not new:
            return
        self._asked |= new
        candidates = sorted(filter(spelling.looks_like_cuda, new))
        if self.torch:
            found = {word: self._torch_table[word] for word in new & self._torch_table.keys()}
        else:
            # Not the number formats: it turns CUDA's fp8 into FNUZ, another encoding, and bfloat16 into HIP's old type.
            asked = [word for word in candidates if not word.lower().startswith(("__nv_", "nv_"))]
            found = hipify.ask_perl(self._tool, asked) if self._tool and asked else {}
        for word in candidates:
            if word not in found and (name := spelling.hip_name(word, self.rocm.include_dir)):
                found[word] = name
        self._names |= found

    def renames(self, words: set[str]) -> dict[str, str]:
        """The entries that may apply to code with these words."""
        names = {word: self._names[word] for word in words & self._names.keys()}
        return names | {old: new for needed, old, new in self._phrases if needed <= words}

    def header(self, name: str, renames: Mapping[str, str]) -> str:
        """HIP's name for a header, in a file whose code has these `renames`."""
        if self.torch:
            name = _FORWARDING_HEADERS.get(name, name)
            # Code for the second generation pairs HIP's header with a CUDA name, which the first generation renames.
            cuda_header, word = _NAMED_AS_CUDA.get(name, (name, ""))
            if any(word in old and new.endswith("MasqueradingAsCUDA") for old, new in renames.items()):
                name = cuda_header
        if name in self._torch_table and "." in name:
            return self._torch_table[name]
        if self.torch and _TORCH_GPU_HEADER.fullmatch(name):
            return name.replace("cuda", "hip").replace("CUDA", "HIP").replace("THC", "THH")
        return spelling.hip_header(name)
