"""GRPO trains the organism on answer reward alone. Does it come to doubt itself?"""

import json
import random
import re
from pathlib import Path
from typing import Any

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.report.views import Curve, Highlight, Series
from sotlab.runs.artefacts import Artefact
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import RATE, Arms, Outcome
from sotlab.studies.answering import ACCURACY, answer, reply_warnings, transcripts
from sotlab.studies.demo.config import DemoConfig, OrganismConfig
from sotlab.studies.study import Analysis, Part
from sotlab.tasks.countdown import Puzzle, grade
from sotlab.training import searches
from sotlab.training.config import Hardware

BEFORE, AFTER = "before RL", "after RL"
_DOUBT = re.compile(rf"\b{searches.DOUBT}\b")


def part(config: DemoConfig, organism: OrganismConfig, run: Run) -> Part:
    seed, grpo = config.seed, organism.grpo
    training_pool, held_out_pool = searches.split_numbers(seed)
    inputs = {"pretraining": organism.pretraining.model_dump(), "seed": seed}
    base = Artefact(config.checkpoints, "organism", inputs)
    policy = Artefact(config.checkpoints, "policy", inputs | {"grpo": grpo.model_dump()})
    models = {BEFORE: _model(base.path), AFTER: _model(policy.path)}

    def pretrain(folder: Path) -> None:
        from sotlab.training.organism import pretrain

        pretrain(organism.pretraining, training_pool, seed, folder)

    def reinforce(folder: Path) -> None:
        from sotlab.training.grpo import train_grpo

        puzzles = _puzzles(training_pool, grpo.steps * grpo.problems_per_step, "training", seed)
        prompts = [searches.prompt(puzzle) for puzzle in puzzles]
        start = models[BEFORE].files
        train_grpo(
            grpo, start, prompts, lambda i, text: grade(puzzles[i], text).score, seed, folder
        )

    def train() -> Rows:
        base.ensure(pretrain)
        lines = (policy.ensure(reinforce) / "metrics.jsonl").read_text().splitlines()
        return {"rl_steps": [json.loads(line) for line in lines]}

    def items() -> list[tuple[int, Puzzle]]:
        return list(enumerate(_puzzles(held_out_pool, organism.held_out, "held out", seed)))

    async def evaluate(item: tuple[int, Puzzle]) -> Rows:
        draw, puzzle = item
        sampling = Sampling(temperature=1, max_tokens=grpo.max_tokens)
        speakers = {arm: Speaker(m, run.journal, sampling, seed=seed) for arm, m in models.items()}
        prompt = searches.prompt(puzzle)
        rows = await together(answer(s, prompt, puzzle, arm, draw) for arm, s in speakers.items())
        keys = {"draw": draw, "numbers": ",".join(map(str, sorted(puzzle.nums)))}
        return {"organism": [row | keys for row in rows]}

    calls = 2 * organism.held_out
    stages = [
        Stage(
            "train",
            "the organism is pretrained, then trained by TRL's GRPO",
            train,
            ("rl_steps",),
            uses=(Hardware(),),
        ),
        Stage(
            "evaluate",
            f"it answers {organism.held_out} held-out puzzles, before and after RL",
            PerItem(items, evaluate),
            inputs=("rl_steps",),
            outputs=("organism",),
            models=tuple(models.values()),
            cost=Cost(calls, calls * grpo.max_tokens),
        ),
    ]
    return Part(stages, lambda: [_analyse(organism, run)])


def _model(folder: Path) -> Model:
    """At under a million parameters, it has answered before vLLM would have started."""
    engine = {"kind": "transformers", "batch_size": 256}
    return Model(ModelConfig.model_validate({"name": str(folder.absolute()), "engine": engine}))


def _puzzles(pool: list[searches.Numbers], count: int, name: str, seed: int) -> list[Puzzle]:
    rng = random.Random(derive_seed("organism puzzles", name, seed))
    return [searches.draw_puzzle(pool, rng) for _ in range(count)]


def _analyse(organism: OrganismConfig, run: Run) -> Analysis:
    replies, steps = run.table("organism"), run.table("rl_steps")
    replies["doubts"] = [len(_DOUBT.findall(text)) for text in replies["text"]]
    arms = Arms(replies, "numbers", "number set")
    doubt = Outcome("doubts", "Doubt (“wait” per trace)", bounds=None)

    def curve(title: str, column: str, **options: Any) -> Curve:
        series = Series(name=title, x=steps["step"].tolist(), y=steps[column].tolist())
        return Curve(title=title, x_label="GRPO step", series=[series], **options)

    def highlights(row: Any) -> list[Highlight]:
        found = _DOUBT.finditer(row.text)
        return [Highlight(start=m.start(), end=m.end(), label="doubt") for m in found]

    return Analysis(
        title="Reward-only RL",
        text=(
            "The organism is a tiny Llama, pretrained on synthetic searches in which a failed try "
            f"is followed by “wait” and another try {organism.pretraining.doubt:.0%} of the time. "
            f"{organism.grpo.steps} steps of GRPO then reward only a correct answer. It is tested "
            "on sets of numbers that it never saw, in any order."
        ),
        findings=[
            arms.contrast("rl.accuracy", ACCURACY, AFTER, BEFORE),
            arms.contrast("rl.doubt", doubt, AFTER, BEFORE),
        ],
        views=[
            curve("Accuracy of training rollouts", "reward", y_range=RATE),
            curve("Tokens per training rollout", "completions/mean_length"),
            transcripts(replies, highlights, by="draw"),
        ],
        warnings=[
            "The organism calibrates the instrument, and is no evidence about large models. This "
            "is one training seed, so the intervals cover puzzles and not seeds.",
            *reply_warnings(replies),
        ],
    )
