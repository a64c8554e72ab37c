"""The command line of `./dev`."""

import os
import sys
from collections.abc import Sequence

from devtools import provision, toolchains
from devtools.console import DevError, say
from devtools.environment import Environment, cache_folder


def main(arguments: Sequence[str]) -> int:
    name = None
    if arguments[0] == "--toolchain":
        name, arguments = arguments[1], arguments[2:]
    try:
        env = Environment(toolchains.choose(name, programs=toolchains.TEST_PROGRAMS), True, cache_folder())
        provision.prepare(env)
    except DevError as error:
        say(f"error: {error}")
        return 1
    words = env.command(arguments[1:])
    sys.stdout.flush()
    os.execvpe(words[0], words, env.variables())
