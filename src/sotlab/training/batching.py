"""A step's turns as forward passes of about equal numbers of tokens.

Where the model allows it, a pass is one row with no padding, in which turns share the tokens that
they start with: a group's prompt, or an episode's earlier turns. Each turn still attends to just
the tokens that it was sampled from.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, starmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.marks import TokenMarks
from sotlab.engines.steering import Steering
from sotlab.runs.hashing import digest
from sotlab.training.episodes import Turn
from sotlab.training.shared_prefixes import Branches

Numbers = NDArray[np.int64]
_ATTENTION_SHARE = 0.15  # Of a token's activations. Each turn that shares the token keeps these.
_PASS_COST = 100  # In tokens. However small it is, a pass goes through every weight.
_LEAST_FILLED = 0.6  # A padded pass takes no row that is shorter than this share of its longest.


@dataclass(frozen=True, eq=False)
class Row:
    """A turn as the trainer reads it."""

    ids: Numbers
    """The prompt, and the reply without its last token, from which nothing follows."""
    opened: Numbers
    """The steering's open gates at each of those tokens."""
    intervention: Intervention | None
    scored: Numbers
    """The positions after which the policy drew a token."""
    labels: Numbers
    """The tokens that it drew there."""
    places: Numbers
    """Where their log-probabilities go among those of the step."""

    @classmethod
    def of(
        cls,
        turn: Turn,
        places: Numbers,
        steering: Sequence[Steering],
        marks: Callable[[], TokenMarks],
    ) -> "Row":
        """The turn under `steering`, which is all or part of what steered it."""
        prompt, reply = turn.prompt, turn.token_ids
        ids = np.array(prompt.ids + reply[:-1], np.int64)
        opened, intervention = np.zeros_like(ids), Intervention.of(steering)
        if intervention and intervention.probe_gates and len({s.gate for s in turn.steering}) == 1:
            # The reply says where its one gate was open. Read again, a probe that is near its
            # threshold could fall the other way.
            intervention = Intervention([replace(part, when=None) for part in steering])
            for first, last in turn.reply.steered_spans or ():
                opened[first:last] = 1
        elif intervention:
            opened[:] = intervention.open_gates(marks, prompt.ids, reply[:-1], prompt.in_reasoning)
        chosen = np.array(turn.chosen, np.int64)
        scored = len(prompt.ids) - 1 + chosen
        return cls(ids, opened, intervention, scored, np.array(reply)[chosen], places)

    @property
    def keys(self) -> Numbers:
        """Rows read their first tokens alike for as long as these are equal."""
        return self.ids << 16 | self.opened


@dataclass(frozen=True, eq=False)
class Pass:
    """One forward pass."""

    inputs: dict[str, Any]
    """The model's arguments, with `input_ids` as [rows, tokens]."""
    opened: Tensor
    intervention: Intervention | None
    scored: Tensor
    """Indices into the flattened `input_ids`. `labels` and `places` have one entry for each."""
    labels: Tensor
    places: Tensor
    size: float
    """The memory that its activations take, in tokens."""


