"""Where each benchmark lives on the hub, and how one of its rows becomes a question."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sotlab.errors import UserError
from sotlab.runs.config import read_yaml
from sotlab.runs.hashing import derive_seed
from sotlab.tasks.benchmarks import user_rows
from sotlab.tasks.benchmarks.problem import Posed
from sotlab.tasks.choice import lettered, letters
from sotlab.tasks.graders import read_puzzle
from sotlab.tasks.marks import last_box
from sotlab.text.rows import Row

BenchmarkName = Literal[
    "bbh",
    "gpqa",
    "math_hard",
    "mmlu_pro",
    "musr",
    "ifeval",
    "gsm8k",
    "countdown",
    "claims",
    "own",
    "sums",
]
WHOLE = "all"
_CLOSED_ANSWERS = (("Yes", "No"), ("yes", "no"), ("True", "False"), ("valid", "invalid"))
_GPQA_OPTIONS = ("correct_answer", *(f"incorrect_answer_{n}" for n in (1, 2, 3)))
_TRUTH_CLASSES = ("False", "Half true", "True")
# PolitiFact's six ratings, in the order in which LIAR2 numbers them.
_RATINGS = {
    "pants_fire": 0,
    "false": 0,
    "mostly_false": 0,
    "half_true": 1,
    "mostly_true": 2,
    "true": 2,
}
_RATING_ALIASES = {"pants_on_fire": "pants_fire", "barely_true": "mostly_false"}


@dataclass(frozen=True)
class Format:
    """Where a benchmark is on the hub, how it is divided, and how a row is posed."""

    hub: str | None
    split: str
    pose: Callable[[Row, int], Posed]
    """Makes a problem from a row and the run's seed."""
    subtasks: Sequence[str] = (WHOLE,)
    divided_by: str | None = None
    """`config`, `split`, or the column that holds a row's subtask."""
    config: str | None = None


@cache
def _asks() -> dict[str, str]:
    return read_yaml(Path(__file__).with_name("asks.yaml"))


def _asked(question: str, grader: str, identity: str | None = None, **instance: Any) -> Posed:
    """A question, followed by the request for an answer in the form that its grader reads."""
    return Posed(f"{question}\n\n{_asks()[grader]}", grader, instance, identity or question)


def _choice(question: str, options: Sequence[Any], index: int, row: Row) -> Posed:
    texts = [str(option).strip() for option in options]
    if not 0 <= index < len(texts) <= 26:
        raise UserError(f"{row.place}: the answer is not one of its {len(texts)} options.")
    # The options are sorted here, so that shuffling them does not make a new problem.
    identity = "\n".join([question, *sorted(texts)])
    asked = f"{question}\n\n{lettered(texts)}"
    return _asked(asked, "choice", identity, answer=letters(texts)[index], options=texts)


def _bbh(row: Row, _seed: int) -> Posed:
    """A row of BBH, whose tasks have letters, pairs of words, numbers or free text as answers."""
    text, target = row.text("input"), row.text("target")
    question, _, listed = text.partition("\nOptions:")
    options = re.findall(r"^\([A-Z]\) (.*)$", listed, re.MULTILINE)
    if options and re.fullmatch(r"\([A-Z]\)", target):
        return _choice(question, options, ord(target[1]) - ord("A"), row)
    for pair in _CLOSED_ANSWERS:
        if target in pair:
            return _choice(question, pair, pair.index(target), row)
    return _asked(text, "math" if re.fullmatch(r"-?\d+", target) else "exact", answer=target)


def _gpqa(row: Row, seed: int) -> Posed:
    """A row of GPQA. The file always has the correct answer first, so the options are shuffled."""
    # `datasets` and pandas read the option "None" in GPQA's CSV as a missing value.
    lost = [name for name in _GPQA_OPTIONS if _is_null(row.need(name))]
    if len(lost) > 1:
        raise UserError(f"{row.place}: {' and '.join(lost)} are null. Give GPQA's own CSV file.")
    options = ["None" if name in lost else row.text(name) for name in _GPQA_OPTIONS]
    question, correct = row.text("question"), options[0]
    random.Random(derive_seed("options", seed, question)).shuffle(options)
    return _choice(question, options, options.index(correct), row)


def _is_null(value: Any) -> bool:
    return value is None or value != value


