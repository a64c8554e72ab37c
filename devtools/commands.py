"""The commands of `./dev`, other than `run`. Each takes the toolchain's name and its arguments, and gives a status."""

import subprocess
from collections.abc import Sequence
from functools import partial

from devtools import gpu, host, provision, selection, testing, toolchains, wheels
from devtools.console import DevError, say
from devtools.environment import CHECKOUT, Environment, cache_folder
from devtools.stages import Stages


def build(toolchain: str | None, targets: Sequence[str]) -> int:
    _refuse_options(targets)
    hip_major = host.torch_hip_major()
    env = Environment(toolchains.choose(toolchain, hip_major=hip_major), testing=False, cache=cache_folder())
    where = f"the ROCm in {env.rocm}" if env.toolchain.name == toolchains.SYSTEM else f"Debian {env.toolchain.name}"
    say(f"building with HIP {env.toolchain.hip_major} from {where}")
    if hip_major not in (None, env.toolchain.hip_major):
        say(f"warning: your torch is built for HIP {hip_major}, and will not load these kernels")
    provision.prepare(env)
    for wheel in wheels.build_both(env, targets, CHECKOUT / "dist"):
        print(wheel)
    return 0


def lint(toolchain: str | None, arguments: Sequence[str]) -> int:
    if arguments:
        raise DevError("lint takes no arguments", "for some files only, use `./dev run ruff check FILE`")
    stages = Stages()
    testing.lint(provision.for_tests(toolchain), stages)
    return stages.finish()


def test(toolchain: str | None, arguments: Sequence[str]) -> int:
    env, stages = provision.for_tests(toolchain), Stages(may_be_empty=bool(arguments))
    selected = selection.select(arguments, testing.TESTS)
    if not arguments:
        testing.lint(env, stages)
    if selected.native:
        testing.native(env, stages, testing.QUICK, selected.native)
    if selected.kernels:
        testing.kernels(env, stages, wheels.DEFAULT_TARGETS, testing.QUICK, selected.kernels)
    return stages.finish()


def test_all(toolchain: str | None, targets: Sequence[str]) -> int:
    _refuse_options(targets)
    env, stages = provision.for_tests(toolchain), Stages()
    testing.lint(env, stages)
    testing.native(env, stages, testing.THOROUGH, [str(testing.TESTS)])
    testing.kernels(env, stages, targets or testing.ALL_TARGETS, testing.THOROUGH, [str(testing.TESTS / "kernels")])
    return stages.finish()


def test_toolchains(toolchain: str | None, arguments: Sequence[str]) -> int:
    stages = Stages(may_be_empty=bool(arguments))
    for name in [toolchain] if toolchain else toolchains.PRIVATE:
        env = Environment(toolchains.choose(name), testing=True, cache=cache_folder())
        stages.run(f"tests with {name}", partial(testing.in_toolchain, env, arguments))
    return stages.finish()


def test_gpu(toolchain: str | None, arguments: Sequence[str]) -> int:
    selected = selection.select(arguments, testing.TESTS).kernels
    if selected is None:
        raise DevError("test-gpu runs only what is in tests/kernels", "use `./dev test` for the other tests")
    return gpu.run(toolchain, cache_folder(), ["-m", "pytest", "-q", "-p", "no:cacheprovider", *selected])


def compat(toolchain: str | None, arguments: Sequence[str]) -> int:
    env = provision.for_tests(toolchain)
    variables = env.variables() | {"ROCMBUILD_TEST_OLDER_TORCH": str(provision.older_torch(env))}
    return subprocess.call(env.command(["python", CHECKOUT / "checks/compat.py", *arguments]), env=variables)


def bench(toolchain: str | None, arguments: Sequence[str]) -> int:
    sources = {path: path.read_text(encoding="utf-8") for path in sorted((CHECKOUT / "benchmarks").glob("*.py"))}
    programs = {path.stem: path for path, source in sources.items() if '"__main__"' in source}
    if not arguments or arguments[0] not in programs:
        problem = f"there is no benchmark named {arguments[0]!r}" if arguments else "which benchmark?"
        raise DevError(problem, f"choose from {', '.join(programs)}")
    script = programs[arguments[0]]
    if "gpu_timing" in sources[script]:
        return gpu.run(toolchain, cache_folder(), [script, *arguments[1:]])
    env = provision.for_tests(toolchain)
    return subprocess.call(env.command(["python", script, *arguments[1:]]), env=env.variables())


def add(toolchain: str | None, packages: Sequence[str]) -> int:
    if not packages or any(name.startswith("-") for name in packages):
        raise DevError("add takes the names of Debian packages", "for example, `./dev add gdb libhipblas-dev`")
    provision.add_packages(provision.for_tests(toolchain), packages)
    return 0


def _refuse_options(targets: Sequence[str]) -> None:
    for target in targets:
        if target.startswith("-"):
            raise DevError(
                f"{target} is not a target", "name targets alone, as in `gfx90a gfx1100`; see `./dev --help`"
            )
