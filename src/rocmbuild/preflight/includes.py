"""Find what source files are certain to include, without a compiler. What is in doubt is left out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rocmbuild.directives import directives, read_source

Truth = bool | None  # None: it cannot be told


def certain_includes(text: str, macros: Mapping[str, bool]) -> Iterator[str]:
    """The headers that are included whatever the macros that `macros` does not mention may be."""
    found = directives(text)
    branches: list[list[Truth]] = []  # for each open #if, its conditions so far
    for index, directive in enumerate(found):
        name, rest = directive
        if name in ("if", "ifdef", "ifndef"):
            following = found[index + 1 : index + 2]
            is_guard = name == "ifndef" and any(d == "define" and r.split()[:1] == [rest] for d, r in following)
            condition = {"if": rest, "ifdef": f"defined {rest}", "ifndef": f"!defined {rest}"}[name]
            branches.append([True if is_guard and index < 2 else _evaluate(condition, macros)])
        elif name.startswith("el") and branches:
            branches[-1].append(True if name == "else" else _evaluate(rest, macros) if name == "elif" else None)
        elif name == "endif" and branches:
            branches.pop()
        elif (header := directive.included) and all(map(_is_taken, branches)):
            yield header.name


def _is_taken(conditions: list[Truth]) -> bool:
    *earlier, last = conditions
    return last is True and all(condition is False for condition in earlier)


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
        for header in certain_includes(read_source(file), macros):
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
