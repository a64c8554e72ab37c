"""The scan's three functions as torch operators: checks, tracing, autocast, determinism, streams and graphs."""

import pytest
import torch
from scan_reference import assert_near, reference_scan, scan_inputs, with_gradients
from test_mamba_inner import block_inputs
from test_scan_decode import step_inputs
from torch.utils._python_dispatch import TorchDispatchMode
from torch_checks import assert_autograd_notices, assert_refuses_forward_mode

from rocmbuild_kernels import mamba_inner_fn, scan_eager, scan_launch, selective_scan_fn, selective_state_update

CASES = {
    "scan": (selective_scan_fn, lambda device: scan_inputs(device, 2, 4, 70, states=2)),
    "general scan": (selective_scan_fn, lambda device: scan_inputs(device, 2, 4, 70, states=2, B="constant")),
    "block": (mamba_inner_fn, block_inputs),
    "general block": (mamba_inner_fn, lambda device: block_inputs(device, vectors=("b_rms_weight",))),
    "step": (selective_state_update, lambda device: step_inputs(device, 2, (4, 3), 8, groups=(2,))),
}
DIFFERENTIABLE = ["scan", "general scan", "block", "general block"]


def case(name, device):
    function, make = CASES[name]
    return function, make(device)


def assert_same_gradients(function, other, inputs):
    expected, expected_grads, dout = with_gradients(function, inputs)
    out, grads, _ = with_gradients(other, inputs, dout)
    assert_near(out, expected, "out")
    for name, grad in grads.items():
        assert_near(grad, expected_grads[name], f"d{name}")


@pytest.mark.parametrize("name", ["scan", "general block", "step"])
@pytest.mark.parametrize(
    "spoil",
    [lambda t: t.double(), lambda t: t[None, None], lambda t: t.to("meta"), lambda t: t.tolist()],
    ids=["dtype", "shape", "device", "type"],
)
def test_an_error_names_the_argument(device, name, spoil):
    function, inputs = case(name, device)
    function(**inputs)  # What this leaves behind must not let a wrong call through.
    for argument, value in inputs.items():
        if torch.is_tensor(value):
            with pytest.raises((TypeError, ValueError), match=f"^{argument} must"):
                function(**{**inputs, argument: spoil(value)})


@pytest.mark.parametrize(
    ("name", "argument", "shape", "message"),
    [
        ("scan", "A", (4, 257), "A must have 1 to 256 states"),
        ("scan", "B", (2, 3, 2, 70), "B has 3 groups"),
        ("scan", "C", (2, 2, 69), "C must have shape"),
        ("scan", "z", (2, 4, 71), "z must have shape"),
        ("block", "xz", (2, 11, 70), "xz must have an even number"),
        ("block", "x_proj_weight", (10, 6), "x_proj_weight must have 11 rows"),
        ("block", "conv1d_weight", (6, 1, 5), "conv1d_weight must have a width"),
        ("step", "x", (3, 4, 3), "x must have shape"),
    ],
)
def test_sizes_that_disagree(device, name, argument, shape, message):
    function, inputs = case(name, device)
    with pytest.raises(ValueError, match=message):
        function(**{**inputs, argument: torch.zeros(shape, device=device)})


def test_the_last_state_has_no_gradient(device):
    inputs = scan_inputs(device, 1, 2, 8, B="constant")
    inputs["B"].requires_grad_()
    out, state = selective_scan_fn(**inputs, return_last_state=True)
    assert out.requires_grad and not state.requires_grad


def test_a_plan_serves_new_tensors_with_and_without_gradients(device):
    def planned(**inputs):
        with torch.no_grad():
            selective_scan_fn(**inputs)
        return selective_scan_fn(**inputs)

    for _ in range(2):
        assert_same_gradients(lambda **given: reference_scan(**given)[0], planned, case("scan", device)[1])
    assert scan_eager.FORWARD_PLANS.count == scan_eager.BACKWARD_PLANS.count == 1


