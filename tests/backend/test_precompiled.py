"""Library headers that files start with are parsed once, and nothing shows it but the time."""

import os
import shutil
from pathlib import Path

import pytest
from backend_helpers import cache_counts, kernel, kernels_of, lds_by_target, library_bytes, pyproject, sized_by

from rocmbuild.compile.precompiled import shared_starts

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
