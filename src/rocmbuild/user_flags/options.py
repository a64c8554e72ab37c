"""Split a list of flags into options, each with its value, however it was written."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rocmbuild.errors import Findings


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# nvcc's options that take a value, short name and long. The value follows a space or `=`.
_NVCC_PAIRS = """
    -Xcompiler --compiler-options  -Xlinker --linker-options  -Xptxas --ptxas-options  -Xnvlink --nvlink-options
    -Xarchive --archive-options  -gencode --generate-code  -arch --gpu-architecture  -code --gpu-code
    -rdc --relocatable-device-code  -t --threads  -ccbin --compiler-bindir  -arbin --archiver-binary
    -MF --dependency-output  -MT --dependency-target-name  -include --pre-include  -isystem --system-include
    -I --include-path  -D --define-macro  -U --undefine-macro  -l --library  -L --library-path  -O --optimize
    -o --output-file  -odir --output-directory  -ldir --libdevice-directory  -target-dir --target-directory
    -opt-info --optimization-info  -Ofc --Ofast-compile  -hls --host-linker-script  -jtd --jump-table-density
    -brief-diag --brief-diagnostics  -optf --options-file  -e --entries  -m --machine
"""
_NVCC_SAME_NAME = names("""
    std x maxrregcount ftz prec-div prec-sqrt fmad default-stream cudart cudadevrt dopt split-compile keep-dir time
    split-compile-extended diag-suppress diag-error diag-warn compress-mode ftemplate-depth ftemplate-backtrace-limit
    static-global-template-stub device-entity-has-hidden-visibility device-stack-protector fdevice-time-trace sanitize
""")
_PAIRS = _NVCC_PAIRS.split()
_SHORT = dict(zip(_PAIRS[1::2], _PAIRS[::2], strict=True)) | {f"--{name}": f"-{name}" for name in _NVCC_SAME_NAME}
_WITH_VALUE = frozenset(_SHORT.values()) | names("""
    -Xcudafe -Xfatbin -Xcicc --Werror -mllvm -Xclang -Xassembler -Xpreprocessor -Xoffload-linker -idirafter -iquote
    -imacros -isysroot -MQ -target --param -z --offload-arch --amdgpu-target --cuda-gpu-arch --rocm-path --hip-path
""")
_GLUED = ("-isystem", "-I", "-D", "-U", "-L", "-l")
_NVCC_WERROR = re.compile(r"(all-warnings|cross-execution|default-stream|missing-launch|ext-lambda).*")


@dataclass(frozen=True)
class Option:
    name: str  # under its short name; a flag with no value is all name
    value: str | None
    words: tuple[str, ...]  # as they are handed on

    def __str__(self) -> str:
        return " ".join(self.words)


def read_options(flags: Iterable[str], where: str, findings: Findings) -> Iterator[Option]:
    words = [word for flag in flags for word in _words(flag)]
    while words:
        word = words.pop(0)
        name, equals, value = word.partition("=")
        short = _SHORT.get(name, name)
        if _takes_value(short) and equals:
            yield Option(short, value, (word,))
        elif name == "-Werror" and _NVCC_WERROR.fullmatch(value):
            yield Option(name, value, (word,))
        elif re.fullmatch(r"-t[0-9]+", word):
            yield Option("-t", word[2:], (word,))
        elif _takes_value(short) or (word == "-Werror" and words and not words[0].startswith("-")):
            if not words:
                findings.refuse(
                    f"{word} needs a value, but is the last of {where}", "add the value, or remove the option"
                )
                return
            value = words.pop(0)
            yield Option(short, value, (word, value))
        elif (glued := next(filter(word.startswith, _GLUED), None)) and word not in ("-lineinfo", "-lto"):
            yield Option(glued, word.removeprefix(glued), (word,))
        else:
            yield Option(word, None, (word,))


def _takes_value(name: str) -> bool:
    return name in _WITH_VALUE or name.startswith("-Xarch_")


def _words(flag: str) -> list[str]:
    """One string may hold an option and its value, or several options. But paths and macros have spaces too."""
    head, _, rest = flag.strip().partition(" ")
    rest = rest.strip()
    if rest and _takes_value(_SHORT.get(head, head)):
        more_options = " -" in rest and not rest.startswith(("'", '"')) and head != "-D"
        return split_variable(flag) if more_options else [head, rest]
    is_text = head.startswith("-D") and "=" in head
    if rest and not is_text and head.startswith("-") and rest.startswith("-") and "=" not in head.partition("-X")[2]:
        return split_variable(flag)
    return [flag.strip()] if head else []


def split_variable(text: str) -> list[str]:
    """Split as a shell would; with unbalanced quotes, at spaces."""
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def unwrap(value: str) -> list[str]:
    """The options inside `-Xcompiler`. nvcc splits at bare commas, and a shell then at spaces."""
    pieces = re.findall(r"""(?:\\.|"[^"]*"|[^,])+""", value) if not value.startswith(("-Wl,", "-Wp,")) else [value]
    return [word for piece in pieces for word in split_variable(piece.replace("\\,", ","))]
