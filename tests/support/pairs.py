"""A model with a planted change, and two models' difference as plain transformers gives it."""

import shutil

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM


def edited(source, folder, change):
    """A copy of a model, after `change` has edited its dict of weights."""
    shutil.copytree(source, folder)
    weights = load_file(folder / "model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


@torch.no_grad()
def plain_streams(folder, texts):
    """For each text of ids, its log-probabilities and its stream: [tokens, layers, width]."""
    model, results = AutoModelForCausalLM.from_pretrained(folder), []
    for ids in texts:
        outputs = []
        layers = model.transformer.h if hasattr(model, "transformer") else model.model.layers
        hooks = [
            layer.register_forward_hook(lambda _m, _i, out, kept=outputs: kept.append(out[0]))
            for layer in layers
        ]
        logits = model(torch.tensor([list(ids)])).logits[0]
        results.append((logits.double().log_softmax(-1), torch.stack(outputs, 1).double()))
        for hook in hooks:
            hook.remove()
    return results


def plain_difference(base, trained, texts):
    """For each pair of ids and the reply's start: the reply's KL, and every token's shift."""
    before, after = (plain_streams(model, [ids for ids, _ in texts]) for model in (base, trained))
    kl, shifts = [], []
    for (_, start), (q, old), (p, new) in zip(texts, before, after, strict=True):
        kl.append((p.exp() * (p - q)).sum(-1)[start - 1 : -1].numpy())
        shifts.append((new - old).numpy())
    return kl, shifts
