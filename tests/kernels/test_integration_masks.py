"""Masks and positions that transformers accepts and `generate` never makes, against its own torch path."""

import pytest
import torch
import torch.nn.functional as F
from test_integration_models import BATCH, LENGTH, Models, assert_as_accurate, prompts

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("padding", [None, "left"])
def test_a_mask_as_long_as_the_static_cache(device, name, padding):
    from transformers import StaticCache

    models, slots = Models(name, torch.float16, device), 64
    ids, mask = prompts(padding, device)

    @torch.no_grad()
    def prefill_and_decode(model):
        cache, logits = StaticCache(model.config, max_cache_len=slots), []
        for start, end in [(0, 5), (5, 6), (6, LENGTH - 1), (LENGTH - 1, LENGTH)]:
            seen = F.pad(mask[:, :end], (0, slots - end)).long()
            logits.append(model(ids[:, start:end], attention_mask=seen, past_key_values=cache).logits)
        return torch.cat(logits, 1)[mask]

    assert_as_accurate(*models.compare(prefill_and_decode)[:3], "logits")


def test_a_gap_in_the_positions_starts_no_sequence(device):
    models = Models("llama", torch.float16, device)
    ids, mask = prompts(None, device)
    steps = torch.arange(LENGTH, device=device).expand(BATCH, -1)
    inputs = {"attention_mask": mask.long(), "position_ids": steps + 100 * (steps > 20)}
    assert_as_accurate(*models.compare(lambda model: model(ids, **inputs).logits.detach())[:3], "logits")
