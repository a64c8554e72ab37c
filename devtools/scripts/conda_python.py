"""Install one CPython release from conda-forge: conda_python.py VERSION PREFIX CACHE [PACKAGE...]

Debian carries only its own current Pythons, and these builds run in any root.
"""

import asyncio
import importlib
import sys
from pathlib import Path

# conda's Python would load these ahead of the system's, which extensions built by the system's compiler need.
COMPILER_RUNTIMES = ("libstdc++.so*", "libgcc_s.so*", "libgomp.so*", "libatomic.so*")


async def install(version: str, prefix: Path, cache: Path, packages: list[str]) -> None:
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.*", *packages],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())
    for pattern in COMPILER_RUNTIMES:
        for library in (prefix / "lib").glob(pattern):
            library.unlink()


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
    except Exception as error:  # rattler's errors have no common base
        sys.exit(f"could not install Python {sys.argv[1]} from conda-forge: {error}")
