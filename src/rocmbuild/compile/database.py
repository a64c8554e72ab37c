"""Writes `compile_commands.json`, for clangd and its like."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rocmbuild import flags
from rocmbuild.compile.layout import Layout
from rocmbuild.editor import cuda_spellings
from rocmbuild.files import replacing
from rocmbuild.plan import Plan, PlannedExtension


def write_database(plan: Plan, layout: Layout) -> Path:
    """One entry for each source, naming the user's own files, since those are what an editor opens."""
    path = plan.workspace.dir / "compile_commands.json"
    prelude = layout.absolute(layout.borrow(flags.PRELUDE))
    with replacing(path) as partial, partial.open("w") as file:
        entries = (entry for planned in plan.extensions for entry in _entries(plan, planned, prelude))
        file.write("[")
        file.writelines(f"{',' if index else ''}\n{json.dumps(entry)}" for index, entry in enumerate(entries))
        file.write("\n]\n")
    return path


def _entries(plan: Plan, planned: PlannedExtension, prelude: Path) -> Iterator[dict[str, object]]:
    stage, root, machine = str(plan.workspace.stage), str(plan.workspace.root), plan.machine
    extension = replace(
        planned.extension, sources=planned.extension.sources[:1], cuda_api=flags.uses_gpu(planned.extension)
    )
    spellings = cuda_spellings(planned.extension, plan.workspace) if plan.platform == "rocm" else []
    commands = {
        c: flags.host_compiler(machine, c=c)
        + flags.host_arguments(plan, extension, planned.shared_warp_size, c=c, prelude=prelude)
        + spellings
        for c in (False, True)
    }
    device: list[str] = []
    if planned.targets and plan.platform == "rocm" and machine.rocm:
        device = flags.clang(machine.rocm) + flags.hip_arguments(plan, extension, prelude)
        device += [*flags.offload_arguments(planned.targets[:1]), *spellings, "-include", "hip/hip_runtime.h"]
    elif planned.targets and machine.cuda:
        device = flags.nvcc(machine.cuda) + flags.nvcc_arguments(plan, extension, planned.targets[:1])
    device, cxx, c = (
        [word.replace(stage, root) for word in words] for words in (device, commands[False], commands[True])
    )
    for source in planned.extension.sources:
        file = str(source).replace(stage, root)
        command = device if extension.is_device_source(source) else c if source.suffix == ".c" else cxx
        yield {"directory": root, "file": file, "arguments": [*command, "-c", file]}
