"""Examine a machine without a project, for `rocmbuild doctor`."""

from rocmbuild.doctor.checks import Report, examine
from rocmbuild.doctor.output import as_json, as_text

__all__ = ["Report", "as_json", "as_text", "examine"]
