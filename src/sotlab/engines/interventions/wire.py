"""How a request carries its intervention: in vLLM's `extra_args`, or `vllm_xargs` over HTTP."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError, suggest

_PREFIX = "steer_"
_LIST, _PROBES = _PREFIX + "list", _PREFIX + "probes"
# A client may write one steering flat, as `steer_layer`, `steer_vector` and so on.
_FLAT = {_PREFIX + name: name for name in Steering.field_names()}
_CONTEXT = {_PREFIX + name: name for name in ("prompt_length", "in_reasoning", "readings_key")}
_KEYS = [*_FLAT, _LIST, _PROBES, *_CONTEXT]


def is_carried(arguments: Mapping[str, Any] | None) -> bool:
    """Whether a request's extra arguments hold any key of steering or probing."""
    return not (arguments or {}).keys().isdisjoint(_KEYS)


@dataclass(frozen=True)
class Carried:
    """An intervention, with what the worker must know of the request that carries it."""

    intervention: Intervention
    prompt_length: int | None = None
    """Where the reply began, in a request whose prompt holds the first part of that reply."""
    in_reasoning: bool | None = None
    """Whether the reply began in a think block. None leaves that to be read from the prompt."""
    readings_key: str | None = None
    """The name under which the worker keeps what its hooks find out."""

    def to_wire(self, binary: bool = False) -> dict[str, Any]:
        """Flat text, since vLLM's server takes nothing else. In process, `binary` is quicker."""
        context = {key: getattr(self, name) for key, name in _CONTEXT.items()}
        if not any(gate.follows_tags for gate in self.intervention.gates):
            del context[_PREFIX + "in_reasoning"]
        context = {key: value for key, value in context.items() if value is not None}
        lists = {
            _LIST: [steering.to_fields(binary) for steering in self.intervention.steerings],
            _PROBES: [probe.to_fields(binary) for probe in self.intervention.probes],
        }
        if binary:
            return context | lists
        return context | {key: json.dumps(objects) for key, objects in lists.items()}

    @classmethod
    def from_wire(cls, arguments: Mapping[str, Any] | None) -> Self | None:
        """What a request's extra arguments carry. None if no key starts with `steer_`."""
        sent = {key: value for key, value in (arguments or {}).items() if key.startswith(_PREFIX)}
        if not sent:
            return None
        if unknown := sorted(sent.keys() - _KEYS):
            raise UserError(f"Unknown steering key {unknown[0]!r}. {suggest(unknown[0], _KEYS)}")
        steerings = [Steering.from_fields(fields) for fields in _steering_objects(sent)]
        probes = [Probe.from_fields(fields) for fields in _objects(sent, _PROBES)]
        if not (intervention := Intervention.of(steerings, probes)):
            raise UserError(f"Steering needs steer_layer and steer_vector, {_LIST} or {_PROBES}.")
        length, in_reasoning, key = map(sent.get, _CONTEXT)
        if length is not None and (type(length) is not int or not 0 < length < 2**31):
            raise UserError(f"steer_prompt_length is {length!r:.40}. Give a number of tokens.")
        if in_reasoning not in (None, True, False):
            raise UserError(f"steer_in_reasoning is {in_reasoning!r:.40}. Give true or false.")
        return cls(intervention, length, None if in_reasoning is None else bool(in_reasoning), key)


def _steering_objects(sent: Mapping[str, Any]) -> list[Any]:
    """The fields of each steering, whether they came as a list or flat."""
    flat = {name: sent[key] for key, name in _FLAT.items() if key in sent}
    if not flat:
        return _objects(sent, _LIST)
    if not {"layer", "vector"} <= flat.keys():
        raise UserError("Steering needs both steer_layer and steer_vector.")
    if _LIST in sent:
        raise UserError(f"Give {_LIST}, or steer_layer and steer_vector, but not both.")
    return [flat]


def _objects(sent: Mapping[str, Any], key: str) -> list[Any]:
    """The list under `key`, which may have come as JSON text."""
    objects = sent.get(key, [])
    try:
        objects = json.loads(objects) if isinstance(objects, str) else objects
    except (ValueError, RecursionError):
        objects = None
    if not isinstance(objects, list):
        raise UserError(f"{key} must be a list of objects, each with a layer and a vector.")
    return objects
