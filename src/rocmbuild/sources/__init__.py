"""Turns a SOURCE (a folder, an sdist, a git URL or a requirement) into a folder. None of its code runs here."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement

from rocmbuild.errors import refusal, say
from rocmbuild.files import digest, user_cache
from rocmbuild.settings import Request, value_or
from rocmbuild.sources import archive, git, pip, shelf

_PATH_LIKE = re.compile(r"[./~]|[^@:]*/|[^@:]*\.(?:tar(?:\.\w+)?|tgz|zip|whl)$")
_EXTRAS = re.compile(r"(.+?)\[([\w.,\s-]*)\]")


def extras_of(text: str) -> frozenset[str]:
    """The extras that a SOURCE asks for, as in `name[extra]>=1` or `./folder[extra]`."""
    if requirement := _requirement(text):
        return frozenset(requirement.extras)
    match = None if _exists(text) else _EXTRAS.fullmatch(text.strip())
    return frozenset(match[2].replace(",", " ").split() if match else ())


def lasting_form(text: str) -> str:
    """The SOURCE as it can be given again later, from any folder."""
    place = _place(text)
    return str(place) if isinstance(place, Path) else text.strip()


@contextmanager
def open_source(text: str, request: Request) -> Iterator[Path]:
    """The project's folder. What is fetched keeps one place in the cache, so that a second build resumes the first."""
    place = _place(text)
    if isinstance(place, Path) and place.is_dir():
        yield _project_in(place, text)
    elif isinstance(place, git.Location):
        with _cache_entry(digest(place.url, place.revision)) as folder:
            git.check_out(place, folder)
            yield _project_in(folder / place.subdirectory, text)
    else:
        python = value_or(request.settings().python, Path(sys.executable))
        with tempfile.TemporaryDirectory(prefix="rocmbuild-") as downloads:
            file = place if isinstance(place, Path) else pip.download_sdist(place, python, Path(downloads))
            with _cache_entry(_hash_of(file)) as folder:
                if not folder.exists():
                    archive.unpack(file, folder)
                    say(f"unpacked {file.name}")
                inside = list(folder.iterdir())
                yield _project_in(inside[0] if len(inside) == 1 and inside[0].is_dir() else folder, text)


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (Path raises on odd names)


def _requirement(text: str) -> Requirement | None:
    try:
        return None if _PATH_LIKE.match(text) else Requirement(text)
    except InvalidRequirement:
        return None


def _place(text: str) -> Path | git.Location | str:
    """A path on this machine, a repository, or what to ask pip for."""
    text = text if _exists(text) else text.strip()
    requirement = _requirement(text)
    # A bare name means a folder only if that holds a project: it may well be the import package of that name.
    # A file such as `setup.py` is a valid requirement too, and would fetch a stranger's package.
    if (
        text
        and _exists(text)
        and (not requirement or _is_project(Path(text)) or ("." in text and Path(text).is_file()))
    ):
        path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
        return path.parent if path.name in ("pyproject.toml", "setup.py") else path
    if not requirement and (match := _EXTRAS.fullmatch(text)):
        return _place(match[1])
    url = requirement.url if requirement and requirement.url else text
    if location := git.parse(url):
        return location
    if url.startswith("file:"):
        return _place(url2pathname(urlsplit(url).path))
    if re.match(r"https?://", url):
        return url
    if requirement and not requirement.url:
        return f"{requirement.name}{requirement.specifier}"
    if _PATH_LIKE.match(text) and "://" not in text:
        raise refusal(f"{text} does not exist", "check the path; to fetch a package instead, give its bare name")
    raise refusal(
        f"{text!r} is not a folder, an sdist, a git URL or a requirement",
        "write it as ./folder, name-1.0.tar.gz, git+https://host/repository@tag or name==1.0",
    )


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def _project_in(folder: Path, text: str) -> Path:
    if not _is_project(folder):
        raise refusal(
            f"{git.without_password(text)} has no pyproject.toml or setup.py",
            "name the folder that has one (in a git URL, with #subdirectory=FOLDER); "
            "for a plain CMake or make project, use `rocmbuild run -- COMMAND`",
        )
    return folder


def _hash_of(file: Path) -> str:
    checksum = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()[:16]


@contextmanager
def _cache_entry(name: str) -> Iterator[Path]:
    folder = user_cache() / "sources" / name
    with shelf.taken(folder, "another build of the same source"):
        yield folder
