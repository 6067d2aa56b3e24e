"""All the steerings and probes of one request."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.gates import (
    MOST_GATES,
    ChanceGate,
    Gatekeeper,
    ProbeGate,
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
    """A request's steerings and probes, checked against the limits that every engine has."""

    def __init__(self, steerings: Sequence[Steering], probes: Sequence[Probe] = ()) -> None:
        self.steerings, self.probes = tuple(steerings), tuple(probes)
        self.parts: list[Steering | Probe] = [*steerings, *probes]
        steered_or_read = {layer for steering in steerings for layer in steering.layers}
        self.layers = sorted(steered_or_read | {probe.layer for probe in probes})
        """The layers that must be hooked."""
        self.gates = list(dict.fromkeys(steering.gate for steering in steerings))
        """The distinct gates. Each one's place here is its bit."""
        self.probe_gates = sum(
            1 << bit for bit, gate in enumerate(self.gates) if isinstance(gate, ProbeGate)
        )
        """The bits of the gates that a probe opens. Only the model's hooks can tell where."""
        if len(by_width := {len(part.vector): part for part in self.parts}) > 1:
            first, second, *_ = (
                f"{part.source or 'one'} has {width} numbers" for width, part in by_width.items()
            )
            raise UserError(f"The vectors differ in width: {first}, and {second}.")
        _check_limit(len(self.gates), MOST_GATES, "different choices of tokens")
        _check_limit(len(self.parts), MOST_IN_ALL, "steerings and probes")
        # Only these can pass a limit. For the rest, a client need never work the operations out.
        ablations = sum(steering.mode == "ablate" for steering in steerings)
        if len(self.parts) + self.probe_gates.bit_count() > MOST_AT_A_LAYER or ablations > 1:
            _check_limit(sum(map(len, self.operations.values())), MOST_IN_ALL, "operations")

    @cached_property
    def operations(self) -> dict[int, Operations]:
        """What the hook does at each layer."""
        return {
            layer: operations_at(layer, self.steerings, self.probes, self.gates)
            for layer in self.layers
        }

    @classmethod
    def of(cls, steering: Steerings, probes: Sequence[Probe] = ()) -> Self | None:
        """The intervention of what a user gives. None if that is nothing."""
        steerings, probes = listed(steering, Steering), listed(probes, Probe)
        return cls(steerings, probes) if steerings or probes else None

    @property
    def is_plain(self) -> bool:
        """Whether it is one plain steering, of which a server has nothing to report."""
        return len(self.steerings) == 1 and self.steerings[0].is_plain and not self.probes

    @property
    def reads_stream(self) -> bool:
        """Whether the hooks find out something that the reply must report."""
        return bool(self.probes or self.probe_gates)

    @property
    def goes_by_position(self) -> bool:
        """Whether the lengths of prompt and reply are enough to say which tokens were steered."""
        return not any(
            gate.reads_tokens or isinstance(gate, ChanceGate | ProbeGate) for gate in self.gates
        )

    @cached_property
    def steering_identity(self) -> Any:
        """What stands for the steerings in a journal key. A single one is not put in a list."""
        identities = [steering.identity for steering in self.steerings]
        return identities[0] if len(identities) == 1 else identities

    @property
    def identity(self) -> Any:
        """What stands for the steerings and the probes. A server confirms its digest."""
        probes = [probe.identity for probe in self.probes]
        return [self.steering_identity, probes] if probes else self.steering_identity

    @cached_property
    def probe_places(self) -> list[tuple[int, int]]:
        """Each probe's layer, and its place among the operations there."""
        layers = [probe.layer for probe in self.probes]
        # A layer's probes are its last operations, so their places are counted from the end.
        return [
            (layer, len(self.operations[layer]) - layers[number:].count(layer))
            for number, layer in enumerate(layers)
        ]

    def cache_salt(self, prompt: Any) -> str | None:
        """Keeps this request's prefix-cache blocks from any request that is steered otherwise."""
        salts = [steering.cache_salt(prompt) for steering in self.steerings]
        return digest(salts) if salts else None

    def check_fits(self, layers: int, width: int, vocab_size: int, *, float16: bool) -> None:
        """Raise `UserError` unless a model of this shape can carry it out."""
        for steering in self.steerings:
            steering.check_fits(layers, width, float16=float16)
            if isinstance(ids := steering.only_at, tuple) and ids[-1] >= vocab_size:
                raise UserError(
                    f"only_at names token {ids[-1]}, and the model has 0 to {vocab_size - 1}. "
                    "Are the ids from another tokenizer?"
                )
        for probe in self.probes:
            probe.check_fits(layers, width)

    def open_gates(
        self,
        marks: Callable[[], TokenMarks],
        prompt_ids: Sequence[int],
        reply_ids: Sequence[int],
        in_reasoning: bool | None,
    ) -> NDArray[np.uint8]:
        """The open gates at each token of a prompt and its reply, before any probe shuts one."""
        keeper = Gatekeeper(self.gates, marks, prompt_ids, in_reasoning)
        return np.concatenate([keeper.in_prompt, keeper.follow(reply_ids)])

    def spans_by_position(self, prompt_tokens: int, completion_tokens: int) -> list[list[int]]:
        """`Reply.steered_spans`, for an intervention that `goes_by_position`."""
        positions = np.arange(prompt_tokens + completion_tokens - 1)
        return spans_of(within(gate_bounds(self.gates, prompt_tokens), positions))


def as_readings(by_token: Sequence[Sequence[float]]) -> list[list[float]]:
    """Readings as [probes][tokens], without the digits that float32 never had."""
    readings = np.array(by_token, np.float64).T
    if not np.isfinite(readings).all():
        raise CallFailed("A probe's reading is not finite. Is the dose too large?")
    magnitudes = np.log10(np.abs(readings).max(axis=1) + 1e-30)
    return [
        of_probe.round(_READING_DIGITS - int(magnitude)).tolist()
        for of_probe, magnitude in zip(readings, magnitudes, strict=True)
    ]


def listed(value: Any, kind: type) -> list[Any]:
    """None, one `kind` or several, as a list. Raises `UserError` for anything else."""
    if value is None:
        return []
    parts = list(value) if isinstance(value, list | tuple) else [value]
    for part in parts:
        if not isinstance(part, kind):
            raise UserError(f"Give a {kind.__name__} or a list of them, not {type(part).__name__}.")
    return parts


def _check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise UserError(f"The request has {count} {what}, and the limit is {most}.")
