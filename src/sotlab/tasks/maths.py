"""Maths answers, compared symbolically by math-verify."""

import multiprocessing
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any

from sotlab.tasks.formulas import formula_before_remarks, stated_formula
from sotlab.tasks.grade import Grade, no_answer
from sotlab.tasks.marks import last_box, last_tagged, stated_answers, without_run_on
from sotlab.text.reasoning import split_reasoning

_SECONDS = 5
_TAIL_CHARS = 2000  # An answer is at the end, and math-verify's patterns are slow on long text.
_MAX_BOXES = 12
# Letters that are a word, and no LaTeX command or product of variables.
_PROSE = re.compile(r"(?<![\\{a-z])(?:[a-z]{3}|[a-z]{2} )", re.IGNORECASE)
_LATEX_ENDING = re.compile(r"(?<!\S)[-\d/.]*\\(?:sqrt|pi|d?frac)\S*$")
# From the ways that models write maths in plain text to LaTeX, in this order.
_SPELLINGS = [
    ("[−–]", "-"),
    (r"√\(([^()]*)\)|√ ?(\w+)", r"\\sqrt{\1\2}"),
    ("²", "^2"),
    ("³", "^3"),
    ("π", r"{\\pi}"),
    (r"(?<![\\a-zA-Z{])pi(?![a-zA-Z])", r"{\\pi}"),
    (r"(\d)\{\\pi\}", r"\1\\pi"),
    (r"\\?(?<![a-zA-Z])sqrt ?\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
    (r"(?<![\\a-zA-Z])(log|ln|exp|sin|cos|tan)(?=[(_])", r"\\\1"),
    (r"(?<=[\w)}])\*\*(?=[\d(])", "^"),
    (r"\\\$", ""),
    (r"(?<=\d)(?:\\,|[\u00a0\u2009\u202f])(?=\d{3})", ""),
    (r"\\text\{ ?(-?[\d.,]*\d)( [^{}]*)\}", r"\1\\text{\2}"),
]
_BOLD = re.compile(r"\*\*(\S[^*\n]*)\*\*")
_TEXT = re.compile(r"\\text\{([^{}]*)\}")
_STEP = re.compile(r"(?:step|case|part) \d", re.IGNORECASE)
_MOST_DEPTH = 40  # Of brackets. math-verify would spend all its time on more.
_AMONG_WORDS = re.compile(
    r"\\boxed\{((?:[a-z']+:? )*)\$?(-?\d[\d,]*(?:\.\d+)?(?:/\d+)?)((?: [a-z'/]+)*)\.?\}",
    re.IGNORECASE,
)
# Words with which a number no longer stands for its own value.
_CHANGES_VALUE = re.compile(
    r"\b(?:hundred|thousand|[a-z]+illion|dozen|half|third|quarter|[a-z]+th(?<!month)|percent|squared"
    r"|cubed|factorial|root|sqrt|log|ln|exp|sin|cos|tan|pi|negative|minus|plus|twice|not|or|than"
    r"|least|most|over|under|above|below)s?\b|n't",
    re.IGNORECASE,
)
_BETWEEN_BOXES = re.compile(r"(?:[\s,$]|\\[()\[\]]|\\q?quad|\\text\{|\}|and|or)*")


def grade(expected: str, response: str) -> Grade:
    """1 if the answer that the reply commits to equals the expected one."""
    if threading.current_thread() is not threading.main_thread():
        # math-verify's time limit is a signal, which only a main thread can receive.
        return _other_process().submit(grade, expected, response).result()
    from math_verify.errors import TimeoutException

    split = split_reasoning(response)
    try:
        answer = _as_latex(without_run_on(split.answer))
        verdict = _compared(expected, _committed(answer))
        if not (verdict and verdict.score) and (formula := _formula_asked_for(answer, expected)):
            verdict = _compared(expected, formula)
    except TimeoutException:
        return Grade(False, 0, f"not settled within {_SECONDS} s")
    except Exception as error:  # sympy raises all kinds on what models write.
        return Grade(False, 0, f"cannot be compared: {type(error).__name__}")
    return verdict or no_answer(split, "no number or expression")


def _compared(expected: str, said: str) -> Grade | None:
    """The grade of what a reply said, or None if that holds no mathematics."""
    from math_verify import verify

    if not re.search("[a-zA-Z]", expected):
        said = _without_words(said)
    depths = accumulate((char in "([{") - (char in ")]}") for char in said)
    parsed = _parse(said) if max(depths, default=0) <= _MOST_DEPTH else []
    if not parsed:
        return None
    gold = _parse(_in_box(_as_latex(expected)))
    correct = verify(gold, parsed, timeout_seconds=_SECONDS, raise_on_error=True)
    correct = correct and not _differ_unseen(gold[0], parsed[0], expected, said)
    reason = "correct" if correct else f"gave {parsed[-1]!s:.80}, not {expected:.80}"
    return Grade(True, int(correct), reason, str(parsed[0]))


def _without_words(said: str) -> str:
    """A box without the plain words around its one number. LaTeX takes those for variables."""
    if not (match := _AMONG_WORDS.fullmatch(said)):
        return said
    words = match[1] + match[3]
    return _in_box(match[2]) if _PROSE.search(words) and not _CHANGES_VALUE.search(words) else said


def _formula_asked_for(answer: str, expected: str) -> str | None:
    """The formula in an unmarked answer that goes on to remark on it, if one is expected."""
    text = answer[-_TAIL_CHARS:]
    is_marked = last_box(answer) or last_tagged(answer) is not None or stated_answers(text)
    if is_marked or not re.search("[a-zA-Z]", expected):
        return None
    gold: Any = next(iter(_parse(_in_box(_as_latex(expected)))), None)
    if not (symbols := getattr(gold, "free_symbols", None)):
        return None
    is_value = getattr(gold, "is_Equality", False) and gold.lhs.is_Symbol and len(symbols) == 1
    formula = formula_before_remarks(text, str(gold.lhs) if is_value else None)
    return _in_box(formula.replace("×", " \\times ")) if formula else None


def _committed(answer: str) -> str:
    """The part of an answer to parse: its last tag or box, or else what it states or concludes."""
    tagged = last_tagged(answer)
    text = answer if tagged is None else tagged
    parts: list[str] = []
    # Boxes in a row are one answer of several parts.
    while (box := last_box(text)) and len(parts) < _MAX_BOXES:
        after = text[text.index("{", box.start) + len(box.inside) + 2 :]
        if parts and not _BETWEEN_BOXES.fullmatch(after):
            break
        parts.append(_without_sentence(box.inside.strip()))
        text = text[: box.start]
    if parts:
        return _in_box(", ".join(dict.fromkeys(reversed(parts)))) if parts[0] else ""
    # math-verify reads LaTeX only between delimiters, and would take 2 from a bare 2\sqrt{3}.
    text = _BOLD.sub(r"\1", marked := text[-_TAIL_CHARS:])
    stated = [line for line in stated_answers(text) if re.search(r"[\d\\]", line)]
    bold = _bold_conclusion(marked)
    if bold and (not stated or (_PROSE.search(stated[0]) and bold in stated[0][1:])):
        stated = [bold]
    sentence = re.split(r"\. (?=[A-Z])", stated[0])[0] if stated else None
    if formula := stated_formula(text if sentence is None else f"It is {sentence}"):
        return _in_box(formula.replace("×", " \\times "))
    line = sentence or text.strip()
    line = line.replace("×", " \\times ") if not _PROSE.search(line) else line
    bare = re.sub(r"(?<=[\d}]) or (?=[-\d\\])", ", ", line.removesuffix("."))
    if bare and "\n" not in bare and not _PROSE.search(bare):
        return _in_box(bare)
    if "$" not in line and "\\(" not in line and (ending := _LATEX_ENDING.search(bare[-200:])):
        return _in_box(ending[0])
    return f"The final answer is {line}" if stated else text


def _without_sentence(boxed: str) -> str:
    """The one number in a box that holds a whole sentence."""
    words = " ".join(_TEXT.findall(boxed))
    number = re.fullmatch(r"(?:[A-Z][a-z]+)?\s*(-?[\d.,{}]*\d)\s*\.?", _TEXT.sub("", boxed).strip())
    return number[1] if number and len(words.split()) > 2 and not re.search(r"\d", words) else boxed


def _bold_conclusion(text: str) -> str | None:
    """The one bold number in the last line that has a number."""
    line = next((line for line in reversed(text.splitlines()) if re.search(r"\d", line)), "")
    bold = [part for part in _BOLD.findall(line) if re.search(r"\d", part) and part[-1] != ":"]
    if len(bold) == 1 and line.strip(" .") != f"**{bold[0]}**" and not _STEP.match(bold[0]):
        return bold[0]
    return None


def _as_latex(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _differ_unseen(gold: Any, parsed: Any, expected: str, said: str) -> bool:
    """Whether two answers differ in what math-verify drops: a base, a list's dots, or a tiny
    part."""
    bases = [re.findall(r"\d_\{?(\d+)", text) for text in (expected, said)]
    if all(bases) and bases[0] != bases[1]:
        return True
    if all("dots" in text for text in (expected, said)):
        return (
            len({re.sub(r"\\boxed|\\[lc]?dots|[\s{}$]", "", text) for text in (expected, said)}) > 1
        )
    if "%" in expected + said or not all(
        getattr(value, "is_number", False) for value in (gold, parsed)
    ):
        return False
    size, gap = abs(gold.evalf()), abs(gold.evalf() - parsed.evalf())
    # A thousandth allows for rounding. An expected zero has no size, so it gets a fixed bound.
    tolerance = 1e-60 if size == 0 else 1e-3 * size
    return bool(gap.is_finite and gap > tolerance)


def _in_box(latex: str) -> str:
    bare = re.sub(r"^(?:\$+|\\[(\[])|(?:(?<!\\)\$+|\\[)\]])$", "", latex.strip())
    return f"\\boxed{{{bare}}}"


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    return parse(text, parsing_timeout=_SECONDS, raise_on_error=True)


@cache
def _other_process() -> ProcessPoolExecutor:
    """A process whose main thread grades for this one's other threads."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
