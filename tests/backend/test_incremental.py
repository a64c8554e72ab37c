"""Nothing is compiled twice, and nothing stale is ever used."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from backend_helpers import cache_counts, compiled, free_port, kernel, lds_by_target, library_bytes, pyproject, sized_by

DEVICE_ONLY = """\
#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#define SIZE 1
#endif
"""


@pytest.fixture
def project(write_project):
    files = {"k.hip": sized_by("SIZE", DEVICE_ONLY), "device.h": "#define SIZE 8\n"}
    return write_project({"pyproject.toml": pyproject(), **files})


def test_only_what_changed_is_compiled(write_project, build, tmp_path):
    files = {
        "a.hip": kernel("a", before='#include "a.h"\n'),
        "a.h": "",
        "b.hip": kernel("b"),
        "c.cpp": '#include "a.h"',
    }
    root = write_project({"pyproject.toml": pyproject(["*.hip", "*.cpp"]), **files})
    assert len(compiled(build(root, "--verbose"))) == 5
    assert "nothing to compile" in build(root).stderr
    moved = shutil.copytree(root, tmp_path / "unpacked-by-pip", copy_function=shutil.copy)
    assert "nothing to compile" in build(moved).stderr
    (root / "a.h").write_text("// changed\n")
    assert compiled(build(root, "--verbose")) == {"a.hip", "a.hip for gfx942", "c.cpp"}
    assert compiled(build(root, "--verbose", targets="gfx942,gfx90a")) == {"a.hip for gfx90a", "b.hip for gfx90a"}


@pytest.mark.parametrize("split", ["auto", "off"])
def test_a_header_that_only_device_code_includes(project, build, tmp_path, split):
    options = ("--split", split, "--cache", tmp_path / "cache")
    assert lds_by_target(build(project, *options)) == {"gfx942": 8}
    # In a new build folder, all that is known of the headers comes out of the cache.
    options += ("--build-dir", tmp_path / "second")
    assert lds_by_target(build(project, *options)) == {"gfx942": 8}
    assert cache_counts(tmp_path / "cache")["preprocessed_cache_hit"] > 0
    (project / "device.h").write_text("#define SIZE 9\n")
    os.utime(project / "device.h", (1, 1))
    assert lds_by_target(build(project, *options)) == {"gfx942": 9}


def test_an_outside_header_replaced_by_an_older_file_and_a_changed_flag(project, build, tmp_path):
    (outside := tmp_path / "sdk").mkdir()
    (project / "device.h").rename(outside / "device.h")
    (project / "pyproject.toml").write_text(pyproject(include_dirs=[str(outside)]))
    assert lds_by_target(build(project)) == {"gfx942": 8}
    (outside / "device.h").write_text("#ifndef MORE\n#define MORE 0\n#endif\n#define SIZE (12 + MORE)\n")
    os.utime(outside / "device.h", (1, 1))
    assert lds_by_target(build(project)) == {"gfx942": 12}
    (project / "pyproject.toml").write_text(pyproject(include_dirs=[str(outside)], defines=["MORE=4"]))
    assert lds_by_target(build(project)) == {"gfx942": 16}


def test_a_link_pointed_elsewhere_and_a_new_header_that_comes_first(write_project, build):
    files = {"v.cpp": '#include "v.h"\nconst char* v() { return "is " VALUE; }'}
    files |= {f"inc/{name}.h": f'#define VALUE "{name}"' for name in ("one", "two")}
    root = write_project({"pyproject.toml": pyproject("*.cpp", include_dirs=["inc"]), **files})
    for name in ("one", "two"):
        (root / "inc/v.h").unlink(missing_ok=True)
        (root / "inc/v.h").symlink_to(f"./{name}.h")
        assert f"is {name}".encode() in library_bytes(build(root))
    (root / "v.h").write_text('#define VALUE "three"')
    assert b"is three" in library_bytes(build(root))
    assert "nothing to compile" in build(root).stderr


def test_another_compiler_at_the_same_path(write_project, build, tmp_path):
    root = write_project({"pyproject.toml": pyproject("*.cpp"), "v.cpp": 'const char* v() { return "is " VERSION; }'})
    compiler = tmp_path / "g++"
    for version in ("old", "new"):
        compiler.write_text(f'#!/bin/sh\nexec g++ \'-DVERSION="{version}"\' "$@"\n')
        compiler.chmod(0o755)
        os.utime(compiler, (1, 1))
        assert f"is {version}".encode() in library_bytes(build(root, env={"CXX": str(compiler)}))


def test_damage_costs_only_time(project, build, tmp_path):
    cache = ("--cache", tmp_path / "cache")
    first = library_bytes(build(project, *cache))
    entries = [path for path in (tmp_path / "cache").glob("?/?/*") if path.name not in ("stats", "CACHEDIR.TAG")]
    outputs = [path for path in Path(os.environ["ROCMBUILD_BUILD_DIR"]).rglob("*") if path.suffix in (".o", ".bc")]
    assert entries and outputs
    for path in entries + outputs:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert library_bytes(build(project, *cache)) == first


def test_cache_off_and_its_size_limit(project, build, tmp_path):
    build(project, "--cache", "off", env={"CCACHE_DIR": str(tmp_path / "unused")})
    assert not (tmp_path / "unused").exists()
    home = {"ROCMBUILD_BUILD_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "home")}
    old = tmp_path / "home/rocmbuild/builds/old"
    old.mkdir(parents=True)
    (old / "size").write_text(str(2 * 1024**2))
    build(project, "--cache-size", "2M", env=home)
    assert [path.name.partition("-")[0] for path in old.parent.iterdir() if path.is_dir()] == ["demo"]


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_two_machines_share_a_cache_through_redis(project, build, tmp_path, redis):
    def on(machine):
        checkout = shutil.copytree(project, tmp_path / machine / "checkout")
        options = ("--cache", tmp_path / machine / "cache", "--build-dir", tmp_path / machine / "build")
        return library_bytes(build(checkout, *options, env={"CCACHE_REMOTE_STORAGE": f"{redis}|connect-timeout=5000"}))

    first = on("one")
    assert on("two") == first
    counts = cache_counts(tmp_path / "two/cache")
    assert counts["remote_storage_hit"] == cache_counts(tmp_path / "one/cache")["cache_miss"] > 0
    assert counts["cache_miss"] == 0