def test_a_plan_is_not_used_for_another_layout(device):
    function, inputs = case("scan", device)
    expected = function(**inputs)
    assert torch.equal(function(**inputs | {"u": inputs["u"].repeat(1, 2, 1)[:, :4]}), expected)
    assert not torch.equal(function(**inputs | {"delta_softplus": False}), expected)
    assert not torch.equal(*(function(**inputs | {name: None}) for name in ("D", "delta_bias")))
    assert not function(**inputs | {"u": torch._efficientzerotensor(2, 4, 70, device=device)}).any()
    with pytest.raises(TypeError, match=r"^delta must"):
        function(**inputs | {"delta": None})


@pytest.mark.parametrize("pack", [torch.Tensor.contiguous, lambda t: t.t().contiguous().t() if t.dim() == 2 else t])
def test_hooks_may_change_the_layout_of_saved_tensors(device, pack):
    def hooked(**inputs):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return selective_scan_fn(**inputs)

    inputs = case("scan", device)[1]
    assert_same_gradients(selective_scan_fn, hooked, inputs | {"z": inputs["z"].repeat(1, 2, 1)[:, :4]})


def test_a_gradient_of_zeros_that_has_no_memory(device):
    function, inputs = case("scan", device)
    u = inputs["u"].requires_grad_()
    assert not torch.autograd.grad(function(**inputs).sgn().sum(), u)[0].any()


def test_pending_negations_and_conjugations_are_carried_out(device):
    function, inputs = case("step", device)
    negated = torch.complex(inputs["x"], -inputs["x"]).conj().imag
    assert torch.equal(function(**inputs | {"state": inputs["state"].clone(), "x": negated}), function(**inputs))
    inputs = scan_inputs(device, 1, 2, 8, states=2, is_complex=True)
    conjugated = inputs["A"].conj_physical().conj()
    assert torch.equal(selective_scan_fn(**inputs | {"A": conjugated}), selective_scan_fn(**inputs))


@pytest.mark.parametrize("name", ["scan", "block"])
def test_a_second_derivative_is_refused(device, name):
    function, inputs = case(name, device)
    u = next(iter(inputs.values())).requires_grad_()
    (du,) = torch.autograd.grad(function(**inputs).sum(), u, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        du.sum().backward()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_result_may_be_changed_in_place(device, name):
    function, inputs = case(name, device)
    assert_same_gradients(lambda **given: 2 * function(**given), lambda **given: function(**given).mul_(2), inputs)


def test_autograd_notices_a_step_on_a_state_that_it_saved(device):
    function, inputs = case("step", device)
    assert_autograd_notices(inputs["state"], lambda: function(**inputs))


@pytest.mark.parametrize("name", CASES)
def test_inference_mode_gives_the_same_result(device, name):
    function, inputs = case(name, device)
    with torch.inference_mode():
        out = function(**{key: value.clone() if torch.is_tensor(value) else value for key, value in inputs.items()})
    assert torch.equal(out, function(**inputs))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_mode_is_refused(device, name):
    function, inputs = case(name, device)
    assert_refuses_forward_mode(lambda D: function(**inputs | {"D": D}), inputs["D"])


def test_a_mode_sees_the_operators(device):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator.name())
            return operator(*args, **kwargs or {})

    seen = set()
    with Recorder():
        with_gradients(*case("scan", device))
    assert {"rocmbuild::selective_scan", "rocmbuild::selective_scan_backward"} <= seen


def test_autocast_leaves_the_scan_alone(device):
    function, inputs = case("scan", device)
    assert_same_gradients(function, torch.autocast(device, torch.bfloat16)(function), inputs)


@pytest.mark.parametrize("name", ["scan", "block"])
def test_fakes_describe_the_real_results(device, name):
    inputs = {key: value.requires_grad_() for key, value in case(name, device)[1].items() if torch.is_tensor(value)}
    if name == "scan":
        u, delta, A, B, C, *rest = inputs.values()
        operator, arguments = torch.ops.rocmbuild.selective_scan, (u, delta, A, B[:, None], C[:, None], None, *rest)
    else:
        xz, conv_weight, *rest = inputs.values()
        operator, arguments = torch.ops.rocmbuild.mamba_inner, (xz, conv_weight[:, 0], *rest, True)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    results = torch.library.opcheck(operator.default, (*arguments, True, True), test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["scan", "block"])
