"""Reaching Debian as the host does, trusting only its key, and unpacking its packages."""

import hashlib
import subprocess

import pytest

from devtools import apt, archive_key, mirror, root
from devtools.console import DevError


@pytest.mark.parametrize(
    ("sources", "address"),
    [
        (
            "https://vendor.example/linux/debian/ bookworm\nhttp://near.example/debian-security/ bookworm-security\n"
            "http://near.example/debian/ bookworm\nhttp://near.example/debian/ bookworm-updates\n",
            "http://near.example/debian",
        ),
        ("https://near.example/pub/debian/ sid\n", "https://near.example/pub/debian"),
        ("http://near.example/ubuntu/ noble-updates\nhttps://vendor.example/debian/ stable\n", None),
        ("", None),
    ],
)
def test_the_hosts_debian_mirror_is_used_and_a_vendors_repository_is_not(sources, address):
    assert mirror.debian_mirror_in(sources) == address


def test_apts_network_settings_carry_over_and_its_hooks_do_not():
    kept = [
        'Acquire::http::Proxy "http://localhost:3142";',
        'Acquire::https::near.example::CaInfo "/etc/ssl/certs/own.pem";',
        'Acquire::Check-Valid-Until "false";',
    ]
    dropped = ['Acquire::http "";', 'APT::Update::Post-Invoke:: "rm -f *.deb";', 'Acquire::IndexTargets::deb::X "y";']
    assert apt.network_settings("\n".join([*dropped, *kept])) == kept


KEY = b"\x04" + bytes(range(255))
FINGERPRINT = hashlib.sha1(b"\x99\x01\x00" + KEY).hexdigest().upper()
LEGACY, MODERN = b"\x99\x01\x00" + KEY, b"\xc6\xc0\x40" + KEY
USER_ID, ANOTHER_KEY = b"\xb4\x04name", b"\x98\x03\x04ab"


@pytest.mark.parametrize("keyring", [LEGACY + USER_ID, MODERN + USER_ID, b"\xc6\xff\0\0\x01\0" + KEY])
def test_the_pinned_key_is_recognised_in_each_packet_format(keyring):
    assert archive_key.is_genuine(keyring, FINGERPRINT)


@pytest.mark.parametrize(
    "keyring", [b"", ANOTHER_KEY, LEGACY + ANOTHER_KEY, LEGACY + b"\x94\x01x", LEGACY[:-1], LEGACY + b"\xc2", b"<html>"]
)
def test_any_other_keyring_is_not(keyring):
    assert not archive_key.is_genuine(keyring, FINGERPRINT)


def make_package(folder, name, version, files):
    tree = folder / f"{name}-{version}"
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: a\n .\n b\n"
    for path, text in {"DEBIAN/control": control, **files}.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
    (tree / "DEBIAN").chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", "-Zgzip", tree, f"{tree}.deb"], check=True, capture_output=True)
    return folder / f"{name}-{version}.deb"


@pytest.fixture
def empty_root(tmp_path):
    apt.Apt(tmp_path / "a root").configure([])
    return tmp_path / "a root"


def test_unpacked_packages_are_merged_into_usr_and_known_to_dpkg(tmp_path, empty_root):
    one = make_package(tmp_path, "one", "1", {"bin/one": "old", "usr/share/doc/one/README": ""})
    root.unpack([one, make_package(tmp_path, "two", "1", {"usr/bin/two": ""})], empty_root)
    root.unpack([make_package(tmp_path, "one", "2", {"bin/one": "new"})], empty_root)
    assert (empty_root / "usr/bin/one").read_text() == "new"
    assert not (empty_root / "usr/share/doc/one").exists()
    query = ["dpkg-query", f"--admindir={empty_root}/var/lib/dpkg"]
    assert subprocess.check_output([*query, "--show"], text=True).split() == ["one", "2", "two", "1"]
    assert subprocess.check_output([*query, "--search", "/usr/bin/two"], text=True).startswith("two:")


def test_a_damaged_package_is_named_and_nothing_counts_as_installed(tmp_path, empty_root):
    good, bad = (make_package(tmp_path, name, "1", {f"usr/bin/{name}": name}) for name in ("good", "bad"))
    bad.write_bytes(bad.read_bytes()[:-40])
    with pytest.raises(DevError, match=r"bad-1\.deb"):
        root.unpack([good, bad], empty_root)
    assert (empty_root / "var/lib/dpkg/status").read_text() == ""
