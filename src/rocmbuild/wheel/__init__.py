"""Wheels: assembling, auditing and labelling them, and judging those that are installed."""

from rocmbuild.wheel.assembly import assemble, assemble_editable, check, finish_foreign, finish_sdist

__all__ = ["assemble", "assemble_editable", "check", "finish_foreign", "finish_sdist"]
