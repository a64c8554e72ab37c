"""The slips of a first try are named, and before anything long is done."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from backend_helpers import pyproject

import rocmbuild as package
from rocmbuild.settings import DECLARATIONS, Request


@pytest.fixture
def project(write_project):
    return lambda table=None: write_project({"pyproject.toml": table or pyproject("a.cpp"), "a.cpp": ""})


def test_a_setting_that_is_almost_named_gets_a_warning(project, rocmbuild):
    ours = [declaration.variable for declaration in DECLARATIONS.values()]
    others = ["ROCMBUILD_SKIP_GUARD", "ROCMBUILD_EMULATE", "ROCMBUILD_DEV_CACHE", "ROCMBUILD_TEST_PYTHONS", "TARGET"]
    request = Request({}, {"targets": "gfx942", "cmake.args": "-G"}, dict.fromkeys([*ours, *others], "1"))
    assert [warning.fix for warning in request.near_misses()] == ["did you mean -C rocmbuild.targets?"]
    assert "did you mean ROCMBUILD_TARGETS?" in rocmbuild("plan", project(), env={"ROCMBUILD_TARGET": "gfx942"}).stderr


@pytest.mark.parametrize(
    ("table", "fix"),
    [
        (pyproject("a.cpp", targets=["gfx942"]), "under a heading [tool.rocmbuild]"),
        (pyproject("a.cpp") + "[tool.rocmbuild]\ntorch = true\n", "under a heading [[tool.rocmbuild.extension]]"),
    ],
)
def test_a_key_under_the_wrong_heading(project, rocmbuild, table, fix):
    assert fix in rocmbuild("plan", project(table), status=1).stderr


def test_extensions_that_an_installer_would_pass_over(project, rocmbuild):
    assert "warning" not in rocmbuild("plan", project()).stdout
    table = pyproject("a.cpp").replace("rocmbuild.backend", "setuptools.build_meta")
    assert "pip and uv will not build the extensions" in rocmbuild("plan", project(table)).stdout


def test_a_python_extension_with_no_init_function(project, build):
    assert "`import demo._C` will fail" in build(project(pyproject("a.cpp", kind="python")), "-j", "1").stderr


@pytest.mark.parametrize("value", ["2024-01-01", "170000000000"])
def test_a_source_date_that_is_not_in_seconds(project, build, value):
    assert f"SOURCE_DATE_EPOCH is {value!r}" in build(project(), status=1, env={"SOURCE_DATE_EPOCH": value}).stderr


def test_a_file_in_the_way_of_the_wheel_stops_the_build_at_once(project, rocmbuild):
    root = project()
    message = rocmbuild("wheel", root, "-w", root / "a.cpp/dist", status=1).stderr
    assert message.startswith("rocmbuild: error: the wheel cannot go in")


def test_commands_as_other_tools_spell_them(rocmbuild):
    assert "did you mean 'wheel'" in rocmbuild("build", status=2).stderr
    assert "leave out `python3`" in rocmbuild("emulate", "--target", "gfx942", "python3", "x.py", status=1).stderr


def test_a_trial_compile_is_not_repeated_by_another_copy_of_rocmbuild(project, tmp_path):
    """Each isolated build installs one."""
    root, cache, passed = project(), tmp_path / "cache", []
    for site in (tmp_path / "first", tmp_path / "second"):
        shutil.copytree(Path(package.__file__).parent, site / "rocmbuild")
        start = f"import sys; sys.path.insert(0, {str(site)!r}); from rocmbuild.cli import main; main()"
        subprocess.run([sys.executable, "-c", start, "plan", root, "--cache", cache], check=True)
        passed.append(sorted((cache / "checked").iterdir()))
    assert passed[0] and passed[0] == passed[1]


def test_a_file_of_the_project_is_not_taken_for_a_package_to_fetch(project, rocmbuild):
    root, offline = project(), {"PIP_NO_INDEX": "1"}
    assert "demo 1.0" in rocmbuild("plan", "pyproject.toml", cwd=root, env=offline).stdout
    assert "fetching" not in rocmbuild("plan", "a.cpp", cwd=root, env=offline, status=1).stderr
