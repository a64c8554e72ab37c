"""Planted bugs are caught, and the same kernels without them pass."""

import functools
import re

import numpy as np
import pytest
from emulated_gpu import LaunchError

ON, OFF = np.int32(1), np.int32(0)


@pytest.fixture
def library(gpu, compile_hip):
    return compile_hip("planted.hip", gpu.target, "-gline-tables-only")


@pytest.fixture
def launch(gpu, library):
    return functools.partial(gpu.launch, library)


@pytest.fixture
def stops(launch):
    """stops(reason, instruction, kernel, ...) checks that the launch stops with a message that names all three."""

    def check(reason, instruction, kernel, *arguments, **shape):
        with pytest.raises(LaunchError, match=reason) as stopped:
            launch(kernel, *arguments, **shape)
        assert f"kernel: {kernel}\n" in str(stopped.value)
        assert re.search(f"instruction: ({instruction})", str(stopped.value))
        return str(stopped.value)

    return check


def zeros(count):
    return np.zeros(count, np.int32)


def test_a_32_lane_assumption_gives_wrong_sums_on_64_lanes(gpu, launch):
    x = np.arange(128, dtype=np.float32)
    expected = x.reshape(-1, gpu.lanes).sum(1)
    sound, planted = np.zeros_like(expected), np.zeros_like(expected)
    launch("wave_sums", x, sound, OFF, block=128)
    launch("wave_sums", x, planted, ON, block=128)
    assert (sound == expected).all()
    assert (planted == expected).all() == (gpu.lanes == 32)


def test_a_missing_barrier_is_found_whichever_wave_runs_first(launch, stops):
    data = np.arange(128, dtype=np.int32)
    launch("exchange_in_lds", data, OFF, OFF, block=128)
    assert (data == np.arange(128)[::-1] + 3).all()
    for _ in range(4):
        stops("missing barrier", "ds_", "exchange_in_lds", data, ON, OFF, block=128)
        stops("missing barrier", "ds_", "exchange_in_lds", data, OFF, ON, block=128)


def test_allowed_races_still_give_wrong_results(gpu, start_gpu, library):
    data = np.arange(128, dtype=np.int32)
    start_gpu(gpu.target, "--allow-races").launch(library, "exchange_in_lds", data, ON, ON, block=128)
    assert (data != np.arange(128)[::-1] + 3).any()


def test_waves_run_in_more_than_one_order(launch):
    for skip, outcomes in ((OFF, {1}), (ON, {0, 1})):
        out = zeros(40)
        launch("exchange_in_global_memory", zeros(40 * 128), out, skip, grid=40, block=128)
        assert set(out) == outcomes


def test_an_overrun_of_one_element(gpu, launch, stops):
    launch("fill", zeros(50), OFF, np.int32(50))
    reason = (
        f"IllegalAddress\n.*lane {50 % gpu.lanes} writes 4 bytes .* 4 bytes past the end of an allocation of 200 bytes"
    )
    message = stops(reason, "global_store", "fill", zeros(50), OFF, np.int32(51))
    assert re.search(r"source: .*planted.hip:\d+", message)
    stops("4 bytes before the start", "global_store", "fill", zeros(50), np.int32(-1), ON)
    stops("null pointer", "global_store", "fill", np.int64(0), OFF, ON)


def test_an_overrun_by_the_scalar_unit(launch, stops):
    launch("read_uniform", zeros(5), np.int32(4), zeros(1))
    stops("the wave reads 4 bytes", "s_load", "read_uniform", zeros(5), np.int32(5), zeros(1))


def test_an_access_outside_lds(launch, stops):
    out = np.zeros(1, np.float32)
    launch("read_lds", out, np.int32(64), np.int32(63))
    assert out == 1
    for index in (64, -1):
        stops("outside LDS.* has 256 bytes", "ds_", "read_lds", out, np.int32(64), np.int32(index))


def test_an_access_outside_scratch(launch, stops):
    out = zeros(1)
    launch("read_scratch", out, np.int32(39))
    assert out == 39
    stops("outside scratch", "scratch_load|buffer_load|flat_load", "read_scratch", out, np.int32(48))


def test_fresh_lds_and_registers_are_poisoned(launch):
    from_lds, from_register = np.zeros(1, np.float32), np.zeros(64, np.float32)
    launch("read_lds", from_lds, np.int32(64), np.int32(63))
    launch("read_lds", from_lds, np.int32(63), np.int32(63))
    launch("read_fresh_register", from_register)
    assert np.isnan(from_lds).all() and np.isnan(from_register).all()


def test_a_barrier_that_not_all_waves_reach(launch, stops):
    launch("split_barrier", zeros(128), np.int32(128), block=128)
    stops("barrier that not all waves reach", "s_barrier", "split_barrier", zeros(128), np.int32(64), block=128)


def test_waves_that_have_ended_do_not_hold_a_barrier(launch):
    data = zeros(256)
    launch("leave_before_barrier", data, np.int32(128), block=256)
    assert data.sum() == 128


def test_an_endless_loop(launch, stops):
    launch("wait_for", np.ones(1, np.int32))
    stops("endless loop.* 3000000 instructions", r"\w+", "wait_for", zeros(1))


def test_an_unknown_instruction_stops_the_run_only_if_it_is_reached(launch, stops):
    launch("unknown_instruction", zeros(3), OFF)
    stops("does not know the instruction `v_lerp_u8`", "v_lerp_u8", "unknown_instruction", zeros(3), ON)


def test_an_unknown_modifier(stops):
    stops("does not know the modifier `clamp`", "v_mad_u32_u24", "unknown_modifier", zeros(64))


def test_a_failed_assert(launch, stops):
    launch("insist", ON, block=1)
    stops("(?s)hipErrorAssert.*n == 1.*trapped", "s_trap", "insist", OFF, block=1)
