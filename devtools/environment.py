"""Where an environment lives in the cache, and how a command is run in it."""

import os
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

from devtools import console
from devtools.console import Command
from devtools.toolchains import DEFAULT, System, Toolchain

CHECKOUT = Path(__file__).resolve().parent.parent
SCRIPTS = CHECKOUT / "devtools/scripts"

OLDEST_PYTHON, TEST_PYTHON, NEWEST_PYTHON = "3.10", "3.11", "3.15"
CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"

# Variables that name files which a command needs to see, even under /usr, /var or /etc.
_PATH_VARIABLES = (
    *("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PIP_CONFIG_FILE", "PIP_FIND_LINKS", "PIP_CONSTRAINT"),
    *("PIP_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rocmbuild-dev")
    return Path(os.environ.get("ROCMBUILD_DEV_CACHE") or default).expanduser().resolve()


def sandboxed(root: Path, cache: Path, command: Command) -> list[str]:
    named = [value for name in _PATH_VARIABLES if (value := os.environ.get(name, "")).startswith("/")]
    words = [sys.executable, "-I", "-S", SCRIPTS / "sandbox.py", root, cache, CHECKOUT, *named, "--", *command]
    return [str(word) for word in words]


@dataclass(frozen=True)
class Environment:
    """A toolchain with Python packages on top: those to build with, or with `testing` all that the tests need."""

    toolchain: Toolchain
    testing: bool
    cache: Path

    @property
    def folder(self) -> Path:
        if isinstance(self.toolchain, System):
            return self.cache / f"system-{_digest(str(self.toolchain.rocm))}"
        return self.cache / self.toolchain.name

    @property
    def root(self) -> Path:
        return Path("/") if isinstance(self.toolchain, System) else self.folder / "root"

    @property
    def rocm(self) -> Path:
        return self.toolchain.rocm.root if isinstance(self.toolchain, System) else Path("/usr")

    @property
    def shared_venv(self) -> Path:
        if isinstance(self.toolchain, System) and not self.testing:  # made from whichever Python runs ./dev
            return self.folder / f"build-{_digest(sys.base_prefix + sys.version)}"
        return self.folder / ("test" if self.testing else "build")

    @property
    def venv(self) -> Path:
        """This checkout's view of the shared venv."""
        return self.folder / "checkouts" / f"{self.shared_venv.name}-{_digest(str(CHECKOUT))}"

    @property
    def cuda(self) -> Path | None:
        wanted = self.testing and (self.toolchain == DEFAULT or isinstance(self.toolchain, System))
        return self.cache / "cuda/nvidia/cu13" if wanted else None

    def python_prefix(self, version: str) -> Path:
        return self.cache / "pythons" / version

    def variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if self._inherits(name, value)}
        if isinstance(self.toolchain, System):
            path = [str(self.rocm / "bin"), os.environ.get("PATH", os.defpath)]
            variables["ROCM_PATH"] = str(self.rocm)
        else:
            path = ["/usr/bin", "/usr/sbin"]
            variables["LANG"] = "C.UTF-8"
        variables["PATH"] = os.pathsep.join([str(self.venv / "bin"), *path, *self._llvm_folder()])
        if (self.root / CERTIFICATES).exists():  # conda's Pythons would trust their own list, not the machine's
            variables.setdefault("SSL_CERT_FILE", f"/{CERTIFICATES}")
        variables["VIRTUAL_ENV"] = str(self.venv)
        variables["ROCMBUILD_DEV_CACHE"] = str(self.cache)
        variables["ROCMBUILD_DEV_TOOLCHAIN"] = self.toolchain.name
        if self.testing:
            pythons = (self.python_prefix(version) / "bin/python" for version in (OLDEST_PYTHON, NEWEST_PYTHON))
            variables["ROCMBUILD_TEST_PYTHONS"] = os.pathsep.join(map(str, pythons))
        if self.cuda:
            variables["CUDA_HOME"] = str(self.cuda)
            if self.toolchain == DEFAULT:
                variables["NVCC_CCBIN"] = "/usr/bin/g++-15"
        return variables

    def _inherits(self, name: str, value: str) -> bool:
        if name in ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "CONDA_PREFIX"):
            return False
        if isinstance(self.toolchain, System):
            return True
        # The host's compilers, locales and ROCm are not in the root.
        return not (name in ("CC", "CXX") or name.startswith("LC_") or value.startswith("/opt/rocm"))

    def _llvm_folder(self) -> list[str]:
        """Where LLVM's tools have their plain names, which Debian's /usr/bin lacks."""
        rocm = self.root / self.rocm.relative_to("/")
        found = [*rocm.glob("llvm/bin/clang++"), *sorted(rocm.glob("lib/llvm*/bin/clang++"), reverse=True)]
        return [str(self.rocm / clang.parent.relative_to(rocm)) for clang in found[:1]]

    def command(self, command: Command) -> list[str]:
        """The words that run `command` in this environment, given `variables()`."""
        if isinstance(self.toolchain, System):
            return ["env", "--", *map(str, command)]
        return sandboxed(self.root, self.cache, command)

    def call(self, *command: str | Path) -> None:
        console.call(self.command(command), env=self.variables())

    def output(self, *command: str | Path) -> str:
        return console.output(self.command(command), env=self.variables())


def _digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
