"""A file compiled in parts gives the kernels that the compiler's ordinary output has."""

import ctypes.util
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from backend_helpers import cache_counts, library_bytes, pyproject, run_emulated

from rocmbuild.binary import read_bundles, read_code_object, read_library
from rocmbuild.compile.partition.bitcode import Bitcode, UnknownForm
from rocmbuild.compile.partition.groups import group

COUNT = 72
MANY = f"""\
#include <hip/hip_runtime.h>
#include <utility>
static __device__ const float table[4] = {{1, 2, 3, 4}};
template <int N> __device__ float deep(float x) {{
  if constexpr (N == 0) return x + table[int(x) & 3];
  else return x > 1e9f ? deep<N - 1>(sinf(x)) : x > -1e9f ? deep<N - 1>(x) : N;
}}
template <int N> __global__ void many(float* out) {{
  __shared__ float staged[64 + N];
  staged[threadIdx.x] = deep<2>(N + threadIdx.x / 64);
  __syncthreads();
  out[N] = staged[63 - threadIdx.x] + __shfl(0.0f, 1);
}}
static __global__ void last(float* out) {{ out[{COUNT}] = -1; }}
template <int... N> void launch(float* out, std::integer_sequence<int, N...>) {{ ((many<N><<<1, 64>>>(out)), ...); }}
extern "C" int run(float* host) {{
  float* out;
  if (hipMalloc(&out, 4 * {COUNT + 1})) return 1;
  launch(out, std::make_integer_sequence<int, {COUNT}>());
  last<<<1, 1>>>(out);
  return hipMemcpy(host, out, 4 * {COUNT + 1}, hipMemcpyDeviceToHost);
}}
"""
# With no table, nothing but kernels is left after the optimiser. Such a file is cut without reading their bodies.
ONLY_KERNELS = MANY.replace("table[int(x) & 3]", "(1 + (int(x) & 3))")
EIGHT_OTHERS = {f"other{index}.hip": "" for index in range(8)}  # with these, the cut comes after the optimiser


def code_object(result):
    elf = read_library(library_bytes(result)).elf
    bundles = read_bundles(elf.section_data(elf.section(".hip_fatbin")))
    return max((bytes(image) for bundle in bundles for _, image in bundle.entries), key=len)


