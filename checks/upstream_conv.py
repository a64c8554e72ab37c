"""Run causal-conv1d's own test file, unedited, against rocmbuild-kernels. Needs a GPU, pytest, einops and triton.

Arguments that this script does not know go to pytest: `-n 4` (pytest-xdist) shortens the run.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

REQUIREMENT = "causal-conv1d==1.7.0"

# The tests take their references from upstream's Python, and its three kernel functions become ours. The compiled
# module is an empty one, so a call that reached upstream's kernels would fail.
CONFTEST = """
import sys
import types

import rocmbuild_kernels

sys.modules["causal_conv1d_cuda"] = types.ModuleType("causal_conv1d_cuda")

from causal_conv1d import causal_conv1d_interface, causal_conv1d_varlen

causal_conv1d_interface.causal_conv1d_fn = rocmbuild_kernels.causal_conv1d_fn
causal_conv1d_interface.causal_conv1d_update = rocmbuild_kernels.causal_conv1d_update
causal_conv1d_varlen.causal_conv1d_varlen_states = rocmbuild_kernels.causal_conv1d_varlen_states
"""


def download(folder: Path) -> Path:
    options = ["--quiet", "--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--dest", str(folder)]
    environment = {**os.environ, "CAUSAL_CONV1D_SKIP_CUDA_BUILD": "TRUE"}
    if subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, REQUIREMENT], env=environment, check=False
    ).returncode:
        sys.exit(f"pip could not download the sdist of {REQUIREMENT}. Fetch it elsewhere and pass it as --sdist.")
    return next(folder.glob("*.tar.gz"))


def unpack(sdist: Path, folder: Path) -> Path:
    try:
        with tarfile.open(sdist) as archive:
            archive.extractall(folder, filter="data")
        return next(folder.glob("*/tests/test_causal_conv1d.py"))
    except (OSError, tarfile.TarError, StopIteration):
        sys.exit(f"{sdist} is not the sdist of {REQUIREMENT}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sdist", type=Path, help="an sdist already downloaded, for a machine with no network")
    options, pytest_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        tests = unpack(options.sdist or download(Path(name)), Path(name))
        (tests.parents[1] / "conftest.py").write_text(CONFTEST)
        command = [sys.executable, "-m", "pytest", "--confcutdir", name, str(tests), *pytest_arguments]
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
