"""Matrix instructions, DPP and other builtins."""

import functools
import re

import numpy as np
import pytest
from emulated_gpu import LaunchError
from emulated_targets import long

from rocmbuild.targets import PROCESSORS

EVERY_MFMA = ["f16_16x16", "f16_32x8", "f32_16x4"]
LATER_MFMA = [*EVERY_MFMA, "bf16_16x16", "bf16_32x8", "f64_16x4"]
PRODUCTS = {
    "CDNA=1": [*EVERY_MFMA, "bf16_16x8"],
    "CDNA=2": LATER_MFMA,
    "CDNA=3": LATER_MFMA,
    "CDNA=4": [*LATER_MFMA, "f16_16x32", "bf16_32x16"],
    "RDNA=3": ["f16_16x16", "bf16_16x16"],
    "RDNA=4": ["f16_16x16", "bf16_16x16"],
}
WITH_MATRIX_UNIT = ["gfx942", "gfx1100", *long("gfx908", "gfx90a", "gfx950", "gfx1151", "gfx1201")]


def family(gpu):
    """As a macro for the kernels: RDNA=3 for RDNA 3.5."""
    return "=".join(re.match(r"([A-Z]+)(\d)", PROCESSORS[gpu.target].architecture.upper()).groups())


@pytest.fixture
def launch(gpu, compile_hip):
    flags = (f"-D{family(gpu)}", "-Xarch_device", "-mllvm=-amdgpu-atomic-optimizer-strategy=DPP")
    return functools.partial(gpu.launch, compile_hip("builtins.hip", gpu.target, *flags), block=gpu.lanes)


def product(launch, name, swapped):
    """The kernel's result, and the right one. The values are small integers, so that both are exact."""
    kind, shape = name.split("_")
    size, depth = map(int, shape.split("x"))
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, shape).astype("f4") for shape in ((size, depth), (depth, size), (size, size)))
    stored = [(x.view("u4") >> 16).astype("u2") if kind == "bf16" else x.astype(f"float{kind[1:]}") for x in (a, b)]
    out = c.astype("f8" if kind == "f64" else "f4")
    launch(f"product_{name}", *stored, out, np.int32(swapped))
    return out, a @ b + c


@pytest.mark.parametrize("gpu", WITH_MATRIX_UNIT, indirect=True)
def test_matrix_products(gpu, launch):
    for name in PRODUCTS[family(gpu)]:
        np.testing.assert_array_equal(*product(launch, name, swapped=False), err_msg=name)


@pytest.mark.parametrize("gpu", WITH_MATRIX_UNIT, indirect=True)
def test_a_swapped_fragment_layout_gives_a_wrong_product(gpu, launch):
    for name in PRODUCTS[family(gpu)]:
        actual, expected = product(launch, name, swapped=True)
        assert (actual != expected).mean() > 0.8, name


@pytest.mark.parametrize("gpu", ["gfx1100"], indirect=True)
def test_wmma_on_gfx11_needs_its_inputs_repeated(launch):
    with pytest.raises(LaunchError, match="lanes 16 to 31 of matrix A must repeat"):
        launch("unrepeated_rows", np.arange(32 * 16, dtype=np.float16), np.zeros((32, 8), np.float32))


def test_the_compilers_own_dpp_scan(gpu, launch):
    x = np.random.default_rng(0).integers(0, 1000, gpu.lanes).astype(np.int32)
    out, total, active = np.zeros_like(x), np.array([7], np.int32), x % 5 != 0
    launch("compilers_scan", x, out, total)
    assert (out[active] == 7 + x[active].cumsum() - x[active]).all()
    assert total == 7 + x[active].sum()


def test_dpp_controls_masks_and_an_inactive_source(gpu, launch):
    idle, lane = 21, np.arange(gpu.lanes)
    out = np.zeros((gpu.lanes, 8), np.int32)
    launch("moves", out, np.int32(idle))

    def reads(source, otherwise=-1):
        return np.where((source // 16 == lane // 16) & (source != idle), 100 + source, otherwise)

    masked = np.where((lane >= 20) & (lane < 28), reads(lane ^ 15), -1)
    expected = [reads(lane ^ 3), reads(lane + 3), reads(lane - 2), reads(lane - 2, otherwise=0)]
    expected += [reads(lane // 16 * 16 + (lane - 5) % 16), reads(lane ^ 15), reads(lane ^ 7), masked]
    np.testing.assert_array_equal(out.T, np.where(lane == idle, 0, expected))


def test_denormals_are_kept_unless_the_kernel_flushes_them(gpu, launch, compile_hip):
    kept, flushed = np.float32([[1, 2**-126, -(2**-130)]] * 2)
    launch("halve", kept, block=3)
    gpu.launch(compile_hip("builtins.hip", gpu.target, "-fgpu-flush-denormals-to-zero"), "halve", flushed, block=3)
    assert kept.tolist() == [0.5, 2**-127, -(2**-131)]
    assert flushed.tolist() == [0.5, 0, 0]


def test_dot_products(launch):
    x, out = np.random.default_rng(0).integers(-99, 99, (2, 64, 2)).astype(np.float16), np.zeros(64, np.float32)
    launch("dot_products", x, out, block=64)
    assert (out == 0.5 - (x[0].astype(float) * x[1]).sum(1)).all()


def test_raw_buffers_clip(launch):
    out = np.full(20, -1, np.int32)
    launch("copy_through_buffers", np.arange(1, 11, dtype=np.int32), np.int32(40), out, np.int32(60))
    assert out.tolist() == [*range(1, 11), *[0] * 5, *[-1] * 5]


@pytest.mark.parametrize("gpu", ["gfx942", *long("gfx950", "gfx1201")], indirect=True)
def test_8_bit_floats_agree_with_hips_software(gpu, compile_hip):
    library = compile_hip("float8.hip", gpu.target, f"-DFNUZ={gpu.target == 'gfx942':d}")
    rng = np.random.default_rng(0)
    x = np.ldexp(rng.integers(-64, 64, 1024), rng.integers(-24, 13, 1024)).astype(np.float32)  # many are ties
    for e5m2 in np.int32([0, 1]):
        actual, expected = np.zeros((2, 1024, 3), np.float32)
        gpu.launch(library, "on_device", x, e5m2, actual, block=1024)
        gpu.call(library, "on_host", x, e5m2, expected, 1024)
        np.testing.assert_array_equal(actual, expected)
        assert len(np.unique(expected[:, 0])) > 150


@pytest.mark.parametrize("gpu", long("gfx950"), indirect=True)
def test_row_swaps_and_the_transposing_read(launch):
    out, lane = np.zeros((64, 8), np.int32), np.arange(64)
    launch("rearrange", out)
    for (first, second), span in zip(out.T[:4].reshape(2, 2, 64), (16, 32), strict=True):
        assert (first == np.where(lane & span, 100 + lane - span, lane)).all()
        assert (second == np.where(lane & span, 100 + lane, lane + span)).all()
    assert (out[:, 4:] == np.arange(256).reshape(4, 4, 16).transpose(0, 2, 1).reshape(64, 4)).all()
