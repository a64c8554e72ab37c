"""A wheel's name: its tags and its local version."""

import platform
import sys
import zipfile

import pytest
from packaging.utils import parse_wheel_filename
from shipyard import module_source

from rocmbuild import wheel
from rocmbuild.errors import BuildError, Findings

LINUX = f"linux_{platform.machine()}"
PYTHON = f"cp3{sys.version_info.minor}"
LIMITED = {"suffix": ".abi3.so", "targets": ""}


def test_tags_follow_what_the_libraries_need(job, yard):
    assert job.assemble().name == "demo-1.0-py3-none-any.whl"
    assert job.add_library(yard.hip_library()).assemble().name == f"demo-1.0-py3-none-{LINUX}.whl"
    with zipfile.ZipFile(made := job.add_torch_module().assemble()) as archive:
        text = archive.read("demo-1.0.dist-info/WHEEL").decode()
    assert made.name == f"demo-1.0-{PYTHON}-{PYTHON}-{LINUX}.whl"
    assert f"Root-Is-Purelib: false\nTag: {PYTHON}-{PYTHON}-{LINUX}\n" in text


def test_abi3(job, yard):
    job.add_module(module_source(), yard.hip_object(), yard.runtime(), suffix=".abi3.so")
    assert job.assemble(abi3="3.10").name == f"demo-1.0-cp310-abi3-{LINUX}.whl"
    job.tag = f"cp39-abi3-{LINUX}"  # from the project's own py_limited_api
    assert job.assemble().name == f"demo-1.0-cp39-abi3-{LINUX}.whl"


def test_abi3_is_checked_against_its_version(job):
    job.add_module(module_source(answer="PyIter_Send(0, 0, 0)"), **LIMITED)  # in the limited API from 3.10
    assert "-cp310-abi3-" in job.assemble(abi3="cp310").name
    with pytest.raises(BuildError, match=r"not in the limited API of Python 3.9:\s+PyIter_Send"):
        job.assemble(abi3="3.9")


def test_torchs_python_library_rules_out_abi3(job, yard, capsys):
    job.add_module(module_source(), yard.named_library("libtorch_python.so"), **LIMITED)
    with pytest.raises(BuildError, match=r"cannot be abi3, as it needs libtorch_python\.so"):
        job.assemble(abi3="3.10")
    assert f"-{PYTHON}-{PYTHON}-" in job.assemble().name
    assert "tagged for this version of Python alone" in capsys.readouterr().err


def needing(yard, soname, version):
    system = yard.versioned_library(soname, "void f(void) {}", version, "-nostdlib")
    return yard.link(yard.c_object("void f(void); void g(void) { f(); }"), system, "-nostdlib")


@pytest.mark.parametrize(
    ("soname", "version", "level"),
    [
        ("libc.so.6", "GLIBC_2.2.5", 17),
        ("libc.so.6", "GLIBC_2.38", 38),
        ("libstdc++.so.6", "GLIBCXX_3.4.21", 24),
        ("libstdc++.so.6", "GLIBCXX_3.4.29", 34),
        ("libstdc++.so.6", "CXXABI_1.3.15", 39),
        ("libamdhip64.so.7", "hip_7.0", 17),
    ],
)
def test_manylinux_is_the_oldest_that_the_symbols_allow(job, yard, soname, version, level):
    made = job.add_library(needing(yard, soname, version), targets="").assemble(manylinux="on", audit="warn")
    assert made.name == f"demo-1.0-py3-none-manylinux_2_{level}_{platform.machine()}.whl"


@pytest.mark.parametrize(("soname", "version"), [("libstdc++.so.6", "GLIBCXX_3.4.99"), ("libjpeg.so.8", "JPEG_8.0")])
def test_manylinux_is_refused_where_it_would_be_false(job, yard, soname, version):
    with pytest.raises(BuildError, match="cannot be manylinux"):
        job.add_library(needing(yard, soname, version), targets="").assemble(manylinux="on", audit="warn")


@pytest.mark.parametrize(
    ("label", "version"),
    [
        ("off", "1.0"),
        ("auto", "1.0+hip7.2.torch2.9.gfx942.gfx1100"),
        ("+Nightly-07_auto", "1.0+nightly.7.hip7.2.torch2.9.gfx942.gfx1100"),
        ("mi300", "1.0+mi300"),
    ],
)
def test_a_local_version_is_the_same_everywhere(job, label, version):
    job.files["demo-1.0.data/scripts/tool"] = "#!python\n"
    made = job.add_torch_module().assemble(local_version=label)
    assert str(parse_wheel_filename(made.name)[1]) == version
    with zipfile.ZipFile(made) as archive:
        assert archive.read(f"demo-{version}.dist-info/METADATA").decode().endswith(f"{version}\n\nVersion: x\n")
        assert f"demo-{version}.data/scripts/tool" in archive.namelist()


def test_target_features_stay_apart_in_a_label(job, yard):
    targets = "gfx90a:xnack+ gfx90a:xnack- gfx11-generic"
    made = job.add_library(yard.hip_library(targets), targets).assemble(local_version="auto")
    assert "+hip7.2.gfx11generic.gfx90axnackon.gfx90axnackoff-" in made.name


def test_bad_values_are_refused_together_before_compiling(job, yard):
    job.files["demo/_k.py"] = ""
    findings = Findings()
    wheel.check(job.add_library(None).plan(local_version="a/b", abi3="3.1"), findings)
    starts = ["--local-version", "--abi3", "demo/_k.py"]
    assert [problem.what.split()[0] for problem in findings.problems] == starts
