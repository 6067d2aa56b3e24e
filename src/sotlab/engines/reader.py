"""A model reading a given text: its residual stream, SAE features and log-probabilities."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.calls import Prompt, Request, checked_prompt
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.intervention import Intervention, Steerings
from sotlab.engines.layers import decoder_layers, hidden_of
from sotlab.engines.transformers_engine.hooks import BatchHooks
from sotlab.engines.transformers_engine.loading import free_memory, load_for_inference, load_model
from sotlab.errors import ContextOverflow, UserError

log = logging.getLogger(__name__)

Continuation = str | Sequence[int]
"""What follows the prompt, as text or as token ids."""
_CHUNK = 1024


class _Reached(Exception):
    pass


@contextmanager
def keeping_streams(
    model: Any, layers: Sequence[int], *, stop: bool = False
) -> Iterator[dict[int, Tensor]]:
    """Yields a dict that receives each layer's output. With `stop`, a pass ends at the last."""
    streams: dict[int, Tensor] = {}

    def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        streams[layer] = hidden_of(output)
        if stop and layer == max(layers):
            raise _Reached

    with ExitStack() as hooks, suppress(_Reached):
        for layer in layers:
            hooks.enter_context(
                decoder_layers(model)[layer].register_forward_hook(partial(keep, layer))
            )
        yield streams


@torch.no_grad()
def read_streams(model: Any, ids: Tensor, layers: Sequence[int]) -> dict[int, Tensor]:
    """[rows, tokens, width] at each layer, in the model's type. No later layer is run."""
    with keeping_streams(model, layers, stop=True) as streams:
        model.get_decoder()(ids.to(model.device), use_cache=False)
    return streams


@dataclass(frozen=True)
class TopToken:
    id: int
    text: str
    logprob: float


