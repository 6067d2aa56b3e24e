"""All the steerings and probes of one request."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from sotlab.engines.interventions.gates import (
    MOST_GATES,
    Gatekeeper,
    gate_bounds,
    spans_of,
    within,
)
from sotlab.engines.interventions.marks import TokenMarks
from sotlab.engines.interventions.operations import (
    MOST_AT_A_LAYER,
    MOST_IN_ALL,
    Operations,
    operations_at,
)
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import CallFailed, UserError
from sotlab.runs.hashing import digest

Steerings = Steering | Sequence[Steering] | None
_READING_DIGITS = 7


class Intervention:
    def __init__(self, steerings: Sequence[Steering], probes: Sequence[Probe] = ()) -> None:
        self.steerings, self.probes = tuple(steerings), tuple(probes)
        self.parts: list[Steering | Probe] = [*steerings, *probes]
        self.layers = sorted({part.layer for part in self.parts})
        self.gates = list(dict.fromkeys(steering.gate for steering in steerings))
        if len(by_width := {len(part.vector): part for part in self.parts}) > 1:
            one, other, *_ = (
                f"{own.source or 'one'} has {n} numbers" for n, own in by_width.items()
            )
            raise UserError(f"The vectors differ in width: {one}, and {other}.")
        _check_limit(len(self.gates), MOST_GATES, "different choices of tokens")
        _check_limit(len(self.parts), MOST_IN_ALL, "steerings and probes")
        # Only these can pass a limit. For the rest, a client need never work the operations out.
        if len(self.parts) > MOST_AT_A_LAYER or sum(own.mode == "ablate" for own in steerings) > 1:
            _check_limit(sum(map(len, self.operations.values())), MOST_IN_ALL, "operations")

    @cached_property
    def operations(self) -> dict[int, Operations]:
        return {n: operations_at(n, self.steerings, self.probes, self.gates) for n in self.layers}

    @classmethod
    def of(cls, steering: Steerings, probes: Sequence[Probe] = ()) -> Self | None:
        """From what a user gives. None if that is nothing."""
        steerings, probes = listed(steering, Steering), listed(probes, Probe)
        return cls(steerings, probes) if steerings or probes else None

    @property
    def is_plain(self) -> bool:
        return len(self.steerings) == 1 and self.steerings[0].is_plain and not self.probes

    @property
    def reads_tokens(self) -> bool:
        return any(gate.reads_tokens for gate in self.gates)

    @cached_property
    def steering_identity(self) -> Any:
        """A list of one is that one."""
        each = [steering.identity for steering in self.steerings]
        return each[0] if len(each) == 1 else each

    @property
    def identity(self) -> Any:
        probes = [probe.identity for probe in self.probes]
        return [self.steering_identity, probes] if probes else self.steering_identity

    @cached_property
    def probe_places(self) -> list[tuple[int, int]]:
        """Each probe's layer, and its place among the operations there."""
        layers = [probe.layer for probe in self.probes]
        return [
            (layer, len(self.operations[layer]) - layers[number:].count(layer))
            for number, layer in enumerate(layers)
        ]

    def cache_salt(self, prompt: Any) -> str | None:
        """Keeps this request's prefix-cache blocks from any request that is steered otherwise."""
        salts = [steering.cache_salt(prompt) for steering in self.steerings]
        return digest(salts) if salts else None

    def check_fits(self, layers: int, width: int, vocab_size: int, *, float16: bool) -> None:
        for steering in self.steerings:
            steering.check_fits(layers, width, float16=float16)
            if isinstance(ids := steering.only_at, tuple) and ids[-1] >= vocab_size:
                raise UserError(
                    f"only_at names token {ids[-1]}, and the model has 0 to {vocab_size - 1}. "
                    "Are the ids from another tokenizer?"
                )
        for probe in self.probes:
            probe.check_fits(layers, width)

    def steered_spans(
        self,
        marks: Callable[[], TokenMarks],
        prompt_ids: Sequence[int],
        reply_ids: Sequence[int],
        in_reasoning: bool | None,
    ) -> list[list[int]]:
        """As `Reply.steered_spans`."""
        keeper = Gatekeeper(self.gates, marks, prompt_ids, in_reasoning)
        return spans_of(np.concatenate([keeper.in_prompt, keeper.follow(reply_ids[:-1])]))

    def spans_by_position(self, prompt_tokens: int, completion_tokens: int) -> list[list[int]]:
        """The same, where no gate reads tokens."""
        positions = np.arange(prompt_tokens + completion_tokens - 1)
        return spans_of(within(gate_bounds(self.gates, prompt_tokens), positions))


def as_readings(by_token: Sequence[Sequence[float]]) -> list[list[float]]:
    """[probes][tokens], without the digits that float32 never had."""
    readings = np.array(by_token, np.float64).T
    if not np.isfinite(readings).all():
        raise CallFailed("A probe's reading is not finite. Is the dose too large?")
    sizes = np.log10(np.abs(readings).max(axis=1) + 1e-30)
    pairs = zip(readings, sizes, strict=True)
    return [own.round(_READING_DIGITS - int(size)).tolist() for own, size in pairs]


def listed(given: Any, kind: type) -> list[Any]:
    parts = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for part in (part for part in parts if not isinstance(part, kind)):
        raise UserError(f"Give a {kind.__name__} or a list of them, not {type(part).__name__}.")
    return parts


def _check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise UserError(f"The request has {count} {what}, and the limit is {most}.")
