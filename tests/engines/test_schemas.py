import json

import pytest
from llguidance import LLMatcher, LLTokenizer

from sotlab.engines.schemas import grammar, spaced

SCHEMA = {
    "type": "object",
    "properties": {"quotes": {"type": "array", "items": {"type": "string"}}},
    "required": ["quotes"],
    "additionalProperties": False,
}
GRAMMARS = {
    "transformers": lambda: grammar(json.dumps(SCHEMA)),
    # As vLLM compiles it, once it is told to allow no white space.
    "vllm": lambda: LLMatcher.grammar_from_json_schema(
        json.dumps(spaced(SCHEMA)), defaults={"whitespace_flexible": False}
    ),
}


@pytest.mark.parametrize("engine", GRAMMARS)
@pytest.mark.parametrize(
    ("text", "is_allowed"),
    [
        ('{"quotes": ["a", "b"]}', True),
        ('{"quotes":["a","b"]}', True),
        ('{"quotes":  ["a"]}', False),
        ('{\n"quotes": []}', False),
    ],
)
def test_a_reply_may_be_spaced_as_json_usually_is_and_cannot_be_padded(engine, text, is_allowed):
    tokenizer = LLTokenizer("byte")
    matcher = LLMatcher(tokenizer, GRAMMARS[engine](), log_level=0)
    assert matcher.consume_tokens(tokenizer.tokenize_str(text)) is is_allowed
    assert matcher.is_accepting() is is_allowed
