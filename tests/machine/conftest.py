import pytest
from pretend import Pretend


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A Debian machine with a C++ compiler and nothing else."""
    monkeypatch.chdir(tmp_path)
    return Pretend(tmp_path / "a machine")


@pytest.fixture
def box(bare):
    """The same with AMD's ROCm 6.4 in /opt/rocm, and still no GPU."""
    bare.rocm()
    return bare
