"""The base of every typed config, and what a change of each key means for a resumed run."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A section of a config. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )


class Role(Enum):
    """Annotates a field and all below it. An unmarked key may change; results are rebuilt."""

    FIXED = "decides what is generated under a name, so a run keeps it for life"
    EXECUTION = "decides only how and where the work is done"
    RESULTS = "may change, and results are rebuilt, even inside a section with another role"


def keys_with_roles(
    value: Any, key: str = "", role: Role | None = None
) -> Iterator[tuple[str, Role | None, Any]]:
    """Each leaf of a config as its dotted key, its role and its JSON value."""
    if isinstance(value, BaseModel):
        plain = value.model_dump(mode="json")
        for name, field in type(value).model_fields.items():
            field_role = next((mark for mark in field.metadata if isinstance(mark, Role)), role)
            child = getattr(value, name)
            child = child if _has_sections(child) else plain[name]
            yield from keys_with_roles(child, f"{key}{name}.", field_role)
    elif _has_sections(value):
        for name, child in value.items():
            yield from keys_with_roles(child, f"{key}{name}.", role)
    else:
        yield key.rstrip("."), role, value


def _has_sections(value: Any) -> bool:
    """Whether it is a section, or sections by name, among which a new name is no change."""
    children = value.values() if isinstance(value, dict) else [value]
    return any(isinstance(child, BaseModel) for child in children)
