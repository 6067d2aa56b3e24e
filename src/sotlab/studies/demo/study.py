"""Can a prompt, a feature or a reward make a small model talk to itself, and does it help?

A small model's traces are labelled, and one of its SAE features is steered beside a random
direction. Then steering and RL each try to raise the accuracy of the organism, a toy model built so
that doubt helps it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.speaker import Draw, Speaker
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import CUES_DESCRIPTION
from sotlab.judging.cues import CuesJudge
from sotlab.plan.plan import Plan
from sotlab.plan.problems import organism_puzzles
from sotlab.plan.replies import grade as grade_reply
from sotlab.plan.replies import graded, reply_row
from sotlab.plan.tables import Items
from sotlab.runs.config import merge, validate
from sotlab.societies.discussion import as_discussion
from sotlab.studies.demo import analysis
from sotlab.studies.demo.analysis import AFTER, BEFORE, DISCUSSION, PLAIN
from sotlab.studies.demo.config import DemoConfig, OrganismConfig
from sotlab.studies.steering import study as steering
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import puzzle_problem
from sotlab.tasks.countdown import Puzzle, grade
from sotlab.training.config import Hardware, RlConfig

Config = DemoConfig
PAPER = (
    "It tells the story of Kim et al. (arXiv 2601.10825) on toy models. It shows that the parts "
    "work, and none of its figures can be compared with theirs."
)


def study(config: Config, plan: Plan) -> None:
    discussed, test = config.puzzle_splits()
    _discuss(config, plan, discussed)
    _steer_the_model(config, plan, discussed[: config.for_steering().selection.problems] + test)
    if config.organism:
        _reinforce(config.organism, plan, _steer_the_organism(config, plan))


def smoke(config: Config) -> dict[str, Any]:
    organism = {
        "pretraining": {"steps": 4},
        "grpo": {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 8},
        "held_out": 4,
    }
    return config.smoke_sizes() | {
        "puzzles": {"count": 4},
        "organism": config.organism and organism,
    }


async def _answer(speaker: Speaker, puzzle: Puzzle, prompt: Prompt, draw: Draw) -> dict[str, Any]:
    row = graded(await reply_row(speaker, prompt, draw), partial(grade, puzzle))
    return row | {"question": puzzle.question.partition(". ")[0]}


async def _plainly(speaker: Speaker, puzzle: Puzzle) -> dict[str, Any]:
    return await _answer(speaker, puzzle, user_turn(puzzle.question), puzzle.id)


async def _as_discussion(speaker: Speaker, puzzle: Puzzle) -> dict[str, Any]:
    return await _answer(speaker, puzzle, user_turn(as_discussion(puzzle.question)), puzzle.id)


def _discuss(config: Config, plan: Plan, puzzles: list[Puzzle]) -> None:
    speaker, codebook = plan.speaker(config.model, config.sampling), load_codebook(config.codebook)
    traces = plan.generate(
        "generate",
        {PLAIN: _plainly, DISCUSSION: _as_discussion},
        puzzles,
        {PLAIN: speaker, DISCUSSION: speaker},
        table="traces",
        about=f"{config.model.name} answers {len(puzzles)} Countdown puzzles, plainly "
        "and as a discussion",
        preview=_preview,
    )

    plan.name_judge(CUES_DESCRIPTION, codebook)

    def classify() -> list[dict[str, Any]]:
        judge = CuesJudge(codebook)
        return [
            {"problem": row["problem"], "arm": row["arm"]} | judge(row["text"]).as_json()
            for row in traces.records()
        ]

    labels = plan.stage(
        "classify", classify, tables=["labels"], about=f"{CUES_DESCRIPTION} labels them"
    )
    labelled = traces.joining(lambda rows: rows.merge(labels.read(), on=["problem", "arm"]))
    plan.report(
        lambda: [analysis.discussion(config, labelled.read(), codebook)],
        ["discussion.conversational"],
    )


def _preview(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"  {row['arm']}: {row['text'][:100]!r}" for row in rows]
    return "\n".join([f"First result, {rows[0]['problem']}:", *lines])


def _steer_the_model(config: Config, plan: Plan, puzzles: list[Puzzle]) -> None:
    def posed(puzzle: Puzzle) -> Problem:
        problem, prompt = replace(puzzle_problem(puzzle), id=puzzle.id), config.steering.prompt
        if prompt is None:
            return problem
        numbers = f"{', '.join(map(str, puzzle.nums[:-1]))} and {puzzle.nums[-1]}"
        question = prompt.replace("{target}", str(puzzle.target)).replace("{numbers}", numbers)
        return replace(problem, question=question, grader="")

    problems = list(map(posed, puzzles))
    design = steering.add_search(
        config.for_steering(), plan, {}, Items(lambda: problems, len(problems))
    )
    plan.report(lambda: analysis.search(design))
    results = steering.add_test(design, {}, "steered")
    plan.report(lambda: [analysis.steering(results())], ["steering.fluent_marker_rate@*"])


def _steer_the_organism(config: Config, plan: Plan) -> ModelConfig:
    own = config.for_the_organism()
    if config.smoke:
        own = validate(type(own), merge(own.model_dump(), steering.smoke(own)), "organism")
    design = steering.add_search(own, plan.section("calibration", own), {})
    results = steering.add_test(design, {})
    plan.report(lambda: analysis.calibration(results()), ["organism.accuracy"])
    return own.speaking_model


def _reinforce(config: OrganismConfig, plan: Plan, organism: ModelConfig) -> None:
    rl = RlConfig(**config.grpo.model_dump(), schedule="linear", kl=0, reward="correct")
    training = organism_puzzles(plan.seed, rl.steps * rl.problems_per_step, held_out=False)
    held_out = organism_puzzles(plan.seed, config.held_out)
    hardware = Hardware(rollouts="transformers", micro_batch=32)
    watched = organism_puzzles(plan.seed, 1)  # The test comes after, through the journal.
    trained = plan.train(
        "train", organism, training, watched, rl, hardware=hardware, raw=True, table="rl_steps"
    )

    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        reply = await speaker.reply(problem.question, draw=(problem.id, 0))
        return grade_reply(problem, reply) | {"numbers": str(sorted(problem.fields["nums"]))}

    sampling, steps = Sampling(temperature=1, max_tokens=rl.max_tokens), plan.table("rl_steps")
    replies = plan.generate(
        "evaluate",
        answer,
        held_out,
        {BEFORE: plan.speaker(organism, sampling), AFTER: plan.speaker(trained, sampling)},
        table="organism",
        after=[steps],
        about=f"it answers {held_out.most} held-out puzzles, before and after RL",
    )
    plan.report(lambda: [analysis.reinforcement(config, replies.read(), steps.read())], ["rl.*"])
