"""Runs one compile through the user's launcher, in a form that the launcher can send to another machine.

    remote.py COMPILER ARGUMENT...

distcc knows nothing of HIP or bitcode, and keeps any command with `-x` on this machine. It does send a preprocessed
C++ file as it is, so a HIP pass or a part is handed to it under that name, with its real language spelt another way.
Other launchers get the command unchanged. ninja or ccache runs this, with the standard library alone.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

LAUNCHER_VARIABLE = "ROCMBUILD_JOB_LAUNCHER"
_SINGLE_PASSES = {"--cuda-device-only", "--cuda-host-only"}
# Options of the preprocessor, each with the number of words that it takes up.
_LOCAL_ONLY = {"-x": 2, "-MD": 1, "-MF": 2, "-MT": 2, "-include": 2}
_LOCAL_ONLY_AFTER_XCLANG = {"-dependency-file": 4, "-MT": 4, "-sys-header-deps": 2}


def without_local_options(arguments: list[str]) -> list[str]:
    kept, index = [], 0
    while index < len(arguments):
        word = arguments[index]
        skipped = _LOCAL_ONLY_AFTER_XCLANG.get(arguments[index + 1]) if word == "-Xclang" else _LOCAL_ONLY.get(word)
        if not skipped:
            kept.append(word)
        index += skipped or 1
    return kept


def through_distcc(launcher: list[str], compiler: str, arguments: list[str]) -> int:
    language = arguments[arguments.index("-x") + 1] if "-x" in arguments else ""
    if language != "ir" and not (language == "hip" and _SINGLE_PASSES.intersection(arguments)):
        return subprocess.call([*launcher, compiler, *arguments])
    output = arguments.pop(arguments.index("-o") + 1)
    source = next(word for word in reversed(arguments) if word.endswith((".bc", ".cu", ".hip")))
    options = [word for word in arguments if word not in ("-c", "-o", source)]
    whole = Path(f"{output}.ii")
    try:
        if language == "ir":
            shutil.copyfile(source, whole)
        elif status := subprocess.call([compiler, *options, "-E", source, "-o", whole]):
            return status
        spelt = "--language=ir" if language == "ir" else "--language=hip-cpp-output"
        return subprocess.call([*launcher, compiler, *without_local_options(options), spelt, "-c", whole, "-o", output])
    finally:
        whole.unlink(missing_ok=True)


def main(compiler: str, *arguments: str) -> int:
    launcher = shlex.split(os.environ[LAUNCHER_VARIABLE])
    if Path(launcher[0]).name == "distcc":
        return through_distcc(launcher, compiler, list(arguments))
    return subprocess.call([*launcher, compiler, *arguments])


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.exit(status if status >= 0 else 128 - status)
