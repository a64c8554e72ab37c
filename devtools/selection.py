"""Share the arguments of `./dev test` between the two suites: tests/kernels runs on the emulator, the rest natively."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

_OPTIONS_WITH_A_VALUE = ("-k", "-m", "-c", "-p", "--deselect", "--ignore", "--basetemp", "--junitxml", "--junit-xml")


@dataclass(frozen=True)
class Selection:
    """pytest's arguments for each suite. None where the suite is not wanted."""

    native: list[str] | None
    kernels: list[str] | None


def select(arguments: Sequence[str], tests: Path) -> Selection:
    options, paths = [], []
    for previous, argument in pairwise(["", *arguments]):
        file, colons, node = argument.partition("::")
        if not argument.startswith("-") and previous not in _OPTIONS_WITH_A_VALUE and Path(file).exists():
            paths.append((Path(file).resolve(), colons + node))
        else:
            options.append(argument)
    native, kernels = [], []
    for path, node in paths or [(tests, "")]:
        if path.is_relative_to(tests / "kernels"):
            kernels.append(f"{path}{node}")
        elif tests.is_relative_to(path):
            native.append(str(tests))
            kernels.append(str(tests / "kernels"))
        else:
            native.append(f"{path}{node}")
    return Selection([*options, *native] if native else None, [*options, *kernels] if kernels else None)
