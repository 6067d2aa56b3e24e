"""Two models read the same tokens: the KL at each, and how far the residual stream has moved.

A mean difference is a difference of means, so each model adds up its own stream as it runs. The
KL needs both at once, but only their last hidden states and their output heads. So the base model
can read first and give up its layers, and no logits are ever stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from sotlab.engines.forward import batches_by_length, usual_batch_tokens
from sotlab.engines.layers import decoder_layers, hidden_of
from sotlab.engines.reader import Reader
from sotlab.engines.transformers_engine.loading import device_of, free_memory
from sotlab.features.changes import FeatureChanges

_LOGIT_ROWS_ON_CPU, _LOGIT_ROWS = 256, 1024
_CACHED_LOGITS = 2**18  # On a CPU, the KL is fastest on as many logits as stay in the cache.


@dataclass(frozen=True)
class Text:
    """A prompt and its reply, as tokens."""

    ids: NDArray[np.int64]
    reply_start: int
    gates: NDArray[np.bool_]
    """[gates, tokens]: where each gate is open."""


@dataclass(frozen=True)
class Difference:
    """The trained model against the base model. Its groups are the gates, and then the tokens."""

    kl: list[NDArray[np.float32]]
    """For each text, KL(trained ‖ base) in nats, in the place of each token of its reply."""
    sums: NDArray[np.float64]
    """[groups, layers, width]: the trained stream minus the base one, summed over a group."""
    counts: NDArray[np.int64]
    """[groups]: the number of tokens in those sums."""
    norms: NDArray[np.float64]
    """[layers]: the norm of the base model's stream, summed over the replies' tokens."""


def read_difference(
    base: Reader,
    trained: Reader,
    texts: Sequence[Text],
    tokens: Sequence[int] = (),
    *,
    spool: Path | None = None,
    features: FeatureChanges | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Difference:
    """Have both models read the texts. Each of the `tokens` is a group of its own in the replies.

    With a `spool` folder, only one model is loaded at a time, and the base model's last hidden
    states wait in a file there. `advance` is given the number of texts that a model has just read.
    """
    batch_tokens = usual_batch_tokens(device_of(base.config))
    slots = np.full(base.chat.vocab_size, -1)
    slots[list(tokens)] = range(len(tokens))
    batches = [
        _Batch.of(texts, places, slots)
        for places in batches_by_length([len(text.ids) for text in texts], batch_tokens)
    ]
    groups, kept_layer = len(texts[0].gates) + len(tokens), features.layer if features else None
    kl: dict[int, NDArray[np.float32]] = {}
    with torch.inference_mode(), ExitStack() as stack:
        if spool:
            trained.close()
        before = _Pass(_loaded(base), groups, kept_layer, advance)
        base_states: Iterable[_States] = map(before.read, batches)
        if spool:
            base_states = _spooled(base_states, stack.enter_context(TemporaryFile(dir=spool)))
            base.close()
            before.drop_layers()
        after = _Pass(_loaded(trained), groups, kept_layer, advance)
        for batch, old in zip(batches, base_states, strict=True):
            new = after.read(batch)
            by_token = _kl(after, new.last, before, old.last).split(batch.reply_lengths)
            kl.update(zip(batch.places, (values.numpy() for values in by_token), strict=True))
            if features and old.kept is not None and new.kept is not None:
                streams = (kept.split(batch.reply_lengths) for kept in (old.kept, new.kept))
                for place, old_stream, new_stream in zip(batch.places, *streams, strict=True):
                    features.add(place, old_stream, new_stream)
    by_layer = zip(after.sums.values(), before.sums.values(), strict=True)
    return Difference(
        [kl[place] for place in range(len(texts))],
        np.stack([(new.cpu() - old.cpu()).double().numpy() for new, old in by_layer], axis=1),
        np.sum([batch.counts(groups) for batch in batches], axis=0),
        np.array([float(norm) for norm in before.norms.values()]),
    )


def _loaded(reader: Reader) -> Any:
    with torch.inference_mode(False):  # The reader may go on to other uses of its weights.
        return reader.model()


class _Batch(NamedTuple):
    """Texts that run together. Its indices are into the rows of `ids`, laid end to end."""

    places: list[int]
    reply_lengths: list[int]
    ids: Tensor
    """[texts, tokens], padded on the right, where no real token attends to the padding."""
    reply: Tensor
    """The index of each token of the replies."""
    gates: Tensor
    """[gates, texts × tokens]"""
    token_groups: Tensor
    """The group of each watched token that occurs here."""
    members: Tensor
    """The indices at which those tokens occur, group by group."""
    offsets: Tensor
    """Where each group's members start."""

    @classmethod
    def of(cls, texts: Sequence[Text], places: list[int], slots: NDArray[np.int64]) -> "_Batch":
        """`slots` has each token's place among those that are watched, or -1."""
        chosen = [texts[place] for place in places]
        ids = np.zeros((len(chosen), max(len(text.ids) for text in chosen)), np.int64)
        is_reply = np.zeros(ids.shape, bool)
        gates = np.zeros((len(chosen[0].gates), *ids.shape), bool)
        for row, text in enumerate(chosen):
            ids[row, : len(text.ids)], gates[:, row, : len(text.ids)] = text.ids, text.gates
            is_reply[row, text.reply_start : len(text.ids)] = True
        slot_at = np.where(is_reply, slots[ids], -1).ravel()
        members = np.flatnonzero(slot_at >= 0)
        members = members[np.argsort(slot_at[members], kind="stable")]
        present, offsets = np.unique(slot_at[members], return_index=True)
        reply, flat_gates = np.flatnonzero(is_reply), gates.reshape(len(gates), ids.size)
        arrays = (ids, reply, flat_gates, len(gates) + present, members, offsets)
        return cls(places, is_reply.sum(1).tolist(), *map(torch.from_numpy, arrays))

    def counts(self, groups: int) -> NDArray[np.int64]:
        counts = np.zeros(groups, np.int64)
        counts[: len(self.gates)] = self.gates.sum(1).numpy()
        counts[self.token_groups.numpy()] = np.diff([*self.offsets.tolist(), len(self.members)])
        return counts

    def to(self, device: torch.device) -> "_Batch":
        return _Batch._make(part.to(device) if torch.is_tensor(part) else part for part in self)


