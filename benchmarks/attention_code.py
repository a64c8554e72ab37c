"""What the compiler made of the attention kernels on each AMD target: registers, occupancy and the main loop.

It reads a kernels wheel (by default the one in dist/) or lib_attention.so, and needs llvm-objdump but no GPU.
The main loop is counted along the way that a plain step takes: the shortest that does every product and every copy.
"""

import argparse
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rocmbuild.binary import Kernel, read_bundles, read_code_object, read_library
from rocmbuild.targets import PROCESSORS

PASSES = ["forward", "decode", "dq", "dk, dv"]  # Pass, in csrc/attention/tiling.h.
HEADER = "| target | kernel | size | dtype | options | VGPRs | scratch | LDS | waves per SIMD | loop | matrix | share |"
NAME = re.compile(r"(?P<type>Half|BFloat16).*PassE(?P<pass>\d)ELi(?P<size>\d+)ELb(?P<options>\d)")
LINE = re.compile(r"\t(?P<opcode>\w+).*// (?P<address>[0-9A-F]+):.*?(?:\+0x(?P<target>[0-9a-f]+)>)?$")
MATRIX = re.compile(r"v_(mfma|wmma|dot2|dual_dot2)")
COPY = re.compile(r"global_load_(dwordx4|b128)|ds_(write|store)")
IDLE = re.compile(r"s_(wait|nop|delay|clause)")


class Instruction(NamedTuple):
    opcode: str
    target: int | None  # Of a branch, as an index.


class Count(NamedTuple):
    """Of two ways round the loop, the greater Count is the plain step's."""

    useful: int = 0
    minus_total: int = 0
    matrix: int = 0


class Row(NamedTuple):
    kernel: Kernel
    loop: Count


def read_rows(library: bytes) -> Iterator[Row]:
    elf = read_library(library).elf
    section = elf.section(".hip_fatbin")
    if section is None:
        raise SystemExit("This library has no AMD code. Build it for gfx targets.")
    for bundle in read_bundles(elf.section_data(section)):
        for _, image in bundle.entries:
            if kernels := [kernel for kernel in read_code_object(image).kernels if NAME.search(kernel.name)]:
                functions = disassemble(bytes(image))
                yield from (Row(kernel, count_loop(functions[kernel.name], kernel)) for kernel in kernels)


def disassemble(image: bytes) -> dict[str, list[Instruction]]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(image)
        text = subprocess.run(["llvm-objdump", "-d", file.name], capture_output=True, text=True, check=True).stdout
    parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", text, flags=re.MULTILINE)[1:]
    return {name: parse(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}


def parse(body: str) -> list[Instruction]:
    lines = [line for line in map(LINE.match, body.splitlines()) if line]
    indices = {int(line["address"], 16) - int(lines[0]["address"], 16): index for index, line in enumerate(lines)}
    return [Instruction(line["opcode"], indices[int(line["target"], 16)] if line["target"] else None) for line in lines]


def count_loop(code: list[Instruction], kernel: Kernel) -> Count:
    """Count from an instruction that every step runs, round to it again."""
    anchor = find_anchor(code)
    sweeps = kernel.warp_size // 16  # The only inner loops are the sweeps of the dot product families.

    @cache
    def best_from(start: int) -> Count | None:
        count, index = Count(), start
        while index != anchor and code[index].target is None:
            if code[index].opcode == "s_endpgm":
                return None
            count, index = added(count, count_of(code[index : index + 1])), index + 1
        if index == anchor:
            return count
        opcode, target = code[index]
        assert target is not None
        count = added(count, count_of(code[index : index + 1]))
        if opcode != "s_branch" and target < index and is_straight(code, target, index, anchor):
            count, ways = added(count, *[count_of(code[target : index + 1])] * (sweeps - 1)), [index + 1]
        else:
            ways = [target] if opcode == "s_branch" else [target, index + 1]
        return max((added(count, rest) for rest in map(best_from, ways) if rest is not None), default=None)

    loop = best_from(anchor + 1)
    assert loop is not None
    return added(loop, count_of([code[anchor]]))


def find_anchor(code: list[Instruction]) -> int:
    """The first barrier. A block of one wave has none, so there it is the first write of the transposed values."""
    wanted = ("s_barrier", "ds_write_b32", "ds_store_b32")
    return next(index for name in wanted for index, (opcode, _) in enumerate(code) if opcode.startswith(name))


def is_straight(code: list[Instruction], start: int, end: int, anchor: int) -> bool:
    return not start <= anchor < end and all(instruction.target is None for instruction in code[start:end])


def count_of(code: list[Instruction]) -> Count:
    opcodes = [instruction.opcode for instruction in code if not IDLE.match(instruction.opcode)]
    matrix = sum(bool(MATRIX.match(opcode)) for opcode in opcodes)
    return Count(matrix + sum(bool(COPY.match(opcode)) for opcode in opcodes), -len(opcodes), matrix)


def added(*counts: Count) -> Count:
    return Count(*map(sum, zip(*counts, strict=True)))


def register_file(processor: str) -> tuple[int, int, int]:
    """Vector registers on a SIMD, the unit that they are given out in, and the most waves."""
    if processor.startswith("gfx9"):
        return (512, 8, 8) if processor in ("gfx90a", "gfx942", "gfx950") else (256, 4, 10)
    if processor.startswith("gfx101"):
        return 1024, 8, 20
    return (1536, 24, 16) if processor in ("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201") else (1024, 16, 16)


def waves_per_simd(kernel: Kernel) -> float:
    """Whole blocks share four SIMDs and the LDS of a CU, or on RDNA of a pair of CUs."""
    processor = kernel.target.partition(":")[0]
    registers, unit, most = register_file(processor)
    lds = PROCESSORS[processor].lds * 1024 if kernel.warp_size == 64 else 128 * 1024
    block_waves = kernel.max_threads // kernel.warp_size
    by_registers = 4 * min(most, registers // (-(-kernel.vgprs // unit) * unit)) // block_waves
    return min(by_registers, lds // kernel.lds_bytes) * block_waves / 4


def describe(row: Row) -> tuple[str, int, int, str, str]:
    name = NAME.search(row.kernel.name)
    assert name is not None
    dtype = "fp16" if name["type"] == "Half" else "bf16"
    return row.kernel.target, int(name["pass"]), int(name["size"]), dtype, "yes" if name["options"] == "1" else "no"


def print_report(rows: list[Row]) -> None:
    print(HEADER + "\n|" + "---|" * (HEADER.count("|") - 1))
    for row in sorted(rows, key=describe):
        (target, which, *variant), kernel, (_, minus_total, matrix) = describe(row), *row
        cells = [target, PASSES[which], *variant, kernel.vgprs, kernel.scratch_bytes, kernel.lds_bytes]
        cells += [f"{waves_per_simd(kernel):g}", -minus_total, matrix, f"{matrix / -minus_total:.0%}"]
        print(f"| {' | '.join(map(str, cells))} |")


def read_file(path: Path) -> bytes:
    if path.suffix != ".whl":
        return path.read_bytes()
    with zipfile.ZipFile(path) as wheel:
        return wheel.read("rocmbuild_kernels/lib_attention.so")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=list(Path("dist").glob("rocmbuild_kernels-*.whl")))
    files = parser.parse_args().files or parser.error("dist/ has no kernels wheel: run ./dev build TARGET... first")
    print_report([row for path in files for row in read_rows(read_file(path))])