def instructions(image, path):
    """Each kernel's instructions, less the distances to constants, which depend on what lies between."""
    path.write_bytes(image)
    command = ["llvm-objdump", "-d", "--no-leading-addr", path]
    text = re.sub(r"\s*//.*", "", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    text = re.sub(r"(s_getpc_b64.*\n(?:.*\n)*?\s*s_add_u32 \w+, \w+, )\w+", r"\1", text)
    return {name: body.rpartition("s_endpgm")[0] for name, body in re.findall(r"<(\w+)>:\n((?:\t.*\n)+)", text)}


def kernels_by_comgr(image):
    """How many kernels the runtime's own metadata reader finds."""
    comgr = ctypes.CDLL(ctypes.util.find_library("amd_comgr") or "libamd_comgr.so.3")
    data, root, kernels, count = (ctypes.c_uint64() for _ in range(4))
    executable = 8
    assert comgr.amd_comgr_create_data(executable, ctypes.byref(data)) == 0
    assert comgr.amd_comgr_set_data(data, ctypes.c_size_t(len(image)), image) == 0
    assert comgr.amd_comgr_get_data_metadata(data, ctypes.byref(root)) == 0
    assert comgr.amd_comgr_metadata_lookup(root, b"amdhsa.kernels", ctypes.byref(kernels)) == 0
    assert comgr.amd_comgr_get_metadata_list_size(kernels, ctypes.byref(count)) == 0
    return count.value


def computed(result, folder, target="gfx942"):
    """What the project's `run` gives on the emulator."""
    code = f"import ctypes; from demo._C import library\nout = (ctypes.c_float * {COUNT + 1})()\n"
    return json.loads(
        run_emulated(result, folder / "site", target, code + "assert not library.run(out); print(out[:])")
    )


def parts():
    return [path for path in Path(os.environ["ROCMBUILD_BUILD_DIR"]).rglob("k.*.gfx*/*.bc") if path.stat().st_size]


def parts_made():
    return len(parts())


def bodies_were_left_out():
    text = subprocess.run(["llvm-dis", parts()[0], "-o", "-"], capture_output=True, text=True, check=True).stdout
    return bool(re.search(r"^declare .*amdgpu_kernel", text, re.MULTILINE))


@pytest.mark.skipif(os.environ.get("ROCMBUILD_DEV_TOOLCHAIN") == "bookworm", reason="HIP 5.2 is refused")
@pytest.mark.parametrize("target", ["gfx942", pytest.param("gfx1100", marks=pytest.mark.toolchains)])
@pytest.mark.parametrize(
    ("files", "first_stage"),
    [
        pytest.param({"k.hip": MANY}, "parse device code", id="before the optimiser"),
        pytest.param({"k.hip": MANY, **EIGHT_OTHERS}, "parse and optimise device code", id="after it"),
        pytest.param({"k.hip": ONLY_KERNELS, **EIGHT_OTHERS}, "parse and optimise device code", id="only kernels"),
    ],
)
def test_parts_equal_the_whole_and_run(write_project, build, tmp_path, target, files, first_stage):
    root = write_project({"pyproject.toml": pyproject(device_flags=["-ffast-math"]), **files})
    whole = code_object(build(root, "--split", "off", targets=target))
    result = build(root, "--timings", targets=target)
    split = code_object(result)
    assert parts_made() > 1
    assert bodies_were_left_out() == (files["k.hip"] == ONLY_KERNELS)
    assert b"rocmbuild.keep" not in split
    assert read_code_object(split).metadata == read_code_object(whole).metadata
    assert instructions(split, tmp_path / "split") == instructions(whole, tmp_path / "whole")
    assert len(instructions(split, tmp_path / "split")) == kernels_by_comgr(split) == COUNT + 1

    assert computed(result, tmp_path, target) == [n + 1 + n % 4 for n in range(COUNT)] + [-1]

    trace = json.loads(Path(re.search(r"Perfetto: (.*)", result.stderr)[1]).read_text())["traceEvents"]
    assert {first_stage, "generate device code", "compile host code"} <= {event["cat"] for event in trace}
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in trace)


# A function that several kernels call finds its array in LDS through a table, which each part has its own of.
CALLS = "#include <cassert>\n" + MANY.replace(
    "template <int N> __global__",
    """\
template <int N> __device__ __noinline__ float mirrored(float x) {
  __shared__ float own[64];
  own[threadIdx.x] = x;
  __syncthreads();
  return own[63 - threadIdx.x];
}
__device__ __noinline__ float checked(float x) { assert(x >= 0); if (x > 1e9f) printf("%f", x); return x; }
template <int N> __global__""",
).replace("+ __shfl(0.0f, 1)", "+ checked(mirrored<N % 5>(N))")


@pytest.mark.parametrize(
    ("flags", "others", "is_cut"),
    [
        ("-O0", {}, False),
        pytest.param("-Xclang -O0 -O2", {}, False, marks=pytest.mark.long),
        ("-g", EIGHT_OTHERS, True),
        pytest.param("-g", {}, True, marks=pytest.mark.long),
    ],
)
def test_functions_that_are_not_inlined_work_in_a_debug_build(write_project, build, tmp_path, flags, others, is_cut):
    table = pyproject(device_flags=[*flags.split(), "-UNDEBUG"])
    root = write_project({"pyproject.toml": table, "k.hip": CALLS, **others})
    assert computed(build(root), tmp_path) == [2 * n + 1 + n % 4 for n in range(COUNT)] + [-1]
    assert (parts_made() > 1) == is_cut