@dataclass(frozen=True)
class Batcher:
    """Deals rows into passes."""

    most_tokens: int
    most_rows: int | None
    shares_prefixes: bool
    device: torch.device

    def passes(self, rows: Sequence[Row]) -> list[Pass]:
        """A row that is longer than the limit gets a pass to itself."""
        deal = self._sharing if self.shares_prefixes else self._padding
        by_steering = groupby(sorted(rows, key=_steering_digest), _steering_digest)
        return [batch for _, alike in by_steering for batch in deal(list(alike))]

    def _sharing(self, rows: list[Row]) -> Iterator[Pass]:
        # Once sorted, a row shares as much with the one before it as with any earlier one.
        rows.sort(key=lambda row: row.keys.tobytes())
        lengths = np.array([len(row.ids) for row in rows])
        shared = np.array([0, *starmap(_shared_length, pairwise(rows))])
        # Attention lays shared tokens out again, unless they are the whole of the row before.
        is_branch = shared < np.roll(lengths, 1)
        totals = np.cumsum(lengths - shared + _ATTENTION_SHARE * shared * is_branch)
        # A pass reads its first row whole, so a cut costs what that row shares. For each number
        # of first rows: the least that they cost, and the start and size of their last pass.
        costs, last_passes = np.zeros(len(rows) + 1), []
        for last in range(len(rows)):
            earliest = int(totals.searchsorted(totals[last] - self.most_tokens))
            firsts = np.arange(earliest, last + 1)[-(self.most_rows or len(rows)) :]
            sizes = lengths[firsts] + totals[last] - totals[firsts]
            fits = (sizes <= self.most_tokens) | (firsts == last)
            options = np.where(fits, costs[firsts] + _PASS_COST + sizes, np.inf)
            costs[last + 1], best = options.min(), options.argmin()
            last_passes.append((int(firsts[best]), float(sizes[best])))
        stop = len(rows)
        while stop:
            start, size = last_passes[stop - 1]
            yield self._shared_pass(rows[start:stop], size)
            stop = start

    def _shared_pass(self, rows: Sequence[Row], size: float) -> Pass:
        paths: list[Numbers] = []  # For each row, where its tokens lie in the pass.
        count = 0
        for number, row in enumerate(rows):
            shared = _shared_length(rows[number - 1], row) if number else 0
            new = np.arange(count, count := count + len(row.ids) - shared)
            paths.append(np.concatenate([paths[-1][:shared], new]) if shared else new)
        ids, opened, positions = np.zeros((3, 1, count), np.int64)
        for row, path in zip(rows, paths, strict=True):
            ids[0, path], opened[0, path], positions[0, path] = (
                row.ids,
                row.opened,
                range(len(path)),
            )
        inputs = {
            "input_ids": self._send(ids),
            "position_ids": self._send(positions),
            "branches": Branches(paths, count, self.device),
        }
        scored = [path[row.scored] for row, path in zip(rows, paths, strict=True)]
        return self._pass(rows, inputs, opened, scored, size)

    def _padding(self, rows: list[Row]) -> Iterator[Pass]:
        rows.sort(key=lambda row: -len(row.ids))
        while rows:
            longest = len(rows[0].ids)
            count = sum(len(row.ids) >= _LEAST_FILLED * longest for row in rows)
            count = max(1, min(count, self.most_tokens // longest, self.most_rows or count))
            yield self._padded_pass(rows[:count], longest)
            rows = rows[count:]

    def _padded_pass(self, rows: Sequence[Row], longest: int) -> Pass:
        # Padding comes last, so no real token attends to it and its id does not matter.
        ids, opened, mask = np.zeros((3, len(rows), longest), np.int64)
        for number, row in enumerate(rows):
            real = number, slice(len(row.ids))
            ids[real], opened[real], mask[real] = row.ids, row.opened, 1
        inputs = {"input_ids": self._send(ids), "attention_mask": self._send(mask)}
        scored = [number * longest + row.scored for number, row in enumerate(rows)]
        return self._pass(rows, inputs, opened, scored, ids.size)

    def _pass(
        self,
        rows: Sequence[Row],
        inputs: dict[str, Any],
        opened: Numbers,
        scored: Sequence[Numbers],
        size: float,
    ) -> Pass:
        return Pass(
            inputs,
            self._send(opened),
            rows[0].intervention,
            self._send(np.concatenate(scored)),
            self._send(np.concatenate([row.labels for row in rows])),
            self._send(np.concatenate([row.places for row in rows])),
            size,
        )

    def _send(self, array: Numbers) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _steering_digest(row: Row) -> str:
    return digest(row.intervention.steering_identity) if row.intervention else ""


def _shared_length(first: Row, second: Row) -> int:
    length = min(len(first.ids), len(second.ids))
    return int(np.append(first.keys[:length] == second.keys[:length], False).argmin())
