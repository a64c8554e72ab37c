"""Find what source files are certain to include, without a compiler. What is in doubt is left out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rocmbuild.probes.system import read

Truth = bool | None  # None: it cannot be told

_COMMENT = re.compile(r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|("(?:\\.|[^"\\\n])*")""", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*)", re.MULTILINE)


def certain_includes(text: str, macros: Mapping[str, bool]) -> Iterator[str]:
    """The headers that are included whatever the macros that `macros` does not mention may be."""
    directives = _DIRECTIVE.findall(_COMMENT.sub(lambda match: match[2] or " ", text.replace("\\\n", "")))
    branches: list[list[Truth]] = []  # for each open #if, its conditions so far
    for index, (name, rest) in enumerate(directives):
        rest = rest.strip()
        if name in ("if", "ifdef", "ifndef"):
            following = directives[index + 1 : index + 2]
            is_guard = name == "ifndef" and any(d == "define" and r.split()[:1] == [rest] for d, r in following)
            condition = {"if": rest, "ifdef": f"defined {rest}", "ifndef": f"!defined {rest}"}[name]
            branches.append([True if is_guard and index < 2 else _evaluate(condition, macros)])
        elif name.startswith("el") and branches:
            branches[-1].append(True if name == "else" else _evaluate(rest, macros) if name == "elif" else None)
        elif name == "endif" and branches:
            branches.pop()
        elif name == "include" and all(last and all(c is False for c in earlier) for *earlier, last in branches):
            yield from re.findall(r'^[<"]([^>"]+)', rest)


def _evaluate(condition: str, macros: Mapping[str, bool]) -> Truth:
    """Understands `!`, `&&` and `||` over macros, as long as there are no brackets to group them."""
    condition = re.sub(r"defined\s*(?:\(\s*(\w+)\s*\)|(\w+))", lambda match: match[1] or match[2], condition)
    if "(" in condition:
        return None
    known = {"0": False, "1": True, **macros}

    def atom(text: str) -> Truth:
        value = known.get(text.strip(" \t!"))
        return None if value is None else value != (text.count("!") % 2 == 1)

    def combine(values: list[Truth], decisive: bool) -> Truth:
        return decisive if decisive in values else None if None in values else not decisive

    return combine([combine([atom(text) for text in term.split("&&")], False) for term in condition.split("||")], True)


def unresolved(
    sources: Iterable[Path],
    folders: Sequence[Path],
    macros: Mapping[str, bool],
    spellings: Callable[[str], Sequence[str]],
) -> dict[str, Path]:
    """Follow includes through `folders`. Gives each header that is not there, with the first file that wants it.

    `spellings` gives the names to look for a header under, or none to pass over it.
    """
    queue = [str(source) for source in sources]
    seen, missing = set(queue), dict[str, Path]()
    for file in queue:
        for header in certain_includes(read(Path(file), 1 << 24), macros):
            names = spellings(header)
            # Strings, because torch's headers make this thousands of look-ups.
            paths = (f"{folder}/{name}" for folder in (file.rpartition("/")[0], *folders) for name in names)
            found = next(map(os.path.normpath, filter(os.path.isfile, paths)), None)
            if not found and names:
                missing.setdefault(header, Path(file))
            elif found and found not in seen:
                seen.add(found)
                queue.append(found)
    return missing
