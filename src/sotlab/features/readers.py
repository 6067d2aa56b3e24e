"""Activations at a hook, with the model stopped there."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor

from sotlab.engines.files import ModelFiles
from sotlab.engines.forward import read_streams
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_for_inference
from sotlab.errors import UserError, suggest
from sotlab.features.hooks import block_of, hook_name, steered_layer, stream_layer

# For a multimodal model it runs `pip install torchvision`, which replaces torch. Text needs none.
_PROCESSOR_LOADER = (
    "transformer_lens.model_bridge.sources.transformers.source.load_modality_processor"
)


class HookReader(Protocol):
    """A model from which activations are read."""

    device: Any

    def read(self, ids: Tensor) -> Tensor:
        """[rows, tokens, width] at the reader's hook, on the device, in the model's type."""

    def read_all(self, ids: Tensor, hooks: Sequence[str]) -> list[Tensor]:
        """The same at several hooks of that kind, in one forward pass."""


def open_reader(files: ModelFiles, hook: str, model: Any = None) -> HookReader:
    """The fastest reader for the hook. Without a loaded `model`, one is loaded."""
    model, layer = model or load_for_inference(files), stream_layer(hook)
    return Bridge(files, hook, model) if layer is None else StreamReader(model, layer)


class StreamReader:
    """The residual stream from transformers itself, whose fused attention the bridge gives up."""

    def __init__(self, model: Any, layer: int) -> None:
        self._model, self._layer, self.device = model, layer, model.device

    def read(self, ids: Tensor) -> Tensor:
        return self.read_all(ids, [hook_name(self._layer)])[0]

    def read_all(self, ids: Tensor, hooks: Sequence[str]) -> list[Tensor]:
        layers = list(map(steered_layer, hooks))
        streams = read_streams(self._model, ids, sorted(set(layers)))
        return [streams[layer].to(self.device) for layer in layers]


class Bridge:
    """Any hook, and the model on from it, through transformer-lens."""

    def __init__(self, files: ModelFiles, hook: str, model: Any = None) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        model = model or load_for_inference(files)
        self.device, self._dtype, self._hook = model.device, model.dtype, hook
        # The bridge sets BOS and padding on the tokenizer that it is given.
        with patch(_PROCESSOR_LOADER):
            self._bridge = TransformerBridge.boot_transformers(
                str(files.folder),
                hf_model=model,
                tokenizer=copy.deepcopy(load_tokenizer(files)),
                dtype=model.dtype,
                trust_remote_code=files.config.trust_remote_code,
            )
        if hook not in (known := self._bridge.hook_dict):
            raise UserError(f"{files.config.name} has no hook {hook}. {suggest(hook, known)}")

    def read(self, ids: Tensor) -> Tensor:
        return self.read_all(ids, [self._hook])[0]

    @torch.no_grad()
    def read_all(self, ids: Tensor, hooks: Sequence[str]) -> list[Tensor]:
        activations = {}

        def keeper(name: str) -> Callable[..., None]:
            return lambda activation, hook: activations.update({name: activation.flatten(2)})

        self._bridge.run_with_hooks(
            ids.to(self.device),
            fwd_hooks=[(name, keeper(name)) for name in hooks],
            stop_at_layer=max(map(block_of, hooks)) + 1,
            return_type=None,
        )
        return [activations[name].to(self.device) for name in hooks]

    @torch.no_grad()
    def logits(self, ids: Tensor, activation: Tensor) -> Tensor:
        """[rows, tokens, vocabulary], had `activation` been at the hook."""
        activation, layer = activation.to(self.device, self._dtype), stream_layer(self._hook)
        # On the residual stream, the earlier layers need not run again.
        if layer is not None and layer + 1 < self._bridge.cfg.n_layers:
            return self._bridge(activation, start_at_layer=layer + 1)

        def splice(original: Tensor, hook: object) -> Tensor:
            return activation.view_as(original).to(original.device)

        return self._bridge.run_with_hooks(ids.to(self.device), fwd_hooks=[(self._hook, splice)])

    @torch.no_grad()
    def promoted(self, direction: Tensor, count: int) -> list[int]:
        """The logit lens: the tokens that a direction of the stream favours most directly."""
        final = self._bridge.ln_final(direction[None, None].to(self.device, self._dtype))
        return self._bridge.unembed(final)[0, 0].topk(count).indices.tolist()
