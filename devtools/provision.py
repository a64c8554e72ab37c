"""The steps that set up an environment."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from devtools import checkout_venv, steps, toolchains
from devtools.console import DevError, say
from devtools.environment import CHECKOUT, NEWEST_PYTHON, OLDEST_PYTHON, SCRIPTS, TEST_PYTHON, Environment, cache_folder
from devtools.steps import Step
from devtools.toolchains import BUILD_PACKAGES, OLDEST_HIP, Debian

TORCH = "torch==2.13.0+cpu"
OLDER_TORCH = "pytorch ==2.9.1 cpu_generic*"  # conda-forge's; its hipify is of the first generation
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
CUDA_TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.3.1"
CONDA_CLIENT = "py-rattler>=0.30,<0.31"


def prepare(environment: Environment) -> None:
    steps.complete(list(_steps(environment)), environment.cache)


def for_tests(toolchain_name: str | None) -> Environment:
    toolchain = toolchains.choose(toolchain_name, programs=toolchains.TEST_PROGRAMS)
    environment = Environment(toolchain, testing=True, cache=cache_folder())
    prepare(environment)
    return environment


def add_packages(env: Environment, packages: Sequence[str]) -> None:
    """Put more Debian packages in a private root."""
    if not isinstance(env.toolchain, Debian):
        raise DevError("./dev installs nothing on the machine itself", f"install {' '.join(packages)} yourself")
    inputs = " ".join(sorted(packages))
    action = partial(_install_packages, env, env.toolchain, packages)
    steps.complete([Step(f"Debian's {inputs}", env.root / "added.done", inputs, action)], env.cache)


def older_torch(env: Environment) -> Path:
    """Set up a second stand-in for ROCm torch, and return its interpreter."""
    prefix = env.folder / "older-torch"
    inputs = f"{OLDER_TORCH}\n{(SCRIPTS / 'standin_torch.py').read_text(encoding='utf-8')}"
    title = "an older CPU torch from conda-forge (1 GB on disk), made into a stand-in for ROCm torch"
    steps.complete([Step(title, prefix / "done", inputs, partial(_install_older_torch, env, prefix))], env.cache)
    return prefix / "bin/python"


def _steps(env: Environment) -> Iterator[Step]:
    def step(title: str, stamp: Path, inputs: object, action: Callable[[Environment], None]) -> Step:
        return Step(title, stamp, f"{inputs}\n", partial(action, env))

    yield from _root_steps(env)
    builder = replace(env, testing=False)
    yield step("a venv to build in", builder.shared_venv / "venv.done", "", _make_build_venv)
    if env.testing:
        versions = (OLDEST_PYTHON, TEST_PYTHON, NEWEST_PYTHON)
        title = f"Python {', '.join(versions)} from conda-forge (about 100 MB)"
        yield step(title, env.cache / "pythons/done", versions, partial(_install_pythons, versions))
        yield step("a venv to test in", env.shared_venv / "venv.done", TEST_PYTHON, _make_test_venv)
        if env.toolchain.hip_major >= OLDEST_HIP:
            title = "CPU torch (about 200 MB), made into a stand-in for ROCm torch"
            recipe = (SCRIPTS / "standin_torch.py").read_text(encoding="utf-8")
            yield step(title, env.shared_venv / "torch.done", f"{TORCH}\n{recipe}", _install_torch)
    if env.cuda:
        yield step("nvcc from PyPI (about 130 MB)", env.cache / "cuda/done", CUDA_TOOLKIT, _install_cuda)
    # Two clones may want different packages, so the shared venv notes whose it has.
    project = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8")
    yield step(
        "the packages that pyproject.toml lists (up to 60 MB)", env.shared_venv / "packages.done", project, _sync
    )
    yield step("this checkout's view of the venv", env.venv / "done", project, _make_checkout_venv)


def _root_steps(env: Environment) -> Iterator[Step]:
    toolchain = env.toolchain
    if not isinstance(toolchain, Debian):
        return
    title = f"a private Debian {toolchain.name} root with HIP {toolchain.hip_major} (about 290 MB; 2 GB on disk)"
    packages: Sequence[str] = BUILD_PACKAGES
    yield Step(title, env.root / "build.done", f"{packages}\n", partial(_install_packages, env, toolchain, packages))
    packages, headers = toolchain.test_packages, toolchain.header_packages
    if env.testing and packages:
        action = partial(_install_packages, env, toolchain, packages, headers)
        yield Step(
            "Debian's programs for the tests (about 90 MB)", env.root / "test.done", f"{packages}{headers}\n", action
        )


def _install_packages(
    env: Environment, toolchain: Debian, packages: Sequence[str], headers: Sequence[str] = ()
) -> None:
    from devtools import root  # slow to import, and not needed once all is set up

    if subprocess.call(env.command([])):  # refuse before any download; the sandbox has said why
        sys.exit(1)
    root.install(toolchain, env.root, env.cache, packages, headers)


def _make_build_venv(env: Environment) -> None:
    python = "/usr/bin/python3" if isinstance(env.toolchain, Debian) else sys.executable
    env.call(python, "-m", "venv", "--clear", replace(env, testing=False).shared_venv)


def _make_test_venv(env: Environment) -> None:
    env.call(env.python_prefix(TEST_PYTHON) / "bin/python", "-m", "venv", "--clear", "--upgrade-deps", env.shared_venv)


def _pip(env: Environment, verb: str, *arguments: str | Path) -> None:
    env.call(env.shared_venv / "bin/python", "-m", "pip", verb, "--disable-pip-version-check", *arguments)


def _install_pythons(versions: Sequence[str], env: Environment) -> None:
    for version in versions:
        say(f"installing Python {version}")
        _from_conda(env, env.python_prefix(version), version)


def _from_conda(env: Environment, prefix: Path, python_version: str, *packages: str) -> None:
    builder, script = replace(env, testing=False), SCRIPTS / "conda_python.py"
    _pip(builder, "install", "--quiet", CONDA_CLIENT)
    builder.call(builder.shared_venv / "bin/python", script, python_version, prefix, env.cache / "conda", *packages)


def _install_older_torch(env: Environment, prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    _from_conda(env, prefix, TEST_PYTHON, OLDER_TORCH)
    env.call(prefix / "bin/python", SCRIPTS / "standin_torch.py", env.rocm)


def _install_torch(env: Environment) -> None:
    for stale in env.shared_venv.glob("lib/python3*/site-packages/torch"):
        for path in (stale, *stale.parent.glob("torch-*.dist-info")):
            shutil.rmtree(path)
    try:
        _pip(env, "install", "--no-compile", TORCH, "numpy")
    except DevError:
        say(f"your package indexes have no {TORCH}; trying PyTorch's own")
        _pip(env, "install", "--no-compile", "--extra-index-url", TORCH_INDEX, TORCH, "numpy")
    env.call(env.shared_venv / "bin/python", SCRIPTS / "standin_torch.py", env.rocm)


def _install_cuda(env: Environment) -> None:
    assert env.cuda
    shutil.rmtree(env.cache / "cuda", ignore_errors=True)
    _pip(env, "install", "--target", env.cache / "cuda", CUDA_TOOLKIT)
    # The wheels cannot hold the links that NVIDIA's installer makes and that build tools expect.
    for link, target in (("lib64", "lib"), ("lib/libcudart.so", "libcudart.so.13")):
        if not (env.cuda / link).exists():
            (env.cuda / link).symlink_to(target)


def _sync(env: Environment) -> None:
    wanted = ["all"] if env.testing else []
    script = SCRIPTS / "requirements.py"
    requirements = env.output(env.shared_venv / "bin/python", script, CHECKOUT / "pyproject.toml", *wanted)
    _pip(env, "install", "--quiet", *requirements.splitlines())


def _make_checkout_venv(env: Environment) -> None:
    checkout_venv.create(env.venv, env.shared_venv, CHECKOUT)
