"""Which toolchain is chosen, and what is read of the host to choose it."""

import sys

import pytest

from devtools import host, toolchains
from devtools.console import DevError
from devtools.environment import Environment
from devtools.toolchains import System


@pytest.fixture
def install_rocm(tmp_path, monkeypatch):
    roots = []
    monkeypatch.setattr(host, "_candidate_roots", lambda: roots)

    def install(major):
        root = tmp_path / f"rocm-{major}"
        for name in ("include/hip/hip_version.h", "bin/hipcc", "lib/libamdhip64.so"):
            (root / name).parent.mkdir(parents=True)
            (root / name).write_text(f"#define HIP_VERSION_MAJOR {major}\n")
        roots.append(root)
        return root

    return install


@pytest.mark.parametrize(("hip_major", "name"), [(None, "experimental"), (7, "experimental"), (6, "forky")])
def test_the_private_toolchain_follows_torch(install_rocm, hip_major, name):
    assert toolchains.choose(None, hip_major=hip_major).name == name


@pytest.mark.parametrize("hip_major", [5, 8])
def test_a_torch_that_nothing_matches_is_refused(install_rocm, hip_major):
    with pytest.raises(DevError, match=f"HIP {hip_major}.*\nfix: "):
        toolchains.choose(None, hip_major=hip_major)


def test_the_machines_rocm_is_preferred_if_it_matches_torch(install_rocm):
    seven = install_rocm(7)
    assert toolchains.choose(None) == System(host.Rocm(seven, 7))
    assert toolchains.choose(None, hip_major=6).name == "forky"
    six = install_rocm(6)
    assert toolchains.choose(None, hip_major=6) == System(host.Rocm(six, 6))
    assert toolchains.choose("forky").name == "forky"


@pytest.mark.parametrize("missing", ["bin/hipcc", "lib/libamdhip64.so", "include/hip/hip_version.h"])
def test_a_partial_rocm_is_passed_over(install_rocm, missing):
    (install_rocm(7) / missing).unlink()
    assert toolchains.choose(None) == toolchains.DEFAULT
    with pytest.raises(DevError, match="ROCM_PATH"):
        toolchains.choose("system")


def test_an_old_rocm_is_passed_over(install_rocm):
    install_rocm(5)
    assert toolchains.choose(None) == toolchains.DEFAULT


def test_a_machine_without_the_other_programs_gets_a_private_root_unless_it_insists(install_rocm):
    install_rocm(7)
    assert toolchains.choose(None, programs=["no-such-program"]) == toolchains.DEFAULT
    assert toolchains.choose("system", programs=["no-such-program"]).name == "system"


@pytest.mark.parametrize(
    ("line", "major"),
    [("hip = '6.4.43482-0f2d60242'", 6), ("hip: Optional[str] = '7.2.53211'", 7), ("hip: Optional[str] = None", None)],
)
def test_torchs_hip_version_is_read_without_importing_it(tmp_path, monkeypatch, line, major):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit")
    (tmp_path / "torch/version.py").write_text(f"__all__ = ['hip']\ncuda = '12.8'\n{line}\nrocm = '9.9.0'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert host.torch_hip_major() == major


def test_a_private_root_inherits_the_proxy_but_not_the_hosts_rocm(tmp_path, monkeypatch):
    for name, value in {"https_proxy": "http://localhost:3128", "ROCM_PATH": "/opt/rocm-6.2", "CXX": "g++-9"}.items():
        monkeypatch.setenv(name, value)
    variables = Environment(toolchains.DEFAULT, testing=False, cache=tmp_path).variables()
    assert variables["https_proxy"] == "http://localhost:3128"
    assert not {"ROCM_PATH", "CXX"} & set(variables)
