"""Finding, fetching and unpacking a SOURCE."""

import io
import os
import subprocess
import tarfile
import time
import zipfile

import pytest

from rocmbuild.errors import BuildError
from rocmbuild.files import locked
from rocmbuild.settings import Request
from rocmbuild.sources import archive, extras_of, git, open_source, shelf

SETUP = ("demo-1.0/setup.py", b"raise SystemExit('must not run')")


def make_tar(path, *members):
    """Each member is (name, content), or (name, type, target) for what is no file."""
    with tarfile.open(path, "w:gz") as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
            else:
                info.type, info.linkname = rest
            tar.addfile(info, io.BytesIO(rest[0]) if len(rest) == 1 else None)
    return path


def opened(text):
    with open_source(str(text), Request()) as folder:
        return folder


def test_an_sdist_unpacks_to_one_lasting_place(tmp_path):
    links = [("demo-1.0/soft.py", tarfile.SYMTYPE, "setup.py"), ("demo-1.0/a/hard.py", tarfile.LNKTYPE, SETUP[0])]
    sdist = make_tar(tmp_path / "demo-1.0.tar.gz", SETUP, *links)
    folder = opened(sdist)
    assert {(folder / name).read_bytes() for name in ("setup.py", "soft.py", "a/hard.py")} == {SETUP[1]}
    assert opened(sdist.as_uri()) == opened(f"demo @ {sdist.as_uri()}") == folder


def test_a_zip_unpacks_too(tmp_path):
    with zipfile.ZipFile(tmp_path / "demo.zip", "w") as zipped:
        zipped.writestr(*SETUP)
    assert (opened(tmp_path / "demo.zip") / "setup.py").read_bytes() == SETUP[1]


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", b"x")],
        [("demo-1.0/../../escaped", b"x")],
        [("{outside}/escaped", b"x")],
        [("demo-1.0/out", tarfile.SYMTYPE, "{outside}")],
        [("demo-1.0/out", tarfile.SYMTYPE, "{outside}"), ("demo-1.0/out/escaped", b"x")],
        [("demo-1.0/up", tarfile.SYMTYPE, ".."), ("demo-1.0/out", tarfile.SYMTYPE, "up/..")],
        [("demo-1.0/out", tarfile.SYMTYPE, "../.."), ("demo-1.0/out/escaped", tarfile.SYMTYPE, "x")],
        [("demo-1.0/hard", tarfile.LNKTYPE, "../escaped")],
        [("demo-1.0/pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_that_leaves_its_folder_is_refused(tmp_path, members):
    outside = tmp_path / "unpacked"
    outside.mkdir()
    members = [
        [part.format(outside=outside) if isinstance(part, str) else part for part in member] for member in members
    ]
    with pytest.raises(BuildError, match=r"bad\.tar\.gz is refused"):
        archive.unpack(make_tar(tmp_path / "bad.tar.gz", SETUP, *members), outside / "demo")
    assert list(outside.iterdir()) == []


def test_a_zip_that_leaves_its_folder_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as zipped:
        zipped.writestr("../escaped", "x")
    with pytest.raises(BuildError, match="outside the folder"):
        archive.unpack(tmp_path / "bad.zip", tmp_path / "demo")


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 1000), ("MAX_ENTRIES", 2)])
def test_an_archive_past_the_limits_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archive, limit, value)
    sdist = make_tar(tmp_path / "big.tar.gz", SETUP, ("demo-1.0/a", bytes(600)), ("demo-1.0/b", bytes(600)))
    with pytest.raises(BuildError, match="unpacks to more than"):
        archive.unpack(sdist, tmp_path / "demo")
    assert list(tmp_path.iterdir()) == [sdist]


