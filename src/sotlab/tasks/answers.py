"""Finding the one expression that a reply commits to, however the model wrote it."""

import re

_TAG = re.compile(r"<(/?)(?:answer|group_solution|group_consensus)>", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?=\{)")
_MAX_FRACTIONS = 50
_SYMBOLS = str.maketrans("×✕✖·⋅∗＊÷∕⁄／−–—‐‑－＋（）＝\t\u00a0\u2009\u202f", "*******////------+()=    ")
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
        (r"(?<![\d)])(?<![\d)] )\*\*|\*\*(?! ?[\d(])", " "),
        (r"(?m)^ ?(?:[-*•]|\d+\.) ", ""),
    ]
]
# Takes in signs that the parser refuses, so that "2^3 + 1" is not read as "3 + 1".
_ARITHMETIC = re.compile(r"(?:[0-9()\[\]{}+\-*/=^%√²³ ]|(?<=\d)\.(?=\d)|\.(?=\d)|!(?= ?[-+*/=)]))+")
_OPERATION = re.compile(r"[\d)\]}!²³] *(?:[-+*/^%]{1,2}[ (\[{√-]*\.?\d|\([ (-]*\d)")


def final_expression(answer: str) -> str | None:
    """The last expression in the last answer tag or box, or else in the whole answer.

    Only one candidate is ever tried, so listing many guesses earns nothing. Of an equation it is
    the first side that calculates, which drops `= target` before or after it.
    """
    text = _normalise(_boxed(_tagged(answer)))
    for run in reversed(_ARITHMETIC.findall(text)):
        sides = [side.strip() for side in run.split("=")]
        if calculation := next((side for side in sides if _OPERATION.search(side)), None):
            return calculation
    return text.strip() if text.strip().isdecimal() else None


def _tagged(text: str) -> str:
    """The inside of the last answer tag. One that was cut off holds no answer."""
    tags = list(_TAG.finditer(text))
    opening = max((index for index, tag in enumerate(tags) if not tag[1]), default=None)
    if opening is None:
        return text
    if opening + 1 == len(tags):
        return ""
    inside = text[tags[opening].end() : tags[opening + 1].start()]
    return _joined(inside)


def _boxed(text: str) -> str:
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return text
    box = boxes[-1]
    end = _group_end(text, box.end() - 1)
    if end is None:
        return ""
    inside = text[box.end() : end - 1]
    # In "3 + 4 = \boxed{7}" the box holds the result, and the answer stands before it.
    if inside.strip().isdecimal() and text[: box.start()].rstrip().endswith("="):
        return text[: box.start()] + inside
    return _joined(inside)


def _joined(text: str) -> str:
    """Mend an expression that was wrapped at an operator."""
    return re.sub(r"(?<=[-+*/=(]) ?\r?\n|\n {0,20}(?=[=)])", " ", text)


def _normalise(text: str) -> str:
    for _ in range(_MAX_FRACTIONS):
        fractions = list(_FRACTION.finditer(text))
        middle = _group_end(text, fractions[-1].end()) if fractions else None
        end = _group_end(text, middle) if middle else None
        if not end:
            break
        top, bottom = text[fractions[-1].end() : middle], text[middle:end]
        text = f"{text[: fractions[-1].start()]}({top}/{bottom}){text[end:]}"
    text = text.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _group_end(text: str, start: int) -> int | None:
    """The index after the brace that closes the first one from `start`."""
    depth = 0
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth <= 0:
            return brace.end() if depth == 0 else None
    return None
