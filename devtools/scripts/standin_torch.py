"""Make this interpreter's freshly installed CPU torch, from a wheel or conda, pass for ROCm torch.

    standin_torch.py ROCM

Extensions compile, link and import against the result, and its CPU operators work. It has no GPU code: each function
that ROCm torch would add is there, and traps.
"""

import importlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

TORCH = Path(sysconfig.get_path("platlib"), "torch")
INCLUDE = TORCH / "include" if (TORCH / "include/ATen").is_dir() else Path(sys.prefix, "include")
# The first generation of torch's hipify renames namespaces, and wraps streams and guards so that they pass for CUDA's.
FIRST_GENERATION = "'1." in (TORCH / "utils/hipify/version.py").read_text(encoding="utf-8")
NAMESPACE = "hip" if FIRST_GENERATION else "cuda"
C10_HEADERS = ("HIPCachingAllocator", "HIPException", "HIPFunctions", "HIPGuard", "HIPStream")


def substitute(path: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), flags=re.M)
    if not count:
        sys.exit(f"{path} has nothing like {pattern!r}: the stand-in needs updating for this torch")
    path.unlink()  # it may be a hard link into conda's cache
    path.write_text(text, encoding="utf-8")


def translate_headers() -> None:
    """ROCm torch's HIP headers are its CUDA headers after hipify, and the CPU wheel has both ingredients."""
    (INCLUDE / "c10/cuda/impl/cuda_cmake_macros.h").write_text("#pragma once\n#define C10_CUDA_BUILD_SHARED_LIBS\n")
    (INCLUDE / "ATen/cuda/CUDAConfig.h").write_text("#pragma once\n#define AT_ROCM_ENABLED() 1\n")
    # hipify chooses its table by a file's place in torch's repository.
    places = {"c10/cuda": "c10/cuda"} | {name: f"aten/src/{name}" for name in ("ATen/cuda", "ATen/native/cuda")}
    with tempfile.TemporaryDirectory() as tree:
        for installed, place in places.items():
            shutil.copytree(INCLUDE / installed, Path(tree, place))
        hipify = importlib.import_module("torch.utils.hipify.hipify_python").hipify
        hipify(tree, output_directory=tree, includes=[f"{tree}/*"], out_of_place_only=True, show_progress=False)
        for installed, place in places.items():
            made, wanted = Path(tree, place).with_name("hip"), (INCLUDE / installed).with_name("hip")
            shutil.copytree(made, wanted, dirs_exist_ok=True)


def gpu_symbols(rocm: Path) -> set[str]:
    """The mangled names of all that the usual headers declare in the GPU namespaces of c10 and at."""
    headers = ["format", "ATen/hip/HIPGeneratorImpl.h", *(f"c10/hip/{name}.h" for name in C10_HEADERS)]
    if FIRST_GENERATION:
        headers.append("ATen/hip/impl/HIPGuardImplMasqueradingAsCUDA.h")
    if (rocm / "include/hipsparse").is_dir():
        headers.append("ATen/hip/HIPContext.h")
    command = ["clang++", "-x", "c++", "-", "-std=c++20", "-fsyntax-only", "-w", f"-I{INCLUDE}"]
    command += [f"-idirafter{rocm}/include", "-DUSE_ROCM", "-D__HIP_PLATFORM_AMD__", "-DHIPBLAS_V2"]
    text, symbols = "".join(f"#include <{name}>\n" for name in headers), set()
    for name in {"cuda", NAMESPACE, "CUDAGeneratorImpl"}:
        dump = ["-Xclang", "-ast-dump=json", "-Xclang", f"-ast-dump-filter=::{name}"]
        tree = subprocess.check_output([*command, *dump], input=text, text=True)
        symbols.update(re.findall(rf'(?<="mangledName": ")_ZNK?(?:2at|3c10){len(name)}{name}\w+', tree))
    return symbols


def add_library(name: str, symbols: set[str]) -> None:
    code = "".join(f"void {symbol}(void) {{ __builtin_trap(); }}\n" for symbol in sorted(symbols))
    command = ["gcc", "-x", "c", "-", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", str(TORCH / "lib" / name)]
    subprocess.run(command, input=code, text=True, check=True)
    load = f"ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'lib', '{name}'))"  # extensions expect it loaded
    substitute(TORCH / "__init__.py", r"\Z", f"\n{load}\n")


def relabel(rocm: Path) -> None:
    header = (rocm / "include/hip/hip_version.h").read_text(encoding="utf-8")
    parts = dict(re.findall(r"#define HIP_VERSION_(MAJOR|MINOR|PATCH) (\d+)", header))
    release = f"{parts['MAJOR']}.{parts['MINOR']}"
    label = f"+rocm{release}"
    substitute(TORCH / "version.py", r"^(__version__ = '[\d.]+)(?:\+cpu)?", rf"\1{label}")
    substitute(TORCH / "version.py", r"^(hip\b.*= )None", rf"\1'{release}.{parts['PATCH']}'")
    if not FIRST_GENERATION:  # releases that old do not say
        substitute(TORCH / "version.py", r"^(rocm\b.*= )None", rf"\1'{release}.0'")
    substitute(TORCH / "utils/cpp_extension.py", r"torch\.cuda\._is_compiled\(\) and (torch\.version\.hip)", r"\1")
    (metadata,) = TORCH.parent.glob("torch-*.dist-info")
    labelled = re.sub(r"(?:\+cpu)?(?=\.dist-info)", label, metadata.name, count=1)
    substitute(metadata / "METADATA", r"^(Version: [\d.]+).*", rf"\1{label}")
    substitute(metadata / "RECORD", re.escape(metadata.name), labelled)
    metadata.rename(metadata.with_name(labelled))


def main() -> None:
    rocm = Path(sys.argv[1])
    translate_headers()
    symbols = gpu_symbols(rocm)
    in_c10 = {symbol for symbol in symbols if re.match(r"_ZNK?3c10", symbol)}
    add_library("libc10_hip.so", in_c10)
    add_library("libtorch_hip.so", symbols - in_c10)
    relabel(rocm)


if __name__ == "__main__":
    main()
