"""Code that the emulator was not written for: random functions must give on the device what they give on the host."""

import functools
import os

import numpy as np
import pytest
import random_programs

ROWS = 192
# Another range explores further: RANDOM_PROGRAMS=100:200 ./dev run pytest -k arithmetic
# Read the disassembly of what it finds: the compiler may be the one that is wrong.
SEEDS = range(*map(int, os.environ.get("RANDOM_PROGRAMS", "0:40").split(":")))


@pytest.fixture(scope="module")
def library_of(rocm, compile_hip, tmp_path_factory):
    @functools.cache
    def source(seeds):
        path = tmp_path_factory.mktemp("random") / "random.hip"
        path.write_text(random_programs.program(seeds))
        return path

    exact = ["-ffp-contract=off", "-fwrapv", "-w"]
    if rocm.clang_version < (22,):  # on gfx11, clang 21 reads the wrong half of a register in f16 round() and more
        exact += ["-Xclang", "-target-feature", "-Xclang", "-real-true16"]
    return lambda seeds, target, *flags: compile_hip(source(seeds), target, *exact, *flags)


def disagreements(gpu, library, seed):
    values = random_programs.inputs(seed, ROWS)
    expected, by_lane, by_wave = np.zeros((3, ROWS, random_programs.OUTPUTS), np.uint64)
    gpu.call(library, f"host_{seed}", values, expected, np.int32(ROWS))
    gpu.launch(library, f"lanes_{seed}", values, by_lane, block=ROWS)
    gpu.launch(library, f"waves_{seed}", values, by_wave, grid=ROWS, block=1)
    assert len(np.unique(expected)) > ROWS
    for unit, actual in (("lanes", by_lane), ("waves", by_wave)):
        for slot, row in np.argwhere((actual != expected).T)[:1]:
            yield f"{unit}_{seed}: out[{slot}] of row {row} is {actual[row, slot]:#x}, not {expected[row, slot]:#x}"


def test_optimised_code_agrees_with_the_host(gpu, library_of):
    library = library_of(SEEDS, gpu.target)
    assert [found for seed in SEEDS for found in disagreements(gpu, library, seed)] == []


def test_unoptimised_code_agrees_with_the_host(gpu, library_of):
    library = library_of(SEEDS[:4], gpu.target, "-O0")
    assert [found for seed in SEEDS[:4] for found in disagreements(gpu, library, seed)] == []
