"""The openings of the model's own replies: fixed text on which a push is tried with no sampling."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.calls import Prompt
from sotlab.engines.model import Model
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.features.gates import at_pauses, open_in_reply
from sotlab.plan.gates import GateConfig
from sotlab.runs.hashing import digest
from sotlab.runs.progress import track

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader
    from sotlab.vectors.activations import Tokens

log = logging.getLogger(__name__)

_MOST_OF_ONE = 192  # Tokens, so that one long reply does not fill the screen.


@dataclass(frozen=True)
class Openings:
    """The start of a few replies, and what the model's log-probabilities say about them."""

    model: Model
    replies: Callable[[], Iterable[tuple[Prompt, Sequence[int]]]]
    """Each prompt with its reply's tokens."""
    tokens: int
    """About how many tokens of the replies to read."""
    gates: Sequence[GateConfig]
    """The gates at which a direction will be added."""
    is_smoke: bool = False

    @cached_property
    def texts(self) -> list[tuple[Prompt, list[int]]]:
        """Each prompt with the first tokens of its reply."""
        texts: list[tuple[Prompt, list[int]]] = []
        for prompt, ids in self.replies():
            if len(ids) > 1 and sum(len(kept) for _, kept in texts) < self.tokens:
                texts.append((prompt, [int(token) for token in ids[:_MOST_OF_ONE]]))
        if not texts:
            raise UserError("The selection problems got no reply to try a direction on.")
        return texts

    @cached_property
    def identity(self) -> str:
        """A digest of the texts and the gates, for the keys of what is worked out from them."""
        return digest([self.texts, [gate.name for gate in self.gates]])

    def forecast(self, targets: list[int], steering: Steering | None) -> dict[str, float]:
        """The `targets` to expect in 100 tokens, and the `loss` on the replies' other tokens.

        The loss is given that no target comes, so a push that only adds targets leaves it alone.
        """
        import torch

        from sotlab.engines.reader import reply_logits

        chances, losses = [], []
        for prompt, ids in self.texts:
            logits = reply_logits(self.model.reader, prompt, ids, steering).float()
            chances.append(logits.softmax(-1)[:, targets].sum(-1))
            logits[:, targets] = -torch.inf
            written = torch.tensor(ids, device=logits.device)
            loss = torch.nn.functional.cross_entropy(logits, written, reduction="none")
            losses.append(loss[~torch.isin(written, written.new_tensor(targets))])
        return {
            "targets": 100 * float(torch.cat(chances).mean()),
            "loss": float(torch.cat(losses).mean().nan_to_num()),
        }

    def gradient(self, targets: list[int], layers: Sequence[int]) -> dict[int, NDArray[np.float32]]:
        """By layer, the unit vector whose push at the gates most raises the chance of a target."""
        import torch

        from sotlab.vectors.activations import Norms
        from sotlab.vectors.gradient import gradients

        texts, total = list(zip(self._whole(), self._pushed(), strict=True)), np.zeros(())
        with self._differentiable() as reader:
            for tokens, is_open in track(texts, "gradients"):
                prompt_length = tokens.ids.shape[1] - len(is_open)
                places = torch.from_numpy(np.flatnonzero(is_open) + prompt_length)
                if len(places):
                    # It is a mean over the places, and each place is to count once in the total.
                    mean = gradients(reader, tokens, places, targets, layers, Norms(layers))
                    total = total + len(places) * mean
        return {layer: row / np.linalg.norm(row) for layer, row in zip(layers, total, strict=True)}

    def check_gates(self) -> None:
        """Refuse to take a gradient, or to reuse a stored one, at gates that never open.

        A smoke run goes on, since it cuts replies to a few tokens, in which few gates could open.
        """
        if any(is_open.any() for is_open in self._opened()):
            return
        names = " or ".join(gate.name for gate in self.gates)
        if not self.is_smoke:
            raise UserError(
                f"No gradient can be taken at {names}: that gate never opens in the first "
                f"{_MOST_OF_ONE} tokens of the model's {len(self.texts)} replies. Choose another "
                "gate, or raise sampling.max_tokens or search.screen_tokens."
            )
        log.warning(
            "The gate at %s never opens in this smoke run's short replies, so its gradient is "
            "taken at every token. A full run stops if the gate stays shut.",
            names,
        )

    def _pushed(self) -> list[NDArray[np.bool_]]:
        """In each reply, the tokens at which the gradient is taken."""
        opened = self._opened()
        if any(is_open.any() for is_open in opened):
            return opened
        return [np.ones_like(is_open) for is_open in opened]  # See `check_gates`.

    def _opened(self) -> list[NDArray[np.bool_]]:
        """In each reply, the pauses at which a gate is open, or without any all its open tokens."""
        gates, chat = [gate.for_model(self.model) for gate in self.gates], self.model.reader.chat
        for tried in (list(map(at_pauses, gates)), gates):
            opened = [open_in_reply(tried, chat, prompt, ids) for prompt, ids in self.texts]
            if any(is_open.any() for is_open in opened):
                break
        return opened

    def residual_norms(self, layers: Sequence[int]) -> dict[int, float]:
        """The median norm of the residual stream at each layer."""
        from sotlab.vectors.activations import Norms, stacked_streams

        norms = Norms(layers)
        for tokens in self._whole():
            norms.usable(stacked_streams(self.model.reader, tokens, layers))
        return norms.medians()

    def _whole(self) -> Iterator["Tokens"]:
        """Each prompt and reply together."""
        import torch

        from sotlab.vectors.activations import Tokens

        for prompt, ids in self.texts:
            both = self.model.reader.encode(prompt, ids)[0].ids + ids
            yield Tokens(torch.tensor([both]), np.zeros((len(both), 2), np.int64))

    @contextmanager
    def _differentiable(self) -> Iterator["Reader"]:
        """A copy of the model that gives gradients, in place of the one that reads."""
        from sotlab.engines.reader import Reader

        config = self.model.config
        if config.dtype == "int8":
            log.info("int8 gives no gradients, so %s is loaded in float32 for them.", config.name)
            config = config.model_copy(update={"dtype": "float32"})
        self.model.reader.close()
        with Reader(config, _files=replace(self.model.files, config=config)) as reader:
            yield reader