def test_gradients_of_a_graph_traced_without_them(device, name):
    function, inputs = case(name, device)
    names = [key for key, value in inputs.items() if torch.is_tensor(value)]
    trace = torch.fx.experimental.proxy_tensor.make_fx(lambda tensors: function(**inputs | tensors))
    graph = trace({key: inputs[key] for key in names})
    assert_same_gradients(function, lambda **given: graph({key: given[key] for key in names}), inputs)


@pytest.mark.parametrize(
    "backend", [pytest.param("aot_eager", marks=pytest.mark.long), pytest.param("inductor", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_compile(device, name, backend):
    function, inputs = case(name, device)
    assert_same_gradients(function, torch.compile(function, fullgraph=True, backend=backend), inputs)


@pytest.mark.long
def test_compile_with_dynamic_shapes(device):
    torch.compiler.reset()
    compiled = torch.compile(selective_scan_fn, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (20, 150):
        assert_same_gradients(selective_scan_fn, compiled, scan_inputs(device, 2, 5, length, states=3))


@pytest.mark.parametrize(
    "backend", [pytest.param("aot_eager", marks=pytest.mark.long), pytest.param("inductor", marks=pytest.mark.gpu)]
)
def test_compile_a_step(device, backend):
    function, inputs = case("step", device)
    state = inputs["state"].clone()
    out = torch.compile(function, fullgraph=True, backend=backend)(**{**inputs, "state": state})
    assert torch.equal(out, function(**inputs))
    assert torch.equal(state, inputs["state"])


@pytest.mark.parametrize("slabs", [1, 2])
def test_deterministic_mode_gives_the_same_sums(device, monkeypatch, request, slabs):
    inputs = scan_inputs(device, 2, 140, 70, states=2, B=(2,), C=(2,))
    _, expected, dout = with_gradients(selective_scan_fn, inputs)
    request.getfixturevalue("deterministic")
    monkeypatch.setattr(scan_launch, "_slabs", lambda *_: slabs)
    for name, grad in with_gradients(selective_scan_fn, inputs, dout)[1].items():
        assert_near(grad, expected[name], f"d{name}")


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 1536, 1000), (8, 4096, 512)])
def test_deterministic_mode_repeats_bit_for_bit(device, deterministic, shape):
    inputs = scan_inputs(device, *shape)
    _, first, dout = with_gradients(selective_scan_fn, inputs)
    for _ in range(5):
        again = with_gradients(selective_scan_fn, inputs, dout)[1]
        assert all(torch.equal(again[name], grad) for name, grad in first.items())


@pytest.mark.gpu
def test_a_side_stream_is_obeyed(device):
    function, inputs = case("scan", device)
    expected, late = function(**inputs), torch.zeros_like(inputs["u"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        out = function(**{**inputs, "u": late.copy_(inputs["u"])})
    torch.cuda.synchronize()
    assert torch.equal(out, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["scan", "block"])
def test_graph_capture(device, name):
    function, inputs = case(name, device)
    dout = with_gradients(function, inputs)[2]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, grads, _ = with_gradients(function, inputs, dout)
    for _ in range(2):
        next(iter(inputs.values())).normal_()
        graph.replay()
    expected, expected_grads, _ = with_gradients(function, inputs, dout)
    assert_near(out, expected, "out")
    for key, grad in grads.items():
        assert_near(grad, expected_grads[key], f"d{key}")


@pytest.mark.gpu
def test_graph_capture_of_a_step(device):
    function, inputs = case("step", device)
    state = inputs["state"].clone()
    expected = [function(**{**inputs, "state": state}) for _ in range(3)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = function(**inputs)
    for step in expected:
        graph.replay()
        assert torch.equal(out, step)
