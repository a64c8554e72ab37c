"""Make this interpreter's freshly installed CPU torch pass for ROCm torch: standin_torch.py ROCM

Extensions compile, link and import against the result, and its CPU operators work. It has no GPU code: each function
that ROCm torch would add is there, and traps.
"""

import importlib
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

TORCH = Path(sysconfig.get_path("platlib"), "torch")
INCLUDE = TORCH / "include"
C10_HEADERS = ("HIPCachingAllocator", "HIPException", "HIPFunctions", "HIPGuard", "HIPStream")


def substitute(path: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), flags=re.M)
    if not count:
        sys.exit(f"{path} has nothing like {pattern!r}: the stand-in needs updating for this torch")
    path.write_text(text, encoding="utf-8")


def translate_headers() -> None:
    """ROCm torch's HIP headers are its CUDA headers after hipify, and the CPU wheel has both ingredients."""
    (INCLUDE / "c10/cuda/impl/cuda_cmake_macros.h").write_text("#pragma once\n#define C10_CUDA_BUILD_SHARED_LIBS\n")
    folders = [f"{INCLUDE}/{name}/*" for name in ("ATen/cuda", "ATen/native/cuda", "c10/cuda")]
    importlib.import_module("torch.utils.hipify.hipify_python").hipify(
        str(INCLUDE), output_directory=str(INCLUDE), includes=folders, out_of_place_only=True, show_progress=False
    )


def gpu_symbols(rocm: Path) -> set[str]:
    """The mangled names of all that the usual headers declare in c10::cuda and at::cuda."""
    headers = ["format", *(f"c10/hip/{name}.h" for name in C10_HEADERS)]
    if (rocm / "include/hipsparse").is_dir():
        headers.append("ATen/hip/HIPContext.h")
    command = [
        *(
            "clang++",
            "-x",
            "c++",
            "-",
            "-std=c++20",
            "-fsyntax-only",
            "-w",
            f"-I{INCLUDE}",
            f"-idirafter{rocm}/include",
        ),
        *("-DUSE_ROCM", "-D__HIP_PLATFORM_AMD__", "-DHIPBLAS_V2"),
        *("-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=::cuda"),
    ]
    tree = subprocess.check_output(command, input="".join(f"#include <{name}>\n" for name in headers), text=True)
    return set(re.findall(r'(?<="mangledName": ")_ZNK?(?:2at|3c10)4cuda\w+', tree))


def add_library(name: str, symbols: set[str]) -> None:
    code = "".join(f"void {symbol}(void) {{ __builtin_trap(); }}\n" for symbol in sorted(symbols))
    command = ["gcc", "-x", "c", "-", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", str(TORCH / "lib" / name)]
    subprocess.run(command, input=code, text=True, check=True)
    with (TORCH / "__init__.py").open("a", encoding="utf-8") as file:  # extensions expect `import torch` to load it
        file.write(f"\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'lib', '{name}'))\n")


def relabel(rocm: Path) -> None:
    header = (rocm / "include/hip/hip_version.h").read_text(encoding="utf-8")
    parts = dict(re.findall(r"#define HIP_VERSION_(MAJOR|MINOR|PATCH) (\d+)", header))
    release = f"{parts['MAJOR']}.{parts['MINOR']}"
    label = f"+rocm{release}"
    substitute(TORCH / "version.py", r"\+cpu", label)
    substitute(TORCH / "version.py", r"^(hip\b.*= )None", rf"\1'{release}.{parts['PATCH']}'")
    substitute(TORCH / "version.py", r"^(rocm\b.*= )None", rf"\1'{release}.0'")
    substitute(TORCH / "utils/cpp_extension.py", r"torch\.cuda\._is_compiled\(\) and (torch\.version\.hip)", r"\1")
    (metadata,) = TORCH.parent.glob("torch-*.dist-info")
    substitute(metadata / "METADATA", r"^(Version: .*)\+cpu", rf"\1{label}")
    substitute(metadata / "RECORD", r"\+cpu(?=\.dist-info)", label)
    metadata.rename(metadata.with_name(metadata.name.replace("+cpu", label)))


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
