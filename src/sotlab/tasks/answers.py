"""Finding the one expression that a reply commits to, however the model wrote it."""

import re

_TAG = re.compile(r"<(/?)(?:answer|group_solution|group_consensus)>", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?=\{)")
_MAX_FRACTIONS = 50
_SYMBOLS = str.maketrans(
    "×✕✖·⋅∗＊÷∕⁄／−–—‐‑－＋（）＝\t\u00a0\u2009\u202f", "*******////------+()=    "
)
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
        # Dashes and brackets that belong to the prose around an expression.
        (r"(?<=[a-zA-Z]{2}) - | - (?=[a-zA-Z]{2})| \((?=[a-zA-Z]{2})", ";"),
    ]
]
# Takes in signs that the parser refuses, so that "2^3 + 1" is not read as "3 + 1".
_ARITHMETIC = re.compile(
    r"(?:(?:sqrt|abs|floor|ceil|round|log|pow|max|min)(?=[({])"
    r"|[0-9()\[\]{}+\-*/=^%√²³ ]|(?<=\d)\.(?=\d)|\.(?=\d)|!(?= ?[-+*/=)]))+"
)
_OPERATION = re.compile(r"[\d)\]}!²³] *(?:[-+*/^%]{1,2}[ (\[{√-]*\.?\d|\([ (-]*\d)")


def final_expression(answer: str) -> str | None:
    """The last expression in the last answer tag or box, or else in the whole answer.

    Only one candidate is ever tried, so listing many guesses earns nothing. Of an equation it is
    the first side that calculates, which drops `= target` before or after it.
    """
    after_tags = _TAG.split(answer)[-1]
    later_box = _BOX.search(after_tags) and _last_calculation(_normalise(_boxed(after_tags)))
    text = _normalise(_boxed(_tagged(answer)))
    lone_number = text.strip() if text.strip().isdecimal() else None
    return later_box or _last_calculation(text) or lone_number


def _last_calculation(text: str) -> str | None:
    for run in reversed(_ARITHMETIC.findall(text)):
        sides = [side.strip() for side in run.split("=")]
        if calculation := next((side for side in sides if _OPERATION.search(side)), None):
            return calculation
    return None


def _tagged(text: str) -> str:
    """The inside of the last answer tag. A stop string may have taken its closing half."""
    end, closed = len(text), False
    for tag in reversed(list(_TAG.finditer(text))):
        inside = text[tag.end() : end]
        # An open tag with no number after it is only talk about tags.
        if not tag[1] and (closed or re.search(r"\d", inside)):
            return _joined(inside)
        end, closed = tag.start(), bool(tag[1])
    return text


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
