"""Reading a layer's residual stream, and running the model on from it, with transformer-lens."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.features.packing import Packed
from sotlab.runs.progress import track

_BATCH_ROWS = 8
_SINK_RATIO = 5.0


def hook_name(layer: int) -> str:
    return f"blocks.{layer}.hook_resid_post"


@dataclass(frozen=True)
class Activations:
    text: Packed
    stream: Tensor
    """[rows, tokens, width], float32, on the CPU."""
    usable: Tensor
    """[rows, tokens]. False at the start of a row and at attention sinks, whose norms are huge."""

    def __getitem__(self, rows: slice) -> "Activations":
        return Activations(self.text[rows], self.stream[rows], self.usable[rows])

    @property
    def median_norm(self) -> float:
        return float(self.stream.norm(dim=-1)[self.usable].median())


class LayerReader:
    def __init__(self, files: ModelFiles, layer: int) -> None:
        self.layer = layer
        self.tokenizer = load_tokenizer(files)
        model = load_model(files)
        self._device, self._dtype = model.device, model.dtype
        # The bridge sets BOS and padding on the tokenizer that it is given.
        self._bridge = TransformerBridge.boot_transformers(
            str(files.folder),
            hf_model=model,
            tokenizer=copy.deepcopy(self.tokenizer),
            dtype=model.dtype,
            trust_remote_code=files.config.trust_remote_code,
        )

    @torch.no_grad()
    def capture(self, text: Packed) -> Activations:
        """The model stops at the layer, so the rest of it costs nothing."""
        stream = torch.empty(*text.ids.shape, self._bridge.cfg.d_model)
        for start in track(range(0, len(text), _BATCH_ROWS), "reading activations"):
            rows = slice(start, start + _BATCH_ROWS)

            def keep(activation: Tensor, hook: object, rows: slice = rows) -> None:
                stream[rows] = activation

            self._bridge.run_with_hooks(
                text.ids[rows].to(self._device),
                fwd_hooks=[(hook_name(self.layer), keep)],
                stop_at_layer=self.layer + 1,
                return_type=None,
            )
        norms = stream.norm(dim=-1)
        usable = norms < _SINK_RATIO * norms.median()
        usable[:, 0] = False
        return Activations(text, stream, usable)

    @torch.no_grad()
    def next_token_logprobs(self, stream: Tensor) -> Tensor:
        """[rows, tokens, vocabulary], had `stream` been the layer's output."""
        logits = self._bridge(stream.to(self._device, self._dtype), start_at_layer=self.layer + 1)
        return logits.float().log_softmax(-1).cpu()
