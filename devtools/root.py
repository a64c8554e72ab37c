"""Fill a private Debian root.

Packages are unpacked and their maintainer scripts never run. Those scripts need real root or a range of user ids, and
take most of an install's time; the little that a compiler needs of them is in `_finish`.
"""

import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtools import apt, host
from devtools.console import DevError, call, output, say
from devtools.environment import CERTIFICATES, sandboxed
from devtools.toolchains import Debian

_SKIPPED = [f"--exclude=./usr/share/{name}/*" for name in ("doc", "man", "info", "locale")]
_ALTERNATIVES = {"awk": "mawk", "which": "which.debianutils", "cc": "gcc", "c++": "g++"}


def install(toolchain: Debian, root: Path, cache: Path, packages: Sequence[str], headers: Sequence[str] = ()) -> None:
    """Add `packages` with their dependencies, and only the include files of `headers`."""
    source = apt.for_suites(root, toolchain.suites, cache)
    llvm = source.llvm_release()
    archives = source.fetch_with_dependencies([name.replace("{llvm}", llvm) for name in packages])
    unpack(archives, root)
    for archive in archives:
        archive.unlink()
    if headers:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            for archive in source.fetch_alone(headers, Path(scratch)):
                _extract(archive, root, "./usr/include")
    _finish(root, cache)
    if (found := host.hip_major_at(root / "usr")) != toolchain.hip_major:
        raise DevError(
            f"Debian {toolchain.name} now has HIP {found}, not {toolchain.hip_major}",
            "choose another with --toolchain, and update devtools/toolchains.py",
        )


def unpack(archives: Sequence[Path], root: Path) -> None:
    _merge_usr(root)
    _record(root, _unpack_all(archives, root))


def _merge_usr(root: Path) -> None:
    for name in ("bin", "sbin", "lib", "lib32", "lib64"):
        (root / "usr" / name).mkdir(parents=True, exist_ok=True)
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")


def _unpack_all(archives: Sequence[Path], root: Path) -> list[str]:
    entries = []
    pool = ThreadPoolExecutor(host.cores())
    try:
        for count, entry in enumerate(pool.map(lambda archive: _unpack(archive, root), archives), 1):
            entries.append(entry)
            if count % 25 == 0 or count == len(archives):
                say(f"unpacked {count} of {len(archives)} packages")
    finally:
        pool.shutdown(cancel_futures=True)
    return entries


def _unpack(archive: Path, root: Path) -> str:
    """Unpack one package, list its files as dpkg would, and return its entry for dpkg's status file."""
    control = output(["dpkg-deb", "--field", archive]).strip()
    names = ["/" + name.removeprefix("./").rstrip("/") for name in _extract(archive, root, *_SKIPPED)]
    listing = root / "var/lib/dpkg/info" / f"{_package_name(control)}.list"
    listing.parent.mkdir(exist_ok=True)
    listing.write_text("".join(f"{name}\n" for name in names if name != "/"), encoding="utf-8")
    return control.replace("\n", "\nStatus: install ok installed\n", 1)


def _extract(archive: Path, root: Path, *selection: str) -> list[str]:
    tar = ["tar", "-xv", "--no-same-owner", "--no-same-permissions", "--keep-directory-symlink", *selection]
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive], stdout=subprocess.PIPE) as reader:
        result = subprocess.run(tar, cwd=root, stdin=reader.stdout, capture_output=True, text=True, check=False)
    if result.returncode or reader.returncode:
        raise DevError(f"could not unpack {archive.name}: {result.stderr.strip()[:400]}")
    return result.stdout.splitlines()


def _record(root: Path, entries: Sequence[str]) -> None:
    """Note the packages as installed, all at once, so that apt never sees one without its dependencies."""
    status = root / "var/lib/dpkg/status"
    known = [entry for entry in status.read_text(encoding="utf-8").strip().split("\n\n") if entry]
    by_name = {_package_name(entry): entry for entry in (*known, *entries)}
    partial = status.with_suffix(".partial")
    partial.write_text("".join(f"{entry}\n\n" for entry in by_name.values()), encoding="utf-8")
    partial.replace(status)


def _package_name(entry: str) -> str:
    return entry.partition("\n")[0].removeprefix("Package: ")


def _finish(root: Path, cache: Path) -> None:
    for name, program in _ALTERNATIVES.items():
        if not (root / "usr/bin" / name).is_symlink():
            (root / "usr/bin" / name).symlink_to(program)
    authorities = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    (root / CERTIFICATES).write_bytes(b"\n".join(path.read_bytes() for path in authorities))
    call(sandboxed(root, cache, ["/sbin/ldconfig"]))
