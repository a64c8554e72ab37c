"""Leaves function bodies out of an LLVM bitcode file, without decoding them.

The format is at https://llvm.org/docs/BitCodeFormat.html. A file is a tree of blocks, each aligned to a 32-bit word and
headed by its length. A body is one block, and refers to functions, variables and types by number. So it can be copied
as it is, as long as every record of the module stays, and the records that change are changed in place.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

_MAGIC = b"BC\xc0\xde"
_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = range(4)
_LITERAL, _FIXED, _VARIABLE_WIDTH, _ARRAY, _CHARACTER = range(5)
# Blocks, and the module's records.
_MODULE, _BODY, _BODY_INDEX, _LINKER_SYMBOLS = 8, 12, 14, 25
_VERSION, _VARIABLE, _FUNCTION, _BODY_INDEX_OFFSET = 1, 7, 8, 13
# Fields, counted from a record's code, in version 2 of the module's records.
_IS_DECLARATION, _LINKAGE, _COMDAT = 5, 6, 15
_EXTERNAL, _WEAK = 0, 16


class UnknownForm(Exception):
    """The file is not laid out as LLVM 19 to 22 write it."""


class _Field(NamedTuple):
    value: int
    start: int  # in bits
    end: int
    chunk: int = 0  # for a variable width: the bits of each chunk, the last of which says whether another follows


class _Block(NamedTuple):
    kind: int
    entry: int  # in bits
    start: int  # of its content, in bytes
    end: int
    id_width: int


class _Reader:
    def __init__(self, data: bytes, start: int) -> None:
        self._data, self.at = data, start * 8

    def fixed(self, width: int) -> _Field:
        start, self.at = self.at, self.at + width
        if self.at > len(self._data) * 8:
            raise UnknownForm
        bits = int.from_bytes(self._data[start // 8 : self.at // 8 + 1], "little") >> start % 8
        return _Field(bits % (1 << width), start, self.at)

    def variable(self, chunk: int) -> _Field:
        start, value, shift, more = self.at, 0, 0, 1
        while more:
            more, bits = divmod(self.fixed(chunk).value, 1 << chunk - 1)
            value, shift = value | bits << shift, shift + chunk - 1
        return _Field(value, start, self.at, chunk)

    def skip_block(self, entry: int) -> _Block:
        kind, id_width = self.variable(8).value, self.variable(4).value
        self.at += -self.at % 32
        words = self.fixed(32).value
        start, self.at = self.at // 8, self.at + words * 32
        if self.at > len(self._data) * 8:
            raise UnknownForm
        return _Block(kind, entry, start, self.at // 8, id_width)

    def entries(self, id_width: int) -> Iterator[_Block | list[_Field]]:
        """The blocks and records up to the end of the present block, or of the file."""
        abbreviations: list[list[tuple[int, int]]] = []
        while self.at < len(self._data) * 8 and (kind := self.fixed(id_width)).value != _END_BLOCK:
            if kind.value == _ENTER_BLOCK:
                yield self.skip_block(kind.start)
            elif kind.value == _DEFINE_ABBREVIATION:
                abbreviations.append([self._encoding() for _ in range(self.variable(5).value)])
            elif kind.value == _PLAIN_RECORD:
                yield [self.variable(6), *[self.variable(6) for _ in range(self.variable(6).value)]]
            else:
                yield list(self._fields(iter(abbreviations[kind.value - _PLAIN_RECORD - 1])))

    def _encoding(self) -> tuple[int, int]:
        if self.fixed(1).value:
            return _LITERAL, self.variable(8).value
        kind = self.fixed(3).value
        return kind, self.variable(5).value if kind in (_FIXED, _VARIABLE_WIDTH) else 0

    def _fields(self, encodings: Iterator[tuple[int, int]]) -> Iterator[_Field]:
        for kind, number in encodings:
            if kind == _LITERAL:
                yield _Field(number, self.at, self.at)
            elif kind in (_FIXED, _CHARACTER):
                yield self.fixed(number if kind == _FIXED else 6)
            elif kind == _VARIABLE_WIDTH:
                yield self.variable(number)
            elif kind == _ARRAY:
                yield from self._fields(iter([next(encodings)] * self.variable(6).value))
            else:
                raise UnknownForm


class Bitcode:
    """Bodies and variables are numbered in the order in which LLVM prints them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            top = [entry for entry in _Reader(data, len(_MAGIC)).entries(2) if isinstance(entry, _Block)]
            (self._module,) = (block for block in top if block.kind == _MODULE)
            entries = list(_Reader(data, self._module.start).entries(self._module.id_width))
            self._records = [entry for entry in entries if not isinstance(entry, _Block)]
            self._defined = [record for record in self._all(_FUNCTION) if not record[_IS_DECLARATION].value]
            ((_, version),) = self._all(_VERSION)
        except (IndexError, ValueError):
            raise UnknownForm from None
        inner = [entry for entry in entries if isinstance(entry, _Block)]
        self._bodies = [block for block in inner if block.kind == _BODY]
        self._indexes = [block for block in inner if block.kind == _BODY_INDEX]
        self._symbols = [block for block in top if block.kind == _LINKER_SYMBOLS]
        aligned = all(block.entry % 32 == 0 for block in self._bodies + self._indexes)
        if not (data.startswith(_MAGIC) and version.value == 2 and aligned and len(self._bodies) == len(self._defined)):
            raise UnknownForm

    @property
    def body_sizes(self) -> list[int]:
        return [block.end - block.start for block in self._bodies]

    def keeping(self, bodies: Container[int], weak_variables: Iterable[int]) -> bytes:
        """The file with only these bodies. The other functions become declarations."""
        data, dropped = bytearray(self.data), list(self._indexes)
        for number, (record, body) in enumerate(zip(self._defined, self._bodies, strict=True)):
            if number not in bodies:
                dropped.append(body)
                for field, value in ((_IS_DECLARATION, 1), (_LINKAGE, _EXTERNAL), (_COMDAT, 0)):
                    _overwrite(data, record[field], value)
        for number in weak_variables:
            _overwrite(data, self._all(_VARIABLE)[number][_LINKAGE], _WEAK)
        for _, offset in self._all(_BODY_INDEX_OFFSET):
            _overwrite(data, offset, 1)  # counted from 1, so there is no index, and LLVM finds the bodies in order
        module = self._module
        length = module.end - module.start - sum(block.end - block.entry // 8 for block in dropped)
        data[module.start - 4 : module.start] = (length // 4).to_bytes(4, "little")
        for block in sorted(dropped + self._symbols, key=lambda block: -block.entry):
            del data[block.entry // 8 : block.end]
        return bytes(data)

    def _all(self, code: int) -> list[list[_Field]]:
        return [record for record in self._records if record[0].value == code]


def _overwrite(data: bytearray, field: _Field, value: int) -> None:
    """Give a field a small value in the bits that it has. A variable width keeps its chunks, with zeros in the rest."""
    width = field.end - field.start
    assert value < 1 << (field.chunk - 1 if field.chunk else width)
    if field.chunk:
        value |= sum(1 << end - 1 for end in range(field.chunk, width, field.chunk))
    span, shift = slice(field.start // 8, (field.end + 7) // 8), field.start % 8
    bits = int.from_bytes(data[span], "little") & ~((1 << width) - 1 << shift) | value << shift
    data[span] = bits.to_bytes(span.stop - span.start, "little")
