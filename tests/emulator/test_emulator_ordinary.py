"""Ordinary HIP kernels against NumPy."""

import functools
import math

import numpy as np
import pytest
from emulated_targets import long

SOURCE = "ordinary.hip"


def integers(shape, dtype=np.int32, high=10_000):
    return np.random.default_rng(0).integers(0, high, shape).astype(dtype)


def reals(count, dtype):
    return np.random.default_rng(0).normal(0, 3, count).astype(dtype)


def test_every_thread_knows_its_position(gpu, launch):
    out = np.zeros((2, 3, 4, 3, 5, 7, 7), np.int32)
    launch("positions", out, grid=(4, 3, 2), block=(7, 5, 3))
    assert (out[..., :6] == np.moveaxis(np.indices(out.shape[:-1]), 0, -1)).all()
    assert (out[..., 6].reshape(24, 105) == np.arange(105) % gpu.lanes).all()


def test_arguments_of_every_size_arrive(launch):
    mixed = np.array((-4, 0.25, 600), np.dtype("i1, f8, i2", align=True))[()]
    out = np.zeros(7)
    launch("arguments", np.int8(-1), np.int64(2**40), np.int16(-300), mixed, np.float32(1.5), out, block=1)
    assert out.tolist() == [-1, 2**40, -300, -4, 0.25, 600, 1.5]


def test_shuffles(gpu, launch):
    x, out, thread = integers(128), np.zeros((128, 5), np.int32), np.arange(128)
    launch("shuffles", x, out, block=128)
    lane = thread % gpu.lanes
    first = thread - lane
    up, down = np.where(lane >= 3, thread - 3, thread), np.where(lane % 16 < 14, thread + 2, thread)
    assert (x[np.array([first + 5, up, down, thread ^ 17, first + x % gpu.lanes])] == out.T).all()


def test_ballots_see_only_active_lanes(gpu, launch):
    x, out = integers(100), np.zeros((100, 4), np.uint64)
    launch("ballots", x, out, block=100)
    for thread, found in enumerate(out.tolist()):
        wave = x[thread // gpu.lanes * gpu.lanes :][: gpu.lanes].tolist()
        odd, thirds = (
            sum(test(v) << i for i, v in enumerate(wave)) for test in (lambda v: v & 1, lambda v: v % 3 == 0)
        )
        assert found == [odd, x[70] in wave, x[70] not in wave, thirds if x[thread] % 3 == 0 else 0]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64"])
def test_integer_atomics(launch, dtype):
    x = (integers(150, np.int64, 2**40) - 2**39).astype(dtype)
    cells = np.array([[0, 77, 77, 0, -1, 0, 0, 0, 0]] * 2).astype(dtype)
    launch(f"atomics_{dtype}", x, cells, block=150)
    total = x.sum(dtype=dtype)
    bitwise = [np.bitwise_or.reduce(x), np.bitwise_and.reduce(x | 0xF0), np.bitwise_xor.reduce(x)]
    for row in cells:
        assert list(row[:7]) == [total, min(77, x.min()), max(77, x.max()), *bitwise, total]
        assert row[7:].sum(dtype=dtype) == total


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_atomics(launch, dtype):
    x, cells = integers(150, dtype) / 4 - 1000, np.zeros((2, 9), dtype)
    launch(f"atomics_{dtype}", x, cells, block=150)
    assert (cells[:, :4] == [x.sum(), x.min(), x.max(), x.sum()]).all()


def test_dynamic_lds_follows_static_lds(launch):
    x = integers(200, np.int16, 2**16)
    data = x.copy()
    launch("reverse_in_dynamic_lds", data, block=200, lds=200)
    assert (data == x[::-1]).all()


def test_a_barrier_that_counts(launch):
    x, out = integers(300), np.zeros(300, np.int32)
    launch("count_in_block", x, out, block=300)
    assert (out == (x & 1).sum()).all()


def test_flat_addresses_reach_global_memory_lds_and_scratch(launch):
    x = integers((128, 3, 12))
    rows = x.copy()
    launch("sort_everywhere", rows, block=128)
    assert (rows == np.sort(x)).all()


def test_recursion_and_function_pointers(launch):
    x = integers(70, high=11)
    data = x.copy()
    launch("call_through_table", data, block=70)
    assert (data == np.where(np.arange(70) % 2, x * x, np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])[x])).all()


def test_registers_indexed_at_run_time(launch):
    expected = integers((64, 32))
    rows = expected.copy()
    launch("index_registers", rows, np.int32(21), np.int32(6))
    expected[:, 6] = expected[:, 21] + 1
    assert (rows == expected).all()


def test_a_spinning_wave_lets_the_others_run(launch):
    for _ in range(4):
        flag = np.zeros(2, np.int32)
        launch("spin_on_flag", flag, block=256)
        assert flag[1] == 42


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_device_maths_library(launch, dtype):
    x, out = reals(256, dtype), np.zeros((256, 16), dtype)
    launch(f"maths_{dtype}", x, out, block=256)
    rounded = functools.partial(np.array, dtype=dtype)
    x = x.astype(float)
    size, erf, lgamma = abs(x), np.vectorize(math.erf), np.vectorize(math.lgamma)
    expected = [np.exp(x), np.log(size), np.sin(x), np.cos(x), np.tan(x), np.tanh(x), np.arctan2(x, 2)]
    expected += [size ** rounded(1.7), np.cbrt(x), erf(x), np.log1p(size), np.expm1(x), size**-0.5, lgamma(size)]
    expected += [np.fmod(x, rounded(0.7)), np.sin(x * 2.0**70)]
    np.testing.assert_allclose(out.T, expected, rtol=8 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps)


def test_the_hardware_approximations(launch):
    x, out = reals(64, np.float32), np.zeros((64, 5), np.float32)
    launch("fast_maths", x, out)
    np.testing.assert_allclose(out.T, [np.exp(x), np.log(abs(x)), np.sin(x), np.cos(x), x.clip(0, 1)], 2e-6, 2e-6)


def test_half_and_bfloat16(launch):
    x = reals(64, np.float32)
    halves, brains, mixed = np.zeros((64, 2), np.float16), np.zeros(64, np.uint16), np.zeros(64, np.float32)
    launch("short_floats", x, halves, brains, mixed)
    low, high = x.astype(np.float16).astype(float), (2 * x).astype(np.float16).astype(float)
    assert ((low * high + 1).astype(np.float16) == halves.T).all()
    assert (mixed == (high * x + low).astype(np.float32)).all()
    fraction, exponent = np.frexp(x)
    assert ((brains.astype(np.uint32) << 16).view(np.float32) == np.ldexp(np.rint(fraction * 256), exponent - 8)).all()


def test_printf(gpu, launch):
    launch("greet", np.int32(3), block=100)
    assert sorted(gpu.printed.splitlines()) == [f"thread {n:3} of the block: 0.38% {-5 << 40}" for n in (1, 41, 81)]


@pytest.mark.parametrize("gpu", long("gfx1030", "gfx1100", "gfx1201"), indirect=True)
def test_64_lane_waves_on_rdna(gpu, compile_hip):
    library, x = compile_hip(SOURCE, gpu.target, "-mwavefrontsize64"), integers((128, 3, 12))
    rows, ballots = x.copy(), np.zeros((128, 4), np.uint64)
    gpu.launch(library, "sort_everywhere", rows, block=128)
    gpu.launch(library, "ballots", np.ones(128, np.int32), ballots, block=128)
    assert (rows == np.sort(x)).all()
    assert (ballots[:, 0] == 2**64 - 1).all()
