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
_BETWEEN_BOXES = re.compile(r"(?:[\s,$]|\\[()\[\]]|\\q?quad|\\text\{|\}|and|or)*")


def grade(expected: str, response: str) -> Grade:
    if threading.current_thread() is not threading.main_thread():
        # math-verify's time limit is a signal, which only a main thread can receive.
        return _other_process().submit(grade, expected, response).result()
    from math_verify import verify
    from math_verify.errors import TimeoutException

    split = split_reasoning(response)
    try:
        found = _parse(_committed(split.answer))
        if not found:
            return no_answer(split, "no number or expression")
        correct = verify(
            _parse(_in_box(expected)), found, timeout_seconds=_SECONDS, raise_on_error=True
        )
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
    bare = (stated_answers(text) or [text])[0].strip().removesuffix(".")
    is_latex = "\\" in bare or (bare == text.strip() and "\n" not in bare)
    if bare and is_latex and not _PROSE.search(bare):
        return _in_box(bare)
    return re.sub(r"\*\*(\S[^*\n]*)\*\*", r"\1", text[-_TAIL_CHARS:])


def _in_box(latex: str) -> str:
    bare = re.sub(r"^(?:\$+|\\[(\[])|(?:(?<!\\)\$+|\\[)\]])$", "", latex.strip())
    return f"\\boxed{{{bare}}}"


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    return parse(text, parsing_timeout=_SECONDS, raise_on_error=True)


@cache
def _other_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
