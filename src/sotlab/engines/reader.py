"""A model reading given texts: their residual stream, SAE features and log-probabilities."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.calls import Prompt, Request, checked_prompt
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.forward import (
    batches_by_length,
    keeping_streams,
    logits_at,
    logprobs_of,
    read_streams,
    usual_batch_tokens,
)
from sotlab.engines.interventions.gates import ProbeGate
from sotlab.engines.interventions.intervention import Intervention, Steerings
from sotlab.engines.transformers_engine.hooks import BatchHooks
from sotlab.engines.transformers_engine.loading import free_memory, load_for_inference, load_model
from sotlab.errors import ContextOverflow, UserError

log = logging.getLogger(__name__)

Continuation = str | Sequence[int]
"""What follows the prompt, as text or as token ids."""
# Texts are sorted by length within a group, which ends at either of these.
_GROUP_BATCHES, _GROUP_BYTES = 16, 2**30


@dataclass(frozen=True)
class TopToken:
    """One of the likeliest tokens in a place."""

    id: int
    text: str
    logprob: float


@dataclass(frozen=True)
class Reading:
    """One text as the model read it. Its tensors have the model's type, and are on its device."""

    prompt_ids: list[int]
    continuation_ids: list[int]
    steered: NDArray[np.bool_]
    """For each token, prompt first, whether it was steered."""
    streams: dict[int, Tensor]
    """The residual stream that leaves each layer that was asked for: [tokens, width]."""
    _logits: Tensor | None
    """[continuation's tokens + 1, vocabulary]. The last row is for what would come next."""

    @property
    def logits(self) -> Tensor:
        """[tokens, vocabulary]: in the place of each token of the continuation."""
        if self._logits is None:
            raise UserError("This text was read without logits. Pass logits=True to `read`.")
        return self._logits[:-1]

    @property
    def logprobs(self) -> list[float]:
        """The log-probability of each token of the continuation."""
        return logprobs_of(torch.tensor(self.continuation_ids).long(), self.logits).tolist()


@dataclass(frozen=True)
class _Text:
    """A prompt and its continuation as tokens, with the open gates at each."""

    prompt_ids: list[int]
    continuation_ids: list[int]
    opened: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.opened)


