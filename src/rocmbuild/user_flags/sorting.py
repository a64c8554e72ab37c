"""The lists that flags are sorted into, and the rules that hold on both platforms."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field

from rocmbuild.errors import Findings
from rocmbuild.user_flags.options import Option, names, read_options

_TARGET_OPTIONS = names("--offload-arch --amdgpu-target --cuda-gpu-arch -gencode -arch -code")
_BUILD_OPTIONS = names("""
    -c --compile -o -x -MF -MT -MQ -MD -MMD -MP -M -MM -shared --shared --generate-dependencies-with-compile
    --generate-nonsystem-dependencies-with-compile --generate-dependency-targets --rocm-path --hip-path
""")
# Naming one of these again puts it ahead of the C++ library, whose `#include_next <stdlib.h>` then fails.
_DEFAULT_INCLUDE = re.compile(r"/usr(/local)?/include(/\w+-linux-gnu)?")
INCLUDE_OPTIONS = names("-I -isystem -idirafter -iquote")

TARGETS = "removed, because the `targets` setting chooses the GPUs"
MANAGED = "removed, because rocmbuild sets this itself"


@dataclass
class Sorted:
    """One extension's flags, and a record of what was changed."""

    findings: Findings
    device: list[str] = field(default_factory=list)
    host: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    changes: dict[str, dict[str, None]] = field(default_factory=dict)

    def record(self, what: str, flags: object) -> None:
        self.changes.setdefault(what, {})[str(flags)] = None

    def translate(self, option: Option, *words: str) -> None:
        self.device += words
        self.record("translated", f"{option} to {' '.join(words)}")

    def options(self, flags: list[str] | tuple[str, ...], where: str) -> list[Option]:
        """The options that are for the compiler. The rest have been dropped, or moved to the link."""
        return [option for option in read_options(flags, where, self.findings) if not self._absorbs(option)]

    def _absorbs(self, option: Option) -> bool:
        name, value = option.name, option.value or ""
        if name in _TARGET_OPTIONS or name.startswith("--no-offload-arch"):
            self.record(TARGETS, option)
        elif name in _BUILD_OPTIONS:
            self.record(MANAGED, option)
        elif name in INCLUDE_OPTIONS and _DEFAULT_INCLUDE.fullmatch(posixpath.normpath(value)):
            self.record("removed, because the compiler looks there already", option)
        elif name in ("-l", "-L"):
            self.link.append(name + value)
        elif name == "-Xlinker":
            self.link.append(f"-Wl,{value}")
        elif name.startswith("-Wl,") or name in ("-rdynamic", "-static-libstdc++", "-static-libgcc"):
            self.link.append(name)
        else:
            return False
        return True

    def report(self, extension: str) -> None:
        for what, flags in self.changes.items():
            self.findings.note(f"{extension}: flags {what}: {', '.join(flags)}")
