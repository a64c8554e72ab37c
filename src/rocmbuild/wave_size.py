"""Warns of the uses of the wave size that go wrong in host code, with no compile error, when the targets differ."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rocmbuild.directives import read_source
from rocmbuild.errors import Findings
from rocmbuild.project.includes import follow, search_path

if TYPE_CHECKING:
    from rocmbuild.plan import Plan

_MACRO = r"\b(?:ROCMBUILD|ROCM)_WARP_SIZE\b"
_COMMENT_OR_TEXT = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_PIECE = re.compile(r"#(?:\\\n|[^\n])*|[^#;{}]*[;{}]?")  # a directive, or code up to the end of a statement or block
_CONSTANT = re.compile(rf"\b(?:constexpr|const)\b[^=()]*=[^;]*?({_MACRO})")
_DEFINED = re.compile(rf"defined\s*\(?\s*{_MACRO}")
_SHOWN = 5


def check(plan: Plan, findings: Findings) -> None:
    stage = plan.workspace.stage
    mixed = [each.extension for each in plan.extensions if each.targets and each.shared_warp_size is None]
    files = follow(
        (source for extension in mixed for source in extension.sources),
        (folder for extension in mixed for folder in search_path(extension, stage)),
    ).files
    places = [
        f"{str(file).removeprefix(f'{stage}/')}:{line}: {what}"
        for file in files
        for line, what in doubtful_uses(read_source(file))
    ]
    if places:
        more = [f"and {len(places) - _SHOWN} more"] * (len(places) > _SHOWN)
        findings.warn(
            "\n".join(
                ["the targets differ in wave size, so host code may disagree with a kernel:", *places[:_SHOWN], *more]
            ),
            "if host code depends on it, ask the device with hipDeviceGetAttribute, or build the two widths apart.\n"
            "If only kernels do, move it into them, or under `#ifdef __HIP_DEVICE_COMPILE__`",
        )


def doubtful_uses(text: str) -> Iterator[tuple[int, str]]:
    """Each line that the host pass reads with a made-up wave size, and what it makes of it."""
    if not re.search(_MACRO, text):
        return
    text = _COMMENT_OR_TEXT.sub(lambda match: " " + "\n" * match[0].count("\n"), text)
    blocks: list[str] = []  # what stands before each open brace
    conditions: list[str] = []  # of each open #if, the branch that is being read
    for piece in _PIECE.finditer(text):
        code, line = piece[0], 0
        if directive := re.match(r"#\s*(\w+)(.*)", code, re.DOTALL):
            _track(directive[1], directive[2], conditions)
            if directive[1] in ("if", "elif") and re.search(_MACRO, _DEFINED.sub("", code)):
                line, what = text.count("\n", 0, piece.start()) + 1, "in host code, this #if takes the wave size for 0"
        elif code.endswith("{"):
            blocks.append(code)
        elif code.endswith("}"):
            del blocks[-1:]
        elif (constant := _CONSTANT.search(code)) and not any(map(_is_function, blocks)):
            line = text.count("\n", 0, piece.start() + constant.start(1)) + 1
            what = "in host code, this constant takes the wave size for 64"
        if line and not any(map(_is_device_function, blocks)) and not any(map(_is_device_pass, conditions)):
            yield line, what


def _track(directive: str, rest: str, conditions: list[str]) -> None:
    if directive in ("elif", "else", "endif"):
        del conditions[-1:]
    if directive in ("if", "ifdef", "ifndef", "elif", "else"):
        conditions.append("" if directive == "ifndef" else rest)


def _is_device_pass(condition: str) -> bool:
    """Host code has no macro for the wave size here, so a test for one does as well as a test for the pass."""
    tests = re.sub(r"defined|[()]", "", condition).split("&&")
    return any(re.fullmatch(rf"__HIP_DEVICE_COMPILE__|__CUDA_ARCH__|{_MACRO}", test.strip()) for test in tests)


def _is_function(head: str) -> bool:
    return "(" in head and not re.search(r"\b(struct|namespace)\b", head)


def _is_device_function(head: str) -> bool:
    return "__global__" in head or ("__device__" in head and "__host__" not in head)
