"""`rocmbuild emulate`: run Python with an emulated AMD GPU behind the HIP runtime's calls."""

from __future__ import annotations

import argparse
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from rocmbuild.cli.options import add_settings, request
from rocmbuild.detect import detect
from rocmbuild.emulator.device import emulated_device
from rocmbuild.emulator.session import Options, emulate
from rocmbuild.errors import BuildError, Findings, Problem, refusal
from rocmbuild.settings import Given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --target TARGET [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.allow_abbrev = False  # the program's own options must not be taken for ours
    parser.add_argument("--target", required=True, help="the GPU to emulate, such as gfx942 or gfx1100")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, with all that follows it")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a Python script and its arguments")
    for name, lowest, bits, meaning in (
        ("seed", 0, 64, "chooses the order in which waves run"),
        ("max-instructions", 1, 63, "a workgroup that runs more is in an endless loop"),
        ("compute-units", 1, 16, "how many the device reports"),
    ):
        default = getattr(Options, name.replace("-", "_"))
        parser.add_argument(
            f"--{name}",
            type=_whole(lowest, bits),
            default=default,
            metavar="N",
            help=f"{meaning} (default: {default:,})",
        )
    parser.add_argument("--allow-races", action="store_true", help="let waves share LDS with no barrier between")
    parser.add_argument("--allow-host-memory", action="store_true", help="let kernels use unregistered host memory")
    add_settings(parser, "rocm-path", "python")
    parser.set_defaults(wrong_usage=parser.error)


def run(args: argparse.Namespace) -> int:
    program = _program(args)
    device = emulated_device(args.target)
    # With a target named, the tools that look for real GPUs are not run.
    settings = dataclasses.replace(request(args).settings(), targets=Given(device.id, "--target"))
    machine = detect(settings, Findings())
    if not machine.rocm:
        needed = Problem("the emulator needs ROCm's clang and HIP headers", "install ROCm, or name it with --rocm-path")
        raise BuildError(*machine.problems.get("rocm") or [needed])
    options = Options(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Options)})
    return emulate([str(machine.python.executable), *program], device, options, machine.rocm, machine.cores)


def _program(args: argparse.Namespace) -> list[str]:
    """Python's arguments."""
    if args.module:
        return ["-m", *args.module, *args.script]
    script: list[str] = args.script[1:] if args.script[:1] == ["--"] else args.script
    if not script:
        args.wrong_usage("name a script, or a module with -m")
    if not Path(script[0]).exists():
        raise refusal(f"there is no script {script[0]!r}", _meant(script[0]))
    return ["--", *script]


def _meant(word: str) -> str:
    if re.fullmatch(r"python[0-9.]*", word):
        return f"leave out `{word}`: emulate starts Python itself, and --python chooses which"
    return "check the path" if word.endswith(".py") else f"check the path, or run a module with -m {word}"


def _whole(lowest: int, bits: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        digits = text.strip().replace(",", "").replace("_", "")
        if not (digits.isdecimal() and lowest <= int(digits) < 1 << bits):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {(1 << bits) - 1:,}")
        return int(digits)

    return read
