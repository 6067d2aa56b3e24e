"""The marks with which models set off their reasoning: one table, to which a user can add."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from sotlab.errors import UserError

_USER_MARKS = "SOTLAB_THINK_MARKS"  # In the environment, so that child processes share them.


@dataclass(frozen=True)
class Mark:
    """The two strings between which a model writes its reasoning."""

    open: str
    close: str
    forced: str = ""
    """What ends the block at a thinking budget, if not `close` on a line of its own."""
    begins_answer: bool = False
    """`close` is the head of the answer, and stands there even if there was no reasoning."""

    @property
    def closing(self) -> str:
        """The text that is forced on a model to end its reasoning at a thinking budget."""
        return self.forced or f"\n{self.close}\n\n"


THINK = Mark("<think>", "</think>")
THINKING = Mark("<thinking>", "</thinking>")
_FINAL = "<|channel|>final<|message|>"
_TO_USER = "to=user<|message|>"
_KNOWN = (
    THINK,
    THINKING,
    *(Mark(f"<{name}>", f"</{name}>") for name in ("thought", "reasoning", "seed:think")),
    Mark("[THINK]", "[/THINK]", "[/THINK]"),
    Mark("◁think▷", "◁/think▷", "◁/think▷"),
    Mark("<|begin_of_thought|>", "<|end_of_thought|>"),
    Mark("<|START_THINKING|>", "<|END_THINKING|>", "<|END_THINKING|>"),
    Mark("<|inner_prefix|>", "<|inner_suffix|>", "<|inner_suffix|>"),
    Mark("<|channel>thought", "<channel|>", "\n<channel|>"),
    Mark("<|im_start|>think", "<|im_start|>answer", "\n<|im_start|>answer\n", begins_answer=True),
    *(
        Mark(head, _FINAL, f"<|end|><|start|>assistant{_FINAL}", begins_answer=True)
        for head in ("<|channel|>analysis<|message|>", "<|channel|>commentary")
    ),
    *(
        Mark(head, _TO_USER, f"<|eom|><|start|>assistant {_TO_USER}", begins_answer=True)
        for head in ("to=self<|message|>", "to=commentary<|message|>")
    ),
    Mark(
        *("<|content_thinking|>", "<|content_text|>"),
        forced="<|end_message|><|message_model|><|content_text|>",
        begins_answer=True,
    ),
)
_UNDECODED_CHANNEL = Mark("analysis", "assistantfinal", begins_answer=True)
_UNDECODED_RECIPIENT = Mark("to=self", "to=user", begins_answer=True)
"""The marks of gpt-oss and of Muse, in a log that was decoded without special tokens."""
# Marks that no table can list: any `<name:think>`, and the two above that lost their tokens.
_OTHER_SPELLINGS = (
    r"</?[a-z]{1,16}[:_]think>|(?-i:\Aanalysis(?=[A-Z\d\\(\[\"'])|assistant(?:final|analysis))"
    r"|(?-i:(?:assistant |\A|(?<=\A ))to=(?:self|user)(?!<\|))"
)
# Tokens that end a turn. A log that was decoded with special tokens still has them.
END_TOKENS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<|return|>", "<|call|>"),
    *("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>"),
    *("</s>", "<eos>", "<pad>", "<end_of_turn>", "<turn|>", "<seed:eos>", "[|endofturn|]"),
    *("<|start|>assistant", "<|end_of_solution|>", "<|END_RESPONSE|>", "<|assistant_end|>"),
    *("<|eom|>", "<|end_message|>", "<|message_model|>", "<|content_model_end_sampling|>"),
)
_STARTS = ("<|begin_of_solution|>", "<|START_RESPONSE|>")


@dataclass(frozen=True)
class Tag:
    """One half of a mark, where it stands in a text."""

    start: int
    end: int
    mark: Mark
    opens: bool


def set_think_marks(pairs: Iterable[Sequence[str]]) -> None:
    """Read text between each pair of marks as reasoning, beside the known ones.

    It replaces any that were set before, and holds for this process and its children.
    """
    marks = [list(pair) for pair in pairs]
    for pair in marks:
        if len(pair) != 2 or not all(map(str.strip, pair)) or pair[0].lower() == pair[1].lower():
            raise UserError(f"The think marks {pair} must be an opening one and a closing one.")
    if marks:
        os.environ[_USER_MARKS] = json.dumps(marks)
    else:
        os.environ.pop(_USER_MARKS, None)


def own_marks() -> list[Mark]:
    """The marks that the user has set."""
    return [Mark(*pair) for pair in json.loads(os.environ.get(_USER_MARKS, "[]"))]


def marks_among(special_tokens: Sequence[str]) -> list[Mark]:
    """The marks that a model with these special tokens may write."""
    tokens = tuple(token for token in special_tokens if len(token) > 2)
    special = [
        mark for mark in _KNOWN[2:] if mark.open.startswith(tokens) or mark.open.endswith(tokens)
    ]
    return [THINK, THINKING, *special, *own_marks()]


def find_tags(text: str) -> list[Tag]:
    """The tags that act, in order. One that is quoted as code does not, nor a block within
    another."""
    pattern, meanings = _table(os.environ.get(_USER_MARKS, ""))
    tags: list[Tag] = []
    nested: set[str] = set()
    for match in pattern.finditer(text):
        (start, end), spelling = match.span(), match[0].lower()
        mark, opens = meanings.get(spelling) or _other_spelling(spelling)
        is_ticked = text[start - 1 : start] == "`" == text[end : end + 1]
        # After an odd number of backticks on its line, the tag is inside a code span.
        if is_ticked and text.count("`", text.rfind("\n", 0, start) + 1, start) % 2:
            continue
        within = tags[-1].mark if tags and tags[-1].opens else None
        if opens and within and within.close != mark.close:
            nested.add(mark.close)
        elif not opens and mark.close in nested:
            nested.remove(mark.close)
        else:
            tags.append(Tag(start, end, mark, opens))
    return tags


def without_end_tokens(text: str, start: int, end: int) -> tuple[int, int]:
    """The span, less the tokens at its edges that a decoder should have dropped."""
    part = text[start:end]
    if (bare := part.lstrip()).startswith(_STARTS):
        part = bare[bare.index(">") + 1 :]
        start = end - len(part)
    kept = stop = len(part)
    while True:
        while stop and part[stop - 1].isspace():
            stop -= 1
        last = next((token for token in END_TOKENS if part.endswith(token, 0, stop)), None)
        if not last or (last == "</s>" and "<s>" in part[1:]):  # That one may be HTML.
            return start, start + kept
        kept = stop = stop - len(last)


def without_known_marks(text: str) -> str:
    """The text with a space for each known mark, whether it acts or not."""
    pattern, _ = _table(os.environ.get(_USER_MARKS, ""))
    return pattern.sub(" ", text)


@cache
def _table(_user_marks: str) -> tuple[re.Pattern[str], dict[str, tuple[Mark, bool]]]:
    """The pattern of all marks, and each spelling's mark and whether it opens. The argument only
    keys the cache."""
    # Later entries win: the first known mark that shares a spelling, and the user's above all.
    marks = [*reversed(_KNOWN), *own_marks()]
    meanings = {mark.close.lower(): (mark, False) for mark in marks}
    meanings |= {mark.open.lower(): (mark, True) for mark in marks}
    literals = map(re.escape, sorted(meanings, key=len, reverse=True))
    # The look-ahead turns most characters away at once.
    firsts = re.escape("".join({"a", *(spelling[0] for spelling in meanings)}))
    pattern = f"(?=[{firsts}])(?:{'|'.join([*literals, _OTHER_SPELLINGS])})"
    return re.compile(pattern, re.IGNORECASE), meanings


def _other_spelling(spelling: str) -> tuple[Mark, bool]:
    if "to=" in spelling:
        return _UNDECODED_RECIPIENT, spelling.endswith(_UNDECODED_RECIPIENT.open)
    if not spelling.startswith("<"):
        return _UNDECODED_CHANNEL, spelling != _UNDECODED_CHANNEL.close
    name = spelling.strip("</>")
    return Mark(f"<{name}>", f"</{name}>"), spelling[1] != "/"
