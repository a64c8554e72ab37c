"""Checks out a git URL, as pip spells them or as they are copied from a forge."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote

from rocmbuild.errors import refusal, say

_URL = re.compile(
    r"(?P<plus>git\+)?(?P<url>(?P<host>(?:https?|ssh|git|file)://[^/]*|git@[^:/]+:)[^@#]*)"
    r"(?:@(?P<revision>[^#]*))?(?:#(?P<fragment>.*))?"
)
_ARCHIVE = re.compile(r"\.(?:tar(?:\.\w+)?|tgz|zip|whl)(?:\?.*)?$")


@dataclass(frozen=True)
class Location:
    url: str
    revision: str
    subdirectory: PurePosixPath


def parse(text: str) -> Location | None:
    """The repository that `text` names, or None if it names something else."""
    match = _URL.fullmatch(text)
    if not match:
        return None
    url = match["url"]
    if not match["plus"] and (_ARCHIVE.search(url) or (url.startswith("file:") and not url.endswith(".git"))):
        return None
    revision = unquote(match["revision"] or "")
    subdirectory = PurePosixPath(parse_qs(match["fragment"] or "").get("subdirectory", [""])[0])
    if revision.startswith("-") or subdirectory.is_absolute() or ".." in subdirectory.parts:
        raise refusal(
            f"{without_password(text)} names no revision and folder of the repository",
            "write it as git+URL@REVISION#subdirectory=FOLDER",
        )
    return Location(url, revision, subdirectory)


def without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/@\s]+@", r"\1****@", text)


def check_out(location: Location, folder: Path) -> None:
    """Bring `folder` to the revision, with its submodules. Tags come too, because versions are derived from them."""
    if not shutil.which("git"):
        raise refusal(f"git is not installed, and {without_password(location.url)} needs it", "install git")
    say(f"fetching {without_password(location.url)}")
    if not (folder / ".git").is_dir():
        shutil.rmtree(folder, ignore_errors=True)
        _git(location, folder.parent, "clone", "--filter=blob:none", "--no-checkout", "--", location.url, folder.name)
    # A server knows no commit by a shortened name, so those are looked up among its branches and tags.
    shortened = re.fullmatch(r"[0-9a-f]{4,39}", location.revision)
    _git(
        location, folder, "fetch", "--force", "--tags", "origin", *([] if shortened else [location.revision or "HEAD"])
    )
    commit = location.revision if shortened else "FETCH_HEAD"
    _git(location, folder, "checkout", "--force", "--detach", commit)
    _git(location, folder, "submodule", "update", "--init", "--recursive", "--force")


def _git(location: Location, folder: Path, *arguments: str) -> None:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        name = location.url + (f"@{location.revision}" if location.revision else "")
        raise refusal(
            without_password(f"`git {arguments[0]}` failed for {name}"),
            "check the URL and the revision; or clone it yourself, and give the folder",
            without_password("\n".join(done.stderr.strip().splitlines()[-4:])),
        )
