"""Voices, surprise and reward: the sotlab demo

Generate, classify, find a feature, steer it, train with RL.
"""

import json
import random
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Draw, Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.features.doses import Direction
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import CUES_DESCRIPTION
from sotlab.judging.cues import CuesJudge
from sotlab.plan.features import pages, stages
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.plan.generating import Protocol
from sotlab.plan.plan import Plan
from sotlab.plan.problems import Organism, organism_model
from sotlab.plan.replies import graded, reply_row
from sotlab.plan.speakers import Steered
from sotlab.plan.tables import Items, Table
from sotlab.runs.artefacts import Artefact
from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.societies.discussion import as_discussion
from sotlab.studies.demo import analysis
from sotlab.studies.demo.analysis import AFTER, BEFORE, DISCUSSION, PLAIN, arm_name
from sotlab.studies.demo.config import DemoConfig, OrganismConfig
from sotlab.tasks.countdown import Puzzle, grade
from sotlab.training import searches
from sotlab.training.config import Hardware

Config = DemoConfig


def study(config: Config, plan: Plan) -> None:
    speaker, lab = plan.speaker(config.model, config.sampling), FeatureLab(config, plan)
    selection, test = config.puzzle_splits()
    traces = _discuss(config, plan, speaker, selection)
    _find_feature(config, lab, traces, selection)
    _steer(config, lab, speaker, test)
    if config.organism:
        _reinforce(config.organism, plan)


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


def _discuss(config: Config, plan: Plan, speaker: Speaker, puzzles: list[Puzzle]) -> Table:
    codebook = load_codebook(config.codebook)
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
        lambda: [analysis.discussion(config, labelled.read(), codebook)], ["discussion.accuracy"]
    )
    return traces


def _preview(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"  {row['arm']}: {row['text'][:100]!r} ({row['reason']})" for row in rows]
    return "\n".join([f"First result, {rows[0]['problem']}:", *lines])


def _find_feature(config: Config, lab: FeatureLab, traces: Table, puzzles: list[Puzzle]) -> None:
    if config.search.route == "paper":
        raise UserError("search.route: the demo searches by contrast. Use the study `steering`.")

    def texts() -> list[str]:
        replies = [
            row["text"] for row in traces.records() if row["arm"] == PLAIN and not row["failed"]
        ]
        # The questions fill up the screen where the replies are short.
        return replies + [puzzle.question for puzzle in puzzles]

    stages.add_sae(lab)
    stages.add_scan(lab)
    stages.add_screen(lab, texts)
    lab.plan.report(
        lambda: [
            pages.search_summary(lab),
            pages.feature_page(lab.plan.read("candidates").iloc[0], folded=True),
        ]
    )


def _steer(config: Config, lab: FeatureLab, plain: Speaker, puzzles: list[Puzzle]) -> None:
    plan, settings = lab.plan, config.steering
    feature = cache(lambda: Direction.of(plan.read("candidates").iloc[0]))

    def direction(kind: str, puzzle: str) -> Direction:
        # A new random one for each puzzle, so that the interval covers the luck of the direction.
        return feature().random(config.seed, puzzle) if kind == "random" else feature()

    def steering(kind: str, dose: float, puzzle: str) -> Steering:
        return direction(kind, puzzle).at(feature().raw(dose, settings.unit), settings.tokens)

    async def answer(kind: str, dose: float, speaker: Speaker, puzzle: Puzzle) -> dict[str, Any]:
        units = direction(kind, puzzle.id).units(feature().raw(dose, settings.unit))
        return await _plainly(speaker, puzzle) | units

    arms: dict[str, Speaker | Steered] = {UNSTEERED: plain}
    protocols: dict[str, Protocol] = {UNSTEERED: _plainly}
    for dose in settings.doses:
        for kind in ("feature", "random"):
            arms[arm_name(kind, dose)] = plan.steered(plain, partial(steering, kind, dose))
            protocols[arm_name(kind, dose)] = partial(answer, kind, dose)
    about = f"the feature and random directions steer {len(puzzles)} new puzzles"
    plan.generate(
        "steer",
        protocols,
        puzzles,
        arms,
        table="steered",
        after=[plan.table("candidates")],
        about=about,
    )
    plan.report(
        lambda: [analysis.steering(config, lab, feature())], ["steering.fluent_marker_rate@*"]
    )


def _reinforce(config: OrganismConfig, plan: Plan) -> None:
    seed, grpo = plan.seed, config.grpo
    training_pool, held_out_pool = searches.split_numbers(seed)
    organism = Organism(config.pretraining, seed, plan.config.checkpoints)
    inputs = {**organism.artefact.inputs, "grpo": grpo.model_dump()}
    policy = Artefact(plan.config.checkpoints, "policy", inputs)
    sampling = Sampling(temperature=1, max_tokens=grpo.max_tokens)
    speakers = {
        BEFORE: plan.speaker(organism_model(organism.artefact.path), sampling),
        AFTER: plan.speaker(organism_model(policy.path), sampling),
    }

    def reinforce(folder: Path) -> None:
        from sotlab.training.grpo import train_grpo

        puzzles = _puzzles(training_pool, grpo.steps * grpo.problems_per_step, "training", seed)
        prompts, start = list(map(searches.prompt, puzzles)), speakers[BEFORE].model.files
        train_grpo(
            grpo, start, prompts, lambda i, text: grade(puzzles[i], text).score, seed, folder
        )

    def train() -> list[dict[str, Any]]:
        """the organism is pretrained, then trained by TRL's GRPO"""
        organism.ensure()
        lines = (policy.ensure(reinforce) / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def held_out() -> list[tuple[int, Puzzle]]:
        return list(enumerate(_puzzles(held_out_pool, config.held_out, "held out", seed)))

    async def evaluate(item: tuple[int, Puzzle]) -> list[dict[str, Any]]:
        draw, puzzle = item
        prompt, numbers = searches.prompt(puzzle), ",".join(map(str, sorted(puzzle.nums)))
        rows = await together(_answer(each, puzzle, prompt, draw) for each in speakers.values())
        keys = {"problem": puzzle.id, "draw": draw, "numbers": numbers}
        return [keys | {"arm": arm} | row for arm, row in zip(speakers, rows, strict=True)]

    steps = plan.stage("train", train, tables=["rl_steps"], hardware=Hardware())
    replies = plan.stage(
        "evaluate",
        evaluate,
        Items(held_out, config.held_out),
        speakers=speakers.values(),
        calls=len(speakers),
        after=[steps],
        tables=["organism"],
        about=f"it answers {config.held_out} held-out puzzles, before and after RL",
    )
    plan.report(lambda: [analysis.reinforcement(config, replies.read(), steps.read())], ["rl.*"])


def _puzzles(pool: list[searches.Numbers], count: int, name: str, seed: int) -> list[Puzzle]:
    rng = random.Random(derive_seed("organism puzzles", name, seed))
    return [searches.draw_puzzle(pool, rng) for _ in range(count)]
