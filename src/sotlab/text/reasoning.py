"""The one place where a reply is split into reasoning and answer."""

from dataclasses import dataclass

from sotlab.text.think_marks import THINK, Mark, find_tags, without_end_tokens

OPEN, CLOSE = THINK.open, THINK.close

Span = tuple[int, int]


@dataclass(frozen=True)
class Split:
    """Where a text's reasoning and answer lie, as character spans without the tags."""

    text: str
    reasoning_spans: tuple[Span, ...]
    answer_spans: tuple[Span, ...]
    unclosed: bool
    """The text ends inside a think block."""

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

    def add(end: int, is_reasoning: bool) -> None:
        first, last = without_end_tokens(text, start, end)
        if text[first:last].strip():
            (reasoning if is_reasoning else answer).append((first, last))

    for tag in find_tags(text):
        add(tag.start, inside or not tag.opens)
        inside, start = tag.opens, tag.end
    add(len(text), inside)
    return Split(text, tuple(reasoning), tuple(answer), unclosed=inside)


def opens_reasoning(prompt: str, *, raw: bool = False) -> bool:
    """Whether the model continues `prompt` inside a think block.

    The tag must begin the last turn. An instruction that merely mentions it opens nothing. A
    `raw` prompt, which no template wrote, may already hold the first words of the reasoning.
    """
    tags = find_tags(prompt)
    if not tags or not tags[-1].opens:
        return False
    before, after = prompt[: tags[-1].start].rstrip(" "), prompt[tags[-1].end :]
    begins_turn = not before or before.endswith(("\n", ":", ">"))
    return not after.strip() or (raw and begins_turn and "assistant" not in after.lower())


def open_mark(text: str) -> Mark:
    """The mark of the think block that is open at the end of a prompt and its reply so far."""
    tags = find_tags(text)
    return tags[-1].mark if tags and tags[-1].opens else THINK


def join_reasoning(reasoning: str | None, answer: str | None) -> str:
    """One tagged text from the two fields in which a server or a log keeps them."""
    if not reasoning:
        return answer or ""
    return f"{OPEN}{reasoning}{CLOSE}{answer}" if answer else f"{OPEN}{reasoning}"


def has_tags(text: str) -> bool:
    return bool(find_tags(text))


def closes_unopened(text: str) -> bool:
    """Whether the first tag closes a block, as it does if the template wrote the opening one."""
    tags = find_tags(text)
    return bool(tags) and not tags[0].opens and not tags[0].mark.begins_answer


def without_tags(text: str) -> str:
    """The text with a line break in place of each think tag."""
    edges = [0, *(edge for tag in find_tags(text) for edge in (tag.start, tag.end)), len(text)]
    return "\n".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
