"""Priming: the same problems in each form, from files, a teacher or both, as examples for SFT."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from sotlab import Analysis, Grid, Items, Plan, TrainingArm
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed, UserError
from sotlab.runs.hashing import derive_seed
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.tasks.benchmarks.formats import FORMATS, WHOLE, BenchmarkName
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.user_rows import as_one_question
from sotlab.tasks.graders import read_puzzle
from sotlab.text.reasoning import OPEN
from sotlab.text.rows import Row, read_rows
from sotlab.text.words import count_words
from sotlab.training import forms, searches
from sotlab.training.encoding import Encoding
from sotlab.training.reward import Rollout

FORMS = ("dialogue", "monologue", "matched")
KEPT, HELD_OUT = "kept", "among the held-out problems"
_SAMPLING = Sampling(temperature=0.8, max_tokens=1536)
_PERSONAS = (2, 3, 4)
_MOST_VALIDATION = 1 / 6

Example = tuple[str, str]


@dataclass
class Pair:
    """A problem with its worked answer in each form."""

    problem: Problem
    texts: dict[str, str] = field(default_factory=dict)
    """The worked answers, by form."""


def read_pairs(paths: Sequence[Path]) -> list[Pair]:
    """A user's examples. Rows about one problem are joined, whichever files they are in."""
    pairs: dict[str, Pair] = {}
    for path in paths:
        rows = list(read_rows(path, (*FORMS, "numbers", "nums", "target", "question", "grader")))
        if not rows:
            raise UserError(f"{path}: holds no rows.")
        for row in rows:
            problem = _problem(row)
            texts = pairs.setdefault(problem.id, Pair(problem)).texts
            written = [form for form in FORMS if row.fields.get(form) not in (None, "")]
            if not written:
                raise UserError(f"{row.place}: give a {', '.join(FORMS[:-1])} or {FORMS[-1]}.")
            for form in written:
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
    """Declare the stage that gives each priming problem its forms, or says why it is not kept."""
    priming = config.priming
    teacher = plan.speaker(priming.teacher, _SAMPLING) if priming.teacher else None
    writer = _Writer(config, teacher, FORMS if "matched" in config.arms else FORMS[:2])

    def items() -> list[tuple[Pair, bool]]:
        held_out = set(map(problems.family, problems.read(plan, "test")))
        pairs = _starting_pairs(config, plan)
        lacking = [form for form in writer.forms if not any(form in pair.texts for pair in pairs)]
        if lacking and not teacher:
            raise UserError(
                f"No row of priming.pairs has a {lacking[0]!r}. Add some, or priming.teacher."
            )
        return [(pair, problems.family(pair.problem) in held_out) for pair in pairs]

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
        downloads=problems.downloads(priming.task, plan),
    )


def _starting_pairs(config: EmergenceConfig, plan: Plan) -> list[Pair]:
    """The priming problems, with the forms that need no teacher."""
    priming = config.priming
    if priming.pairs:
        return read_pairs(priming.pairs)
    if priming.task:
        task = priming.task.model_copy(update={"train": priming.problems, "test": 0})
        chosen, _ = problems.split(task, derive_seed("priming", config.seed))
    else:
        chosen = problems.read(plan, "train")[: priming.problems]
    if not config.is_organism:
        return [Pair(problem) for problem in chosen]
    rng = random.Random(derive_seed("organism pairs", config.seed))
    return [
        Pair(problem, searches.priming_forms(read_puzzle(Row(problem.fields, problem.id)), rng))
        for problem in chosen
    ]


@dataclass(frozen=True)
class _Writer:
    """Has the teacher write each form of a problem, and checks the forms."""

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
        """Have the teacher try the form until it is sound. Returns the last try's fault."""
        priming = self.config.priming
        assert self.teacher and priming.teacher
        prompt = priming.teacher.prompt(self._request(pair, form))
        for attempt in range(priming.attempts):
            try:
                reply = await self.teacher.reply(prompt, draw=(pair.problem.id, form, attempt))
            except CallFailed:
                return "call failed"
            pair.texts[form] = (OPEN + reply.text if reply.opened_think else reply.text).strip()
            if not (fault := self._fault(pair, form, reply.truncated)):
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
        return next((fault for fault, applies in faults.items() if applies), None)


@cache
def _prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text().strip()


