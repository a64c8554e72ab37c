"""The generated pages agree with the code, and the manual's links lead somewhere."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

from devtools.reference import DOCS, pages
from rocmbuild.files import read_toml

ROOT = Path(__file__).parents[2]


def test_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert not stale, "run: ./dev run python -m devtools.reference"


def test_the_schema_takes_our_projects_and_refuses_a_wrong_key():
    schema = json.loads((DOCS / "schema.json").read_text())
    for path in (ROOT / "csrc/pyproject.toml", *ROOT.glob("examples/*/pyproject.toml")):
        jsonschema.validate(read_toml(path).get("tool", {}).get("rocmbuild", {}), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"extension": [{"name": "a", "sources": ["a.hip"], "flags": []}]}, schema)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"`[^`]*`", "", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
