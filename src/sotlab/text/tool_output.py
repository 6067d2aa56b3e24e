"""A model's words in a rollout of several turns, without what tools and users put between them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sotlab.text.reasoning import open_mark, split_reasoning
from sotlab.text.shapes import is_assistant_turn, reply_text

_CALL_END = r"</(?:tool_calls?|function_calls?|tool|search|query|code|python|sql|action)>"
_TOOL_TAGS = r"(?:tool|function|search)[_-](?:response|result|output)s?|interpreter"
_TAGS_AFTER_A_CALL = r"information|results?|output|observation|obs|documents|response|stdout"
_OTHER_ROLES = r"user|tool|function|ipython|observation|environment"
# The start and the end of what is not the model's, in each family of chat templates.
_SPECIAL_TOKENS = (
    (
        rf"(?:<\|im_end\|>\s*)?<\|im_start\|>(?:{_OTHER_ROLES})\b",
        r"<\|im_start\|>assistant\n?",
    ),
    (
        rf"(?:<\|eo[tm]_id\|>\s*)?<\|start_header_id\|>(?:{_OTHER_ROLES})\b",
        r"<\|start_header_id\|>assistant<\|end_header_id\|>",
    ),
    (r"(?:<end_of_turn>\s*)?<start_of_turn>user\b", r"<start_of_turn>model\n?"),
    (r"<\|observation\|>", r"<\|assistant\|>"),
    (r"<\|start\|>[\w.]+ to=assistant", r"<\|end\|>"),
    (r"<｜tool▁outputs▁begin｜>", r"<｜tool▁outputs▁end｜>"),
    (r"<｜tool▁output▁begin｜>", r"<｜tool▁output▁end｜>"),
    (r"\[TOOL_RESULTS\]", r"\[/TOOL_RESULTS\]"),
    (r"<\|begin_of_documents\|>", r"<\|end_of_documents\|>"),
    (r"<\|begin_search_result\|>", r"<\|end_search_result\|>"),
)
# Each form is an optional `call` that stays, the start of the output, and the end of it. An output
# that is never closed runs to the end of the text, where the token limit cut it.
_ROLE_LINE = rf"(?:{_OTHER_ROLES})\n"
_BACK_TO_THE_MODEL = r"(?:(?<![\w ])(?:assistant|model)\n|assistant\n\n)"
_FORMS = (
    *_SPECIAL_TOKENS,
    # verl decodes without special tokens, which leaves the bare name of each turn's role.
    (rf"(?P<call>{_CALL_END}\s*){_ROLE_LINE}", _BACK_TO_THE_MODEL),
    (r"(?P<call>\})ipython\n\n", _BACK_TO_THE_MODEL),
    (rf"(?:^|(?<=[.!?>$}}])){_ROLE_LINE}(?=(?s:.)*?\nassistant\n)", r"(?<=\n)assistant\n"),
    (rf"(?P<call>{_CALL_END}\s*)<(?P<tag>{_TOOL_TAGS}|{_TAGS_AFTER_A_CALL})>", r"</(?P=tag)>"),
    (rf"^[ \t]*<(?P<tag>{_TOOL_TAGS})>", r"</(?P=tag)>"),
    (rf"<(?P<tag>{_TOOL_TAGS})>(?=(?:(?!<(?P=tag)>)(?s:.))*?</(?P=tag)>)", r"</(?P=tag)>"),
    (r"(?P<call>^```\s*)^```output\n", r"```"),
    (
        r"(?P<call>^Action(?: Input| \d+)?:[^\n]*\n+)Observation(?: \d+)?:",
        r"(?=^(?:Thought|Action|Final Answer)(?: \d+)?:)",
    ),
)
_OUTPUTS = [re.compile(rf"{start}(?s:.)*?(?:{end}|\Z)", re.MULTILINE) for start, end in _FORMS]


def turns_in_text(text: str) -> list[str]:
    """What the model wrote before, between and after the outputs of tools and turns of users.

    Its calls stay. The last turn is blank if the text ends in an output.
    """
    turns = [text]
    for pattern in _OUTPUTS:
        turns = [part for turn in turns for part in _around(pattern, turn)]
    return turns


def turns_in_messages(messages: Sequence[Any]) -> list[str]:
    """What the model wrote in each turn of a chat, with reasoning that was kept apart in think
    tags."""
    texts = [reply_text(turn) or "" for turn in messages if is_assistant_turn(turn)]
    if not is_assistant_turn(messages[-1]):
        texts.append("")
    # A turn that only reasons and calls a tool was not cut off, since something follows it.
    earlier = [
        text + open_mark(text).close if split_reasoning(text).unclosed else text
        for text in texts[:-1]
    ]
    return [*earlier, texts[-1]]


def _around(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """The text between a pattern's matches, with the call that each match starts with."""
    start = 0
    for output in pattern.finditer(text):
        yield text[start : output.start()] + output.groupdict().get("call", "")
        start = output.end()
    yield text[start:]
