"""Wheels and sdists are well formed, and the same from any machine."""

import io
import subprocess
import sys
import tarfile
import zipfile

import pytest
from shipyard import SUFFIX, Job

from rocmbuild import wheel


def test_record_holds_for_every_file(job, tmp_path):
    job.files |= {'demo/a, "b".txt': "odd", "demo/grüße.py": "", "demo-1.0.dist-info/RECORD.jws": "old"}
    made = job.add_torch_module().assemble()
    subprocess.run([sys.executable, "-m", "wheel", "unpack", "-d", tmp_path, made], check=True)  # checks each hash
    with zipfile.ZipFile(made) as archive:
        modes = {member.filename: member.external_attr >> 16 & 0o777 for member in archive.infolist()}
    assert list(modes)[-1] == "demo-1.0.dist-info/RECORD" and "demo-1.0.dist-info/RECORD.jws" not in modes
    assert (modes["demo/grüße.py"], modes[f"demo/_C{SUFFIX}"]) == (0o644, 0o755)


@pytest.mark.parametrize(("epoch", "year"), [("1700000000", 2023), ("0", 1980), ("", 2000)])
def test_folder_and_order_leave_no_trace(yard, tmp_path, epoch, year):
    made = []
    for folder, names in (("one", "ab"), ("other", "ba")):
        job = Job(yard, tmp_path / folder).add_torch_module()
        job.environment, job.files = {"SOURCE_DATE_EPOCH": epoch}, {f"demo/{name}.py": name for name in names}
        made.append(job.assemble())
    assert made[0].read_bytes() == made[1].read_bytes()
    with zipfile.ZipFile(made[0]) as archive:
        assert {member.date_time[0] for member in archive.infolist()} == {year}


def test_the_kept_wheel_is_used_only_while_nothing_changes(job):
    first = job.add_torch_module().assemble().read_bytes()
    (kept,) = (job.workspace.dir / "finished-wheel").iterdir()
    written = kept.stat().st_mtime_ns
    assert job.assemble().read_bytes() == first and kept.stat().st_mtime_ns == written
    job.files["demo/__init__.py"] = "changed = True"
    with zipfile.ZipFile(job.assemble()) as archive:
        assert archive.read("demo/__init__.py") == b"changed = True"


def test_an_old_build_in_the_package_data_is_dropped(job):
    job.files |= {"demo/_C.abi3.so": "old", f"demo/_C{SUFFIX}": "old", "demo/_Cx.so": "kept"}
    site = job.add_torch_module().install()
    assert {path.name: path.read_bytes()[:4] for path in site.glob("demo/*.so")} == {
        f"_C{SUFFIX}": b"\x7fELF",
        "_Cx.so": b"kept",
    }


def test_an_sdist_keeps_its_content_and_loses_the_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    made = []
    for user, mode, names in ((1000, 0o664, "ab"), (0, 0o600, "ba")):
        (folder := tmp_path / str(user)).mkdir()
        with tarfile.open(folder / "demo-1.0.tar.gz", "w:gz") as archive:
            for name in names:
                member = tarfile.TarInfo(f"demo-1.0/{name}")
                member.uid, member.uname, member.mtime = user, f"u{user}", user + 0.5
                member.mode, member.size = mode | 0o100 * (name == "b"), 1
                archive.addfile(member, io.BytesIO(name.encode()))
        made.append(wheel.finish_sdist(folder / "demo-1.0.tar.gz", folder / "out"))
    assert made[0].read_bytes() == made[1].read_bytes()
    with tarfile.open(made[0]) as archive:
        assert [(archive.extractfile(member).read(), member.mode, member.mtime) for member in archive] == [
            (b"a", 0o644, 1700000000),
            (b"b", 0o755, 1700000000),
        ]
