"""Replies that are JSON: their schemas, and the check that they kept to them."""

import json
import math
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator

from sotlab.engines.calls import Reply
from sotlab.errors import CallFailed
from sotlab.text.limits import DEPTH, too_deep
from sotlab.text.unicode import well_formed


class CutOff(CallFailed):
    """The verdict ran into `max_tokens`. One on less text may not."""


class BadVerdict(CallFailed):
    """The reply is whole, and is not the JSON that was asked for. Another sample may be."""


def object_of(properties: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of an object with exactly these properties."""
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def checked_json(reply: Reply, schema: Mapping[str, Any]) -> Any:
    """The reply's JSON, cut to the schema's bounds on length and held to the rest of it."""
    if reply.truncated and not reply.answer.strip() and "{" not in reply.text:
        raise CallFailed(
            f"The model thought for all of its {reply.completion_tokens} tokens, and gave no "
            "verdict. Raise sampling.max_tokens, or lower sampling.reasoning_effort."
        )
    if reply.truncated:
        raise CutOff(f"The verdict was cut off at {reply.completion_tokens} tokens.")
    # A quote may hold a think tag, so JSON is not split as a reply would be.
    bare = reply.text.lstrip().startswith("{")
    try:
        text = reply.text if bare else reply.answer
        verdict = json.loads(text, strict=False, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        raise BadVerdict(f"The verdict is not JSON: {reply.text!r:.80}") from None
    if too_deep(verdict):
        raise BadVerdict(f"The verdict is nested more than {DEPTH} deep.")
    # Not every server enforces the schema that it accepts.
    verdict = _within_bounds(verdict, schema)
    if problem := next(Draft202012Validator(schema).iter_errors(verdict), None):
        raise BadVerdict(f"The verdict breaks its schema: {problem.message:.120}")
    return well_formed(verdict)


def _within_bounds(value: Any, schema: Mapping[str, Any]) -> Any:
    """The value as an engine that enforces lengths would have let it be written.

    A list that must have a number of items stays whole: one too many puts their order in doubt.
    """
    if isinstance(value, str):
        return value[: schema.get("maxLength")]
    if isinstance(value, dict):
        properties = schema.get("properties", {})
        return {key: _within_bounds(part, properties.get(key, {})) for key, part in value.items()}
    if not isinstance(value, list):
        return value
    item_schema = schema.get("items", {})
    items = [_within_bounds(item, item_schema) for item in value]
    if schema.get("minItems"):
        return items
    if item_schema.get("minLength"):
        items = [item for item in items if item != ""]
    return items[: schema.get("maxItems")]


def _finite(number: str) -> float:
    """Parse a JSON number. NaN is refused, since it passes any bounds, and 2.0 becomes 2."""
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
