"""Editable wheels take Python files from the project, however setuptools was told to lay them out."""

import pytest
from shipyard import run_python, unpack

from rocmbuild import wheel


@pytest.fixture
def install(job):
    def make(layout, generated=None):
        """`layout` maps each file of the project to its path in the wheel, or to None."""
        job.files = dict(generated or {})
        for source, packed in layout.items():
            text = "" if source.endswith("__init__.py") else "value = 'first'\n"
            for tree in (job.workspace.root, job.workspace.stage):
                (tree / source).parent.mkdir(parents=True, exist_ok=True)
                (tree / source).write_text(text)
            job.files |= {packed: text} if packed else {}
        made = wheel.assemble_editable(job.add_torch_module().plan(), job.libraries, job.folder / "dist")
        site = unpack(made, job.folder / "site")

        def run(code, cwd=None):
            start = f"import site; site.addsitedir({str(site)!r}); "
            return run_python(start + code, job.yard.torch().root.parent, cwd=cwd)

        return run

    return make


@pytest.mark.parametrize("folder", ["demo", "src/demo", "python/lib"])
def test_edits_and_new_files_show_at_once(job, install, folder):
    layout = {f"{folder}/{name}": f"demo/{name}" for name in ("__init__.py", "a.py", "sub/__init__.py", "sub/b.py")}
    run = install(layout | {"tests/__init__.py": None, "setup.py": None})
    root = job.workspace.root
    for name in ("a.py", "new.py", "sub/b.py"):
        (root / folder / name).write_text("value = 'edited'")
    code = "from demo import _C, a, new; from demo.sub import b; print(_C.answer, a.value, new.value, b.value)"
    assert run(code) == run(code, cwd=root) == "42 edited edited edited"
    assert "No module named 'setup'" in run("import setup")


def test_generated_files_single_modules_and_data(job, install):
    layout = {"src/demo/__init__.py": "demo/__init__.py", "src/demo/t.txt": "demo/t.txt", "src/solo.py": "solo.py"}
    run = install(layout, {"demo/_version.py": "value = 'made'", "demo-1.0.data/scripts/tool": "#!python"})
    code = "import solo, demo._version as v, importlib.resources as r; print(solo.__file__, v.value, r.files('demo'))"
    source = job.workspace.root / "src"
    assert run(code) == f"{source}/solo.py made {source}/demo"
    assert (job.folder / "site/demo-1.0.data/scripts/tool").exists()
    assert (job.folder / "site/_rocmbuild_editable_demo.pth").read_text().splitlines()[1:] == [str(source)]


def test_a_namespace_is_shared_with_other_distributions(job, install):
    run = install({"demo/mine/__init__.py": "demo/mine/__init__.py", "demo/mine/a.py": "demo/mine/a.py"})
    (job.folder / "site/demo/theirs.py").write_text("value = 'theirs'")
    code = "from demo import theirs, _C; from demo.mine import a; print(theirs.value, a.value, _C.answer)"
    assert run(code) == "theirs first 42"


def test_a_subpackage_from_another_folder(install):
    run = install({"demo/__init__.py": "demo/__init__.py", "extra/x.py": "demo/plugins/x.py"})
    assert run("import demo.plugins.x as x; print(x.__file__)").endswith("/project/extra/x.py")