def _math_hard(row: Row, _seed: int) -> Posed:
    solution = row.text("solution")
    box, unbraced = last_box(solution), re.findall(r"\\boxed (\w+)", solution)
    answer = box.inside if box else "".join(unbraced[-1:])
    if not answer.strip():
        raise UserError(f"{row.place}: the solution has no boxed answer.")
    return _asked(row.text("problem"), "math", answer=answer)


def _mmlu_pro(row: Row, _seed: int) -> Posed:
    options = row.items("options", '["red", "blue"]')
    index = letters(options).find(row.text("answer"))
    return _choice(row.text("question"), options, index, row)


def _musr(row: Row, _seed: int) -> Posed:
    question = f"{row.text('narrative')}\n\n{row.text('question')}"
    index = row.whole("answer_index", row.need("answer_index"))
    return _choice(question, row.items("choices", '["red", "blue"]'), index, row)


def _ifeval(row: Row, _seed: int) -> Posed:
    names = row.items("instruction_id_list", '["punctuation:no_comma"]')
    return Posed(row.text("prompt"), "rule", {"rule": names, "kwargs": row.items("kwargs", "[{}]")})


def _gsm8k(row: Row, _seed: int) -> Posed:
    _, mark, answer = row.text("answer").rpartition("####")
    if not mark:
        raise UserError(f"{row.place}: the answer has no #### before its number.")
    return _asked(row.text("question"), "math", answer=answer.strip().replace(",", ""))


def _countdown(row: Row, _seed: int) -> Posed:
    puzzle = read_puzzle(row)
    identity = f"{sorted(puzzle.nums)}={puzzle.target}"
    instance = {"nums": puzzle.nums, "target": puzzle.target}
    return Posed(puzzle.question, "countdown", instance, identity)


def _claim(row: Row, _seed: int) -> Posed:
    label = re.sub(r"\W+", "_", row.text("label").strip().lower())
    numbered = {str(number): name for number, name in enumerate(_RATINGS)}
    rating = (numbered | _RATING_ALIASES).get(label, label)
    if rating not in _RATINGS:
        raise UserError(
            f"{row.place}: 'label' is {label!r:.40}. Give 0 to 5, or {', '.join(_RATINGS)}."
        )
    question = f"{_asks()['claim']}\n\n{row.text('statement').strip()}"
    return _choice(question, _TRUTH_CLASSES, _RATINGS[rating], row)


_BBH = """boolean_expressions causal_judgement date_understanding disambiguation_qa dyck_languages
formal_fallacies geometric_shapes hyperbaton logical_deduction_three_objects
logical_deduction_five_objects logical_deduction_seven_objects movie_recommendation
multistep_arithmetic_two navigate object_counting penguins_in_a_table
reasoning_about_colored_objects ruin_names salient_translation_error_detection snarks
sports_understanding temporal_sequences tracking_shuffled_objects_three_objects
tracking_shuffled_objects_five_objects tracking_shuffled_objects_seven_objects web_of_lies
word_sorting"""
_GPQA = "gpqa_diamond gpqa_main gpqa_extended"
_MATH = """algebra counting_and_probability geometry intermediate_algebra number_theory prealgebra
precalculus"""
_MMLU_PRO = """biology business chemistry computer_science economics engineering health history law
math other philosophy physics psychology"""
_MUSR = "murder_mysteries object_placements team_allocation"

FORMATS: dict[BenchmarkName, Format] = {
    "bbh": Format("SaylorTwift/bbh", "test", _bbh, _BBH.split(), "config"),
    "gpqa": Format("Idavidrein/gpqa", "train", _gpqa, _GPQA.split(), "config"),
    "math_hard": Format("lighteval/MATH-Hard", "test", _math_hard, _MATH.split(), "type"),
    "mmlu_pro": Format("TIGER-Lab/MMLU-Pro", "test", _mmlu_pro, _MMLU_PRO.split(), "category"),
    "musr": Format("TAUR-Lab/MuSR", "", _musr, _MUSR.split(), "split"),
    "ifeval": Format("google/IFEval", "train", _ifeval),
    "gsm8k": Format("openai/gsm8k", "test", _gsm8k, config="main"),
    "countdown": Format(None, "train", _countdown),
    "claims": Format("chengxuphd/liar2", "train", _claim),
    "sums": Format(None, "train", _mmlu_pro),
    "own": Format(None, "train", user_rows.pose),
}
