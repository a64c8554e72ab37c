"""`rocmbuild install`, into a real environment that holds pretend torch and triton distributions."""

import subprocess
import venv
import zipfile

import pytest

from rocmbuild.install import importable_names
from rocmbuild.sources.kept import installed_versions

SETUP = """
    from setuptools import setup
    extras = {{"more": ["extra"]}}
    setup(name="demo", version="1.0", packages=["demo"], install_requires={requires!r}, extras_require=extras)
    """


@pytest.fixture
def user(tmp_path, publish):
    """An environment with no pip, as uv makes them. Returns its folder and a function that lists what it holds."""
    folder = tmp_path / "user"
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    version = "__version__ = '2.9.0+rocm7.2'\nhip = '7.2.1'\ncuda = None\n"
    for wheel in (
        publish("torch", "2.9.0+rocm7.2", files={"torch/__init__.py": "", "torch/version.py": version}),
        publish("pytorch-triton-rocm", "3.4.0", files={"triton/__init__.py": "ROCM = True"}),
    ):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
        wheel.unlink()
    return folder, lambda: installed_versions([site])


def project(write_project, requires=(), code=""):
    return write_project({"setup.py": SETUP.format(requires=list(requires)), "demo/__init__.py": code})


def test_torch_and_triton_stay_whatever_the_dependencies_ask_for(rocmbuild, write_project, user, publish):
    folder, installed = user
    for name in ("torch", "triton", "extra", "unwanted"):
        publish(name, "99.0")
    publish("helper", "1.0", ["torch>=99", "triton", "leaf"])
    publish("leaf", "1.0")
    requires = ["torch>=3", "triton>=3.5", "helper", "unwanted; python_version < '3'"]
    root = project(write_project, requires, "import helper, triton\nassert triton.ROCM")
    done = rocmbuild("install", f"{root}[more]", "--python", folder)
    kept = {"torch": "2.9.0+rocm7.2", "pytorch-triton-rocm": "3.4.0"}
    assert installed() == {**kept, "demo": "1.0", "helper": "1.0", "leaf": "1.0", "extra": "99.0"}
    assert "`import demo` works" in done.stdout
    assert "helper asks for torch>=99; your torch 2.9.0+rocm7.2 was kept" in done.stderr
    assert "demo asks for triton>=3.5; your pytorch-triton-rocm 3.4.0 was kept" in done.stderr


def test_a_recipe_overrides_dependencies_and_a_second_install_replaces_the_first(
    rocmbuild, write_project, user, publish
):
    folder, installed = user
    publish("helper", "1.0")
    recipe = "format = 1\n[[recipe]]\nname = 'demo'\ndrop-dependencies = ['cuda-only']\ndependencies = ['helper<2']"
    options = ("--python", folder, "--targets", "gfx942", "--recipes", write_project({"r.toml": recipe}, "recipes"))
    for build in (1, 2):
        rocmbuild("install", project(write_project, ["cuda-only", "helper>=2"], f"print({build})"), *options)
        assert subprocess.check_output([folder / "bin/python", "-c", "import demo"], text=True) == f"{build}\n"
    assert installed()["helper"] == "1.0"


@pytest.mark.parametrize(
    ("module", "fix"),
    [("undeclared", "install the package that provides `undeclared`"), ("pkg_resources", "install 'setuptools<81'")],
)
def test_a_package_that_does_not_import_is_a_failure(rocmbuild, write_project, user, module, fix):
    root = project(write_project, code=f"import {module}")
    message = rocmbuild("install", root, "--python", user[0], status=1).stderr
    assert "`import demo` fails" in message
    assert fix in message


def test_a_dependency_that_cannot_be_had_leaves_the_package_uninstalled(rocmbuild, write_project, user):
    folder, installed = user
    message = rocmbuild("install", project(write_project, ["absent"]), "--python", folder, status=1).stderr
    assert "No matching distribution found for absent" in message
    assert "demo" not in installed()


def test_what_is_imported_is_the_package_and_its_extension_modules(publish):
    files = {
        "demo/__init__.py": "",
        "other/__init__.py": "",
        "demo/_C.abi3.so": "PyInit__C\0",
        "demo/ops.so": "",
        "top.so": "PyInit_top\0",
    }
    assert importable_names(publish("demo", "1.0", files=files)) == ["demo", "demo._C", "top"]


def test_an_editable_install_follows_the_folder(rocmbuild, write_project, user):
    root = project(write_project, code="print('before')")
    rocmbuild("install", "-e", root, "--python", user[0])
    (root / "demo/__init__.py").write_text("print('after the edit')")
    assert subprocess.check_output([user[0] / "bin/python", "-c", "import demo"], text=True) == "after the edit\n"
