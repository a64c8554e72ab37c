"""Directives are read as a compiler reads them, however the file was saved."""

import json
import subprocess
import sys
import tarfile

import pytest
from backend_helpers import pyproject

from rocmbuild.directives import decode, directives, lines


def included(content):
    return [each.included.name for each in directives(decode(content)) if each.included]


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf#include "a.h"',
        b'// caf\xe9\r\n#include "a.h"\r\n',
        b'// old Mac\r#include "a.h"\r',
        b"  #  include<a.h> // why\n",
        b'#include \\\r\n  "a.h"\n',
        b'/* note */ #include /* here too */ "a.h"\n',
        b'/*\n#include "no.h"\n*/\n// #include "no.h" \\\n#include "no.h"\n#include "a.h"\n',
        b'const char* glob = "src/*";\n#include "a.h"\n/* */\n',
        b'char quote = \'"\'; const char* glob = "/*";\n#include "a.h"\n/* */\n',
        b'auto kernel = R"x(\n#include "no.h"\n)" /* )x";\n#include "a.h"\n',
        b'puts(ERROR"(oops");\n#include "a.h"\nputs("f()");\n',
        b"#error it's 1'000\n#include_next <a.h>\n",
    ],
)
def test_one_include_however_it_is_written(content):
    assert included(content) == ["a.h"]


def test_headers_that_are_tested_for_or_computed():
    test, computed = directives('#if __has_include(<a.h>) || __has_include ("b.h")\n#include NAME(x)\n')
    assert test.tested == [("a.h", False), ("b.h", True)]
    assert (computed.name, computed.included) == ("include", None)


def test_code_between_directives():
    assert list(lines("#pragma once\n\n// c\nint x;\n# else\n")) == [("pragma", "once"), ("", "int x;"), ("else", "")]


def test_an_include_behind_a_byte_order_mark_counts(write_project, rocmbuild, tmp_path):
    source = '\ufeff#include "table.def"\n'
    files = {"pyproject.toml": pyproject("k.cpp"), "k.cpp": source, "table.def": "\ufeff#include <cuda_runtime.h>\n"}
    root = write_project(files)
    assert json.loads(rocmbuild("plan", root, "--json", "--platform=rocm").stdout)["platform"] == "rocm"
    hook = f"import rocmbuild.backend as backend; backend.build_sdist({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", hook], cwd=root, check=True)
    with tarfile.open(tmp_path / "demo-1.0.tar.gz") as sdist:
        assert "demo-1.0/table.def" in sdist.getnames()
