"""Reads the preprocessor directives of C, C++, CUDA and HIP files, without a compiler."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Literals are matched too, because what looks like a comment inside one is none. Only plain ones are kept.
_COMMENT_OR_LITERAL = re.compile(
    r"//[^\n]*"
    r"|/\*.*?(?:\*/|\Z)"
    r'|"(?:(?<=\WR")|(?<=\W[uUL]R")|(?<=\Wu8R"))(?P<mark>[^\s()\\]*)\(.*?\)(?P=mark)"'
    r'|"(?P<string>[^"\\\n]*(?:\\[^\n][^"\\\n]*)*")'
    r"""|'\\?"'""",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"\n[ \t\f]*#[ \t]*(\w+)(.*)")
_HEADER = re.compile(r'"([^"\0]+)"|<([^>\0]+)>')
_HAS_INCLUDE = re.compile(rf"__has_include(?:_next)?\s*\(\s*(?:{_HEADER.pattern})")


class Header(NamedTuple):
    name: str
    quoted: bool  # and so looked for beside the including file first


class Directive(NamedTuple):
    name: str  # such as "ifdef"; empty for a line of code
    rest: str

    @property
    def included(self) -> Header | None:
        """The header that an `#include` names. None for `#include MACRO`, and for any other directive."""
        match = _HEADER.match(self.rest) if self.name in ("include", "include_next") else None
        return Header(match[1] or match[2], bool(match[1])) if match else None

    @property
    def tested(self) -> list[Header]:
        """The headers that it asks about with `__has_include`."""
        return [Header(quoted or angled, bool(quoted)) for quoted, angled in _HAS_INCLUDE.findall(self.rest)]


def decode(content: bytes) -> str:
    """A source in any encoding that a compiler takes. Names in it still match the files that they stand for."""
    return content.decode("utf-8-sig", "surrogateescape")


def read_source(path: Path | str) -> str:
    """A file that cannot be read is empty here, and is left for the compiler to report."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path for each of thousands of headers is slow)
            return decode(file.read())
    except OSError:
        return ""


def directives(text: str) -> list[Directive]:
    return [Directive(name, rest.strip()) for name, rest in _DIRECTIVE.findall(_code(text))]


def lines(text: str) -> Iterator[Directive]:
    """The directives, with the lines of code between them."""
    for line in filter(None, map(str.strip, _code(text).split("\n"))):
        match = _DIRECTIVE.match(f"\n{line}")
        yield Directive(match[1], match[2].strip()) if match else Directive("", line)


def _code(text: str) -> str:
    """The text with continued lines joined, no comments, and a line feed before every line."""
    joined = "\n" + text.replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", "")
    return _COMMENT_OR_LITERAL.sub(lambda match: match[0] if match["string"] else " ", joined)
