"""Settings and extension tables as people write them."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from backend_helpers import pyproject

from rocmbuild.errors import BuildError, Findings
from rocmbuild.jobs import choose_jobs
from rocmbuild.project.model import Extension
from rocmbuild.project.table import read_extensions
from rocmbuild.settings import Given, Request, Settings
from rocmbuild.workspace import open_workspace


def test_the_first_spelling_given_wins():
    places = {
        "--jobs": ("command_line", "jobs"),
        "-C rocmbuild.jobs": ("config_settings", "rocmbuild.jobs"),
        "ROCMBUILD_JOBS": ("environment", "ROCMBUILD_JOBS"),
        "MAX_JOBS": ("environment", "MAX_JOBS"),
    }
    given = {"command_line": {}, "config_settings": {}, "environment": {}}
    assert Request(**given).settings({"jobs": 9}).jobs == Given(9, "`jobs` in [tool.rocmbuild]")
    for count, (origin, (place, key)) in enumerate(reversed(places.items()), 1):
        given[place][key] = str(count)
        assert Request(**given).settings({"jobs": 9}).jobs == Given(count, origin)


@pytest.mark.parametrize(
    ("variable", "text", "attribute", "value"),
    [
        ("MAX_JOBS", " '4' ", "jobs", 4),
        ("ROCMBUILD_CACHE", "OFF", "cache", False),
        ("ROCMBUILD_CACHE", "~/cc", "cache", Path.home() / "cc"),
        ("ROCMBUILD_CACHE_SIZE", "1.5 GiB", "cache_size", 3 * 2**29),
        ("ROCMBUILD_PLATFORM", "HIP", "platform", "rocm"),
        ("ROCMBUILD_SPLIT", "0", "split", "off"),
        ("ROCM_PATH", '"/opt/rocm/"', "rocm_path", Path("/opt/rocm")),
    ],
)
def test_values_as_people_type_them(variable, text, attribute, value):
    assert getattr(Request(environment={variable: text}).settings(), attribute).value == value


def test_an_empty_value_is_unset_and_a_repeated_list_adds_up():
    environment = {"ROCMBUILD_TARGETS": "", "PYTORCH_ROCM_ARCH": '""', "GPU_ARCHS": "gfx942"}
    assert Request(environment=environment).settings().targets == Given("gfx942", "GPU_ARCHS")
    config = {"rocmbuild.targets": ["gfx942", "gfx1100"], "rocmbuild.timings": "", "cmake.args": "theirs"}
    settings = Request(config_settings=config, environment={}).settings()
    assert (settings.targets.value, settings.timings.value) == ("gfx942;gfx1100", True)


def test_all_bad_settings_are_named_together():
    environment = {"MAX_JOBS": "many", "ROCMBUILD_PYTHON": "/no/python", "ROCMBUILD_BUILD_DIR": f"{__file__}/x"}
    with pytest.raises(BuildError) as raised:
        Request(config_settings={"rocmbuild.target": "x"}, environment=environment).settings({"rocm_path": "/x"})
    for words in ("MAX_JOBS is 'many'", "/no/python", "a file is in its way", "mean `targets`?", "mean `rocm-path`?"):
        assert words in str(raised.value)


@pytest.mark.parametrize("text", ["0", "-1", "2.5", "1e3", "four", "\u0663"])
def test_a_job_count_must_be_a_whole_number(text):
    with pytest.raises(BuildError, match="whole number"):
        Request(environment={"MAX_JOBS": text}).settings()


def read(write_project, **keys):
    root = write_project({"pyproject.toml": pyproject(**keys), "k.hip": "", "k.h": "", "[x].hip": "", "k.txt": ""})
    findings = Findings()
    with open_workspace(root, Request().settings()) as workspace:
        return read_extensions(workspace, findings), "\n".join(problem.render() for problem in findings.problems)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"source": ["k.hip"]}, "did you mean `sources`?"),
        ({"sources": ["k.hpi"]}, "did you mean `k.hip`?"),
        ({"sources": ["csrc/*.cu"]}, "no file matches 'csrc/*.cu'"),
        ({"sources": ["k.txt"]}, "'k.txt' is not a .hip"),
        ({"sources": ["k.h"]}, "only headers"),
        ({"sources": []}, "has no `sources`"),
        ({"torch": "yes"}, "true or false"),
        ({"warp_size": 48}, "32 or 64"),
        ({"warp_size": True}, "32 or 64"),
        ({"kind": "shared"}, "'python' or 'library'"),
        ({"name": "demo/_C"}, "not an import name"),
        ({"defines": ["A B"]}, "NAME=VALUE"),
        ({"libraries": [1]}, "a list of strings"),
    ],
)
def test_a_bad_extension_table_is_named(write_project, keys, words):
    extensions, message = read(write_project, **keys)
    assert not extensions and words in message and "pyproject.toml" in message


def test_an_untidy_table_reads_like_a_clean_one(write_project):
    flags = ["-O2 -g", "-Xcompiler -fPIC", '-DTEXT="a b"', "-Imy dir", " "]
    keys = {"defines": "-DA=1", "libraries": ["-lm"], "device_flags": flags}
    (extension,), message = read(write_project, sources=[".\\k.hip", "k.*", "[x].hip"], **keys)
    assert [path.name for path in extension.sources] == ["k.hip", "[x].hip"] and not message
    assert (extension.defines, extension.libraries) == (("A=1",), ("m",))
    assert extension.device_flags == ("-O2", "-g", "-Xcompiler", "-fPIC", '-DTEXT="a b"', "-Imy dir")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[project\n", "line 1"),
        ("[project]".encode("utf-16"), "save it as UTF-8"),
        (b"[tool.rocm-build]\n", "[tool.rocmbuild]?"),
        (b"[[tool.rocmbuild]]\n", "single brackets"),
        (b'[project]\nname = "demo"\n', "version"),
    ],
)
def test_a_malformed_pyproject(tmp_path, rocmbuild, content, words):
    (tmp_path / "pyproject.toml").write_bytes(content)
    assert words in rocmbuild("plan", tmp_path, status=1).stderr


def test_a_pyproject_saved_on_windows(write_project, rocmbuild):
    root = write_project({"k.cpp": ""})
    (root / "pyproject.toml").write_bytes(pyproject("k.cpp").replace("\n", "\r\n").encode("utf-8-sig"))
    assert "k.cpp" in rocmbuild("plan", root).stdout


@pytest.mark.parametrize(
    ("cores", "gibibytes", "torch", "asked", "jobs", "warned"),
    [
        (64, 16, True, None, 5, False),
        (64, 16, False, None, 14, False),
        (8, 256, True, None, 8, False),
        (8, 1, True, None, 1, False),
        (64, 16, True, 32, 32, True),
        (2, 64, True, 8, 8, False),
    ],
)
def test_the_job_count_fits_memory(cores, gibibytes, torch, asked, jobs, warned):
    settings, findings = Settings(jobs=asked and Given(asked, "MAX_JOBS")), Findings()
    machine = SimpleNamespace(cores=cores, memory=gibibytes * 2**30)
    assert choose_jobs(settings, machine, [Extension("x", (), torch=torch)], findings) == jobs
    assert bool(findings.warnings) == warned


def test_wrong_usage_has_its_own_status(rocmbuild):
    assert "did you mean 'wheel'" in rocmbuild("weel", status=2).stderr
    assert "usage:" in rocmbuild(status=2).stderr