class Reader:
    """It runs on transformers, and loads the model at its first use.

    Each method takes a prompt as `Speaker.reply` does, and what follows it. Steering treats that
    continuation as generated, so a reply's `token_ids` are read just as they were written.
    """

    def __init__(self, config: ModelConfig | str, *, _files: ModelFiles | None = None) -> None:
        self.config = ModelConfig.model_validate(config)
        if _files is None and (self.config.url or self.config.variant):
            raise UserError(
                f"Reading {self.config.name} needs its weights as they are stored. Name a hub id "
                "or a folder, with no URL and no variant."
            )
        self.files = _files or locate(self.config)
        self.chat = Chat(self.files)
        self._model: Any = None
        self._gives_gradients = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._model = None
        free_memory()

    def tokens(self, prompt: Prompt, continuation: Continuation = "") -> list[str]:
        """The text of each row that `stream` and `features` return."""
        rendered, ids = self.encode(prompt, continuation)
        return self.chat.tokenizer.batch_decode([[token] for token in rendered.ids + ids])

    def stream(
        self,
        prompt: Prompt,
        continuation: Continuation = "",
        *,
        layers: Sequence[int] | None = None,
        steering: Steerings = None,
    ) -> dict[int, NDArray[np.float32]]:
        """The residual stream that leaves each layer, [tokens, width]. By default, all layers."""
        layers = self.checked_layers(layers)
        with self._steered(prompt, continuation, steering) as (ids, _):
            streams = read_streams(self.model(), ids, layers)
        return {layer: streams[layer][0].float().cpu().numpy() for layer in layers}

    def features(
        self,
        sae: Any,
        prompt: Prompt,
        continuation: Continuation = "",
        *,
        steering: Steerings = None,
    ) -> NDArray[np.float32]:
        """[tokens, features] of an SAE from `load_sae`."""
        [stream] = self.stream(prompt, continuation, layers=[sae.layer], steering=steering).values()
        return sae.encode(stream)

    def logprobs(
        self, prompt: Prompt, continuation: Continuation, *, steering: Steerings = None
    ) -> list[float]:
        """Of each token of the continuation. Their sum is the continuation's own."""
        with self._steered(prompt, continuation, steering) as (ids, length):
            if not length:
                raise UserError("The continuation is empty.")
            return token_logprobs(self.model(), ids, length).tolist()

    @torch.no_grad()
    def top_logprobs(
        self,
        prompt: Prompt,
        continuation: Continuation = "",
        *,
        k: int = 10,
        steering: Steerings = None,
    ) -> list[list[TopToken]]:
        """The `k` likeliest tokens in the place of each token of the continuation, and after it."""
        if not 0 < k <= self.chat.vocab_size:
            raise UserError(f"k is {k}. Give a number from 1 to {self.chat.vocab_size}.")
        with self._steered(prompt, continuation, steering) as (ids, length):
            logits = self.model()(ids, use_cache=False, logits_to_keep=length + 1).logits[0]
        tops = (own.float().log_softmax(-1).topk(k) for own in logits)
        decode = self.chat.tokenizer.decode
        return [
            [TopToken(n, decode([n]), p) for n, p in zip(at.tolist(), ps.tolist(), strict=True)]
            for ps, at in tops
        ]

    def model(self, *, for_gradients: bool = False) -> Any:
        if for_gradients and self.config.dtype == "int8":
            raise UserError("int8 gives no gradients. Set dtype to bfloat16 or float32.")
        if self._model is None or for_gradients > self._gives_gradients:
            self.close()
            load = load_model if for_gradients else load_for_inference
            self._model = load(self.files).requires_grad_(False)
            self._gives_gradients = for_gradients
        return self._model

    def checked_layers(self, layers: Sequence[int] | None) -> list[int]:
        every = range(self.files.depth)
        if layers is not None and (not layers or any(layer not in every for layer in layers)):
            raise UserError(f"Cannot read layers {list(layers)}: the model has 0 to {every[-1]}.")
        return sorted({int(layer) for layer in (every if layers is None else layers)})

    def encode(self, prompt: Prompt, continuation: Continuation) -> tuple[Rendered, list[int]]:
        request = Request(checked_prompt(prompt), Sampling())
        rendered = self.chat.render(request, None)
        if not isinstance(continuation, str):
            ids = [int(token) for token in continuation]
            if not all(0 <= token < self.chat.vocab_size for token in ids):
                raise UserError(f"The model's token ids are 0 to {self.chat.vocab_size - 1}.")
            return rendered, ids
        # Alone, SentencePiece would put a space before it. Together, a token may span the seam.
        both = self.chat.render(Request(request.prompt, Sampling(), prefill=continuation), None).ids
        if both[: len(rendered.ids)] == rendered.ids:
            return rendered, both[len(rendered.ids) :]
        return rendered, self.chat.tokenizer.encode(continuation, add_special_tokens=False)

    @cached_property
    def context(self) -> int | None:
        own = self.files.shape("max_position_embeddings") or self.files.shape("n_positions")
        return self.config.engine.max_context or own

    @contextmanager
    def _steered(
        self, prompt: Prompt, continuation: Continuation, steering: Steerings, warns: bool = True
    ) -> Iterator[tuple[Tensor, int]]:
        """Yields all the ids as a batch of one, and how many of them are the continuation."""
        rendered, ids = self.encode(prompt, continuation)
        if self.context and (length := len(rendered.ids) + len(ids)) > self.context:
            raise ContextOverflow(
                f"The text has {length} tokens, and the context is {self.context}."
            )
        model, own = self.model(), Intervention.of(steering)
        gates = own.gates if own else []
        if own:
            shape = self.files.depth, model.config.get_text_config().hidden_size
            own.check_fits(*shape, self.chat.vocab_size, float16=model.dtype == torch.float16)
        keeper = Gatekeeper(gates, self.chat.marks, rendered.ids, rendered.in_reasoning)
        opened = torch.from_numpy(np.concatenate([keeper.in_prompt, keeper.follow(ids)])).long()
        if own and warns and not opened.any():
            if not ids and not any("prompt" in gate.parts for gate in gates):
                raise UserError(
                    f"The steering is for {gates[0]}, and this text is all prompt. Give a "
                    'continuation, or steer with tokens="all".'
                )
            log.warning("No token of this text fits %s, so none is steered.", gates[0])
        with BatchHooks(model, [own]).applied([0], opened[None]):
            yield torch.tensor([rendered.ids + ids], device=model.device), len(ids)


@torch.no_grad()
def reply_logits(
    reader: Reader, prompt: Prompt, ids: Sequence[int], steering: Steerings = None
) -> Tensor:
    """[tokens, vocabulary]: in the place of each token of a reply, whose gate may stay shut."""
    with reader._steered(prompt, ids, steering, warns=False) as (both, length):
        return reader.model()(both, use_cache=False, logits_to_keep=length + 1).logits[0, :-1]


def reply_stream(
    reader: Reader, prompt: Prompt, ids: Sequence[int], layer: int, steering: Steerings = None
) -> NDArray[np.float32]:
    """[tokens, width]: of a prompt and the start of a reply, whose gate may not have opened yet."""
    with reader._steered(prompt, ids, steering, warns=False) as (both, _):
        streams = read_streams(reader.model(), both, reader.checked_layers([layer]))
    return streams[layer][0].float().cpu().numpy()


@torch.no_grad()
def token_logprobs(model: Any, ids: Tensor, count: int) -> Tensor:
    """Of the last `count` tokens in a batch of one."""
    logits = model(ids, use_cache=False, logits_to_keep=count + 1).logits[0, :-1]
    pairs = zip(logits.split(_CHUNK), ids[0, -count:, None].split(_CHUNK), strict=True)
    return torch.cat([a.float().log_softmax(-1).gather(1, b.to(a.device))[:, 0] for a, b in pairs])
