"""Marks of reasoning that are in no table, and whose text would be read as the answer."""

import re

from sotlab.text.reasoning import split_reasoning
from sotlab.text.think_marks import without_known_marks

_WORDS = (
    "think|thought|reason|analysis|scratchpad|reflect|monologue|deliberat|(?<![a-z])cot(?![a-z])"
)
# A tag such as <|my_thought|> or [REASONING], with a word for thinking in its name.
_LIKE_A_MARK = re.compile(
    rf"(?i:[<◁][\w:|｜/▁-]{{0,24}}(?:{_WORDS})[\w:|｜▁-]{{0,24}}[>▷])"
    rf"|\[/?[A-Z_]{{0,16}}(?:THINK|THOUGHT|REASON|SCRATCHPAD)[A-Z_]{{0,16}}\]"
)
_PERSONAS_TURN = re.compile(r"</?think\d+>", re.IGNORECASE)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


def unknown_mark_notice(text: str, opened: bool = False) -> str | None:
    """Why the text's answer cannot be told from its reasoning. None if it can.

    A mark acts if it starts a line, closes a block, or is spelt as a special token. One in code
    or in the middle of a sentence, such as the type `List<Reason>`, does not.
    """
    if not _LIKE_A_MARK.search(text):
        return None
    answer = _CODE.sub("code", without_known_marks(split_reasoning(text, opened=opened).answer))
    for mark in _LIKE_A_MARK.finditer(answer):
        line_start = answer.rfind("\n", 0, mark.start()) + 1
        starts_line = not answer[line_start : mark.start()].strip()
        acts = starts_line or any(sign in mark[0] for sign in "/|｜◁")
        if acts and not _PERSONAS_TURN.fullmatch(mark[0]):
            return (
                f"{mark[0]} looks like a mark of reasoning, and is not a known one. Name it and "
                "its other half in the setting think_marks, or with --think-marks OPEN CLOSE."
            )
    return None
