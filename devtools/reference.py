"""Writes the pages that are generated from the code: `./dev run python -m devtools.reference`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rocmbuild.compile.known_errors import known_errors
from rocmbuild.project.table import KEYS, Key
from rocmbuild.settings import DECLARATIONS

DOCS = Path(__file__).parents[1] / "docs"
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer"}


def pages() -> dict[Path, str]:
    """Each generated file as it should be. In a Markdown page, only what lies between the marks is generated."""
    tables = {
        "settings.md": {"settings": _settings(), "extension keys": _keys()},
        "errors.md": {"compiler errors": _errors()},
    }
    generated = {DOCS / "schema.json": json.dumps(_schema(), indent=2) + "\n"}
    for name, parts in tables.items():
        text = (DOCS / name).read_text()
        for label, table in parts.items():
            before, mark, rest = text.partition(f"<!-- generated: {label} -->\n")
            text = before + mark + table + rest[rest.index("<!-- end -->") :]
        generated[DOCS / name] = text
    return generated


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _settings() -> str:
    rows = (
        (f"`{key}`", f"`{item.kind.metavar}`", item.meaning, ", ".join(f"`{name}`" for name in item.ecosystem))
        for key, item in DECLARATIONS.items()
    )
    return _table(("Setting", "Value", "Meaning", "Also read from"), rows)


def _keys() -> str:
    def default(key: Key) -> str:
        return "required" if key.required else "" if key.default is None else f"`{json.dumps(key.default)}`"

    return _table(
        ("Key", "Default", "Meaning"), ((f"`{name}`", default(key), key.meaning) for name, key in KEYS.items())
    )


def _errors() -> str:
    words = {"target": "the target", "torch": "X.Y", "hip": "X.Y", "name": "NAME", "used": "N", "limit": "M"}
    return _table(("Error", "Fix"), ((known["title"], known["fix"].format(**words)) for known in known_errors()))


def _key_schema(key: Key) -> dict[str, Any]:
    if key.type is list:
        return {"description": key.meaning, "type": ["array", "string"], "items": {"type": "string"}}
    return {"description": key.meaning, "type": _JSON_TYPES[key.type], **({"enum": key.choices} if key.choices else {})}


def _schema() -> dict[str, Any]:
    extension = {
        "type": "object",
        "required": [name for name, key in KEYS.items() if key.required],
        "additionalProperties": False,
        "properties": {name: _key_schema(key) for name, key in KEYS.items()},
    }
    settings = {key: {"description": item.meaning, **item.kind.schema} for key, item in DECLARATIONS.items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "[tool.rocmbuild]",
        "type": "object",
        "additionalProperties": False,
        "properties": {**settings, "extension": {"type": "array", "items": extension}},
    }


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content)