class Examples:
    """What each primed arm learns from: the problems that were kept, and fit in every arm."""

    def __init__(
        self, config: EmergenceConfig, plan: Plan, models: Mapping[str, ModelConfig]
    ) -> None:
        self._config, self._plan, self._models = config, plan, models
        self._by_model: dict[str, dict[str, list[Example]]] = {}

    def arm(self, name: str) -> TrainingArm:
        """The primed arm of that name."""
        return TrainingArm(
            examples=partial(self._part, name, is_validation=False),
            validation=partial(self._part, name, is_validation=True),
        )

    def of(self, model: str) -> dict[str, list[Example]]:
        """That model's examples by arm, for training and validation together."""
        if model not in self._by_model:
            self._by_model[model] = self._choose(model)
        return self._by_model[model]

    def section(self) -> Analysis:
        """How many examples there were, and how well each arm learnt them."""
        pairs, runs = (self._plan.table(name).read() for name in ("pairs", "priming"))
        rows = []
        for (model, arm), seeds in runs.groupby(["base", "arm"], sort=False):
            words = median(count_words(text) for _, text in self.of(model)[arm])
            tokens, loss = seeds[["reply_tokens", "validation_loss"]].astype(float).mean()
            sizes = [str(seeds["examples"].iloc[0]), f"{words:.0f}", f"{tokens:.0f}"]
            rows.append([model, arm, *sizes, "" if pd.isna(loss) else f"{loss:.3f}"])
        columns = ["model", "arm", "examples", "median words", "mean tokens", "validation loss"]
        outcomes = pairs["outcome"].value_counts()
        fates = [[why, str(count)] for why, count in outcomes.items()]
        views = [
            Grid(title="What each arm learnt from", columns=columns, rows=rows),
            Grid(title="What became of the problems", columns=["outcome", "problems"], rows=fates),
        ]
        text = (
            f"{outcomes.get(KEPT, 0):,} of {len(pairs):,} problems were kept, and every arm learns "
            "the same ones. The table `pairs` says why the others were not."
        )
        return Analysis("Priming", text, views=views, warnings=self._warnings(pairs, runs))

    def _warnings(self, pairs: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
        priming, warnings = self._config.priming, []
        if (fewest := runs["examples"].min()) < priming.examples:
            warnings.append(f"Priming had {fewest} examples, not {priming.examples}.")
        if failed := int(pairs["outcome"].str.endswith("call failed").sum()):
            warnings.append(f"The teacher failed on {failed} problems. A rerun tries them again.")
        if priming.keep == "all":
            warnings.append("priming.keep is `all`, so the examples may be wrong or malformed.")
        if self._config.is_organism:
            warnings.append(
                "The organism's examples are generated. Its dialogues search as much as its "
                "matched monologues and more than its plain ones, by construction."
            )
        return warnings

    def _choose(self, model: str) -> dict[str, list[Example]]:
        priming, pairs = self._config.priming, self._plan.table("pairs").read()
        encoding = Encoding(self._plan.model(self._models[model]).files, self._config.is_organism)
        chosen: list[dict[str, Example]] = []
        for row in pairs[pairs["outcome"] == KEPT].to_dict("records"):
            texts = {form: row[form] for form in FORMS if form in row}
            texts["format"] = forms.format_only(row["monologue"])
            if model in priming.merge_turns:
                texts["dialogue"] = forms.merged_turns(row["dialogue"])
            # A problem that is too long in any form is dropped from every arm.
            prompt = encoding.prompt(row["question"])
            longest = max(len(encoding.reply(prompt, text)) for text in texts.values())
            if len(prompt.ids) + longest <= priming.context:
                chosen.append({arm: (row["question"], text) for arm, text in texts.items()})
        if not chosen:
            counts = pairs["outcome"].value_counts().items()
            raise UserError(
                f"No priming example is usable ({'; '.join(f'{n} {why}' for why, n in counts)}). "
                "Any that were kept exceed priming.context. See tables/pairs.parquet."
            )
        chosen = chosen[: priming.examples + priming.validation]
        return {arm: [by_arm[arm] for by_arm in chosen] for arm in self._config.primed_arms}

    def _part(self, arm: str, model: str, *, is_validation: bool) -> list[Example]:
        examples, priming = self.of(model)[arm], self._config.priming
        # Validation takes what training does not need, or else a small share of all.
        spare = max(len(examples) - priming.examples, int(len(examples) * _MOST_VALIDATION))
        end = len(examples) - min(priming.validation, spare)
        return examples[end:] if is_validation else examples[:end]
