"""Prepares device code for the stand-in runtime, which runs this as a program on each binary that it has not seen.

The result is `absent REASON`, or `image STORED SIZE`, that many bytes of the code object as it lies in memory, and
then one record to a line. `native/gpu/module.cpp` reads it.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rocmbuild.binary import CodeObject, Elf, Malformed, read_bundle, read_code_object
from rocmbuild.binary.elf import MAGIC, PT_LOAD, SHT_SYMTAB
from rocmbuild.emulator.device import choose_code
from rocmbuild.errors import refusal, user_facing
from rocmbuild.files import replacing
from rocmbuild.targets import Target

_STT_OBJECT = 1
_R_AMDGPU_ABS64, _R_AMDGPU_RELATIVE64 = 3, 13
# An instruction with its address and encoding, or the source line that those after it came from.
_LISTED = re.compile(r"^\t(.*)// ([0-9A-F]+):((?: [0-9A-F]{8})+)|^; (.*:\d+)$", re.MULTILINE)


def prepare(binary: bytes, device: Target, objdump: str) -> bytes:
    entries = [(read_code_object(binary).target, binary)] if binary[:4] == MAGIC else read_bundle(binary).entries
    available = [target for target, _ in entries]
    if (chosen := choose_code(device, available)) is None:
        return f"absent it has code for {', '.join(available) or 'no GPU'}, and none for {device.id}\n".encode()
    image = bytes(entries[chosen][1])
    code = read_code_object(image, available[chosen])
    if code.faults:
        return f"absent its code for {code.target} cannot be loaded: {code.faults[0]}\n".encode()
    records = [*_kernels(code), *_variables(code.elf), *_pointers(code.elf), *_instructions(image, objdump)]
    return _memory_image(code.elf) + "".join(f"{record}\n" for record in records).encode()


def _memory_image(elf: Elf) -> bytes:
    segments = [segment for segment in elf.segments if segment.type == PT_LOAD]
    stored = bytearray(max(segment.address + segment.file_size for segment in segments))
    for segment in segments:
        stored[segment.address : segment.address + segment.file_size] = elf.segment_data(segment)
    size = max(segment.address + segment.memory_size for segment in segments)
    return f"image {len(stored)} {size}\n".encode() + stored


def _kernels(code: CodeObject) -> Iterator[str]:
    addresses = {symbol.name: symbol.value for symbol in code.elf.symbols()}
    for kernel in code.kernels:
        record = code.metadata[kernel.name]
        figures = f"{kernel.max_threads} {kernel.vgprs} {kernel.agprs} {record.get('.uses_dynamic_stack', 0):d}"
        yield f"kernel {kernel.name} {addresses[record['.symbol']]} {figures}"
        for argument in record.get(".args", []):
            yield f"argument {argument['.value_kind']} {argument['.offset']} {argument['.size']}"


def _variables(elf: Elf) -> Iterator[str]:
    for symbol in dict.fromkeys(elf.symbols() + elf.symbols(SHT_SYMTAB)):
        if symbol.type == _STT_OBJECT:
            yield f"variable {symbol.name} {symbol.value} {symbol.size}"


def _pointers(elf: Elf) -> Iterator[str]:
    """The places that hold an address within the image: function tables, and variables that point to others."""
    symbols = elf.symbols()
    for relocation in elf.relocations():
        if relocation.type not in (_R_AMDGPU_ABS64, _R_AMDGPU_RELATIVE64):
            raise Malformed(f"it has a relocation of type {relocation.type}")
        base = symbols[relocation.symbol].value if relocation.type == _R_AMDGPU_ABS64 else 0
        yield f"pointer {relocation.offset} {base + relocation.addend}"


def _instructions(image: bytes, objdump: str) -> Iterator[str]:
    command = [objdump, "--disassemble", "--line-numbers", "--disassemble-zeroes", "-"]
    listing = subprocess.run(command, input=image, capture_output=True, check=False)
    if listing.returncode:
        cause = listing.stderr.decode(errors="replace").strip()
        raise refusal(f"{objdump} cannot read the device code", "use the ROCm that compiled it: --rocm-path", cause)
    for text, address, encoding, source in _LISTED.findall(listing.stdout.decode(errors="replace")):
        yield (
            f"source {source}"
            if source
            else f"code 0x{address} {len(encoding) // 9 * 4} 0x{encoding[1:9]} {text.rstrip()}"
        )


def main(target: str, objdump: str, binary: str, output: str) -> None:
    with user_facing():
        try:
            prepared = prepare(Path(binary).read_bytes(), Target.of(target), objdump)
        except Malformed as error:
            prepared = f"absent {error}\n".encode()
        with replacing(Path(output)) as partial:
            partial.write_bytes(prepared)
