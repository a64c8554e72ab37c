"""Fixtures for the tests of other people's projects."""

import base64
import hashlib
import zipfile
from contextlib import ExitStack

import pytest

from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.settings import Request
from rocmbuild.workspace import open_workspace


@pytest.fixture(scope="session")
def real_machine():
    machine = detect(Request(command_line={"targets": "gfx942"}).settings(), Findings())
    assert machine.rocm, "these tests need ROCm: run them with ./dev test"
    return machine


@pytest.fixture
def staged():
    """staged(root) brings the project's build folder up to date, and returns its Workspace."""
    with ExitStack() as stack:

        def stage(root):
            stack.close()
            return stack.enter_context(open_workspace(root, Request().settings()))

        yield stage


@pytest.fixture
def snapshot():
    """snapshot(folder) is every path in it, with the content of the files."""
    return lambda folder: {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty folder that is the only place where pip looks for packages."""
    folder = tmp_path / "index"
    folder.mkdir()
    config = tmp_path / "pip.conf"
    config.write_text(f"[global]\nno-index = true\nfind-links = {folder}\nconstraint =\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    for name in ("PIP_FIND_LINKS", "PIP_CONSTRAINT"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def publish(index):
    """publish(name, version, requires, files) puts a wheel in the index."""

    def make(name, version, requires=(), files=None):
        stem = f"{name.replace('-', '_')}-{version}"
        dependencies = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
        contents = (files or {f"{name.replace('-', '_')}/__init__.py": ""}) | {
            f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{dependencies}",
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = f"{stem}.dist-info/RECORD,,\n"
        with zipfile.ZipFile(path := index / f"{stem}-py3-none-any.whl", "w") as wheel:
            for member, text in contents.items():
                wheel.writestr(member, text)
                checksum = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
                record += f"{member},sha256={checksum},{len(text.encode())}\n"
            wheel.writestr(f"{stem}.dist-info/RECORD", record)
        return path

    return make
