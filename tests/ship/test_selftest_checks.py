"""The self-test's checks fail on wrong results. Its references play the part of the kernels here."""

import sys
from types import SimpleNamespace

import pytest

from rocmbuild.selftest import run_kernels, run_probe


def lanes_of(width, compiled, counted):
    sums = [sum(range(start, start + width)) for start in range(0, run_probe.THREADS, width) for _ in range(width)]
    return run_probe.Lanes(compiled, counted, tuple(sums), tuple(sums[::-1]))


def test_a_wrong_wave_size_is_caught():
    run_probe.check_lanes(lanes_of(64, 64, 64), 64)
    with pytest.raises(run_probe.Failure, match="64 lanes reported, 32 compiled"):
        run_probe.check_lanes(lanes_of(64, 32, 64), 64)
    with pytest.raises(run_probe.Failure, match="a sum across lanes is wrong"):
        run_probe.check_lanes(lanes_of(32, 64, 64), 64)


@pytest.mark.parametrize("case", run_kernels.CASES, ids=lambda case: case.function)
def test_kernels_are_checked_forward_and_backward_then_timed(monkeypatch, case):
    import torch

    for name, value in {"torch": torch, "DEVICE": "cpu", "CHECKED_SIZE": (1, 4, 8), "TIMED_SIZE": (1, 4, 4)}.items():
        monkeypatch.setattr(run_kernels, name, value)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)

    def result_with(spoil):
        def kernel(*inputs, **_):
            return spoil(case.reference(*(tensor.float() for tensor in inputs))).bfloat16()

        monkeypatch.setitem(sys.modules, "rocmbuild_kernels", SimpleNamespace(**{case.function: kernel}))
        return run_kernels.try_case(case)

    right = result_with(lambda output: output)
    assert right["status"] == "passed" and right["figures"].keys() == {"error", "forward us", "forward and backward us"}
    wrong_gradient = result_with(lambda output: 2 * output - output.detach())
    assert wrong_gradient["status"] == result_with(lambda output: output * torch.nan)["status"] == "failed"
    assert result_with(lambda output: 1 / 0)["detail"].startswith("ZeroDivisionError")
