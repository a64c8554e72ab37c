"""Runs one compile that the cache did not have: with a precompiled header, or through the user's launcher.

    wrapper.py COMPILER ARGUMENT...

Neither changes what is made, so both are added here, out of the cache key's sight. ninja or ccache runs this, with the
standard library alone.
"""

from __future__ import annotations

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

LAUNCHER_VARIABLE = "ROCMBUILD_JOB_LAUNCHER"
HEADER_VARIABLE = "ROCMBUILD_JOB_HEADER"
INSTEAD_VARIABLE = "ROCMBUILD_JOB_INSTEAD"  # a shell command, for a job that only poses as a compile to be cached
_SINGLE_PASSES = {"--cuda-device-only", "--cuda-host-only"}
# Options of the preprocessor, each with the number of words that it takes up.
_LOCAL_ONLY = {"-x": 2, "-MD": 1, "-MF": 2, "-MT": 2, "-include": 2, "-D": 2, "-U": 2}
_LOCAL_ONLY_AFTER_XCLANG = {"-dependency-file": 4, "-MT": 4, "-sys-header-deps": 2}


def options_for_worker(arguments: list[str]) -> list[str]:
    kept, index = [], 0
    while index < len(arguments):
        word = arguments[index]
        skipped = _LOCAL_ONLY_AFTER_XCLANG.get(arguments[index + 1]) if word == "-Xclang" else _LOCAL_ONLY.get(word)
        if not skipped and not word.startswith(("-D", "-U")):
            kept.append(word)
        index += skipped or 1
    return kept


def through_distcc(launcher: list[str], compiler: str, arguments: list[str]) -> int:
    """distcc keeps any command with `-x` on this machine, but sends a preprocessed C++ file as it is.

    So a HIP pass or a part is handed over under that name, with its real language spelt another way.
    """
    language = arguments[arguments.index("-x") + 1] if "-x" in arguments else ""
    if language != "ir" and not (language == "hip" and _SINGLE_PASSES.intersection(arguments)):
        return subprocess.call([*launcher, compiler, *arguments])
    output = arguments.pop(arguments.index("-o") + 1)
    *options, source = (word for word in arguments if word not in ("-c", "-o"))
    whole = Path(f"{output}.ii")
    try:
        if language == "ir":
            shutil.copyfile(source, whole)
        elif status := subprocess.call([compiler, *options, "-E", source, "-o", whole]):
            return status
        # Not `hip-cpp-output`: the driver takes that for a bundle of passes, and compiles a plain file as empty.
        remote = [*options_for_worker(options), "-nogpuinc", "-undef", f"--language={language}"]
        return subprocess.call([*launcher, compiler, *remote, "-c", whole, "-o", output])
    finally:
        whole.unlink(missing_ok=True)


def made(header: Path) -> bool:
    """Make the precompiled header, unless another job has. So a build that the cache answers in full makes none."""
    with Path(f"{header}.sh").open() as script:
        fcntl.flock(script, fcntl.LOCK_EX)
        # If it fails, the compile itself will say why, and name the user's file.
        return header.exists() or not subprocess.call(["/bin/sh", script.name], stderr=subprocess.DEVNULL)


def make_portable(depfile: Path, header: str) -> None:
    """The cache hands this list of headers to other build folders, and to builds that precompile nothing.

    clang lists a precompiled header's inputs by their full paths, and among them the file that it was made from.
    """
    here = os.fsencode(Path.cwd()).replace(b"$", b"$$").replace(b"#", b"\\#").replace(b" ", b"\\ ")
    made_from = os.fsencode(f"{header.rpartition('.hip')[0]}.hip")
    depfile.write_bytes(depfile.read_bytes().replace(here + b"/", b"").replace(made_from, b""))


def with_header(header: str, compiler: str, arguments: list[str]) -> int:
    if not made(Path(header)):
        return subprocess.call([compiler, *arguments])
    status = subprocess.call([compiler, *arguments, "-Xclang", "-include-pch", "-Xclang", header])
    if not status:
        make_portable(Path(arguments[arguments.index("-MF") + 1]), header)
    return status


def main(compiler: str, *arguments: str) -> int:
    if header := os.environ.get(HEADER_VARIABLE):
        return with_header(header, compiler, list(arguments))
    launcher = shlex.split(os.environ[LAUNCHER_VARIABLE])
    if Path(launcher[0]).name == "distcc":
        return through_distcc(launcher, compiler, list(arguments))
    return subprocess.call([*launcher, compiler, *arguments])


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.exit(status if status >= 0 else 128 - status)
