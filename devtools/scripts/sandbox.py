"""Run a command in a private root: sandbox.py ROOT [SHARED...] -- COMMAND...

The root supplies the system folders. All else (homes, /tmp, /dev, the network and its settings) stays the host's, at
the same paths, as does each SHARED path. So this swaps the toolchain, and is no security boundary.
With no COMMAND, only check that the machine allows it.
"""

# No pathlib: every command would pay for importing it.
# ruff: noqa: PTH103, PTH109, PTH110, PTH112, PTH120, PTH123, PTH208

import contextlib
import ctypes
import errno
import os
import signal
import sys

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_MOVE, MS_REC, MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE = 0x1000, 0x2000, 0x4000, 0x20000, 0x40000, 0x80000

SYSTEM_FOLDERS = {"bin", "boot", "etc", "lib", "lib32", "lib64", "libx32", "lost+found", "opt", "sbin", "usr", "var"}
HOST_SETTINGS = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/group", "/etc/localtime", "/etc/gitconfig"),
    *("/etc/pip.conf", "/etc/xdg/pip", "/etc/uv", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d"),
)
HOST_CERTIFICATES = ("/etc/ssl/certs", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates")

libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, flags: int) -> None:
    if libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def unshare_mounts() -> None:
    """Get a mount table of our own: directly as root, otherwise in a user namespace that keeps our ids."""
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNS):
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNS):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    mount("none", "/", MS_REC | MS_SLAVE)


def host_paths(shared: list[str]) -> list[str]:
    """What to show of the host. Its ROCm stays hidden, so that no part of it gets mixed with the root's."""
    paths = [f"/{name}" for name in os.listdir("/") if name not in SYSTEM_FOLDERS and os.path.isdir(f"/{name}")]
    if os.path.isdir("/opt"):
        paths += [f"/opt/{name}" for name in os.listdir("/opt") if not name.startswith(("rocm", "amdgpu"))]
    paths += ["/var/tmp", *HOST_SETTINGS]
    if os.path.exists("/etc/ssl/certs/ca-certificates.crt"):  # a minimal system has none, and gets the root's
        paths += HOST_CERTIFICATES
    for path in sorted(shared):
        is_system = path.strip("/") in ("", *SYSTEM_FOLDERS) or path.startswith(
            ("/usr/bin", "/usr/lib", "/usr/include")
        )
        if not is_system and not any(f"{path}/".startswith(f"{other}/") for other in paths):
            paths.append(path)
    return [path for path in paths if os.path.exists(path)]


def bind(path: str, root: str) -> None:
    target = root + path
    os.makedirs(target if os.path.isdir(path) else os.path.dirname(target), exist_ok=True)
    if not os.path.lexists(target):
        open(target, "a").close()
    mount(path, target, MS_BIND | MS_REC)


def enter(root: str, shared: list[str]) -> None:
    folder = os.getcwd()
    mount(root, root, MS_BIND)
    # Or the cache folder would show these mounts inside, and deleting it there would delete the host's files.
    mount("none", root, MS_UNBINDABLE)
    for path in host_paths([*shared, folder]):
        try:
            bind(path, root)
        except OSError as error:  # such as a dead network mount, which the command is unlikely to miss
            print(f"dev: warning: {path} is not visible in the private root: {error.strerror}", file=sys.stderr)
    mount("none", root, MS_PRIVATE)
    os.chdir(root)
    with contextlib.suppress(OSError):  # only so that namespaces can nest, which a bare chroot forbids
        mount(".", "/", MS_MOVE)
    os.chroot(".")
    os.chdir(folder)


def refusal(error: OSError) -> str:
    if error.errno == errno.ENOSPC:  # how the kernel says that a limit on namespaces is reached, or is 0
        fix = "sudo sysctl user.max_user_namespaces=10000 user.max_mnt_namespaces=10000"
    elif os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        fix = "start the container with --cap-add SYS_ADMIN --security-opt apparmor=unconfined"
    elif os.path.exists("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"):
        fix = "run ./dev as root, or: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    elif os.path.exists("/proc/sys/kernel/unprivileged_userns_clone"):
        fix = "run ./dev as root, or: sudo sysctl kernel.unprivileged_userns_clone=1"
    else:
        fix = "run ./dev as root, outside any chroot"
    return (
        "dev: error: the private toolchain needs a mount namespace, and this machine refuses one "
        f"({errno.errorcode.get(error.errno or 0)})\n"
        f"fix: {fix}\n"
        "     or install ROCm's HIP SDK, and use `./dev --toolchain system`"
    )


def main() -> None:
    split = sys.argv.index("--")
    (root, *shared), command = sys.argv[1:split], sys.argv[split + 1 :]
    search_path = os.get_exec_path()  # imports a module, which cannot be done once /usr has changed
    try:
        unshare_mounts()
    except OSError as error:
        sys.exit(refusal(error))
    if not command:
        return
    try:
        enter(root, shared)
    except OSError as error:
        sys.exit(f"dev: error: cannot enter {root}: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"dev: error: cannot run {command[0]} from {':'.join(search_path)}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
