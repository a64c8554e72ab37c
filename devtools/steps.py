"""Set-up as a list of steps, each done once: announced first, resumed after an interruption, safe to run twice."""

import fcntl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from devtools.console import DevError, say


@dataclass(frozen=True)
class Step:
    """`action` must cope with whatever an interrupted run of it left. It runs again when `inputs` change."""

    title: str
    stamp: Path
    inputs: str
    action: Callable[[], None]

    def is_done(self) -> bool:
        try:
            return self.stamp.read_text(encoding="utf-8") == self.inputs
        except FileNotFoundError:
            return False

    def do(self) -> None:
        self.stamp.unlink(missing_ok=True)
        self.action()
        self.stamp.parent.mkdir(parents=True, exist_ok=True)
        self.stamp.write_text(self.inputs, encoding="utf-8")


def complete(steps: Sequence[Step], cache: Path) -> None:
    """Do the steps that are not done. When all are, this takes no lock and prints nothing."""
    if all(step.is_done() for step in steps):
        return
    with locked(cache / "lock"):
        pending = [step for step in steps if not step.is_done()]
        if len(pending) > 1:
            say(f"setting up in {cache}; nothing is installed elsewhere:")
            for number, step in enumerate(pending, 1):
                say(f"  {number}. {step.title}")
        # Asked afresh each time, because redoing a step may wipe the later ones' work, and their stamps with it.
        for number, step in enumerate((step for step in steps if not step.is_done()), 1):
            _do_aloud(step, f"[{number}/{max(number, len(pending))}]")


def _do_aloud(step: Step, label: str) -> None:
    say(f"{label} {step.title}")
    start = time.monotonic()
    try:
        step.do()
    except DevError as error:
        raise DevError(f"{error}\nThe same command will resume the set-up from this step.") from None
    say(f"{label} done in {time.monotonic() - start:.0f} s")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    # Private, because the folder holds a copy of apt's proxy settings, which may include a password.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another ./dev to finish setting up")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
