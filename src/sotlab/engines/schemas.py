"""JSON schemas as llguidance grammars."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sotlab.errors import UserError

# Given free white space, small models pad until they run out of tokens. Denied the usual space
# after a colon or a comma, they fall on tokens such as `":".`, whose end spoils the next string.
_SPACING = {"whitespace_flexible": False, "key_separator": ": ?", "item_separator": ", ?"}


def check_schema(schema: Mapping[str, Any]) -> str:
    """The schema as text, once it is known that output can be held to it."""
    text = json.dumps(schema)
    grammar(text)
    return text


def spaced(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema, with the white space that llguidance is to allow between its values."""
    return {"x-guidance": _SPACING, **schema}


@lru_cache(maxsize=256)
def grammar(schema_text: str) -> str:
    """The schema as an llguidance grammar. Raises `UserError` if it cannot be one."""
    from llguidance import LLMatcher

    compiled = LLMatcher.grammar_from_json_schema(spaced(json.loads(schema_text)))
    if problem := LLMatcher.validate_grammar(compiled):
        raise UserError(f"The JSON schema cannot be enforced: {problem}")
    return compiled
