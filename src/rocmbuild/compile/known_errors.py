"""Says why a compile or link failed and what to do, where the cause is one in `known_errors.toml`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from rocmbuild.files import read_toml
from rocmbuild.machine import dotted
from rocmbuild.plan import Plan


def known_errors() -> list[dict[str, Any]]:
    return list(read_toml(Path(__file__).with_suffix(".toml"))["error"])


def explain(message: str, target: str, plan: Plan) -> tuple[str, str]:
    """The cause and the fix for an error with its notes and source lines; empty if it is not a known one."""
    machine = plan.machine
    facts = {
        "target": target or "this target",
        "torch": machine.torch.version if machine.torch else "(none found)",
        "hip": dotted(machine.rocm.hip_version[:2]) if machine.rocm else "(none found)",
    }
    for known in known_errors():
        applies = known.get("platform") in (None, plan.platform)
        if applies and (match := re.search(known["pattern"], message.replace("\u2018", "'").replace("\u2019", "'"))):
            values = facts | {name: text for name, text in match.groupdict().items() if text}
            return known["cause"].format(**values), known["fix"].format(**values)
    return "", ""
