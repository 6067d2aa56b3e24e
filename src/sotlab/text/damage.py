"""Signs that a reply went wrong: it loops, or it stops in mid-sentence."""

import re

_WORD_OR_CRY = re.compile(r"\w+(?:\s*[-+*/=^]\s*\w+)*|[!?](?=[!?]{2})")  # A sum is one word.
_STUTTERS = ((4, 1), (8, 3), (12, 5))  # So many words in a row, of which so few differ.
# Markdown's rules and tables repeat their dashes, and are no loop.
_RUN = re.compile(r"(?![-=_|:─])(?:(.)\1{15,}|(.{2,8}?)\2{7,})")
_FORMULA = re.compile(r"\\\(.{1,200}?\\\)|\\\[.{1,400}?\\\]", re.DOTALL)
_SHORT_WORDS = 300  # Up to this length, loops are sought in runs of three words.
_LONG_RUN = 16  # The words in a run, for longer texts.
_MID_SENTENCE = re.compile(r"[\w,;:(\[{=+\\-]\Z")
_GIVES_ANSWER = re.compile(r"answer(?:[\s*]*:| is\b)\W*\w|####|\\boxed", re.IGNORECASE)
_LEAST_WORDS, _LEAST_IN_LINE = 100, 5


def repetition(text: str, run: int = 3) -> float:
    """The share of word triples, or of longer runs, that are repeats."""
    words = re.findall(r"\w+", text.lower())
    runs = list(zip(*(words[start:] for start in range(run)), strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def is_degenerate(text: str) -> bool:
    """Whether a reply is empty or loops.

    It loops if most runs of words repeat, a fifth of its words stutter, or a fifth of its
    characters are one short piece over and over, as in a row of dots or digits.
    """
    packed = "".join(text.split())
    if sum(len(run[0]) for run in _RUN.finditer(packed)) > len(packed) / 5:
        return True
    # Matrices and fractions repeat their digits, so those in LaTeX are no stutter.
    prose = _FORMULA.sub(lambda formula: f" f{formula.start()} ", text)
    words = _WORD_OR_CRY.findall(prose.lower())
    stuttered = {
        place
        for size, distinct in _STUTTERS
        for start in range(len(words) - size + 1)
        if len(set(words[start : start + size])) <= distinct
        for place in range(start, start + size)
    }
    # Any long text on one problem comes to reuse most of its triples.
    repeats = repetition(text, 3 if len(words) <= _SHORT_WORDS else _LONG_RUN)
    return not words or repeats > 0.5 or len(stuttered) > len(words) / 5


def stops_short(text: str) -> bool:
    """Whether a long reply ends in mid-sentence, as one that a token limit cut off does.

    A reply is long from 100 words, and one that ends on an answer is finished.
    """
    text = text.rstrip()
    last_line = text.rpartition("\n")[2]
    if not _MID_SENTENCE.search(last_line[-1:]) or _GIVES_ANSWER.search(last_line):
        return False
    # A bare answer often stands on a line of its own, with no full stop.
    is_bare_answer = len(last_line.split()) < _LEAST_IN_LINE and last_line[-1].isalnum()
    return not is_bare_answer and len(text.split()) >= _LEAST_WORDS


def damage_notice(model: str, traces: int, unfinished: int, loops: int, cut_off: int = 0) -> str:
    """A line that counts the traces that look cut off or loop. Empty if there are none.

    `cut_off` are known to be so, and are not among the `unfinished`.
    """
    if not (unfinished or loops):
        return ""
    more = "more " if cut_off else ""
    fates = [
        (cut_off, "was cut off", "were cut off"),
        (unfinished, f"{more}looks cut off", f"{more}look cut off"),
        (loops, "loops", "loop"),
    ]
    *first, last = (f"{n:,} {one if n == 1 else many}" for n, one, many in fates if n)
    counts = f"{', '.join(first)} and {last}" if first else last
    return f"{model}: of {traces:,} traces, {counts}."
