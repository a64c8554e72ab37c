"""A build environment: the project's build requirements, less torch, in front of the user's own packages."""

from __future__ import annotations

import os
import sys
import sysconfig
import venv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmbuild.errors import say
from rocmbuild.files import digest, user_cache, write_if_changed
from rocmbuild.machine import Machine
from rocmbuild.sources import kept, pip, shelf
from rocmbuild.variables import prepended


@dataclass(frozen=True)
class BuildEnvironment:
    """A virtual environment that sees the user's packages. Only what they lack is installed, and never there."""

    folder: Path
    behind: tuple[Path, ...]

    @classmethod
    def for_requirements(cls, requirements: Sequence[str], machine: Machine) -> BuildEnvironment:
        own = (Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages"))
        behind = tuple(dict.fromkeys([*machine.python.site_packages, *own]))
        return cls(user_cache() / "environments" / digest(sys.executable, sys.version, behind, *requirements), behind)

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return self.folder / "lib" / Path(sysconfig.get_path("stdlib")).name / "site-packages"

    def lacks(self, requirements: Iterable[str], folders: Sequence[Path] | None = None) -> list[str]:
        """Those that are not installed here, or in `folders`. pip is left to judge extras and URLs, once."""
        installed = kept.installed_versions(folders or (self.site_packages, *self.behind))
        done = self._done.read_text().splitlines() if self._done.is_file() and not folders else []

        def is_met(requirement: Requirement) -> bool:
            name = canonicalize_name(requirement.name)
            if name == "rocmbuild" or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
                return True
            plain = not (requirement.extras or requirement.url) or str(requirement) in done
            return plain and name in installed and requirement.specifier.contains(installed[name], prereleases=True)

        return [text for text in requirements if not is_met(Requirement(text))]

    def provide(self, requirements: Sequence[str]) -> None:
        """Make the environment if it is not there, and install what it lacks."""
        with shelf.taken(self.folder, "another build that sets up the same build environment"):
            link = self.site_packages / "rocmbuild-user.pth"
            if not (link.is_file() and self.python.exists()):
                venv.create(self.folder, clear=True, symlinks=True)
                calls = "; ".join(f"site.addsitedir({str(folder)!a})" for folder in self.behind)
                write_if_changed(link, f"import site; {calls}\n")
            if missing := self.lacks(requirements):
                say(f"installing build requirements: {', '.join(missing)}")
                options = ["--no-user", f"--prefix={self.folder}"]  # whatever pip's configuration says
                pip.install(self.python, [*options, "--", *missing], kept.TORCH, "the build requirements")
                with self._done.open("a") as done:
                    done.writelines(f"{text}\n" for text in missing)

    @property
    def _done(self) -> Path:
        return self.folder / "installed.txt"

    def variables(self, machine: Machine) -> dict[str, str]:
        """PATH has the build's tools first. Those installed for the user or for rocmbuild count as present too."""
        fallbacks = dict.fromkeys([machine.python.executable.parent, Path(sysconfig.get_path("scripts"))])
        return {"PATH": os.pathsep.join([prepended("PATH", self.folder / "bin"), *map(str, fallbacks)])}

    @contextmanager
    def entered(self, machine: Machine) -> Iterator[None]:
        """Put the environment in front for this process's children, which run in this process's interpreter."""
        changes = self.variables(machine) | {"PYTHONPATH": prepended("PYTHONPATH", self.site_packages)}
        before = dict(os.environ)
        os.environ.update(changes)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
