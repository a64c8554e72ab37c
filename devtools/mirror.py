"""Choose the Debian mirror that the private root comes from."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from devtools.console import DevError, output, say

_SUITES = "bullseye|bookworm|trixie|forky|duke|sid|oldstable|stable|testing|unstable"


def find(cache: Path) -> str:
    if chosen := os.environ.get("ROCMBUILD_DEV_MIRROR"):
        return chosen
    sources = output(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"])
    if own := debian_mirror_in(sources):
        return own
    remembered = cache / "debian-mirror"
    if not (remembered.exists() and remembered.stat().st_size):
        remembered.write_text(default_of_debootstrap(), encoding="utf-8")
    return remembered.read_text(encoding="utf-8")


def debian_mirror_in(sources: str) -> str | None:
    """The host's own Debian mirror. Vendors' repositories are often called /debian too, so the suite must fit."""
    found = re.findall(rf"^(https?://\S+/debian)/ (?:{_SUITES})-updates$", sources, re.M)
    found += re.findall(r"^(https?://\S+/debian)/ (?:sid|unstable)$", sources, re.M)
    found += re.findall(rf"^(https?://[^/]+\.debian\.org/debian)/ (?:{_SUITES})$", sources, re.M)
    return str(found[0]) if found else None


def default_of_debootstrap() -> str:
    """Ubuntu lists no Debian mirror, but its debootstrap package knows one. It is read, and not installed."""
    say("reading your distribution's package lists (about 30 MB), to find a Debian mirror")
    with tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        options = (f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "APT::Sandbox::User=root")
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
        # One vendor's broken repository fails the update, and does not matter here.
        for command in ([*apt, "update"], [*apt, "download", "debootstrap"]):
            subprocess.run(command, cwd=scratch, check=False)
        for package in Path(scratch).glob("debootstrap*.deb"):
            contents = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
            if found := re.search(rb'^DEF_MIRROR="(https?://[^"]+/debian)"', contents, re.M):
                return found[1].decode()
    raise DevError("found no Debian mirror to download from", "set ROCMBUILD_DEV_MIRROR to the address of one")
