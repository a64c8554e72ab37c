"""AMD's own library must work: it was written and tested on the hardware."""

import numpy as np
import pytest

SOURCE = "hipcub.hip"
DTYPES = ["int32", "float32", "float64"]


def values(count, dtype):
    return np.random.default_rng(1).integers(-5000, 5000, count).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_block_scan(launch, dtype):
    data = values(768, dtype)
    launch(f"scan_{dtype}", data, block=256)
    assert (data == values(768, dtype).cumsum()).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_block_reduce(launch, dtype):
    data, out = values(256, dtype), np.zeros(2, dtype)
    launch(f"reduce_{dtype}", data, out, block=256)
    assert out.tolist() == [data.sum(), data.max()]


def test_block_radix_sort(launch):
    data = values(768, "int32")
    launch("sort", data, block=256)
    assert (data == np.sort(values(768, "int32"))).all()
