"""The marks with which a reply sets off its answer: tags, a LaTeX box, or "the answer is"."""

import re
from dataclasses import dataclass

ANSWER_TAG = re.compile(r"<(/?)(?:answer|group_solution|group_consensus)>", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_IS = (
    r" ?(?:is|would be|must be|should be)\b"
    r"(?:,? (?:therefore|thus|indeed|most likely|likely|probably|clearly),?)?[*_ ]{0,3}:?"
)
# What announces an answer: "the answer is", a heading, the same in other languages, or GSM8K's
# ####.
_STATEMENT = re.compile(
    r"(?<!wrong )(?<!incorrect )(?<!each )(?<!every )(?<!other )(?<!possible )"
    r"\b(?:answer|(?:correct|best|right) (?:option|choice))[*_\" ]{0,3}"
    rf"(?: to (?:the|this|your) (?:question|problem))?(?:{_IS}|:)"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,3}\r?$"
    r"|(?:答案|答え|正解|정답|\b(?:respuesta|réponse|antwort|resposta|risposta|ответ))"
    r"(?: (?:correcta|correcte|correta|corretta|finale?))?[* ]{0,3}"
    r"(?:[:：]|(?:是|为|為|は|은)[:：]?|(?:es|est|ist|lautet|é|è)\b ?:?)"
    r"|^ ?####(?= ?\$?-?[\d.,/]*\d[^\w\n]*$)",
    re.IGNORECASE | re.MULTILINE,
)
# A new question with its answer, in the form of a few-shot prompt.
_RUN_ON = re.compile(
    r"\n(?:Question|Problem|Q|User|Human): (?=[^\n]{12})"
    r"(?=(?s:.){0,2000}\n(?:Answer|Solution|A|Assistant):)"
)
# An asterisk between operands, which must not be taken for emphasis.
_TIMES = re.compile(r"(?<=[\w)}])( ?)\*\1(?=[\w(\\])")
_STATEMENT_CHARS = 1000
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|boxed|fbox)\s*\{([^{}]{0,1000})\}")


@dataclass(frozen=True)
class Box:
    """A LaTeX box in a text."""

    start: int
    inside: str
    """Empty if the box never closes."""


def without_run_on(answer: str) -> str:
    """The answer without any further question that a base model goes on to ask itself, and to
    answer."""
    answered = _STATEMENT.search(answer) or _BOX.search(answer)
    run_on = answered and _RUN_ON.search(answer, answered.end())
    return answer[: run_on.start()] if run_on else answer


def last_box(text: str) -> Box | None:
    """The last LaTeX box in a text, if there is one."""
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return None
    end = group_end(text, boxes[-1].end() - 1)
    return Box(boxes[-1].start(), text[boxes[-1].end() : end - 1] if end else "")


def last_tagged(text: str, content: str = r"\w") -> str | None:
    """The inside of the last answer tag. A stop string may have taken its closing half."""
    end, closed = len(text), False
    for tag in reversed(list(ANSWER_TAG.finditer(text))):
        inside = text[tag.end() : end]
        # An open tag with no content, or "<answer> and </answer>", is only talk about tags.
        has_content = closed or re.search(content, inside)
        if not tag[1] and has_content and inside.strip() not in ("and", "...", "…"):
            return inside
        end, closed = tag.start(), bool(tag[1])
    return None


def stated_answers(answer: str, also: re.Pattern[str] | None = None) -> list[str]:
    """Each line that the reply puts forward as its answer, without markup, the last one first.

    An answer may `also` start where that pattern ends.
    """
    tagged = last_tagged(answer := without_run_on(answer))
    text = answer if tagged is None else tagged
    matches = [*_STATEMENT.finditer(text), *(also.finditer(text) if also else ())]
    candidates = [
        (match.end(), text[match.end() : match.end() + _STATEMENT_CHARS]) for match in matches
    ]
    if box := last_box(text):
        candidates.append((box.start + 1, box.inside))
    if tagged is not None:
        candidates.append((0, tagged))
    return [line for _, stated in sorted(candidates, reverse=True) if (line := first_line(stated))]


def first_line(text: str) -> str:
    """The first line that holds anything but markup."""
    for _ in range(2):  # A box may hold a \text.
        text = _LATEX_TEXT.sub(r"\1", text)
    text = _TIMES.sub(r"\1×\1", text)
    lines = re.sub(r"\\[()\[\] ,;$]|[*`$#]", " ", text).splitlines()
    return next((" ".join(line.split()) for line in lines if line.strip(" \t:")), "").lstrip(": ")


def group_end(text: str, start: int) -> int | None:
    """The index after the brace that closes the first one from `start`."""
    depth = 0
    for brace in re.compile(r"(?<!\\)[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth <= 0:
            return brace.end() if depth == 0 else None
    return None
