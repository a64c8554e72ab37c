"""Real transformers models, small and with random weights, on our kernels and on their own torch path."""

import copy
import inspect
import subprocess
import sys
from contextlib import contextmanager
from itertools import product
from unittest import mock

import pytest
import torch

import rocmbuild_kernels
from rocmbuild_kernels._library import Entry

pytestmark = pytest.mark.gpu

SIZES = {"vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None, "tie_word_embeddings": False}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 256}
MODELS = {
    "mamba": ({"state_size": 16}, {"conv", "scan"}),
    "lfm2": ({**ATTENTION, "layer_types": ["conv", "full_attention"]}, {"conv", "attention"}),
    "llama": (ATTENTION, {"attention"}),
    "mistral": ({**ATTENTION, "sliding_window": 9}, {"attention"}),
}
BATCH, LENGTH = 3, 37


class Models:
    """One set of weights three times: on the torch path in float32 and in half precision, and on our kernels."""

    def __init__(self, name, dtype, device):
        from transformers import AutoConfig, AutoModelForCausalLM

        options, self.libraries = MODELS[name]
        config = AutoConfig.for_model(name, **SIZES, **TOKENS, **options)
        self.half = AutoModelForCausalLM.from_config(config, dtype=dtype).to(device)
        self.exact = copy.deepcopy(self.half).float()
        self.ours = copy.deepcopy(self.half)
        rocmbuild_kernels.enable(replace=True)
        if "attention" in self.libraries:
            self.ours.set_attn_implementation("rocmbuild")

    def compare(self, run):
        """Return run's results for (exact, half, ours), and the launches that ours made."""
        module = inspect.getmodule(self.half)
        kernels = ("causal_conv1d_", "mamba_")
        fallbacks = {name: inspect.unwrap(value) for name, value in vars(module).items() if name.startswith(kernels)}
        with mock.patch.dict(vars(module), fallbacks), recorded_launches() as launches:
            references = run(self.exact), run(self.half)
        assert not launches
        with recorded_launches() as launches:
            ours = run(self.ours)
        assert {library for library, _ in launches} == self.libraries
        return *references, ours, launches


@contextmanager
def recorded_launches():
    launches, launch = set(), Entry.launch

    def record(entry, *arguments):
        launches.add((entry._module.rpartition("._")[2], entry._name))
        launch(entry, *arguments)

    with mock.patch.object(Entry, "launch", record):
        yield launches


def assert_as_accurate(exact, half, ours, name):
    """Our error against float32 may be twice that of the torch path in the same precision."""
    torch_error, our_error = (((result.float() - exact).norm() / exact.norm()).item() for result in (half, ours))
    assert our_error <= 2 * torch_error + 1e-3, f"{name}: error {our_error:.2g}, against {torch_error:.2g} for torch"


def prompts(padding, device):
    ids = torch.randint(2, SIZES["vocab_size"], (BATCH, LENGTH), device=device)
    lengths = torch.tensor([LENGTH, 20, 5] if padding else [LENGTH] * BATCH, device=device)
    mask = torch.arange(LENGTH, device=device) < lengths[:, None]
    if padding == "middle":
        return ids, mask.roll(-2, 1)
    return ids, mask.flip(1) if padding == "left" else mask


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("padding", [None, "left", "right"])
def test_logits_and_gradients(device, name, padding):
    models = Models(name, torch.bfloat16, device)
    ids, mask = prompts(padding, device)

    def step(model):
        logits = model.train()(ids, attention_mask=mask.long(), use_cache=False).logits[mask]
        torch.nn.functional.cross_entropy(logits.float(), ids.roll(1, 0)[mask]).backward()
        return {"logits": logits.detach(), **{key: value.grad for key, value in model.named_parameters()}}

    exact, half, ours, launches = models.compare(step)
    for key in exact:
        assert_as_accurate(exact[key], half[key], ours[key], key)
    assert {library for library, entry in launches if "backward" in entry or "gradients" in entry} == models.libraries


# Not Mistral with padding in the middle: our sliding window counts tokens, and the torch path's counts the padding too.
@pytest.mark.parametrize(
    ("name", "padding"), [*product(MODELS, [None, "left"]), *product(["mamba", "lfm2", "llama"], ["middle"])]
)
def test_greedy_tokens(device, name, padding):
    models = Models(name, torch.float16, device)
    ids, mask = prompts(padding, device)

    def generate(model):
        options = {"max_new_tokens": 8, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(model.eval().generate(ids, attention_mask=mask.long(), **options).logits, 1)

    exact, half, ours, launches = models.compare(generate)
    # After a near tie, rounding alone may send two runs down different paths.
    best, second = exact.topk(2).values.unbind(2)
    decided = (best - second > 0.01).cumprod(1).bool()
    assert decided.float().mean() >= 0.5
    assert torch.equal(ours.argmax(2)[decided], exact.argmax(2)[decided])
    assert_as_accurate(exact[decided], half[decided], ours[decided], "logits")
    assert {library for library, entry in launches if "update" in entry} >= models.libraries - {"attention"}


@pytest.mark.parametrize("given", ["position_ids", "cu_seq_lens"])
def test_packed_sequences_stay_apart(device, given):
    models = Models("llama", torch.float16, device)
    ids = prompts(None, device)[0][:1]
    packing = {"position_ids": torch.cat([torch.arange(12), torch.arange(25)]).to(device)[None]}
    if given == "cu_seq_lens":
        bounds = torch.tensor([0, 12, LENGTH], dtype=torch.int32, device=device)
        packing |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": 25, "max_length_k": 25}
    with torch.no_grad():
        exact, half = (
            torch.cat([model(piece).logits for piece in ids.split([12, 25], 1)], 1)
            for model in (models.exact, models.half)
        )
        assert_as_accurate(exact, half, models.ours(ids, **packing, use_cache=False).logits, "logits")


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_static_cache_hides_its_empty_slots(device, name):
    from transformers import StaticCache

    models = Models(name, torch.float16, device)
    ids = prompts(None, device)[0]

    @torch.no_grad()
    def prefill_and_decode(model):
        cache = StaticCache(model.config, max_cache_len=64)
        return torch.cat([model(piece, past_key_values=cache).logits for piece in ids.split([5, 1, 30, 1], 1)], 1)

    assert_as_accurate(*models.compare(prefill_and_decode)[:3], "logits")


ENABLE_FIRST = """
import sys, torch, rocmbuild_kernels
rocmbuild_kernels.enable(replace=True)
import transformers
transformers.utils.is_flash_attn_2_available()  # It finds the alias, and must bear a missing distribution.
model = transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=16, hidden_size=16, num_hidden_layers=1))
Entry = rocmbuild_kernels._library.Entry
launch = Entry.launch
Entry.launch = lambda entry, *arguments: (print(entry._name), launch(entry, *arguments))
model.to(sys.argv[1]).eval()(torch.ones(1, 5, dtype=torch.long, device=sys.argv[1]))
"""


def test_enabled_before_transformers_is_imported(device):
    run = subprocess.run([sys.executable, "-c", ENABLE_FIRST, device], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert "conv_forward" in run.stdout
    assert "selective_scan_forward" in run.stdout
