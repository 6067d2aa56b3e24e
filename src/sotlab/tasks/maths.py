"""Maths answers, compared symbolically by math-verify."""

import multiprocessing
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

from sotlab.tasks.grade import Grade, no_answer
from sotlab.tasks.marks import last_box, last_tagged, stated_answers
from sotlab.text.reasoning import split_reasoning

_SECONDS = 5
_TAIL_CHARS = 2000  # An answer is at the end, and math-verify's patterns are slow on long text.
_MAX_BOXES = 12
_PROSE = re.compile(r"(?<![\\{a-z])(?:[a-z]{3}|[a-z]{2} )", re.IGNORECASE)
_LATEX_ENDING = re.compile(r"(?<!\S)[-\d/.]*\\(?:sqrt|pi|d?frac)\S*$")
_SPELLINGS = [
    ("[−–]", "-"),
    (r"√\(([^()]*)\)|√ ?(\w+)", r"\\sqrt{\1\2}"),
    ("π", r"{\\pi}"),
    (r"(\d)\{\\pi\}", r"\1\\pi"),
    (r"(?<=\d)\\,(?=\d{3})", ""),
    (r"\\text\{ ?(-?[\d.,]*\d)( [^{}]*)\}", r"\1\\text{\2}"),
]
_BETWEEN_BOXES = re.compile(r"(?:[\s,$]|\\[()\[\]]|\\q?quad|\\text\{|\}|and|or)*")


def grade(expected: str, response: str) -> Grade:
    if threading.current_thread() is not threading.main_thread():
        # math-verify's time limit is a signal, which only a main thread can receive.
        return _other_process().submit(grade, expected, response).result()
    from math_verify import verify
    from math_verify.errors import TimeoutException

    split = split_reasoning(response)
    try:
        said = _committed(_as_latex(split.answer))
        found = _parse(said)
        if not found:
            return no_answer(split, "no number or expression")
        gold = _parse(_in_box(_as_latex(expected)))
        correct = verify(gold, found, timeout_seconds=_SECONDS, raise_on_error=True)
        correct = correct and not _differ_unseen(gold[0], found[0], expected, said)
    except TimeoutException:
        return Grade(False, 0, f"not settled within {_SECONDS} s")
    except Exception as error:  # sympy raises all kinds on what models write.
        return Grade(False, 0, f"cannot be compared: {type(error).__name__}")
    reason = "correct" if correct else f"gave {found[-1]!s:.80}, not {expected:.80}"
    return Grade(True, int(correct), reason, str(found[0]))


def _committed(answer: str) -> str:
    """The last tag or box if there is one. Boxes in a row are one answer of several parts."""
    tagged = last_tagged(answer)
    text = answer if tagged is None else tagged
    parts: list[str] = []
    while (box := last_box(text)) and len(parts) < _MAX_BOXES:
        after = text[text.index("{", box.start) + len(box.inside) + 2 :]
        if parts and not _BETWEEN_BOXES.fullmatch(after):
            break
        parts.append(box.inside.strip())
        text = text[: box.start]
    if parts:
        return _in_box(", ".join(dict.fromkeys(reversed(parts)))) if parts[0] else ""
    # math-verify reads LaTeX only between delimiters, and would take 2 from a bare 2\sqrt{3}.
    text = re.sub(r"\*\*(\S[^*\n]*)\*\*", r"\1", text[-_TAIL_CHARS:])
    stated = [line for line in stated_answers(text) if re.search(r"[\d\\]", line)]
    line = re.split(r"\. (?=[A-Z])", stated[0])[0] if stated else text.strip()
    bare = re.sub(r"(?<=[\d}]) or (?=[-\d\\])", ", ", line.removesuffix("."))
    if bare and "\n" not in bare and not _PROSE.search(bare):
        return _in_box(bare)
    if "$" not in line and "\\(" not in line and (ending := _LATEX_ENDING.search(bare[-200:])):
        return _in_box(ending[0])
    return f"The final answer is {line}" if stated else text


def _as_latex(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _differ_unseen(gold: Any, found: Any, expected: str, said: str) -> bool:
    """math-verify drops a number's base, and takes any two tiny numbers for equal."""
    bases = [re.findall(r"\d_\{?(\d+)", text) for text in (expected, said)]
    if all(bases) and bases[0] != bases[1]:
        return True
    if "%" in expected + said or not all(getattr(x, "is_number", False) for x in (gold, found)):
        return False
    return bool(abs(gold.evalf()) < 0.01 and abs((gold - found).evalf()) > 1e-3 * abs(gold.evalf()))


def _in_box(latex: str) -> str:
    bare = re.sub(r"^(?:\$+|\\[(\[])|(?:(?<!\\)\$+|\\[)\]])$", "", latex.strip())
    return f"\\boxed{{{bare}}}"


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    return parse(text, parsing_timeout=_SECONDS, raise_on_error=True)


@cache
def _other_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