def test_a_download_cut_short_is_refused(tmp_path):
    sdist = make_tar(tmp_path / "demo.tar.gz", SETUP, ("demo-1.0/a", bytes(range(256)) * 4000))
    whole = sdist.read_bytes()
    for size in (0, 10, len(whole) // 2):
        sdist.write_bytes(whole[:size])
        with pytest.raises(BuildError, match="not a complete tar or zip"):
            opened(sdist)


def test_a_requirement_comes_through_pips_configuration_and_is_not_run(index, publish, tmp_path):
    mark = tmp_path / "ran"
    for version in ("1.0", "2.0"):
        make_tar(index / f"demo-{version}.tar.gz", (f"demo-{version}/setup.py", f"open({str(mark)!r}, 'w')".encode()))
    publish("demo", "1.5")
    assert opened("Demo[fast] <2").name == "demo-1.0"
    assert not mark.exists()
    with pytest.raises(BuildError, match=r"(?s)no sdist for demo==1\.5.*git\+"):
        opened("demo==1.5")


def test_a_git_url_gives_the_revision_and_folder(write_project):
    repository = write_project({"sub/setup.py": "first"}, "repository")

    def run(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.run(command, cwd=repository, check=True, capture_output=True, text=True).stdout.strip()

    run("init")
    run("add", ".")
    run("commit", "-m", "first")
    run("tag", "v1")
    url = f"git+{repository.as_uri()}"
    assert (opened(f"{url}#subdirectory=sub") / "setup.py").read_text() == "first"
    (repository / "sub/setup.py").write_text("second")
    run("commit", "-am", "second")
    for revision, text in (("", "second"), ("@v1", "first"), ("@" + run("rev-parse", "--short", "v1"), "first")):
        assert (opened(f"{url}{revision}#subdirectory=sub") / "setup.py").read_text() == text
    with pytest.raises(BuildError, match=r"failed for .*@v9"):
        opened(f"{url}@v9")
    with pytest.raises(BuildError, match="#subdirectory="):
        opened(url)


@pytest.mark.parametrize(
    ("text", "url", "revision"),
    [
        ("git+https://example.com/a/b.git@feature/x#egg=b", "https://example.com/a/b.git", "feature/x"),
        ("https://example.com/a/b", "https://example.com/a/b", ""),
        ("git+ssh://git@example.com/a/b@v1", "ssh://git@example.com/a/b", "v1"),
        ("git@example.com:a/b.git", "git@example.com:a/b.git", ""),
    ],
)
def test_git_urls_are_read_as_people_write_them(text, url, revision):
    location = git.parse(text)
    assert (location.url, location.revision) == (url, revision)


def test_an_archives_url_is_no_repository():
    assert git.parse("https://example.com/demo-1.0.tar.gz#sha256=00") is None


def test_extras_are_read_from_requirements_and_paths():
    assert extras_of("demo[a, b]>=1") == extras_of("./demo[a,b]") == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("./absent", "does not exist"),
        ("absent-1.0.tar.gz", "does not exist"),
        ("demo=1", "is not a folder"),
        ("", "is not a"),
    ],
)
def test_a_bad_source_is_refused_without_asking_an_index(text, message, index):
    with pytest.raises(BuildError, match=message):
        opened(text)


def test_the_cache_keeps_what_is_recent_or_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "KEPT_FOLDERS", 2)

    def add(**idle_days):
        for name, days in idle_days.items():
            (tmp_path / name / "lib").mkdir(parents=True)
            (tmp_path / f"{name}.lock").touch()
            os.utime(tmp_path / f"{name}.lock", (time.time() - days * 86400,) * 2)

    def left_after_using(name):
        with locked(tmp_path / "busy.lock", ""), shelf.taken(tmp_path / name, ""):
            return {folder.name for folder in tmp_path.iterdir() if folder.is_dir()}

    add(wanted=90, last_week=7, last_year=365, busy=400)
    assert left_after_using("wanted") == {"wanted", "last_week", "busy"}
    add(today=0.1, this_morning=0.4)
    assert left_after_using("wanted") == {"wanted", "today", "this_morning", "busy"}
