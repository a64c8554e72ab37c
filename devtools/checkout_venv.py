"""Give each checkout a venv of its own that costs nothing: its packages are the shared venv's, its src/ is its own."""

import os
import shlex
from pathlib import Path

# The shared site-packages cannot name a checkout, so it asks the venv that it is seen through.
_HOOK = "import os, site, sys; site.addsitedir(os.path.join(sys.prefix, 'checkout'))\n"


def create(venv: Path, shared: Path, checkout: Path) -> None:
    """Make or refresh `venv`. Files are replaced one by one, as commands may be running in it."""
    for site_packages in shared.glob("lib/python3*/site-packages"):
        _write(site_packages / "checkout.pth", _HOOK.encode())
    _write(venv / "pyvenv.cfg", (shared / "pyvenv.cfg").read_bytes())
    _write(venv / "checkout/rocmbuild.pth", os.fsencode(checkout / "src") + b"\n")
    for name in ("lib", "lib64"):
        _link(venv / name, shared / name)
    python = venv / "bin/python"
    _write(
        venv / "bin/rocmbuild", _launcher(python, b"import runpy\nrunpy.run_module('rocmbuild', run_name='__main__')\n")
    )
    for program in (shared / "bin").iterdir():
        if program.is_symlink():
            _link(venv / "bin" / program.name, program.readlink())
        elif (body := _script_body(program, shared)) is not None:
            _write(venv / "bin" / program.name, _launcher(python, body))
        elif os.access(program, os.X_OK):
            _link(venv / "bin" / program.name, program)


def _script_body(program: Path, shared: Path) -> bytes | None:
    """What follows the header, if this is a script that starts the shared venv's Python."""
    if not program.is_file():
        return None
    with program.open("rb") as file:
        if file.read(2) != b"#!":
            return None
        lines = file.readlines()
    length = 3 if lines[0] == b"/bin/sh\n" else 1  # pip starts Python through sh when its path is long or has a space
    starts_python = os.fsencode(shared / "bin/python") in b"".join(lines[:length])
    return b"".join(lines[length:]) if starts_python else None


def _launcher(python: Path, body: bytes) -> bytes:
    path = str(python)
    if shlex.quote(path) == path and len(path) < 120:
        return os.fsencode(f"#!{path}\n") + body
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(path)} \"$0\" \"$@\"\n' '''\n") + body


def _write(path: Path, contents: bytes) -> None:
    partial = _partial(path)
    partial.write_bytes(contents)
    partial.chmod(0o755 if contents.startswith(b"#!") else 0o644)
    partial.replace(path)


def _link(path: Path, target: Path) -> None:
    partial = _partial(path)
    partial.symlink_to(target)
    partial.replace(path)


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    return partial
