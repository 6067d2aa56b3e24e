"""The feature is steered on new puzzles, beside random directions of equal norm."""

from functools import cache
from typing import Any

from sotlab.engines.calls import user_turn
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.features.doses import RecordedDose, random_direction
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import Arms
from sotlab.stats.finding import Finding
from sotlab.studies.answering import ACCURACY, answer, reply_warnings, transcripts
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.features.direction import Direction
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.features.outcomes import (
    MARKER_OUTCOMES,
    UNSTEERED,
    dose_grid,
    dose_response,
    target_highlights,
    with_markers,
)
from sotlab.studies.study import Analysis, Part
from sotlab.tasks.countdown import Puzzle

_PUBLISHED_GAIN = 0.277  # Kim et al.: 27.1% to 54.8%, on DeepSeek-R1-Distill-Llama-8B.
_OUTCOMES = MARKER_OUTCOMES | {"accuracy": ACCURACY}


def _arm(direction: str, dose: float) -> str:
    return f"{direction} at {dose:g}" if dose else UNSTEERED


def part(config: DemoConfig, lab: FeatureLab) -> Part:
    run, model, (_, puzzles) = lab.run, lab.model, config.puzzle_splits()

    @cache
    def feature() -> tuple[int, Any, dict[float, RecordedDose]]:
        found = Direction.of(run.table("candidates").iloc[0])
        doses = {d: found.dose(d, config.steering.unit) for d in config.steering.doses}
        return found.layer, found.vector, doses

    def items() -> list[Puzzle]:
        model.expect_steering(feature()[0])
        return puzzles

    async def reply(puzzle: Puzzle, direction: str, dose: float) -> dict[str, Any]:
        layer, vector, doses = feature()
        steering, recorded = None, {}
        if dose:
            recorded = doses[dose].columns
            if direction == "random":
                # A new one per puzzle, so that the interval covers the luck of the direction.
                vector = random_direction(vector, config.seed, puzzle.id)
                recorded["dose_max_activation"] = None
            steering = Steering(layer, vector, doses[dose].raw, tokens=config.steering.tokens)
        speaker = Speaker(model, run.journal, config.sampling, steering, config.seed)
        prompt = user_turn(puzzle.question)
        return await answer(speaker, prompt, puzzle, _arm(direction, dose), puzzle.id) | recorded

    arms = [
        ("", 0.0),
        *((kind, d) for d in config.steering.doses for kind in ("feature", "random")),
    ]

    async def steer(puzzle: Puzzle) -> Rows:
        return {"steered": await together(reply(puzzle, *arm) for arm in arms)}

    calls = len(arms) * len(puzzles)
    stage = Stage(
        "steer",
        f"the feature and random directions steer {len(puzzles)} new puzzles",
        PerItem(items, steer),
        inputs=("candidates",),
        outputs=("steered",),
        models=(model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )
    return Part([stage], lambda: [_analyse(config, lab, feature()[2])])


def _analyse(config: DemoConfig, lab: FeatureLab, doses: dict[float, RecordedDose]) -> Analysis:
    replies = with_markers(lab.run.table("steered"), lab.target)
    arms = Arms(replies, "problem", "puzzle")

    every = sorted([0.0, *doses])
    series = {kind: {dose: _arm(kind, dose) for dose in every} for kind in ("feature", "random")}
    plotted = [_OUTCOMES[name] for name in ("marker_rate", "degenerate_rate", "accuracy")]
    return Analysis(
        title="Steering",
        text=(
            f"The feature is added on {config.steering.tokens} tokens, on puzzles that played no "
            "part in choosing it. Its control is a random direction of equal norm, new for each "
            "puzzle, with the same sampling seed. Levels are shares of replies. A degenerate "
            "one is empty or loops. The published "
            "gain is Kim et al.'s, for another feature and dose on an 8B reasoning model."
        ),
        findings=[finding for dose in doses for finding in _findings(arms, dose, max(doses))],
        views=[
            *(
                dose_response(arms, outcome, series, f"dose ({config.steering.unit})")
                for outcome in plotted
            ),
            dose_grid({f"{dose:g}": units for dose, units in doses.items()}),
            transcripts(replies, target_highlights(lab.target)),
        ],
        warnings=reply_warnings(replies),
    )


def _findings(arms: Arms, dose: float, largest: float) -> list[Finding]:
    steered, control = _arm("feature", dose), _arm("random", dose)
    against_random = [
        arms.contrast(f"steering.{name}@{dose:g}", outcome, steered, control)
        for name, outcome in _OUTCOMES.items()
    ]
    published = _PUBLISHED_GAIN if dose == largest > 0 else None
    name = f"steering.accuracy_gain@{dose:g}"
    return [*against_random, arms.contrast(name, ACCURACY, steered, UNSTEERED, published)]
