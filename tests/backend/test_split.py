"""A file compiled in parts gives the kernels that the compiler's ordinary output has."""

import ctypes.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from backend_helpers import (
    cache_counts,
    kernel,
    kernels_of,
    lds_by_target,
    library_bytes,
    pyproject,
    run_emulated,
    sized_by,
)

from rocmbuild.binary import read_bundles, read_code_object, read_library
from rocmbuild.compile import partition
from rocmbuild.compile.precompiled import shared_starts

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


def parts_made():
    return sum(path.stat().st_size > 0 for path in Path(os.environ["ROCMBUILD_BUILD_DIR"]).rglob("k.*.gfx*/*.bc"))


@pytest.mark.skipif(os.environ.get("ROCMBUILD_DEV_TOOLCHAIN") == "bookworm", reason="HIP 5.2 is refused")
@pytest.mark.parametrize("target", ["gfx942", pytest.param("gfx1100", marks=pytest.mark.toolchains)])
@pytest.mark.parametrize(("others", "first_stage"), [(0, "parse device code"), (8, "parse and optimise device code")])
def test_parts_equal_the_whole_and_run(write_project, build, tmp_path, target, others, first_stage):
    files = {"k.hip": MANY} | {f"other{index}.hip": "" for index in range(others)}
    root = write_project({"pyproject.toml": pyproject(device_flags=["-ffast-math"]), **files})
    whole = code_object(build(root, "--split", "off", targets=target))
    result = build(root, "--timings", targets=target)
    split = code_object(result)
    assert parts_made() > 1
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
    ("flag", "others", "is_cut"),
    [("-O0", 0, False), ("-g", 8, True), pytest.param("-g", 0, True, marks=pytest.mark.long)],
)
def test_functions_that_are_not_inlined_work_in_a_debug_build(write_project, build, tmp_path, flag, others, is_cut):
    files = {"k.hip": CALLS} | {f"other{index}.hip": "" for index in range(others)}
    root = write_project({"pyproject.toml": pyproject(device_flags=[flag, "-UNDEBUG"]), **files})
    assert computed(build(root), tmp_path) == [2 * n + 1 + n % 4 for n in range(COUNT)] + [-1]
    assert (parts_made() > 1) == is_cut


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
    groups = partition.group(lengths, [0] * len(lengths), 24)
    assert sorted(index for members in groups for index in members) == list(range(len(lengths)))
    assert len(groups) <= 24
    assert max(sum(lengths[i] for i in members) for members in groups) <= sum(lengths) / len(groups) + 3 * max(lengths)


def test_cuts_fall_where_kernels_stop_sharing_code():
    novelties = [5000 if index in (0, 23, 52, 77) else 0 for index in range(100)]
    assert [members[0] for members in partition.group([1000] * 100, novelties, 4)] == [0, 23, 52, 77]


START = """\
#pragma once
// a comment
#include <c10/util/Half.h>
#ifndef USE_ROCM
#include <cub/cub.cuh>
#else
#include <vector>
"""


@pytest.mark.parametrize(
    ("first_lines", "shared"),
    [
        ('#include "start.h"', ("c10/util/Half.h", "vector")),
        ("#include <map>\n#include <ATen/ATen.h>\n#include <cassert>\n#include <set>", ("map", "ATen/ATen.h")),
        ('#define TORCH_ASSERT_NO_OPERATORS\n#include "start.h"', None),
        ("#if VERSION > 2\n#include <ATen/ATen.h>\n#endif", None),
        ("struct Mine;\n#include <ATen/ATen.h>", None),
        ("#include <thrust/own.h>", None),
        ("#include <vector>", None),
    ],
)
def test_only_what_files_would_include_first_is_precompiled(write_project, first_lines, shared):
    files = {"start.h": START + "int x;\n#endif\n#include <set>\n", "thrust/own.h": ""}
    root = write_project(files | {f"{name}.hip": first_lines + "\n" for name in "abc"})
    sources = sorted(root.glob("*.hip"))
    assert shared_starts(sources, [root]) == (dict.fromkeys(sources, shared) if shared else {})
    assert shared_starts(sources[:2], [root]) == {}


