"""Download Debian packages with the host's apt, into a folder of ours, leaving the host's own apt state alone."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devtools import archive_key, mirror
from devtools.console import DevError, call, output

ROCM_PACKAGES = "hipcc rocm* libamd* libhsa* libhip* libroc*"
_FOLDERS = (
    *("etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/trusted.gpg.d"),
    *("var/cache/apt/archives/partial", "var/lib/apt/lists/partial", "var/lib/dpkg"),
)


@dataclass(frozen=True)
class Apt:
    """An apt whose settings, lists and idea of what is installed all live under `root`."""

    root: Path

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, "APT_CONFIG": str(self.root / "etc/apt/from-host.conf")}

    @property
    def archives(self) -> Path:
        return self.root / "var/cache/apt/archives"

    def configure(self, sources: Sequence[str]) -> None:
        for folder in _FOLDERS:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        (self.root / "var/lib/dpkg/status").touch()
        own = ['Acquire::Languages "none";', 'APT::Install-Recommends "false";', 'APT::Sandbox::User "root";']
        files = {
            "sources.list": sources,
            "preferences.d/rocm": [f"Package: {ROCM_PACKAGES}", "Pin: release a=experimental", "Pin-Priority: 900"],
            "apt.conf.d/50dev": ['Acquire::Retries "3";', *network_settings(output(["apt-config", "dump"])), *own],
            "from-host.conf": [
                f'Dir "{self.root}/";',
                f'Dir::State::status "{self.root}/var/lib/dpkg/status";',
                'Dir::Etc::netrc "/etc/apt/auth.conf";',
                'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";',
                'APT::Architectures { "amd64"; };',
            ],
        }
        for name, lines in files.items():
            (self.root / "etc/apt" / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def update(self) -> None:
        try:
            self._get("update", "-o", "APT::Update::Error-Mode=any")
        except DevError:
            raise DevError(
                "apt could not read Debian's package lists", "check the network, or set ROCMBUILD_DEV_MIRROR"
            ) from None

    def llvm_release(self) -> str:
        found = re.search(r"Depends: clang-(\d+)", output(["apt-cache", "depends", "hipcc"], env=self.env))
        if not found:
            raise DevError("this Debian suite has no hipcc at present", "choose another with --toolchain")
        return found[1]

    def fetch_with_dependencies(self, packages: Sequence[str]) -> list[Path]:
        """Download what the root lacks of these packages and their dependencies. A broken download resumes."""
        self._get("autoclean", "-qq")
        self._get("install", "--download-only", "--no-upgrade", "--yes", *packages)
        return sorted(self.archives.glob("*.deb"))

    def fetch_alone(self, packages: Sequence[str], folder: Path) -> list[Path]:
        self._get("download", *packages, cwd=folder)
        return sorted(folder.glob("*.deb"))

    def _get(self, *arguments: str, cwd: Path | None = None) -> None:
        call(["apt-get", *([] if os.isatty(2) else ["-q"]), *arguments], env=self.env, cwd=cwd)


def for_suites(root: Path, suites: Sequence[str], cache: Path) -> Apt:
    """An up-to-date apt for these suites."""
    if os.uname().machine != "x86_64" or not all(map(shutil.which, ("apt-get", "dpkg-deb"))):
        raise DevError(
            "the private toolchain needs Debian or Ubuntu on x86-64",
            "install ROCm's HIP SDK with your package manager, and use --toolchain system",
        )
    address = mirror.find(cache)
    key = _archive_key(address, cache)
    apt = Apt(root)
    apt.configure([f"deb {address} {suite} main" for suite in suites])
    # Not Signed-By, which takes no path with a space. Other keys here are the root's own debian-archive-keyring.
    shutil.copyfile(key, root / "etc/apt/trusted.gpg.d/dev.gpg")
    apt.update()
    return apt


def network_settings(dump: str) -> list[str]:
    """The lines of `apt-config dump` that say how to reach a mirror. Hooks and extra indexes stay behind."""
    wanted = re.compile(r'Acquire::(https?::|Check-|Force|Retries|Max-|Min-)\S* ".+";', re.I)
    return [line for line in dump.splitlines() if wanted.fullmatch(line)]


def _archive_key(address: str, cache: Path) -> Path:
    key = cache / "debian-archive-key.gpg"
    if not key.exists():
        local = [path for name in archive_key.FILES if (path := Path("/", name)).exists()]
        keyring = local[0].read_bytes() if local else _download_key(address, cache / "keyring")
        if not archive_key.is_genuine(keyring):
            origin = local[0] if local else address
            raise DevError(f"the archive key from {origin} is not Debian's", "install a genuine debian-archive-keyring")
        partial = key.with_suffix(".partial")
        partial.write_bytes(keyring)
        partial.replace(key)
    return key


def _download_key(address: str, scratch: Path) -> bytes:
    """Ubuntu and old Debian lack the key. apt cannot verify this download; its fingerprint does."""
    apt = Apt(scratch)
    apt.configure([f"deb [trusted=yes] {address} trixie main"])
    apt.update()
    package = apt.fetch_alone(["debian-archive-keyring"], apt.archives)[-1]
    contents = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
    shutil.rmtree(scratch)
    with tarfile.open(fileobj=io.BytesIO(contents)) as archive:
        for member in archive:
            if member.name.removeprefix("./") in archive_key.FILES and (file := archive.extractfile(member)):
                return file.read()
    raise DevError(f"{package.name} from {address} lacks the archive key", "set ROCMBUILD_DEV_MIRROR to another mirror")
