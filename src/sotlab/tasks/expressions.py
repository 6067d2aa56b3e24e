"""Finding the one expression that a reply commits to, however the model wrote it."""

import re

from sotlab.tasks.marks import ANSWER_TAG, group_end, last_box, last_tagged

_FRACTION = re.compile(r"\\[dt]?frac\s*(?=\{)")
_MAX_FRACTIONS = 50
_SYMBOLS = str.maketrans(
    "×✕✖·⋅∗＊÷∕⁄／−–—‐‑－＋（）＝\t\u00a0\u2009\u202f", "*******////------+()=    "
)
# From LaTeX and Markdown to plain arithmetic, in this order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:times|cdot|ast)(?![a-z])|\\\*", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad)(?![a-z])|\\[,;:! ()\[\]]|[$`&]", " "),
        (r"\\(?:text|mathrm|mathbf|textbf|boxed|fbox)\s*\{([^{}]{0,200})\}", r" \1 "),
        (r"[^\S\n]+", " "),
        (r"(?<=[\d)]) ?[xX] ?(?=[\d(])", "*"),
        # Markdown bold, but not the power in 2**3 or 2 ** 3.
        (r"(?<![\d)])(?<![\d)] )\*\*(?=\S)([^\n]{1,200}?)(?<=\S)\*\*(?![\d(])", r" \1 "),
        (r"(?<![\d)])(?<![\d)] )\*\*|\*\*(?! ?[\d(])", " "),
        # Dashes and brackets that belong to the prose around an expression.
        (r"(?<=[a-zA-Z]{2}) - | - (?=[a-zA-Z]{2})| \((?=[a-zA-Z]{2})", ";"),
    ]
]
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d+\.)[ \t]", re.MULTILINE)
_CHECKING = re.compile(r"check|verif", re.IGNORECASE)
# Takes in signs that the parser refuses, so that "2^3 + 1" is not read as "3 + 1".
_ARITHMETIC = re.compile(
    r"(?:(?:sqrt|abs|floor|ceil|round|log|pow|max|min)(?=[({])"
    r"|[0-9()\[\]{}+\-*/=^%√²³ ]|(?<=\d)[.,](?=\d)|\.(?=\d)|!(?= ?[-+*/=)]))+"
)
# An operator between two operands, or a product written as 2(3 + 4).
_OPERATION = re.compile(r"[\d)\]}!²³] *(?:[-+*/^%]{1,2}[ (\[{√-]*\.?\d|\([ (-]*\d)")


def final_expression(answer: str) -> str | None:
    """The last expression in the last answer tag or box, or else in the whole answer.

    Only one candidate is ever tried, so listing many guesses earns nothing. Of an equation it is
    the first side that calculates, which drops `= target` before or after it.
    """
    tagged = last_tagged(answer, content=r"\d")
    after_tags = ANSWER_TAG.split(answer)[-1]
    box = last_box(after_tags)
    corrects_tag = box and not _CHECKING.search(after_tags[: box.start])
    if box and corrects_tag and (later := _last_calculation(_normalise(_joined(box.inside)))):
        return later
    text = _normalise(_boxed(_BULLET.sub("", answer) if tagged is None else _joined(tagged)))
    lone_number = text.strip() if text.strip().isdecimal() else None
    return _last_calculation(text) or lone_number


def _last_calculation(text: str) -> str | None:
    for run in reversed(_ARITHMETIC.findall(text)):
        sides = [side.strip() for side in run.split("=")]
        if calculation := next((side for side in sides if _OPERATION.search(side)), None):
            return calculation
    return None


def _boxed(text: str) -> str:
    """The text of the last box, if there is one, or else the whole text."""
    box = last_box(text)
    if box is None:
        return text
    # In "3 + 4 = \boxed{7}" the box holds the result, and the answer stands before it.
    before = text[: box.start]
    if box.inside.strip().isdecimal() and _last_calculation(_normalise(before)):
        return before + (box.inside if before.rstrip().endswith("=") else "")
    return _joined(box.inside)


def _joined(text: str) -> str:
    """Mend an expression that was wrapped at an operator."""
    return re.sub(r"(?<=[-+*/=(]) ?\r?\n|\r?\n {0,20}(?=[-+/=)]|\*(?!\*))", " ", text)


def _normalise(text: str) -> str:
    """The text with its LaTeX, Markdown and typographic signs as plain arithmetic."""
    # The last \frac holds no other, so nested ones are rewritten from the inside.
    for _ in range(_MAX_FRACTIONS):
        fractions = list(_FRACTION.finditer(text))
        middle = group_end(text, fractions[-1].end()) if fractions else None
        end = group_end(text, middle) if middle else None
        if not end:
            break
        top, bottom = text[fractions[-1].end() : middle], text[middle:end]
        text = f"{text[: fractions[-1].start()]}({top}/{bottom}){text[end:]}"
    text = text.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text
