"""The environment that jobs run in: the compile cache, the launcher, and nothing that changes what is made."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from rocmbuild.ccache import ccache_variables
from rocmbuild.compile import split, wrapper
from rocmbuild.compile.allocator import allocator_for
from rocmbuild.compile.job import CACHE_VARIABLE, PYTHON, PYTHON_VARIABLE
from rocmbuild.compile.layout import Layout
from rocmbuild.plan import Plan
from rocmbuild.settings import value_or

# The Plan has settled which ROCm is used, and ninja must not join the job server of a `make` that runs us.
_DROPPED = ("ROCM_PATH", "HIP_PATH", "HIP_DEVICE_LIB_PATH", "MAKEFLAGS", "CLICOLOR_FORCE", "DEPENDENCIES_OUTPUT")
# These would let ccache answer from less than the whole input.
_UNSAFE_FOR_CCACHE = (
    "CCACHE_DEPEND",
    "CCACHE_DIRECT",
    "CCACHE_HARDLINK",
    "CCACHE_IGNOREHEADERS",
    "CCACHE_IGNOREOPTIONS",
    "CCACHE_BASEDIR",
)
# Huge pages and a larger per-thread cache make a compiler's allocations from glibc cheaper.
_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=4096:glibc.malloc.top_pad=67108864"
_WRAPPER = "rocmbuild-compile"


def find_ccache(plan: Plan) -> str | None:
    return shutil.which("ccache", path=plan.environment.get("PATH")) if value_or(plan.settings.cache, True) else None


def job_environment(plan: Plan, layout: Layout, toolchain: str) -> dict[str, str]:
    """`toolchain` stands for every tool and library that is not named in a command's own text or headers."""
    environment = {name: value for name, value in plan.environment.items() if name not in _DROPPED + _UNSAFE_FOR_CCACHE}
    environment.setdefault("GLIBC_TUNABLES", _TUNABLES)
    wrapper_folder = _write_wrapper(layout, _preloading(plan, layout, environment))
    environment |= {
        "LC_ALL": "C",  # messages are parsed
        # ccache splits its prefix at spaces, so the wrapper is found through a relative entry of PATH.
        "PATH": os.pathsep.join([wrapper_folder, environment.get("PATH", os.defpath)]),
        PYTHON_VARIABLE: sys.executable,
        CACHE_VARIABLE: _WRAPPER,
        wrapper.LAUNCHER_VARIABLE: value_or(plan.settings.launcher, ""),
    }
    if ccache := find_ccache(plan):
        prefix = f"{_WRAPPER} {environment.get('CCACHE_PREFIX', '')}".strip()
        environment |= {CACHE_VARIABLE: ccache, "CCACHE_PREFIX": prefix, **_ccache_settings(plan, toolchain)}
    return environment


def _preloading(plan: Plan, layout: Layout, environment: dict[str, str]) -> str:
    """A line of shell that gives ROCm's clang the faster allocator. A launcher could pass it on to a daemon."""
    rocm = plan.machine.rocm if plan.platform == "rocm" else None
    left_alone = "LD_PRELOAD" in environment or plan.settings.launcher or split.is_off(plan)
    if not rocm or left_alone or not (library := allocator_for(rocm, environment)):
        return ""
    copy = layout.write("allocator.so", library.read_bytes())  # by a path with no space for the loader to split at
    return f'[ "$1" != {shlex.quote(str(rocm.clang))} ] || export LD_PRELOAD={copy}'


def _write_wrapper(layout: Layout, first_line: str) -> str:
    lines = (
        "#!/bin/sh",
        first_line,
        f'[ -z "${wrapper.INSTEAD_VARIABLE}" ] || eval "exec ${wrapper.INSTEAD_VARIABLE}"',
        f'[ -n "${wrapper.HEADER_VARIABLE}${wrapper.LAUNCHER_VARIABLE}" ] || exec "$@"',
        f'exec {PYTHON} {layout.borrow(Path(wrapper.__file__))} "$@"\n',
    )
    script = layout.write(f"bin/{_WRAPPER}", "\n".join(lines))
    layout.absolute(script).chmod(0o755)
    return script.rpartition("/")[0]


def _ccache_settings(plan: Plan, toolchain: str) -> dict[str, str]:
    return ccache_variables(plan.settings, plan.environment) | {
        "CCACHE_COMPILERCHECK": f"string:{toolchain}",
        "CCACHE_NOHARDLINK": "1",
        "CCACHE_NOHASHDIR": "1",
        # Staged files are new by their time stamps, and the lock keeps them still while they are compiled.
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
    }
