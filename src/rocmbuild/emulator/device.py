"""The emulated GPU, and which of a bundle's code objects it runs."""

from __future__ import annotations

from collections.abc import Sequence

from rocmbuild.errors import refusal
from rocmbuild.targets import GENERICS, PROCESSORS, Target, parse_targets

# The processors of a generic target share one instruction set.
EMULATED = (
    *("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"),
    *GENERICS["gfx10-3-generic"],
    *GENERICS["gfx11-generic"],
    *GENERICS["gfx12-generic"],
)
_USUAL_FEATURES = {"sramecc": "+", "xnack": "-"}


def emulated_device(text: str) -> Target:
    """The device that `--target` names. Like a real one, it has each of its features either on or off."""
    targets = parse_targets(text, "--target")
    if len(targets) != 1:
        named = ", ".join(target.id for target in targets) or "no GPU"
        raise refusal(f"--target {text!r} names {named}", "name one processor, such as gfx942, and run once for each")
    (target,) = targets
    if target.processor not in EMULATED:
        raise refusal(f"--target {text!r}: the emulator has no {target.processor}", f"use one of {', '.join(EMULATED)}")
    features = {name: _USUAL_FEATURES[name] for name in PROCESSORS[target.processor].features} | target.features
    return Target.of(":".join([target.processor, *(name + sign for name, sign in sorted(features.items()))]))


def generation(device: Target) -> int:
    """9 for gfx90a, 11 for gfx1100."""
    return int(device.processor[3:-2])


def choose_code(device: Target, available: Sequence[str]) -> int | None:
    """The real runtime's choice: the first code for the processor itself, or else the first for its generic target."""
    usable = [(target.is_generic, i) for i, target in enumerate(map(Target.of, available)) if target.runs_on(device)]
    return min(usable)[1] if usable else None