class Reader:
    """Runs a model on texts that you give it, on transformers. It loads at its first use.

    A text is a prompt, as `Speaker.reply` takes it, and what follows it. Steering treats that
    continuation as generated, so a reply's `token_ids` are read just as they were written. `read`
    takes many texts, and the other methods one.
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
        """Free the weights. The next use loads them again."""
        if self._model is not None:
            self._model = None
            free_memory()

    def read(
        self,
        texts: Iterable[tuple[Prompt, Continuation]],
        *,
        layers: Sequence[int] = (),
        logits: bool = False,
        steering: Steerings = None,
        batch_tokens: int | None = None,
    ) -> Iterator[Reading]:
        """A `Reading` of each pair of a prompt and its continuation, in their order.

        Each has the stream at `layers`, and the continuation's `logits` if those are asked for.
        Texts of like length run together, in batches of at most `batch_tokens`. They are taken
        from `texts` as they are needed, so memory does not grow with their number.
        """
        layers = self.checked_layers(layers) if len(layers) else []
        if not layers and not logits:
            raise UserError("Nothing is asked for. Give `layers`, or logits=True.")
        if batch_tokens is not None and batch_tokens < 1:
            raise UserError(f"batch_tokens is {batch_tokens}. Give a number from 1.")
        intervention = self._intervention(steering)
        encoded = (self._encoded(*_checked_pair(pair), intervention) for pair in texts)
        readings = self._read_in_groups(encoded, layers, logits, intervention, batch_tokens)
        return _minding_gates(readings, intervention) if intervention else readings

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
        [reading] = self.read([(prompt, continuation)], layers=layers, steering=steering)
        return {layer: _as_array(stream) for layer, stream in reading.streams.items()}

    def features(
        self,
        sae: Any,
        prompt: Prompt,
        continuation: Continuation = "",
        *,
        steering: Steerings = None,
    ) -> NDArray[np.float32]:
        """The activations of an SAE from `load_sae`, [tokens, features]."""
        [stream] = self.stream(prompt, continuation, layers=[sae.layer], steering=steering).values()
        return sae.encode(stream)

    def logits(
        self, prompt: Prompt, continuation: Continuation, *, steering: Steerings = None
    ) -> NDArray[np.float32]:
        """[tokens, vocabulary]: the logits in the place of each token of the continuation.

        Row t is what the model predicted from the prompt and the tokens before token t.
        """
        return _as_array(self._read_continuation(prompt, continuation, steering).logits)

    def logprobs(
        self, prompt: Prompt, continuation: Continuation, *, steering: Steerings = None
    ) -> list[float]:
        """The log-probability of each token of the continuation. Their sum is that of the whole."""
        return self._read_continuation(prompt, continuation, steering).logprobs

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
        [reading] = self.read([(prompt, continuation)], logits=True, steering=steering)
        assert reading._logits is not None
        tops = (logits.float().log_softmax(-1).topk(k) for logits in reading._logits)
        decode = self.chat.tokenizer.decode
        return [
            [
                TopToken(token, decode([token]), logprob)
                for token, logprob in zip(ids.tolist(), logprobs.tolist(), strict=True)
            ]
            for logprobs, ids in tops
        ]

    def model(self, *, for_gradients: bool = False) -> Any:
        """The transformers model. The fast form gives no gradients, so it may be loaded anew."""
        if for_gradients and self.config.dtype == "int8":
            raise UserError("int8 gives no gradients. Set dtype to bfloat16 or float32.")
        if self._model is None or (for_gradients and not self._gives_gradients):
            self.close()
            load = load_model if for_gradients else load_for_inference
            self._model = load(self.files).requires_grad_(False)
            self._gives_gradients = for_gradients
        return self._model

    def checked_layers(self, layers: Sequence[int] | None) -> list[int]:
        """The distinct layers in order, or all of the model's for None."""
        every = range(self.files.depth)
        if layers is not None and (not len(layers) or any(layer not in every for layer in layers)):
            raise UserError(f"Cannot read layers {list(layers)}: the model has 0 to {every[-1]}.")
        return sorted({int(layer) for layer in (every if layers is None else layers)})

    def encode(self, prompt: Prompt, continuation: Continuation) -> tuple[Rendered, list[int]]:
        """The rendered prompt, and the continuation's token ids."""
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
        """The most tokens that a text may have."""
        of_model = self.files.shape("max_position_embeddings") or self.files.shape("n_positions")
        return self.config.engine.max_context or of_model

    def _read_continuation(
        self, prompt: Prompt, continuation: Continuation, steering: Steerings
    ) -> Reading:
        if not len(continuation):
            raise UserError("The continuation is empty.")
        [reading] = self.read([(prompt, continuation)], logits=True, steering=steering)
        return reading

    def _intervention(self, steering: Steerings) -> Intervention | None:
        """The steering, once it is known to fit the model."""
        if intervention := Intervention.of(steering):
            shape = self.files.depth, self.files.width, self.chat.vocab_size
            intervention.check_fits(*shape, float16=self.model().dtype == torch.float16)
        return intervention

    def _encoded(
        self, prompt: Prompt, continuation: Continuation, intervention: Intervention | None
    ) -> _Text:
        rendered, ids = self.encode(prompt, continuation)
        length = len(rendered.ids) + len(ids)
        if self.context and length > self.context:
            raise ContextOverflow(
                f"The text has {length} tokens, and the context is {self.context}."
            )
        if not intervention:
            return _Text(rendered.ids, ids, np.zeros(length, np.uint8))
        opened = intervention.open_gates(self.chat.marks, rendered.ids, ids, rendered.in_reasoning)
        return _Text(rendered.ids, ids, opened)

    def _read_in_groups(
        self,
        texts: Iterable[_Text],
        layers: Sequence[int],
        logits: bool,
        intervention: Intervention | None,
        batch_tokens: int | None,
    ) -> Iterator[Reading]:
        model = self.model()
        batch_tokens = batch_tokens or usual_batch_tokens(model.device.type)
        token_bytes = len(layers) * self.files.width * model.dtype.itemsize
        logit_bytes = self.chat.vocab_size * model.dtype.itemsize if logits else 0
        for group in _groups(texts, _GROUP_BATCHES * batch_tokens, token_bytes, logit_bytes):
            by_place: dict[int, Reading] = {}
            for places in batches_by_length([len(text) for text in group], batch_tokens):
                batch = [group[place] for place in places]
                by_place.update(
                    zip(
                        places, _read_batch(model, batch, layers, logits, intervention), strict=True
                    )
                )
            yield from (by_place.pop(place) for place in range(len(group)))


