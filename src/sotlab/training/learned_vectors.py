"""`rl.vectors`: one steering vector at each layer, learnt while the weights stay as they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sotlab.engines.files import ModelFiles
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.layers import decoder_layers, hidden_of, with_hidden
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.training.config import LearnedVectors
from sotlab.training.policy import VECTORS_FILE

_NEARLY_ZERO = 1e-8  # A steering needs a direction, so they cannot start at zero itself.


def learned_layers(config: LearnedVectors, files: ModelFiles) -> list[int]:
    layers = sorted(set(config.layers or range(files.depth)))
    if layers[-1] >= files.depth:
        raise UserError(
            f"rl.vectors.layers has {layers[-1]}, and the model has 0 to {files.depth - 1}."
        )
    return layers


def _check_comes_last(learned: Steering, intervention: Intervention) -> None:
    """Its gradient is taken at the layer's output, so nothing but additions may follow it there."""
    later = intervention.steerings[intervention.steerings.index(learned) + 1 :]
    if any(steering.layer == learned.layer and steering.mode != "add" for steering in later):
        raise UserError(
            f"The protocol ablates, clamps or caps layer {learned.layer} after the learned vector "
            "is added there. Put its steering first: `[yours, *speaker.steering]`."
        )


class Vectors:
    """They become the model's only parameter that learns, so the trainer optimises them."""

    def __init__(self, config: LearnedVectors, files: ModelFiles, model: Any) -> None:
        self._config, self._layers, self._model = config, learned_layers(config, files), model
        shape = len(self._layers), model.config.get_text_config().hidden_size
        model.requires_grad_(False)
        model.learned_vectors = torch.nn.Parameter(torch.full(shape, _NEARLY_ZERO))

    @property
    def parameter(self) -> Tensor:
        """[layers, width]"""
        return self._model.learned_vectors

    def steering(self) -> list[Steering]:
        """The vectors as they are now."""
        gate: dict[str, Any] = {"tokens": self._config.tokens, "only_at": self._config.only_at}
        pairs = zip(self._layers, self.parameter.detach().cpu(), strict=True)
        return [Steering(layer, vector, **gate, source=VECTORS_FILE) for layer, vector in pairs]

    @contextmanager
    def tracked(
        self, learned: list[Steering], intervention: Intervention, opened: Tensor
    ) -> Iterator[None]:
        """Within it, gradients reach the vectors wherever the intervention adds one of `learned`.

        Steering adds their values as constants. These hooks add zero, with the vectors' gradient.
        """

        def hook(number: int, is_open: Tensor, _module: Any, _inputs: Any, output: Any) -> Any:
            hidden, vector = hidden_of(output), self.parameter[number]
            zero = is_open[..., None] * (vector - vector.detach())
            return with_hidden(output, (hidden + zero).to(hidden.dtype))

        layers = decoder_layers(self._model)
        with ExitStack() as hooks:
            for number, steering in enumerate(learned):
                if steering in intervention.steerings:
                    _check_comes_last(steering, intervention)
                    is_open = opened >> intervention.gates.index(steering.gate) & 1
                    add_zero = partial(hook, number, is_open)
                    hooks.enter_context(layers[steering.layer].register_forward_hook(add_zero))
            yield

    def save(self, folder: Path) -> None:
        pairs = zip(self._layers, self.parameter.detach().cpu(), strict=True)
        folder.mkdir(parents=True, exist_ok=True)
        save_file({f"layer.{n}": vector.clone() for n, vector in pairs}, folder / VECTORS_FILE)

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        saved = load_file(folder / VECTORS_FILE)
        self.parameter.copy_(torch.stack([saved[f"layer.{n}"] for n in self._layers]))
