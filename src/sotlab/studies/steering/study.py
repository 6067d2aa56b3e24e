"""Find a feature on one split, and test it against its controls on another."""

from typing import Any

from sotlab.engines.model import Model
from sotlab.judging.codebook import load_codebook
from sotlab.runs.folder import Run
from sotlab.studies.features import stages
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.judging import CHARS_PER_TOKEN, Workload, judge_stage
from sotlab.studies.steering import (
    choice,
    explaining,
    rating,
    replaying,
    sections,
    selection,
    trial,
)
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.asking import Asker
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.results import JUDGE, Results
from sotlab.studies.study import Analysis, Part, Study, with_published


def _parts(config: SteeringStudyConfig, run: Run) -> list[Part]:
    lab = FeatureLab(config, run, Model(config.model, _run=run))
    asker, design = Asker(config, run, lab.model), Design(config, run)
    codebook = load_codebook(config.codebook).only(config.judge.instruments)
    judge = config.judge.model_copy(update={"complexity": False})
    load = Workload(0, [(trial.most_traces(config), config.sampling.max_tokens * CHARS_PER_TOKEN)])
    finding = [
        stages.sae(lab),
        stages.scan(lab),
        rating.stage(config, lab),
        selection.problems_stage(config),
        selection.baseline_stage(config, asker),
        stages.screen(lab, lambda: selection.screening_texts(run), ("baseline", "ratings")),
        selection.select_stage(config, lab, asker),
        replaying.fluency_stage(lab),
        choice.stage(config, lab),
    ]
    testing = [
        trial.stage(design, asker),
        *([explaining.stage(config.explainer, design, lab)] if config.explainer else []),
        replaying.stage(design, lab),
        judge_stage(JUDGE, judge, codebook, run, config.seed, load),
    ]

    def analyse() -> list[Analysis]:
        results = Results.read(design, lab, codebook)
        return with_published(list(sections.held_out(results, lab)), config.published)

    return [Part(finding, lambda: sections.choice(design, lab)), Part(testing, analyse)]


def _smoke(config: SteeringStudyConfig) -> dict[str, Any]:
    verdict = {"sampling": {"max_tokens": 48}}
    return config.smoke_sizes() | {
        "sampling": {"max_tokens": 8},
        "problems": {name: {"count": 4} for name in config.problems},
        "selection": {"problems": 2, "features": 1},
        "steering": {"most_votes": 3},
        "judge": verdict if config.judge.model else {},
        "rating": {"features": 16},
        "explainer": config.explainer and verdict | {"features": 2, "contexts": 2},
    }


STEERING = Study(
    "Does a surprise feature cause better reasoning?",
    SteeringStudyConfig,
    _parts,
    _smoke,
    lambda _: [],
)
