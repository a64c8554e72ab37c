"""Damaged input gets Malformed or a refusal, never another exception. Seeded; the long run tries many more."""

import contextlib
import json
import random
import struct

import pytest
from shipyard import KERNEL, write_wheel

from rocmbuild.binary import Elf, Malformed, read_bundles, read_library
from rocmbuild.binary.bundle import read_targets
from rocmbuild.binary.dynamic import Exports, read_defined_versions
from rocmbuild.binary.fatbin import read_fatbins
from rocmbuild.binary.library import read_units, skim_library
from rocmbuild.cli.inspect import _code, _judgement
from rocmbuild.errors import BuildError
from rocmbuild.wheel import record
from rocmbuild.wheel.archive import read_wheel
from rocmbuild.wheel.contents import Contents, open_contents
from rocmbuild.wheel.inspection import inspect

SCALES = [1, pytest.param(20, marks=pytest.mark.long)]
EDGES = (0, 1, 2, 0x7F, 0x80, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1)


def mutants(data, count):
    """Bytes flipped, fields set to edge values, and ends cut off. Padding, which most of a file is, is passed over."""
    rng = random.Random(0)
    places = [index for index in range(len(data)) if any(data[max(index - 4, 0) : index + 4])]
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(rng.choice((1, 1, 2, 8))):
            at, width = rng.choice(places), rng.choice((1, 2, 4, 8))
            value = rng.choice((rng.choice(EDGES), rng.getrandbits(8), rng.randrange(len(data))))
            mutant[at - at % width : at - at % width + width] = struct.pack("<Q", value)[:width]
        yield bytes(mutant[: rng.randrange(len(data))] if rng.random() < 0.05 else mutant)


def survives(read, data, count, expected=Malformed):
    read(data)
    refused = 0
    for mutant in mutants(data, count):
        try:
            read(mutant)
        except expected:
            refused += 1
    assert 0 < refused < count, "the mutations must reach the checks, and must also get past them"


def section(path, name):
    elf = Elf(path.read_bytes())
    return bytes(elf.section_data(elf.section(name)))


@pytest.mark.parametrize("scale", SCALES)
def test_libraries(yard, scale):
    def read(data):
        elf = read_library(data).elf
        return skim_library(elf), "hipLaunchKernel" in Exports(elf), read_defined_versions(elf), elf.relocations()

    survives(read, yard.hip_library().read_bytes(), 1500 * scale)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_bundles(yard, scale, flags):
    def read(data):
        with contextlib.suppress(Malformed):
            list(read_targets(memoryview(data)))
        return read_units(memoryview(data))

    survives(read, section(yard.hip_library("gfx942 gfx1100", KERNEL, *flags), ".hip_fatbin"), 1000 * scale)


@pytest.mark.parametrize("scale", SCALES)
def test_code_objects(yard, scale):
    image = next(read_bundles(section(yard.hip_library(), ".hip_fatbin"))).entries[0].image
    survives(read_library, bytes(image), 2000 * scale)


@pytest.mark.parametrize("scale", SCALES)
def test_cuda_fat_binaries(scale):
    entries = b"".join(struct.pack("<H2xIQ12xI32x", kind, 64, 8, 90) + b"payload." for kind in (1, 2))
    data = (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries) * 2
    survives(lambda data: list(read_fatbins(memoryview(data))), data, 2000 * scale)


@pytest.mark.parametrize("scale", SCALES)
def test_zip_archives(tmp_path, scale):
    def read(data):
        path.write_bytes(data)
        return open_contents(path)

    path = write_wheel(tmp_path, {"demo/__init__.py": "x = 1\n"})
    survives(read, path.read_bytes(), 1000 * scale, BuildError)


@pytest.mark.parametrize("scale", SCALES)
def test_the_whole_of_inspect(job, scale):
    """What parses must also get through the audit, the comparison with a machine, and printing."""
    files = read_wheel(job.add_torch_module().assemble())
    stored = bytes(files[f"demo-1.0.dist-info/{record.FILE_NAME}"].data)
    path, machine = record.parse(stored).extensions[0].path, job.yard.machine("gfx942", "sm_90")
    library = bytes(files[path].data)

    def read(library, text):
        contents = Contents("demo", {path: read_library(library)}, text and record.parse(text))
        found = inspect(job.folder / "demo.whl", contents, machine)
        return json.dumps(found.to_json()), list(_code(found, summary=True)), list(_judgement(found))

    survives(lambda data: read(data, None), library, 150 * scale)
    rng, document = random.Random(0), json.loads(stored)
    tables = [document, document["torch"], *document["targets"], *document["extensions"]]
    for _ in range(150 * scale):
        key = rng.choice(list(table := rng.choice(tables)))
        kept, table[key] = (
            table[key],
            rng.choice([None, "", "x", "sm_", "gfx9:", ":", -1, 7, True, [], [[]], ["sm_x"], {}]),
        )
        with contextlib.suppress(Malformed, record.NewerFormat):
            read(library, json.dumps(document))
        table[key] = kept