class _States(NamedTuple):
    """What is kept of a batch, as [replies' tokens, width]."""

    last: Tensor
    """The last hidden states, from which each token was predicted."""
    kept: Tensor | None
    """The stream at an SAE's layer."""


class _Pass:
    """One model, with the sums of its stream over all that it has read."""

    def __init__(
        self, model: Any, groups: int, kept_layer: int | None, advance: Callable[[int], None]
    ) -> None:
        self._model, self._groups, self._advance = model, groups, advance
        self._kept_layer = kept_layer
        self._kept: Tensor | None = None
        self.sums: dict[int, Tensor] = {}
        """[groups, width] at each layer, on that layer's device."""
        self.norms: dict[int, Tensor] = {}
        # A shift may be a millionth of the stream, so it is summed in a wider type than that has.
        has_float64 = model.dtype == torch.float32 and model.device.type != "mps"
        self._sum_type = torch.float64 if has_float64 else torch.float32

    def read(self, batch: _Batch) -> _States:
        batch = batch.to(self._model.device)
        with ExitStack() as hooks:
            for layer, module in enumerate(decoder_layers(self._model)):
                hooks.enter_context(module.register_forward_hook(partial(self._add, batch, layer)))
            output = self._model.get_decoder()(batch.ids, use_cache=False)
        self._output_type = type(output)
        last = output.last_hidden_state.flatten(0, 1)
        self._advance(len(batch.places))
        return _States(last[batch.reply.to(last.device) - 1], self._kept)

    def logits(self, last: Tensor) -> Tensor:
        """[tokens, vocabulary], from last hidden states. No layer is run."""
        # The whole model is called with its decoder's answer ready, since some models scale or cap
        # what their head returns.
        decoder, device = self._model.get_decoder(), self._model.device
        output = self._output_type(last_hidden_state=last.to(device)[None])
        forward, decoder.forward = decoder.forward, lambda *_, **__: output
        try:
            any_token = torch.zeros(1, 1, dtype=torch.long, device=device)
            return self._model(any_token, use_cache=False).logits[0]
        finally:
            decoder.forward = forward

    def drop_layers(self) -> None:
        """Free all but the embedding and the head, which is all that `logits` needs."""
        del decoder_layers(self._model)[:]
        free_memory()

    def _add(self, batch: _Batch, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        stream = hidden_of(output).flatten(0, 1)
        if stream.device != batch.ids.device:
            batch = batch.to(stream.device)
        if layer == self._kept_layer:
            self._kept = stream[batch.reply]
        wide = stream.to(self._sum_type)
        if layer not in self.sums:
            self.sums[layer] = wide.new_zeros(self._groups, wide.shape[1])
            self.norms[layer] = wide.new_zeros(())
        norms = torch.linalg.vector_norm(stream, dim=1, dtype=torch.float32)
        self.norms[layer] += norms[batch.reply].sum(dtype=self._sum_type)
        self.sums[layer][: len(batch.gates)] += batch.gates.to(wide.dtype) @ wide
        if len(batch.members):
            # Unlike `index_add_`, it adds in a fixed order on a GPU, so equal models cancel.
            by_token = embedding_bag(batch.members, wide, batch.offsets, mode="sum")
            self.sums[layer][batch.token_groups] += by_token


def _spooled(states: Iterable[_States], file: IO[bytes]) -> Iterator[_States]:
    """Write all the states to the file now, and give them back from it one by one."""
    layouts = []
    for state in states:
        tensors = [tensor.cpu() for tensor in state if tensor is not None]
        layouts.append([(tensor.shape, tensor.dtype) for tensor in tensors])
        for tensor in tensors:
            file.write(tensor.view(torch.uint8).numpy())  # type: ignore[call-overload]
    file.seek(0)

    def read_back(layout: list[tuple[torch.Size, torch.dtype]]) -> _States:
        last, *kept = tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in layout]
        for tensor in tensors:
            file.readinto(tensor.view(torch.uint8).numpy())  # type: ignore[attr-defined]
        return _States(last, kept[0] if kept else None)

    return map(read_back, layouts)


def _kl(trained: _Pass, trained_last: Tensor, base: _Pass, base_last: Tensor) -> Tensor:
    """[tokens], on the CPU: KL(trained ‖ base) over the whole vocabulary."""
    on_cpu, parts = trained_last.device.type == "cpu", []
    rows = _LOGIT_ROWS_ON_CPU if on_cpu else _LOGIT_ROWS
    for new_last, old_last in zip(trained_last.split(rows), base_last.split(rows), strict=True):
        new_logits = trained.logits(new_last)
        old_logits = base.logits(old_last).to(new_logits.device)
        step = max(1, _CACHED_LOGITS // new_logits.shape[1]) if on_cpu else rows
        for new, old in zip(new_logits.split(step), old_logits.split(step), strict=True):
            new, old = (logits.log_softmax(-1, dtype=torch.float32) for logits in (new, old))
            parts.append(old.neg_().add_(new).mul_(new.exp_()).sum(-1))
    return torch.cat(parts).clamp_(min=0).cpu()  # Rounding can leave it a little under 0.
