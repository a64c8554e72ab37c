"""A Plan as people and programs read it."""

from __future__ import annotations

from typing import Any

from rocmbuild.errors import say, say_warnings
from rocmbuild.machine import dotted
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.targets import Target

_SOURCES_SHOWN = 20


def announce(plan: Plan) -> None:
    """Say what is about to be built, and each choice that was made for the user."""
    for line in (*_headline(plan), *plan.notes):
        say(line)
    say_warnings(plan.warnings)


def as_text(plan: Plan) -> str:
    lines = _headline(plan)
    for planned in plan.extensions:
        sources = _sources(plan, planned)
        targets = f" for {', '.join(target.id for target in planned.targets)}" if planned.targets else ""
        lines.append(f"\n{planned.wheel_path}{targets}, from:")
        lines += [f"  {source}" for source in sources[:_SOURCES_SHOWN]]
        if len(sources) > _SOURCES_SHOWN:
            lines.append(f"  and {len(sources) - _SOURCES_SHOWN} more (--json lists them all)")
    lines.append(f"\nbuild folder: {plan.workspace.dir}")
    lines += [f"note: {note}" for note in plan.notes]
    return "\n".join([*lines, *(warning.render("warning") for warning in plan.warnings)])


def as_json(plan: Plan) -> dict[str, Any]:
    warnings = [f"{warning.what}; fix: {warning.fix}" if warning.fix else warning.what for warning in plan.warnings]
    return {
        "name": plan.project.name,
        "version": plan.project.version,
        "platform": plan.platform,
        "targets": [{"id": target.id, "warp_size": target.warp_size} for target in plan.targets],
        "extensions": [
            {
                "name": planned.extension.name,
                "path": str(planned.wheel_path),
                "sources": _sources(plan, planned),
                "targets": [target.id for target in planned.targets],
            }
            for planned in plan.extensions
        ],
        "jobs": plan.jobs,
        "build_dir": str(plan.workspace.dir),
        "notes": [*plan.notes, *(f"warning: {warning}" for warning in warnings)],
    }


def _headline(plan: Plan) -> list[str]:
    machine, tools = plan.machine, []
    if plan.platform == "rocm" and machine.rocm:
        tools.append(f"HIP {dotted(machine.rocm.hip_version)} in {machine.rocm.root}")
    if plan.platform == "cuda" and machine.cuda:
        tools.append(f"CUDA {dotted(machine.cuda.version)} in {machine.cuda.root}")
    if machine.torch and any(planned.extension.torch for planned in plan.extensions):
        tools.append(f"torch {machine.torch.version} of {machine.python.executable} ({machine.python.rule})")
    targets = f" for {', '.join(map(_with_lanes, plan.targets))}" if plan.targets else ""
    return [f"{plan.project.name} {plan.project.version}{targets}", *([f"using {'; '.join(tools)}"] if tools else [])]


def _with_lanes(target: Target) -> str:
    return f"{target.id} ({target.warp_size} lanes)"


def _sources(plan: Plan, planned: PlannedExtension) -> list[str]:
    inside = f"{plan.workspace.stage}/"
    return [str(source).removeprefix(inside) for source in planned.extension.sources]
