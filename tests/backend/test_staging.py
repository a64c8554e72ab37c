"""The staged copy follows the project, and nothing done in it reaches the project."""

import os
import shutil
import subprocess

from backend_helpers import snapshot

from rocmbuild.settings import Request
from rocmbuild.workspace import open_workspace


def staged(root, **settings):
    with open_workspace(root, Request(command_line=settings).settings()) as workspace:
        return workspace.stage


def names(stage):
    return {str(path.relative_to(stage)) for path in stage.rglob("*") if not path.is_dir() or path.is_symlink()}


def test_the_copy_follows_content_and_not_time(write_project):
    root = write_project({"same": "1", "edited": "1", "gone/file": "", "turns": "", "damaged": "good"})
    stage = staged(root)
    first = (stage / "same").stat().st_mtime_ns
    (stage / "damaged").write_text("rewritten by a setup.py")
    (root / "same").touch()
    stamp = (root / "edited").stat()
    (root / "edited").write_text("2")
    os.utime(root / "edited", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    shutil.rmtree(root / "gone")
    (root / "turns").unlink()
    write_project({"turns/inside": "3"})
    assert staged(root) == stage
    expected = {"same": "1", "edited": "2", "turns/inside": "3", "damaged": "good"}
    assert {name: (stage / name).read_text() for name in names(stage)} == expected
    assert (stage / "same").stat().st_mtime_ns == first


def test_environments_old_builds_and_the_build_folder_are_left_out(write_project):
    files = {".venv/pyvenv.cfg": "", "build/bdist.linux/x": "", "a/__pycache__/x.pyc": "", "a/build/kept.py": ""}
    root = write_project(files)
    for _ in range(2):
        assert names(staged(root, build_dir=str(root / "out"))) == {"a/build/kept.py"}


def test_links_inside_are_kept_and_those_that_lead_out_are_followed(write_project, tmp_path):
    write_project({"x.h": "outside"}, folder="outside")
    root = write_project({"real/y.h": "inside"})
    for name, target in {"alias": root / "real", "out": "../outside", "loop": "..", "broken": "/no/such"}.items():
        (root / name).symlink_to(target)
    stage = staged(root)
    assert names(stage) == {"real/y.h", "alias", "out/x.h"}
    assert (stage / "alias/y.h").resolve() == stage / "real/y.h"


def contents(root):
    """Not times: git refreshes that of a borrowed object when it would otherwise write the same one."""
    return {path: content for path, (_, content) in snapshot(root).items()}


def test_git_is_visible_and_cannot_be_changed(write_project):
    def git(folder, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(["git", *identity, *words], cwd=folder, capture_output=True, text=True, check=True).stdout

    root = write_project({"file": "1"})
    (root / "link").symlink_to("./file")
    for command in ("init", "add .", "commit -m one", "tag v1.2"):
        git(root, *command.split())
    before = contents(root)
    stage = staged(root)
    assert git(stage, "describe", "--tags", "--dirty") == "v1.2\n"
    (stage / "file").write_text("2")
    git(stage, "commit", "-am", "two")
    assert contents(root) == before
