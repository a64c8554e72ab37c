"""Prove, before the first real compile, that the toolchain can build what the Plan asks for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rocmbuild.errors import Findings
from rocmbuild.preflight.headers import check_headers
from rocmbuild.preflight.trials import run_trials

if TYPE_CHECKING:
    from rocmbuild.plan import Plan


def check(plan: Plan, findings: Findings) -> None:
    """Look for the headers, then compile and link tiny stand-ins. What has passed once is not tried again.

    It is safe to call with problems already found: the headers still join their list, and nothing is compiled.
    """
    stopped = bool(findings.problems)
    check_headers(plan, findings)
    if not stopped:
        run_trials(plan, findings)
