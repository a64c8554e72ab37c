"""Reading recipes, and choosing the one for a project."""

import re
from dataclasses import fields, replace
from pathlib import Path

import pytest
from packaging.version import Version

import rocmbuild
from rocmbuild.errors import BuildError
from rocmbuild.identity import Identity, identify
from rocmbuild.recipes import BUILT_IN, Recipe, find_recipe
from rocmbuild.recipes.format import read_recipes
from rocmbuild.settings import Request

FORMAT_1 = Path(__file__).with_name("recipes-format-1.toml")


def test_format_1_keeps_its_meaning():
    assert read_recipes(FORMAT_1) == [
        Recipe(
            name="some-package",
            versions="<2,>=1.2",
            version_file="tools/VERSION",
            hip_versions=">=6.2",
            when={"SOME_MODE": "fast"},
            refuse="it cannot work",
            advice="use another",
            supported_targets=("gfx942", "rdna3"),
            needs_libraries=("hipblas",),
            needs_files=("third_party/lib/CMakeLists.txt",),
            environment={"SOME_ARCHS": "{targets}", "SOME_SWITCH": "1"},
            cmake={"USE_HIP": "1"},
            defines=("A", "B=2"),
            shims={"cuda/thing.h": "#include <hip/hip_runtime.h>"},
            no_translate=("third_party/**/*.h",),
            build_requires=("pybind11>=2",),
            drop_dependencies=("nvidia-thing",),
            dependencies=("einops>=0.7",),
            imports=("some_package.ops",),
            own_backend=True,
            device_code=False,
            file=FORMAT_1,
        )
    ]


def test_every_key_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/install.md").read_text()
    assert [
        item.name for item in fields(Recipe) if item.metadata and f"`{item.name.replace('_', '-')}`" not in manual
    ] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "upgrade rocmbuild"),
        ('[[recipe]]\nname = "a"', "format = 1"),
        ("format = 1\n[[recipe]]\nadvice = 'x'", "has no name"),
        ("format = 1\n[[recipe]]\nname = 'a'\nenviroment = {}", "did you mean `environment`"),
        ("format = 1\n[[recipe]]\nname = 'a'\nversions = '1.0'", "`versions` in recipe 1 .* a range"),
        ("format = 1\n[[recipe]]\nname = 'a'\nshims = { '../a.h' = '' }", "without `..`"),
        ("format = 1\n[[recipe]]\nname = 'a'\ncmake = { 'A)' = '' }", "variable names"),
        ("format = 1\n[[recipe]]\nname = 'a'\ndependencies = [3]", "requirements"),
        ("format = 1\n[[recipe", "not valid TOML"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BuildError, match=message) as refused:
        read_recipes(tmp_path / "mine.toml")
    assert "mine.toml" in str(refused.value)


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, True),
        ({"name": "other"}, False),
        ({"version": "2.0"}, False),
        ({"version": None}, False),
        ({"version": None, "in_file": "1.5\n"}, True),
        ({"version": None, "in_file": "2.0\n"}, False),
        ({"hip": (6, 1, 40091)}, False),
        ({"mode": "slow"}, False),
    ],
)
def test_a_recipe_is_chosen_by_name_versions_and_variables(real_machine, write_project, change, found):
    def find(name="some.package", version="1.5rc1", in_file="", hip=(6, 2, 41133), mode="fast"):
        rocm = replace(real_machine.rocm, hip_version=hip)
        machine = replace(real_machine, rocm=rocm, environment={"SOME_MODE": mode})
        settings = Request(command_line={"recipes": str(FORMAT_1)}).settings()
        root = write_project({"tools/VERSION": in_file})
        return find_recipe(root, Identity(name, version and Version(version)), settings, machine)

    assert (find(**change).file == FORMAT_1) == found


def test_the_users_recipe_replaces_the_built_in_one(real_machine, write_project):
    folder = write_project({"mine.toml": "format = 1\n[[recipe]]\nname = 'bitsandbytes'"})
    for given, place in (({}, BUILT_IN), ({"recipes": str(folder)}, folder)):
        settings = Request(command_line=given).settings()
        assert find_recipe(folder, Identity("bitsandbytes", None), settings, real_machine).file.parent == place


def test_the_code_names_no_package():
    names = {recipe.name for file in BUILT_IN.glob("*.toml") for recipe in read_recipes(file)}
    assert len(names) >= 5
    pattern = re.compile("|".join(name.replace("-", "[-_]?") for name in names), re.IGNORECASE)
    package = Path(rocmbuild.__file__).parent
    files = [
        file
        for part in ("foreign", "project", "recipes", "sources", "translate")
        for file in (package / part).rglob("*.py")
    ]
    assert [file for file in files if pattern.search(file.read_text())] == []


@pytest.mark.parametrize(
    "files",
    [
        {"PKG-INFO": "Metadata-Version: 2.1\nName: demo\nVersion: 1.2\n"},
        {"pyproject.toml": "[project]\nname = 'demo'\nversion = '1.2'"},
        {"setup.cfg": "[metadata]\nname = demo\nversion = 1.2"},
        {"setup.py": "NAME = 'demo'\nsetuptools.setup(name=NAME, version='1.2')"},
        {"setup.py": "setup(name='demo', version=read())", "demo/__init__.py": "__version__ = '1.2'"},
    ],
)
def test_a_project_is_identified_without_running_it(write_project, files):
    assert identify(write_project(files)) == Identity("demo", Version("1.2"))