def _checked_pair(pair: Any) -> tuple[Prompt, Continuation]:
    match pair:
        case [prompt, continuation] if not isinstance(continuation, dict):
            return prompt, continuation
    raise UserError(
        f'Each text is a pair of a prompt and its continuation, not {pair!r:.40}. Give "" as the '
        "continuation of a prompt alone."
    )


def _groups(
    texts: Iterable[_Text], most_tokens: int, token_bytes: int, logit_bytes: int
) -> Iterator[list[_Text]]:
    """Runs of texts whose results are small enough to be held until all of them are read."""
    group: list[_Text] = []
    tokens = size = 0
    for text in texts:
        group.append(text)
        tokens += len(text)
        size += len(text) * token_bytes + (len(text.continuation_ids) + 1) * logit_bytes
        if tokens >= most_tokens or size >= _GROUP_BYTES:
            yield group
            group, tokens, size = [], 0, 0
    if group:
        yield group


@torch.no_grad()
def _read_batch(
    model: Any,
    texts: Sequence[_Text],
    layers: Sequence[int],
    logits: bool,
    intervention: Intervention | None,
) -> list[Reading]:
    """One forward pass over the texts."""
    # Padding is on the right, where no real token attends to it, so it needs no mask.
    ids = torch.zeros(len(texts), max(map(len, texts)), dtype=torch.long)  # [texts, tokens]
    opened, predicts = torch.zeros_like(ids), torch.zeros_like(ids, dtype=torch.bool)
    for row, text in enumerate(texts):
        ids[row, : len(text)] = torch.tensor(text.prompt_ids + text.continuation_ids)
        opened[row, : len(text)] = torch.from_numpy(text.opened)
        predicts[row, len(text.prompt_ids) - 1 : len(text)] = True
    # A pass with no logits stops early, but not before every probe has opened or shut its gate.
    gates = intervention.gates if intervention else []
    reached = sorted({*layers, *(gate.layer for gate in gates if isinstance(gate, ProbeGate))})
    by_text: Sequence[Tensor | None] = [None] * len(texts)
    with BatchHooks(model, [intervention]).applied([0] * len(texts), opened) as forward:
        if logits:
            with keeping_streams(model, layers) as streams:
                by_text = logits_at(model, ids, predicts).split(predicts.sum(1).tolist())
        else:
            streams = read_streams(model, ids, reached)
    steered = forward.opened.bool().cpu().numpy()
    return [
        Reading(
            text.prompt_ids,
            text.continuation_ids,
            steered[row, : len(text)],
            {layer: streams[layer][row, : len(text)] for layer in layers},
            by_text[row],
        )
        for row, text in enumerate(texts)
    ]


def _minding_gates(readings: Iterable[Reading], intervention: Intervention) -> Iterator[Reading]:
    """The same readings, with a complaint if the steering acts on none of their tokens."""
    gate = intervention.gates[0]
    steers_prompt = any("prompt" in gate.parts for gate in intervention.gates)
    is_any_steered = is_any_read = False
    for reading in readings:
        if not reading.continuation_ids and not steers_prompt:
            raise UserError(
                f"The steering is for {gate}, and this text is all prompt. Give a continuation, "
                'or steer with tokens="all".'
            )
        is_any_read, is_any_steered = True, is_any_steered or bool(reading.steered.any())
        yield reading
    if is_any_read and not is_any_steered:
        log.warning("No token of this text fits %s, so none is steered.", gate)


def _as_array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.float().cpu().numpy()


def _read_quietly(
    reader: Reader, prompt: Prompt, ids: Sequence[int], layers: list[int], steering: Steerings
) -> Reading:
    """The stream at `layers`, or else the logits, with no complaint of a gate that stays shut."""
    intervention = reader._intervention(steering)
    text = reader._encoded(prompt, ids, intervention)
    return _read_batch(reader.model(), [text], layers, not layers, intervention)[0]


def reply_logits(
    reader: Reader, prompt: Prompt, ids: Sequence[int], steering: Steerings = None
) -> Tensor:
    """[tokens, vocabulary]: in the place of each token of a reply, whose gate may stay shut."""
    return _read_quietly(reader, prompt, ids, [], steering).logits


def reply_stream(
    reader: Reader, prompt: Prompt, ids: Sequence[int], layer: int, steering: Steerings = None
) -> NDArray[np.float32]:
    """[tokens, width]: of a prompt and the start of a reply, whose gate may not have opened yet."""
    layers = reader.checked_layers([layer])
    return _as_array(_read_quietly(reader, prompt, ids, layers, steering).streams[layer])
