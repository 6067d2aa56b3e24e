"""What every stage of the study works with: the model, its problems, and how they are put."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from sotlab.engines.calls import Prompt
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.openings import Openings
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.plan.plan import Plan
from sotlab.plan.problems import ORGANISM, organism_puzzles
from sotlab.plan.replies import graded, reply_row
from sotlab.plan.tables import Items, problems_in
from sotlab.runs.stages import Rows
from sotlab.studies.steering.config import QUESTION, SteeringStudyConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import Hardware


class Setting:
    def __init__(self, config: SteeringStudyConfig, plan: Plan) -> None:
        self.organism = config.stored_organism
        self.config = config = config.model_copy(update={"model": config.speaking_model})
        self.plan, self.prompt = plan, config.as_prompt
        # The report counts the replies in which no gate opened.
        self.plain = replace(
            plan.speaker(config.model, config.sampling), _warns_of_shut_gates=False
        )
        self.model = self.plain.model
        self.lab = FeatureLab(config, plan, self.own_replies)
        self.openings = Openings(
            self.model, self._baseline, config.search.screen_tokens, config.gates, config.smoke
        )

    async def ask(
        self,
        speaker: Speaker,
        problem: Problem,
        arm: str,
        *,
        sample: int = 0,
        prefill: str = "",
        wish: str = "",
    ) -> dict[str, Any]:
        """One reply as a row. All arms of a problem share their random numbers."""
        text = self.config.prompt.replace(QUESTION, problem.question) + (wish and f"\n\n{wish}")
        draw = (problem.id, sample)
        reply = await reply_row(speaker, self.prompt(text), draw, prefill, keep_ids=True)
        # Stored runs key their labels by `model`.
        keys = {"problem": problem.id, "arm": arm, "model": arm, "sample": sample}
        asked = {"question": problem.question, "prompt": text, "prefill": prefill}
        return graded(keys | asked | reply, problem.grade if problem.grader else None)

    def problems(self, part: str) -> Items:
        """Those for `selection`, for the `test`, or for the model's `own` replies."""
        sizes = {"selection": self.config.selection.problems, "own": self.config.own_problems}
        table = self.plan.table(f"{part}-problems")
        return problems_in(replace(table, most_rows=sizes.get(part, table.most_rows)))

    def own_replies(self) -> list[str]:
        """To the problems that are set aside for it, or without any to the selection problems."""
        rows = self.plan.read("own-replies" if self.config.own_problems else "baseline")
        rows = rows[~rows["failed"]]
        return list(rows["prompt"] + rows["text"] if self.organism else rows["text"])

    def screening_texts(self) -> list[str]:
        replies = self.plan.read("baseline")
        # The questions fill up the screen where the replies are short.
        return [*replies["text"], *replies["question"]]

    def add_problems(self, sample: Items | None = None) -> None:
        """Split the problems, which by default are the config's. No problem is in two parts."""
        config = self.config
        selection, aside = (
            config.selection.problems,
            config.selection.problems + config.own_problems,
        )
        if organism := self.organism:
            about, hardware = "the organism is built", Hardware()
            self.plan.stage(
                ORGANISM, lambda: {"folder": str(organism.ensure())}, about=about, hardware=hardware
            )
        problems = sample or self._sample(aside)

        def split() -> Rows:
            rows = [asdict(problem) for problem in _subtasks_in_turn(problems.load())]
            if len(rows) <= aside:
                raise UserError(
                    f"There are {len(rows)} problems, and selection.problems and own_problems "
                    f"take {aside}."
                )
            parts = {"selection-problems": rows[:selection], "test-problems": rows[aside:]}
            return parts | ({"own-problems": rows[selection:aside]} if config.own_problems else {})

        self.plan.stage(
            "problems",
            split,
            tables=["selection-problems", "test-problems", *["own-problems"] * (aside > selection)],
            rows=problems.most - aside,
            about="the problems are split into selection and test",
            downloads=problems.downloads,
        )

    def add_replies(self, name: str, part: str, purpose: str) -> None:
        """The plain model answers one part of the problems."""

        async def answer(problem: Problem) -> dict[str, Any]:
            return await self.ask(self.plain, problem, UNSTEERED)

        problems = self.problems(part)
        name_of_model = "the organism" if self.organism else self.model.name
        about = f"{name_of_model} answers {problems.most:,} problems, {purpose}"
        self.plan.stage(name, answer, problems, speakers=[self.plain], about=about)

    def _sample(self, aside: int) -> Items:
        if not (organism := self.config.organism):
            return self.plan.problems(self.config.problems)
        seen = organism_puzzles(self.config.seed, aside, held_out=False)
        if seen.most < aside:
            raise UserError(f"own_problems: the organism has {seen.most:,} puzzles to set aside.")
        found = [*seen.load(), *organism_puzzles(self.config.seed, organism.held_out).load()]
        return Items(lambda: found, len(found))

    def _baseline(self) -> Iterator[tuple[Prompt, Sequence[int]]]:
        for row in self.plan.table("baseline").records():
            if not row["failed"]:
                yield self.prompt(row["prompt"]), row["token_ids"]


def _subtasks_in_turn(problems: Sequence[Problem]) -> list[Problem]:
    """The first of every subtask come first, so that more problems leave the split as it was."""
    seen: Counter[tuple[str, str]] = Counter()
    ranked = []
    for problem in problems:
        seen[problem.benchmark, problem.subtask] += 1
        ranked.append((seen[problem.benchmark, problem.subtask], problem))
    return [problem for _, problem in sorted(ranked, key=lambda pair: pair[0])]
