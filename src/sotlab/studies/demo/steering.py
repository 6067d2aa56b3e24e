"""The feature is steered on new puzzles, beside random directions of equal norm."""

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.features.doses import Calibration, RecordedDose, random_direction
from sotlab.report.views import Curve, Grid, Highlight, Series
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import RATE, Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.answering import ACCURACY, answer, reply_warnings, transcripts, user_turn
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.study import Analysis, Part
from sotlab.tasks.countdown import Puzzle
from sotlab.text.markers import is_degenerate, marker_spans

UNSTEERED = "unsteered"
_PUBLISHED_GAIN = 0.277  # Kim et al.: 27.1% to 54.8%, on DeepSeek-R1-Distill-Llama-8B.
_OUTCOMES = {
    "marker_rate": Outcome("marker", "Marker rate"),
    "fluent_marker_rate": Outcome("fluent_marker", "Marker rate without loops"),
    "degenerate_rate": Outcome("degenerate", "Looping or empty"),
    "accuracy": ACCURACY,
}


def _arm(direction: str, dose: float) -> str:
    return f"{direction} at {dose:g}" if dose else UNSTEERED


def part(config: DemoConfig, run: Run, model: Model) -> Part:
    _, puzzles = config.puzzle_splits()

    @cache
    def feature() -> tuple[int, Any, dict[float, RecordedDose]]:
        found = run.table("feature").iloc[0]
        vector = np.array(found.vector, dtype=np.float32)
        calibration = Calibration(
            float(np.linalg.norm(vector.astype(float))),
            found.median_residual_norm,
            found.max_activation,
            found.calibrated_on,
        )
        doses = {d: calibration.resolve(d, config.steering.unit) for d in config.steering.doses}
        return int(found.layer), vector, doses

    def items() -> list[Puzzle]:
        model.expect_steering(feature()[0])
        return puzzles

    async def reply(puzzle: Puzzle, direction: str, dose: float) -> dict[str, Any]:
        layer, vector, doses = feature()
        steering, recorded = None, {}
        if dose:
            recorded = {f"dose_{unit}": value for unit, value in asdict(doses[dose]).items()}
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
        inputs=("feature",),
        outputs=("steered",),
        models=(model,),
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )
    return Part([stage], lambda: [_analyse(config, run, feature()[2])])


def _analyse(config: DemoConfig, run: Run, doses: dict[float, RecordedDose]) -> Analysis:
    replies, markers = run.table("steered"), config.search.markers
    replies["marker"] = [bool(marker_spans(text, markers)) for text in replies["text"]]
    replies["degenerate"] = [is_degenerate(text) for text in replies["text"]]
    replies["fluent_marker"] = replies["marker"] & ~replies["degenerate"]
    arms = Arms(replies, "problem", "puzzle")

    def highlights(row: Any) -> list[Highlight]:
        spans = marker_spans(row.text, markers)
        return [Highlight(start=start, end=end, label="surprise marker") for start, end in spans]

    plotted = [_OUTCOMES[name] for name in ("marker_rate", "degenerate_rate", "accuracy")]
    return Analysis(
        title="Steering",
        text=(
            f"The feature is added on {config.steering.tokens} tokens, on puzzles that played no "
            "part in choosing it. Its control is a random direction of equal norm, new for each "
            "puzzle, with the same sampling seed. Levels are shares of replies. The published "
            "gain is Kim et al.'s, for another feature and dose on an 8B reasoning model."
        ),
        findings=[finding for dose in doses for finding in _findings(arms, dose, max(doses))],
        views=[
            *(_dose_response(arms, outcome, config) for outcome in plotted),
            _dose_grid(doses),
            transcripts(replies, highlights),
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


def _dose_response(arms: Arms, outcome: Outcome, config: DemoConfig) -> Curve:
    doses = sorted([0.0, *config.steering.doses])
    series = []
    for direction in ("feature", "random"):
        levels = [arms.level(outcome, _arm(direction, dose)) for dose in doses]
        series.append(
            Series(
                name=direction,
                x=doses,
                y=[level.estimate for level in levels],
                low=[level.low for level in levels],
                high=[level.high for level in levels],
            )
        )
    x_label = f"dose ({config.steering.unit})"
    return Curve(title=outcome.label, x_label=x_label, series=series, y_range=RATE)


def _dose_grid(doses: dict[float, RecordedDose]) -> Grid:
    columns = ["× median residual norm", "× largest activation", "× decoder row", "Added norm"]
    rows = []
    for dose, units in doses.items():
        values = (units.residual, units.max_activation, units.raw, units.added_norm)
        rows.append([f"{dose:g}", *(f"{value:.3g}" for value in values), units.calibrated_on])
    return Grid(
        title="The doses in every unit", columns=["Dose", *columns, "Calibrated on"], rows=rows
    )
