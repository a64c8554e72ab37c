"""Whole transformers models in bf16, before and after rocmbuild_kernels.enable(). Weights are random.

"Before" is what transformers does with no kernel package installed: torch code for the scan and the convolution, and
torch's own fused attention (SDPA). SDPA may choose kernels made for one GPU, such as cuDNN's for Hopper, so it is also
timed with FlashAttention-2 preferred.
"""

import argparse
import copy
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from gpu_timing import describe_machine, peak_bytes, print_header, print_row, wall_microseconds
from torch.nn.attention import SDPBackend, sdpa_kernel

import rocmbuild_kernels

LAYERS = 4
ATTENTION = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
# The widths of mamba-130m, LFM2-1.2B and Llama-3.2-1B, each with a batch size and a length.
MODELS: dict[str, tuple[dict[str, Any], int, int]] = {
    "mamba": ({"hidden_size": 768}, 4, 256),
    "lfm2": ({**ATTENTION, "layer_types": ["conv", "conv", "full_attention", "conv"]}, 4, 2048),
    "llama": (ATTENTION, 4, 2048),
}
VOCABULARY = 8192
NEW_TOKENS = 16


def build(name: str) -> Any:
    sizes = {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY, "pad_token_id": 0, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(name, **sizes, **MODELS[name][0])
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def tasks(model: Any, batch: int, length: int) -> dict[str, Callable[[], object]]:
    ids = torch.randint(1, VOCABULARY, (batch, length), device="cuda")

    def train() -> None:
        model.train()(ids, labels=ids, use_cache=False).loss.backward()
        model.zero_grad()

    def prefill() -> None:
        with torch.no_grad():
            model.eval()(ids)

    def generate(padding: int) -> None:
        mask = torch.ones_like(ids[:, :8])
        mask[0, :padding] = 0
        model.eval().generate(ids[:, :8], attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)

    return {
        f"training step, {batch} x {length}": train,
        f"prefill, {batch} x {length}": prefill,
        f"{NEW_TOKENS} new tokens, batch {batch}": partial(generate, 0),
        "the same, padded": partial(generate, 3),
    }


def kernels_of(model: Any) -> dict[str, Any]:
    """The globals through which a model's file calls the scan and the convolution. enable() replaces them."""
    names = vars(inspect.getmodule(model))
    return {name: value for name, value in names.items() if name.startswith(("causal_conv1d_", "mamba_"))}


def compare(name: str, model: Any, torch_kernels: dict[str, Any]) -> None:
    ours, our_kernels = copy.deepcopy(model), kernels_of(model)
    if name != "mamba":
        ours.set_attn_implementation("rocmbuild")
    names = vars(inspect.getmodule(model))

    def on_torch(task: Callable[[], object]) -> None:
        names.update(torch_kernels)
        task()
        names.update(our_kernels)

    def on_flash_attention(task: Callable[[], object]) -> None:
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            on_torch(task)

    our_tasks = tasks(ours, *MODELS[name][1:])
    for title, task in tasks(model, *MODELS[name][1:]).items():
        rivals = our_tasks[title], partial(on_torch, task), partial(on_flash_attention, task)
        own, *others = (time / 1e3 for time in wall_microseconds(rivals, calls=1, rounds=7))
        peaks = (peak_bytes(rival) >> 20 for rival in rivals[:2])
        print_row([name, title, own, *(cell for time in others for cell in (time, time / own)), *peaks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    names = parser.parse_args().models
    transformers.logging.set_verbosity_error()
    for package in ("causal_conv1d", "mamba_ssm"):
        if importlib.util.find_spec(package):
            sys.exit(f"{package} is installed, so transformers would not take its torch path. Use another environment.")
    print(f"{describe_machine()}, transformers {transformers.__version__}, {LAYERS} layers")
    models = {name: build(name) for name in names}
    torch_kernels = {name: kernels_of(model) for name, model in models.items()}
    rocmbuild_kernels.enable(replace=True)
    print_header(["model", "task", "ms", "torch", "speed-up", "torch with FA2", "speed-up", "MiB", "torch"])
    for name, model in models.items():
        compare(name, model, torch_kernels[name])


if __name__ == "__main__":
    main()