def test_bodies_are_left_out_with_debug_information_and_a_kernel_that_names_another(write_project, build, tmp_path):
    source = ONLY_KERNELS.replace("= -1;", "= (size_t)&many<0> == (size_t)out ? 0 : -1;")
    root = write_project({"pyproject.toml": pyproject(device_flags=["-g"]), "k.hip": source, **EIGHT_OTHERS})
    assert computed(build(root), tmp_path) == [n + 1 + n % 4 for n in range(COUNT)] + [-1]
    assert bodies_were_left_out()


def test_an_edit_to_one_kernel_compiles_one_part_and_quick_host_passes_come_last(write_project, build):
    files = {"k.hip": ONLY_KERNELS, "host.cpp": "", **EIGHT_OTHERS}
    root = write_project({"pyproject.toml": pyproject(["*.hip", "*.cpp"]), **files})
    order = re.findall(r"^### (.*)$", build(root, "--verbose", "--jobs=1").stderr, re.MULTILINE)
    part = "generate device code: k.hip for gfx942"
    assert order.count(part) > 1
    assert order.index("compile host code: host.cpp") < order.index(part)
    assert part not in order[order.index("compile host code: k.hip") :]
    (root / "k.hip").write_text(ONLY_KERNELS.replace("= -1;", "= -2;"))
    assert build(root, "--verbose").stderr.count(part) == 1


def test_bitcode_of_another_form_is_not_touched():
    text = b"define amdgpu_kernel void @a() { ret void }\ndefine amdgpu_kernel void @b() { ret void }"
    data = subprocess.run(["llvm-as", "-o", "-"], input=text, capture_output=True, check=True).stdout
    assert len(Bitcode(data).body_sizes) == 2
    for other in (b"", text, data[:200], b"\xde\xc0\x17\x0b" + data[4:], data + data[4:]):
        with pytest.raises(UnknownForm):
            Bitcode(other)


UNSAFE = {
    "device variable": ("__device__ int calls;", "atomicAdd(&calls, 1);", []),
    "static local": ("__device__ void count() { static int calls; atomicAdd(&calls, 1); }", "count();", []),
    "constant memory": ("__constant__ float scale;", "out[0] = scale;", []),
    "printf table": ("", 'printf("%d", N);', ["-mprintf-kind=buffered"]),
    "function pointer": ("", "(*(void (**)())out)();", []),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_kernels_that_share_state_stay_together(write_project, build, case):
    declaration, use, flags = UNSAFE[case]
    source = MANY.replace("static __device__ const", f"{declaration}\nstatic __device__ const")
    source = source.replace("  __syncthreads();", f"  {use} __syncthreads();")
    root = write_project({"pyproject.toml": pyproject(device_flags=flags), "k.hip": source})
    assert "compiled whole, because" in build(root, "--verbose").stderr
    assert parts_made() == 1


@pytest.mark.parametrize("lengths", [[10], [1, 1, 1], [9000] * 100, [10**6, 1, 1, 1], [0, 0], list(range(2000))])
def test_every_kernel_is_in_one_part_and_parts_are_balanced(lengths):
    groups = group(lengths, [0] * len(lengths), 24)
    assert sorted(index for members in groups for index in members) == list(range(len(lengths)))
    assert len(groups) <= 24
    assert max(sum(lengths[i] for i in members) for members in groups) <= sum(lengths) / len(groups) + 3 * max(lengths)


def test_cuts_fall_where_kernels_stop_sharing_code():
    novelties = [5000 if index in (0, 23, 52, 77) else 0 for index in range(100)]
    assert [members[0] for members in group([1000] * 100, novelties, 4)] == [0, 23, 52, 77]


def test_a_cut_comes_from_the_cache(write_project, build, tmp_path):
    root, cache = write_project({"pyproject.toml": pyproject(), "k.hip": MANY}), tmp_path / "cache"
    first = library_bytes(build(root, "--cache", cache, "--build-dir", tmp_path / "first"))
    misses = cache_counts(cache)["cache_miss"]
    assert library_bytes(build(root, "--cache", cache)) == first
    # The front end, the cut, each part and the host pass.
    assert cache_counts(cache)["preprocessed_cache_hit"] == misses == parts_made() + 3
