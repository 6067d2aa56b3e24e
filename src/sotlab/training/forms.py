"""The two forms of a trace, dialogue and monologue, read so that neither is favoured."""

import re

from sotlab.tasks.marks import ANSWER_TAG, last_tagged
from sotlab.text.reasoning import CLOSE, OPEN, has_tags, split_reasoning, without_tags

_DIALOGUE_TAG = re.compile(
    r"</?(?:cast_of_characters|conversation|(?:persona|think)_?(\d+))>", re.IGNORECASE
)
_WORKING = re.compile(r"<(/?)(?:think(?:ing)?|conversation|(?:persona|think)_?\d+)>", re.IGNORECASE)
_ANY_TAG = re.compile(r"</?[a-z_]{1,20}\d{0,2}>", re.IGNORECASE)


def is_well_formed(text: str) -> bool:
    """A closed block of working, in either form, and after it one answer block with content."""
    working, tags = list(_WORKING.finditer(text)), _answer_tags(text)
    if not working or working[0][1] or not working[-1][1] or [t[1] for t in tags] != ["", "/"]:
        return False
    return bool(text[tags[0].end() : tags[1].start()].strip())


def as_reasoning(text: str) -> str:
    """A dialogue inside think tags, so that graders and judges split it as they do a monologue.

    Left bare, its talk would count as its answer, and its last try as a guess. The block closes
    with the last turn, and stays open if that does.
    """
    if has_tags(text) or not (turns := list(_WORKING.finditer(text))):
        return text
    end = turns[-1].end()
    return f"{OPEN}{text[:end]}{CLOSE}{text[end:]}" if turns[-1][1] else OPEN + text


def for_judges(text: str) -> str:
    """All before the answer block as reasoning, wherever the model closed its think block."""
    if not (tags := _answer_tags(text)):
        return as_reasoning(text)
    working = without_tags(text[: tags[0].start()]).strip()
    return f"{OPEN} {working} {CLOSE} {text[tags[0].start() :]}"


def _answer_tags(text: str) -> list[re.Match[str]]:
    """The answer tags after the working. Within it, a trace may mention them or draft an answer."""
    after = max((tag.end() for tag in _WORKING.finditer(text)), default=0)
    return list(ANSWER_TAG.finditer(text, after))


def count_personas(text: str) -> int:
    """The number of distinct voices that a dialogue's tags name."""
    return len({number for number in _DIALOGUE_TAG.findall(text) if number})


def merged_turns(dialogue: str) -> str:
    """The same words in one think block, with the tags of a monologue."""
    tags = _answer_tags(dialogue)
    talk = _ANY_TAG.sub("", dialogue[: tags[0].start() if tags else None])
    lines = "\n".join(line.strip() for line in talk.splitlines() if line.strip())
    return f"{OPEN} {lines} {CLOSE} {_answer_block(dialogue)}"


def format_only(monologue: str) -> str:
    """The tags and the answer, with no working."""
    return f"{OPEN} {CLOSE} {_answer_block(monologue)}"


def _answer_block(text: str) -> str:
    answer = split_reasoning(as_reasoning(text)).answer
    return f"<answer> {(last_tagged(answer) or answer).strip()} </answer>"
