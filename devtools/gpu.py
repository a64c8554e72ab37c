"""Run the kernels on this machine's GPU, under the user's own Python and torch, and install nothing into either."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from devtools import host, provision, steps, toolchains, wheels
from devtools.console import Command, DevError, call, output
from devtools.environment import CHECKOUT, SCRIPTS, Environment

TEST_TOOLS = ("pytest", "einops", "hypothesis", "transformers>=5")
_GPU_PROBE = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"


def run(toolchain_name: str | None, cache: Path, arguments: Command) -> int:
    """Build the kernels for the GPU, then run the user's Python with `arguments` where it can import them."""
    _require_gpu()
    tools = _tools(cache)
    with tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as scratch:
        site = Path(scratch, "site")
        search_path = [str(site), str(CHECKOUT / "src"), str(tools), os.environ.get("PYTHONPATH")]
        variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(tools / "bin")]),
        }
        if hip_major := host.torch_hip_major():
            env = Environment(toolchains.choose(toolchain_name, hip_major=hip_major), testing=False, cache=cache)
            provision.prepare(env)
            wheels.kernels(env, (), Path(scratch))
        else:  # CUDA torch, with the machine's own nvcc
            call([sys.executable, "-m", "rocmbuild", "wheel", CHECKOUT / "csrc", "-w", scratch], env=variables)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(site)
        return subprocess.call([sys.executable, *arguments], env=variables, cwd=CHECKOUT)


def _require_gpu() -> None:
    if host.torch_folder() is None:
        raise DevError(f"{sys.executable} has no torch", "activate the environment that has your ROCm or CUDA torch")
    if not output([sys.executable, "-c", _GPU_PROBE]).strip():
        raise DevError(
            f"the torch in {host.torch_folder()} sees no GPU",
            "`rocmbuild doctor` says why; `./dev test` runs the kernels on the emulator, and needs none",
        )


def _tools(cache: Path) -> Path:
    """A folder with the tests' and rocmbuild's dependencies, for the user's Python."""
    folder = cache / f"gpu-tools-{sys.implementation.cache_tag}{sys.abiflags}"
    inputs = f"{TEST_TOOLS}\n{(CHECKOUT / 'pyproject.toml').read_text(encoding='utf-8')}"
    title = "pytest, transformers and rocmbuild's dependencies, for your Python (about 70 MB)"
    steps.complete([steps.Step(title, folder / "done", inputs, partial(_install_tools, folder))], cache)
    return folder


def _install_tools(folder: Path) -> None:
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    elif shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        raise DevError(f"{sys.executable} has no pip, and uv is not on PATH", f"{sys.executable} -m ensurepip")
    requirements = output([sys.executable, SCRIPTS / "requirements.py", CHECKOUT / "pyproject.toml"]).splitlines()
    shutil.rmtree(folder, ignore_errors=True)
    call([*installer, "--quiet", "--target", folder, *TEST_TOOLS, *requirements])
    if importlib.util.find_spec("numpy"):  # the user's torch may work only with the user's numpy
        for path in folder.glob("numpy*"):
            shutil.rmtree(path)
