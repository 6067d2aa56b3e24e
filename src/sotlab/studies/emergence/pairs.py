"""The priming examples: the same problems in each form, from files, a teacher, or both."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.plan.plan import Plan
from sotlab.plan.replies import reply_row
from sotlab.plan.tables import Items
from sotlab.runs.hashing import derive_seed
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.tasks.benchmarks.formats import FORMATS, WHOLE, BenchmarkName
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.user_rows import as_one_question
from sotlab.tasks.graders import read_puzzle
from sotlab.text.rows import Row, read_rows
from sotlab.text.words import count_words
from sotlab.training import forms, searches
from sotlab.training.reward import Rollout

FORMS = ("dialogue", "monologue", "matched")
KEPT, HELD_OUT = "kept", "among the held-out problems"
_SAMPLING = Sampling(temperature=0.8, max_tokens=1536)
_PERSONAS = (2, 3, 4)


@dataclass
class Pair:
    problem: Problem
    texts: dict[str, str] = field(default_factory=dict)
    """By form."""


def read_pairs(paths: Sequence[Path]) -> list[Pair]:
    """Rows about one problem are joined, whichever files they are in."""
    pairs: dict[str, Pair] = {}
    for path in paths:
        rows = list(read_rows(path, (*FORMS, "numbers", "nums", "target", "question", "grader")))
        if not rows:
            raise UserError(f"{path}: holds no rows.")
        for row in rows:
            problem = _problem(row)
            texts = pairs.setdefault(problem.id, Pair(problem)).texts
            forms = [form for form in FORMS if row.fields.get(form) not in (None, "")]
            if not forms:
                raise UserError(f"{row.place}: give a {', '.join(FORMS[:-1])} or {FORMS[-1]}.")
            for form in forms:
                if texts.setdefault(form, row.text(form)) != row.text(form):
                    raise UserError(f"{row.place}: this problem has another {form}. Remove one.")
    return list(pairs.values())


def _problem(row: Row) -> Problem:
    """Countdown by its `numbers` and `target`, or any `question` with its `grader`."""
    fields = {key: value for key, value in row.fields.items() if key not in FORMS}
    if "numbers" in fields:
        fields["nums"] = fields.pop("numbers")
    kind: BenchmarkName = "own" if fields.get("grader") or "nums" not in fields else "countdown"
    if kind == "own" and not fields.get("grader"):
        raise UserError(
            f"{row.place}: give the problem as 'numbers' and 'target', or 'question' and 'grader'."
        )
    posed = FORMATS[kind].pose(Row(fields, row.place, row.of_cells), 0)
    return Problem.of(kind, WHOLE, as_one_question(posed))


def add_pairs(config: EmergenceConfig, plan: Plan) -> None:
    priming = config.priming
    teacher = plan.speaker(priming.teacher, _SAMPLING) if priming.teacher else None
    writer = _Writer(config, teacher, FORMS if "matched" in config.arms else FORMS[:2])

    def items() -> list[tuple[Pair, bool]]:
        held_out = set(map(problems.family, problems.read(plan, "test")))
        found = _given(config, plan)
        lacking = (form for form in writer.forms if not any(form in own.texts for own in found))
        if not teacher and (form := next(lacking, None)):
            raise UserError(
                f"No row of priming.pairs has a {form!r}. Add some, or priming.teacher."
            )
        return [(pair, problems.family(pair.problem) in held_out) for pair in found]

    async def work(item: tuple[Pair, bool]) -> dict[str, Any]:
        pair, leaks = item
        outcome = HELD_OUT if leaks else await writer.complete(pair)
        question = problems.instructed(pair.problem, config).question
        row: dict[str, Any] = {"problem": pair.problem.id, "question": question, "outcome": outcome}
        return row | {form: pair.texts.get(form, "") for form in writer.forms}

    plan.stage(
        "pairs",
        work,
        Items(items, priming.problems),
        speakers=[teacher] if teacher else [],
        calls=priming.attempts * len(writer.forms),
        about=f"each priming problem gets its forms: {', '.join(writer.forms)}",
        downloads=problems.downloads(priming.task),
    )


def _given(config: EmergenceConfig, plan: Plan) -> list[Pair]:
    priming = config.priming
    if priming.pairs:
        return read_pairs(priming.pairs)
    if priming.task:
        own = priming.task.model_copy(update={"train": priming.problems, "test": 0})
        chosen, _ = problems.split(own, derive_seed("priming", config.seed))
    else:
        chosen = problems.read(plan, "train")[: priming.problems]
    if not config.is_organism:
        return [Pair(problem) for problem in chosen]
    rng = random.Random(derive_seed("organism pairs", config.seed))
    puzzles = [read_puzzle(Row(json.loads(own.instance), own.id)) for own in chosen]
    return [Pair(p, searches.priming_forms(z, rng)) for p, z in zip(chosen, puzzles, strict=True)]


@dataclass(frozen=True)
class _Writer:
    config: EmergenceConfig
    teacher: Speaker | None
    forms: Sequence[str]

    async def complete(self, pair: Pair) -> str:
        """Fill in the forms that `pair` lacks. Returns KEPT, or why it is not."""
        for form in self.forms:
            if form in pair.texts:
                fault = self._fault(pair, form, truncated=False)
            else:
                fault = await self._ask(pair, form) if self.teacher else "is missing"
            if fault:
                return f"{form} {fault}"
        return KEPT

    async def _ask(self, pair: Pair, form: str) -> str | None:
        priming = self.config.priming
        assert self.teacher and priming.teacher
        prompt = priming.teacher.prompt(self._request(pair, form))
        for attempt in range(priming.attempts):
            reply = await reply_row(self.teacher, prompt, (pair.problem.id, form, attempt))
            if reply["failed"]:
                return "call failed"
            pair.texts[form] = reply["text"].strip()
            if not (fault := self._fault(pair, form, reply["truncated"])):
                break
        return fault

    def _request(self, pair: Pair, form: str) -> str:
        question = pair.problem.question
        if form == "dialogue":
            personas = _PERSONAS[derive_seed("personas", pair.problem.id) % len(_PERSONAS)]
            return _prompt("dialogue").format(question=question, personas=personas)
        length = " " + _prompt("length").format(words=count_words(pair.texts["dialogue"]))
        return _prompt("monologue").format(
            question=question, length=length if form == "matched" else ""
        )

    def _fault(self, pair: Pair, form: str, truncated: bool) -> str | None:
        if self.config.priming.keep == "all":
            return None
        text = pair.texts[form]
        marked, personas = Rollout.marked(pair.problem, text, truncated), forms.count_personas(text)
        words, aim = count_words(text), count_words(pair.texts["dialogue"])
        faults = {
            "is cut off": truncated,
            "is malformed": not marked.formatted,
            "is wrong": not marked.correct,
            "does not have 2 to 4 personas": form == "dialogue" and personas not in _PERSONAS,
            "has personas": form != "dialogue" and personas > 0,
            "is not of the dialogue's length": form == "matched"
            and abs(words - aim) > self.config.priming.tolerance * aim,
        }
        return next((fault for fault, found in faults.items() if found), None)


@cache
def _prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text().strip()