def test_a_precompiled_header_changes_neither_the_code_nor_the_cache_key(write_project, build, tmp_path):
    files = {f"{name}.hip": kernel(name, "int(c10::Half(VALUE))", '#include "start.h"\n') for name in "abc"}
    header = START + "#endif\n#define VALUE 3.0f\n"
    root = write_project({"pyproject.toml": pyproject(torch=True), "start.h": header, **files})
    cache = ("--cache", tmp_path / "cache")
    first = build(root, *cache, "--verbose", "--build-dir", tmp_path / "first")
    assert len(list((tmp_path / "first").rglob("*.pch"))) == 2
    kernels, misses = kernels_of(first), cache_counts(tmp_path / "cache")["cache_miss"]
    shutil.rmtree(tmp_path / "first")
    build(root, *cache)
    assert cache_counts(tmp_path / "cache")["cache_miss"] == misses
    folder = Path(os.environ["ROCMBUILD_BUILD_DIR"])
    assert not list(folder.rglob("*.pch")), "nothing was compiled, so no header was needed"
    assert "nothing to compile" in build(root, *cache).stderr
    unshared = (*cache, "--launcher=env", "--build-dir", tmp_path / "unshared")  # a launcher gets no such header
    build(root, *unshared)
    assert "nothing to compile" in build(root, *unshared).stderr
    assert kernels == kernels_of(build(root, "--split=off"))


def test_a_precompiled_header_is_made_again_when_stale_or_damaged(write_project, build, tmp_path):
    (library := tmp_path / "library/thrust/size.h").parent.mkdir(parents=True)
    library.write_text("#pragma once\n#define SIZE 16\n")
    files = {f"{name}.hip": "#include <thrust/size.h>\n" for name in "bc"}
    files["a.hip"] = source = sized_by("SIZE", "#include <thrust/size.h>\n")
    root = write_project({"pyproject.toml": pyproject(device_flags=["-isystem", str(tmp_path / "library")]), **files})
    assert lds_by_target(build(root, targets="gfx942")) == {"gfx942": 16}
    library.write_text("#pragma once\n#define SIZE 32\n")
    assert lds_by_target(build(root, targets="gfx942")) == {"gfx942": 32}
    host, device = Path(os.environ["ROCMBUILD_BUILD_DIR"]).rglob("*.pch")
    for header in (host, device):
        header.write_bytes(b"CPCH")
    (root / "a.hip").write_text(source.replace("[SIZE]", "[SIZE * 2]"))
    assert lds_by_target(build(root, targets="gfx942")) == {"gfx942": 64}


def test_a_library_inside_the_project_is_not_precompiled(write_project, build):
    """Debug information would name it by its full path in the build folder."""
    files = {f"{name}.hip": "#include <thrust/next.h>\n" + f"int {name}() {{ return next(); }}" for name in "abc"}
    table = pyproject(device_flags=["-g", "-isystem", "vendor"])
    root = write_project(
        {
            "pyproject.toml": table,
            "vendor/thrust/next.h": "#pragma once\ninline int next() { static int n; return ++n; }",
            **files,
        }
    )
    assert os.fsencode(os.environ["ROCMBUILD_BUILD_DIR"]) not in library_bytes(build(root))


def test_a_cut_comes_from_the_cache(write_project, build, tmp_path):
    root, cache = write_project({"pyproject.toml": pyproject(), "k.hip": MANY}), tmp_path / "cache"
    first = library_bytes(build(root, "--cache", cache, "--build-dir", tmp_path / "first"))
    misses = cache_counts(cache)["cache_miss"]
    assert library_bytes(build(root, "--cache", cache)) == first
    # The front end, the cut, each part and the host pass.
    assert cache_counts(cache)["preprocessed_cache_hit"] == misses == parts_made() + 3
