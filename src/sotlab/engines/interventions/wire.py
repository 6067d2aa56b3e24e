"""How a request carries its intervention: in vLLM's `extra_args`, or `vllm_xargs` over HTTP."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.steering import WIRE_KEYS, WIRE_PREFIX, Probe, Steering
from sotlab.errors import UserError, suggest

_LIST, _PROBES = WIRE_PREFIX + "list", WIRE_PREFIX + "probes"
_CONTEXT = {WIRE_PREFIX + name: name for name in ("prompt_length", "in_reasoning", "readings_key")}
_KEYS = [*WIRE_KEYS, _LIST, _PROBES, *_CONTEXT]


def is_carried(arguments: Mapping[str, Any] | None) -> bool:
    return not (arguments or {}).keys().isdisjoint(_KEYS)


@dataclass(frozen=True)
class Carried:
    intervention: Intervention
    prompt_length: int | None = None
    """Where the reply began, in a request whose prompt holds the first part of that reply."""
    in_reasoning: bool | None = None
    """Whether the reply began in a think block. None leaves that to be read from the prompt."""
    readings_key: str | None = None
    """Under which the worker keeps the probes' readings."""

    def to_wire(self, binary: bool = False) -> dict[str, Any]:
        """Flat text, since vLLM's server takes nothing else. In process, `binary` is quicker."""
        own = self.intervention
        context = {key: getattr(self, name) for key, name in _CONTEXT.items()}
        if not any(gate.follows_tags for gate in own.gates):
            del context[WIRE_PREFIX + "in_reasoning"]
        context = {key: value for key, value in context.items() if value is not None}
        if own.is_plain:
            return own.steerings[0].to_wire() | context
        lists = {
            _LIST: [steering.to_fields(binary) for steering in own.steerings],
            _PROBES: [probe.to_fields(binary) for probe in own.probes],
        }
        return context | (lists if binary else {k: json.dumps(each) for k, each in lists.items()})

    @classmethod
    def from_wire(cls, arguments: Mapping[str, Any] | None) -> Self | None:
        given = {k: v for k, v in (arguments or {}).items() if k.startswith(WIRE_PREFIX)}
        if not given:
            return None
        for key in sorted(given.keys() - _KEYS):
            raise UserError(f"Unknown steering key {key!r}. {suggest(key, _KEYS)}")
        single = Steering.from_wire({key: given[key] for key in WIRE_KEYS if key in given})
        if single and _LIST in given:
            raise UserError(f"Give {_LIST}, or steer_layer and steer_vector, but not both.")
        steerings = single or [Steering.from_fields(own) for own in _objects(given, _LIST)]
        probes = [Probe.from_fields(own) for own in _objects(given, _PROBES)]
        if not (intervention := Intervention.of(steerings, probes)):
            raise UserError(f"Steering needs steer_layer and steer_vector, {_LIST} or {_PROBES}.")
        length, in_reasoning, kept = map(given.get, _CONTEXT)
        if length is not None and (type(length) is not int or not 0 < length < 2**31):
            raise UserError(f"steer_prompt_length is {length!r:.40}. Give a number of tokens.")
        if in_reasoning not in (None, True, False):
            raise UserError(f"steer_in_reasoning is {in_reasoning!r:.40}. Give true or false.")
        return cls(intervention, length, None if in_reasoning is None else bool(in_reasoning), kept)


def _objects(given: Mapping[str, Any], key: str) -> list[Any]:
    found = given.get(key, [])
    try:
        found = json.loads(found) if isinstance(found, str) else found
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list):
        raise UserError(f"{key} must be a list of objects, each with a layer and a vector.")
    return found
