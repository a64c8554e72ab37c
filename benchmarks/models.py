"""Whole transformers models in bf16, before and after rocmbuild_kernels.enable(). Weights are random.

"Before" is what transformers does with no kernel package installed: torch code for the scan and the convolution, and
torch's own fused attention (SDPA).
"""

import argparse
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from gpu_timing import describe_machine, peak_bytes, print_header, print_row, wall_microseconds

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

    def generate() -> None:
        model.eval().generate(ids[:, :8], max_new_tokens=NEW_TOKENS, do_sample=False)

    return {
        f"training step, {batch} x {length}": train,
        f"prefill, {batch} x {length}": prefill,
        f"{NEW_TOKENS} new tokens, batch {batch}": generate,
    }


def measure(models: dict[str, Any]) -> dict[tuple[str, str], tuple[float, int]]:
    """Milliseconds and peak MiB of each task."""
    return {
        (name, title): (wall_microseconds(task, calls=1, repeats=3) / 1e3, peak_bytes(task) >> 20)
        for name, model in models.items()
        for title, task in tasks(model, *MODELS[name][1:]).items()
    }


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
    before = measure(models)
    rocmbuild_kernels.enable(replace=True)
    for name in models.keys() - {"mamba"}:
        models[name].set_attn_implementation("rocmbuild")
    print_header(["model", "task", "torch ms", "ours ms", "speed-up", "torch MiB", "ours MiB"])
    for key, (time, memory) in measure(models).items():
        print_row([*key, before[key][0], time, before[key][0] / time, before[key][1], memory])


if __name__ == "__main__":
    main()
