"""Rewrites the text of one file. Comments and strings are left alone, and every line stays where it was."""

from __future__ import annotations

import re
from collections.abc import Collection

from rocmbuild.translate import bridges, gaps
from rocmbuild.translate.dictionary import Dictionary

_NOT_CODE = re.compile(
    r"""(?P<lead>\#[ \t]*include[ \t]*|__has_include[ \t]*\([ \t]*)(?P<header>"[^"\n]+"|<[^>\n]+>)
      | //(?:\\\r?\n|[^\n])*
      | /\*.*?\*/
      | R"(?P<mark>[^\s()\\]{0,16})\(.*?\)(?P=mark)"
      | "(?:\\\r?.|[^"\\\n])*"
      | '(?<![0-9a-fA-F]')(?:\\.[^'\n]{0,8}|[^'\\\n]{1,4})'   # not the digit separator of 1'000
    """,
    re.VERBOSE | re.DOTALL,
)
_HOLE = "\uf8ff"  # stands for what was cut out; Latin-1 text cannot hold it
_WORD = re.compile(r"\w+", re.ASCII)
# A project's own `#define cudaFoo hipBar`. Renamed, it would redefine one of HIP's macros as itself.
_OWN_PORT = r"(?P<own>\#[ \t]*define[ \t]+\w+(?=\W[^\n]*\b_*(?:hip|HIP)))"
# Editors break `<<<` and `>>>` apart. nvcc accepts that and clang does not.
_SPACED_LAUNCH = re.compile(r"<<([ \t]+)<(?!<)([^;]*?)>([ \t]*)>([ \t]*)>(?=\s*\()")
# A library that tells the two compilers apart by itself, and would take HIP for CUDA if `__CUDACC__` were renamed.
_DETECTS_HIP = re.compile(
    r"(?m)^[ \t]*\#[ \t]*(?:elif(?!.*__CUDACC__).*\b__HIP(?:CC)?__"
    r"|if(?!.*__CUDACC__).*\b__HIP(?:CC)?__.*\n(?:.*\n){0,3}[ \t]*\#[ \t]*define[ \t]+\w*HIP)"
)
_CUB = re.compile(r"(?<![\w.])(?<!\w::)cub(?=\s*::)|(?<=\bnamespace )cub\b(?!\s*=)")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text))


def rewrite(text: str, dictionary: Dictionary, local_includes: Collection[str]) -> tuple[str, set[str]]:
    """The text in HIP, and its traits. `dictionary` must have learnt the text's words."""
    cut: list[re.Match[str]] = []

    def cut_out(match: re.Match[str]) -> str:
        cut.append(match)
        return _HOLE

    def put_back(match: re.Match[str]) -> str:
        header = match["header"]
        if not header or header[1:-1] in local_includes:
            return match[0]
        return match["lead"] + header[0] + dictionary.header(header[1:-1], renames) + header[-1]

    code = _NOT_CODE.sub(cut_out, text)
    words = words_of(code)
    renames = dictionary.renames(words)
    if "__CUDACC__" in renames and _DETECTS_HIP.search(code):
        del renames["__CUDACC__"]
    code = _rename(code, renames)
    code = _SPACED_LAUNCH.sub(r"<<<\1\2>>>\3\4", code)
    if "cub" in code:
        code = _CUB.sub("hipcub", code)
    code, traits = bridges.apply(code, dictionary.releases)
    traits |= gaps.traits(code, {renames.get(word, word) for word in words}, dictionary.releases)
    rest = map(put_back, cut)
    return re.sub(_HOLE, lambda _: next(rest), code), traits


def _rename(code: str, renames: dict[str, str]) -> str:
    if not renames:
        return code
    names = "|".join(map(re.escape, sorted(renames, key=len, reverse=True)))
    pattern = re.compile(rf"{_OWN_PORT}|(?<!\w)(?:{names})(?!\w)", re.ASCII)
    return pattern.sub(lambda match: match["own"] or renames[match[0]], code)
