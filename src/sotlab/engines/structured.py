"""Replies that are JSON: their schemas, and the check that they kept to them."""

import json
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator

from sotlab.engines.calls import Reply
from sotlab.errors import CallFailed


class CutOff(CallFailed):
    """The verdict ran into `max_tokens`. One on less text may not."""


def object_of(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def checked_json(reply: Reply, schema: Mapping[str, Any]) -> Any:
    if reply.truncated:
        raise CutOff(f"The verdict was cut off at {reply.completion_tokens} tokens.")
    # A quote may hold a think tag, so JSON is not split as a reply would be.
    bare = reply.text.lstrip().startswith("{")
    try:
        verdict = json.loads(reply.text if bare else reply.answer, strict=False)
    except (ValueError, RecursionError):
        raise CallFailed(f"The verdict is not JSON: {reply.text!r:.80}") from None
    # Not every server enforces the schema that it accepts.
    for problem in Draft202012Validator(schema).iter_errors(verdict):
        raise CallFailed(f"The verdict breaks its schema: {problem.message:.120}")
    return verdict
