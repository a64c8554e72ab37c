"""The readers, against what clang, lld and nvcc really write, and against binutils' account of it."""

import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
import zstandard
from shipyard import KERNEL

from rocmbuild.binary import Elf, Malformed, read_bundle, read_bundles, read_code_object, read_library
from rocmbuild.binary.dynamic import Exports, read_defined_versions
from rocmbuild.binary.library import skim_library

WITH_LDS = """__global__ void stage(volatile float* x, int i) {
    __shared__ volatile float tile[300]; volatile float own[50]; tile[i] = *x; own[i] = tile[i + 1]; *x = own[i + 2];
}"""


def fatbin(library):
    elf = Elf(library.read_bytes())
    return bytes(elf.section_data(elf.section(".hip_fatbin")))


def compressed(plain, version, method):
    payload = zstandard.compress(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(payload), len(plain)),
        3: struct.pack("<QQ", 32 + len(payload), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + payload


def test_each_kernel_of_each_file_and_target(yard):
    objects = [yard.hip_object("gfx90a:xnack- gfx1030", source) for source in (KERNEL, WITH_LDS)]
    library = read_library(yard.link(*objects))
    assert library.targets == ["gfx1030", "gfx90a:xnack-"]
    assert sorted((k.name, k.target, k.warp_size, k.lds_bytes, k.scratch_bytes >= 200) for k in library.kernels) == [
        ("_Z4fillPf", "gfx1030", 32, 0, False),
        ("_Z4fillPf", "gfx90a:xnack-", 64, 0, False),
        ("_Z5stagePVfi", "gfx1030", 32, 1200, True),
        ("_Z5stagePVfi", "gfx90a:xnack-", 64, 1200, True),
    ]
    assert all(kernel.vgprs > 0 for kernel in library.kernels)
    assert [code.faults for unit in library.units for code in unit] == [()] * 4


def test_clangs_compressed_bundles_mixed_with_plain_ones(yard):
    path = yard.link(yard.hip_object("gfx942 gfx11-generic", WITH_LDS, "--offload-compress"), yard.hip_object())
    assert [found.compressed for found in read_bundles(fatbin(path))] == [True, False]
    library = read_library(path)
    assert {(k.target, k.lds_bytes) for k in library.kernels if "stage" in k.name} == {
        ("gfx942", 1200),
        ("gfx11-generic", 1200),
    }
    assert skim_library(library.elf).targets == library.targets == ["gfx11-generic", "gfx1100", "gfx942"]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", [0, 1])
def test_every_compressed_header_and_method(yard, version, method):
    plain = fatbin(yard.hip_library())
    section = compressed(plain, version, method) + bytes(100) + compressed(plain, version, method) + bytes(7)
    assert [found.entries for found in read_bundles(section)] == [read_bundle(plain).entries] * 2


def link_parts(yard, *parts, flags=()):
    rocm = yard.real_machine.rocm
    command = [rocm.clang, "-c", "-O1", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-xcl", "-"]
    objects = [yard.make("part.o", source, *command, f"-DPART={index}") for index, source in enumerate(parts)]
    return yard.make("code.hsaco", "", rocm.llvm_bin / "ld.lld", "-shared", *flags, *objects).read_bytes()


def test_the_notes_of_a_code_object_linked_from_parts_are_merged(yard):
    code = read_code_object(link_parts(yard, "kernel void a() {}", "kernel void b(global int* x) { *x = 1; }"))
    assert (code.target, [kernel.name for kernel in code.kernels], code.faults) == ("gfx942", ["a", "b"], ())
    assert code.metadata["b"][".args"][0][".value_kind"] == "global_buffer"


def test_what_the_runtime_would_get_wrong_is_a_fault(yard):
    twice = link_parts(yard, "kernel void a() {}", "kernel void a() {}", flags=["--allow-multiple-definition"])
    assert read_code_object(twice).faults == ("it describes a kernel twice: a",)
    undefined = link_parts(yard, '__attribute__((visibility("default"))) void f(); kernel void a() { f(); }')
    assert read_code_object(undefined).faults == ("it leaves a symbol undefined: f",)
    good = link_parts(yard, "kernel void a() {}", "kernel void b(global int* x) { *x = 1; }")
    assert read_code_object(good, "gfx90a").faults == ("it was compiled for gfx942",)
    mixed = good.replace(b"amdhsa.version\x92\x01\x02", b"amdhsa.version\x92\x01\x01", 1)
    assert "differ in version" in read_code_object(mixed).faults[0]


def test_cuda_targets(yard):
    codes = ("compute_80,code=sm_80", "compute_90a,code=sm_90a", "compute_90,code=compute_90")
    (source := yard.folder / "k.cu").write_text(KERNEL)
    nvcc = Path(os.environ["CUDA_HOME"], "bin", "nvcc")
    built = yard.make("cuda.o", "", nvcc, "-c", *(f"-gencode=arch={code}" for code in codes), source)
    assert read_library(built).targets == ["compute_90", "sm_80", "sm_90a"]


def binutils(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_dynamic_facts(yard, style):
    flags = [f"-Wl,--hash-style={style}", "-Wl,-rpath,$ORIGIN/a:/b", "-lm"]
    source = "double cos(double); __attribute__((weak)) void w(); static void s() {}"
    source += "double f(double x) { w(); return cos(x); }"
    library = read_library(yard.named_library("libx.so.1", source, *flags))
    assert (library.dynamic.soname, library.dynamic.run_paths) == ("libx.so.1", ("$ORIGIN/a", "/b"))
    assert library.dynamic.needed == ("libm.so.6", "libc.so.6")
    assert [(symbol.name, symbol.library, symbol.version[:6]) for symbol in library.imports] == [
        ("cos", "libm.so.6", "GLIBC_")
    ]
    assert [name for name in ("f", "s", "w", "cos", "g") if name in Exports(library.elf)] == ["f"]


def test_symbols_of_a_large_library_agree_with_binutils():
    path = Path(binutils("c++", "-print-file-name=libstdc++.so.6").strip())
    rows = [line.split()[-2:] for line in binutils("nm", "-D", path).splitlines()]
    library = read_library(path)
    assert {f"{symbol.name}@{symbol.version}" for symbol in library.imports} == {n for kind, n in rows if kind == "U"}
    exports = Exports(library.elf)
    assert all((name.partition("@")[0] in exports) == (kind not in "Uwv") for kind, name in rows)
    assert read_defined_versions(library.elf) >= set(re.findall(r"@@(\S+)", " ".join(name for _, name in rows)))


def test_oversized_claims_are_refused_before_anything_is_unpacked(yard):
    plain = fatbin(yard.hip_library())
    claims = {
        "entries": plain[:24] + struct.pack("<Q", 1 << 60) + plain[32:],
        "target name": plain[:48] + struct.pack("<Q", 1 << 40) + plain[56:],
        "unpack": (packed := compressed(plain, 3, 1))[:16] + struct.pack("<Q", 1 << 40) + packed[24:],
    }
    for word, data in claims.items():
        with pytest.raises(Malformed, match=f"oversized.*{word}"):
            read_bundle(data)
    with pytest.raises(Malformed, match="cut short"):  # the host's entry, which nothing else reads
        list(read_bundles(plain[:32] + struct.pack("<Q", 1 << 63) + plain[40:]))
    with pytest.raises(Malformed, match="only zeros"):
        list(read_bundles(plain + bytes(17 << 20)))
