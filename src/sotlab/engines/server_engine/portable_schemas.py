"""JSON schemas in the subset that hosted services enforce."""

from collections.abc import Mapping
from typing import Any

_BOUNDS = {
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def portable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema with a type for each enum, and its bounds on length as descriptions.

    The reply is still checked against the whole schema when it arrives.
    """
    sent = {key: value for key, value in schema.items() if key not in _BOUNDS}
    if bounds := [words.format(schema[key]) for key, words in _BOUNDS.items() if key in schema]:
        sent["description"] = "; ".join(filter(None, [schema.get("description"), *bounds]))
    values = schema.get("enum", ())
    if len(types := {_TYPES.get(type(value)) for value in values}) == 1 and None not in types:
        sent.setdefault("type", types.pop())
    # Gemini has enums of strings only.
    if values and sent.get("type") == "integer" and max(values) - min(values) == len(values) - 1:
        sent |= {"minimum": min(values), "maximum": max(sent.pop("enum"))}
    if isinstance(schema.get("items"), Mapping):
        sent["items"] = portable(schema["items"])
    for key in {"properties", "$defs"} & schema.keys():
        sent[key] = {name: portable(child) for name, child in schema[key].items()}
    if "anyOf" in schema:
        sent["anyOf"] = [portable(child) for child in schema["anyOf"]]
    return sent


def is_strict(schema: Mapping[str, Any]) -> bool:
    """Whether OpenAI's strict mode takes it: every object is closed, and requires all its keys."""
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    children = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    return all(is_strict(child) for child in [*children, schema.get("items")] if child)
