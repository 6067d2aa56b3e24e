"""The one place where a reply is split into reasoning and answer."""

import re
from dataclasses import dataclass

OPEN, CLOSE = "<think>", "</think>"
TAGS = {OPEN: True, CLOSE: False, "<thinking>": True, "</thinking>": False}
"""In lower case, with whether each opens a think block."""
_TAG = re.compile(r"<(/?)think(?:ing)?>", re.IGNORECASE)

Span = tuple[int, int]


@dataclass(frozen=True)
class Split:
    """Where a text's reasoning and answer lie, as character spans without the tags."""

    text: str
    reasoning_spans: tuple[Span, ...]
    answer_spans: tuple[Span, ...]
    unclosed: bool

    @property
    def reasoning(self) -> str:
        return self._join(self.reasoning_spans)

    @property
    def answer(self) -> str:
        return self._join(self.answer_spans)

    def _join(self, spans: tuple[Span, ...]) -> str:
        return "\n".join(self.text[start:end].strip() for start, end in spans)


def split_reasoning(text: str, *, opened: bool = False) -> Split:
    """Split `text`. `opened` says that the prompt already opened a think block.

    Text before any closing tag is reasoning, since many templates write the opening one
    themselves. Text in a block that never closes is reasoning too, so a cut-off trace has no
    answer.
    """
    reasoning: list[Span] = []
    answer: list[Span] = []
    inside, start = opened, 0
    for tag in _TAG.finditer(text):
        closing = bool(tag[1])
        if text[start : tag.start()].strip():
            (reasoning if inside or closing else answer).append((start, tag.start()))
        inside, start = not closing, tag.end()
    if text[start:].strip():
        (reasoning if inside else answer).append((start, len(text)))
    return Split(text, tuple(reasoning), tuple(answer), unclosed=inside)


def opens_reasoning(prompt: str, *, raw: bool = False) -> bool:
    """Whether the model continues `prompt` inside a think block.

    The tag must begin the last turn. An instruction that merely mentions it opens nothing. A
    `raw` prompt, which no template wrote, may already hold the first words of the reasoning.
    """
    tags = list(_TAG.finditer(prompt))
    if not tags or tags[-1][1]:
        return False
    before, after = prompt[: tags[-1].start()].rstrip(" "), prompt[tags[-1].end() :]
    begins_turn = not before or before.endswith(("\n", ":", ">"))
    return not after.strip() or (raw and begins_turn and "assistant" not in after.lower())


def join_reasoning(reasoning: str | None, answer: str | None) -> str:
    """One tagged text from the two fields in which a server or a log keeps them."""
    if not reasoning:
        return answer or ""
    return f"{OPEN}{reasoning}{CLOSE}{answer}" if answer else f"{OPEN}{reasoning}"


def has_tags(text: str) -> bool:
    return bool(_TAG.search(text))


def closes_unopened(text: str) -> bool:
    """The mark of a template that writes the opening tag itself."""
    first = _TAG.search(text)
    return bool(first and first[1])


def without_tags(text: str) -> str:
    return _TAG.sub("\n", text)
