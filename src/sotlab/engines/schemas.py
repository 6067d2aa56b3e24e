"""JSON schemas as llguidance grammars."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sotlab.errors import UserError


def check_schema(schema: Mapping[str, Any]) -> str:
    """The schema as text, once it is known that output can be held to it."""
    text = json.dumps(schema)
    grammar(text)
    return text


@lru_cache(maxsize=256)
def grammar(schema_text: str) -> str:
    """The schema as an llguidance grammar. Raises `UserError` if it cannot be one."""
    from llguidance import LLMatcher

    # Given free white space, small models pad until they run out of tokens.
    compiled = LLMatcher.grammar_from_json_schema(schema_text, {"whitespace_flexible": False})
    if problem := LLMatcher.validate_grammar(compiled):
        raise UserError(f"The JSON schema cannot be enforced: {problem}")
    return compiled
