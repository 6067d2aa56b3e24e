"""A diff's stages and sections, in their order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from sotlab.engines.config import ModelConfig
from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.plan.analysis import Analysis
from sotlab.plan.checkpoints import TrainedConfig
from sotlab.plan.core import PlanCore
from sotlab.plan.diff import causal, causal_report
from sotlab.plan.diff.config import DiffConfig
from sotlab.plan.diff.models import Models, checkpoints_of
from sotlab.plan.diff.pages import Pages
from sotlab.plan.diff.prompts import read_prompts
from sotlab.plan.diff.reading import add_readings, fitting_sae
from sotlab.plan.diff.texts import Subject, add_texts
from sotlab.plan.diff.totals import add_totals, at_step, write_shifts
from sotlab.plan.judging import judge
from sotlab.plan.preflight import files_if_here
from sotlab.plan.problems import sample
from sotlab.plan.tables import Items, Table
from sotlab.runs.sources import note_source

_SMOKE_PROBLEMS = 4


def diff(
    plan: PlanCore,
    base: ModelConfig | str,
    trained: ModelConfig | TrainedConfig | str,
    problems: Items | Mapping[Any, Any] | str | os.PathLike[str],
    config: DiffConfig | None = None,
) -> Table:
    """Add all the stages and sections of `sotlab diff`. Give a second diff a `section` of its own.

    `trained` may be a folder or a run with several checkpoints, and `problems` a file of prompts.
    It gives the replies that were read, each with its `kl`, `kl_tokens` and `kl_by_token`.
    """
    config = config or DiffConfig()
    subject = _subject(plan, base, trained, problems, config)
    plan.check(lambda: _check(subject))
    texts = add_texts(subject)
    readings = add_readings(subject, texts)
    totals = add_totals(readings)

    def with_kl(rows: pd.DataFrame) -> pd.DataFrame:
        kl = at_step(totals.kl.read(), subject.models.last_step).drop(columns=["step", "held_out"])
        return rows.merge(kl.rename(columns={"tokens": "kl_tokens"}), "left", list(texts.keys))

    replies = (
        judge(plan, texts, config.judge, codebook=config.codebook) if config.judge else texts
    ).transformed(with_kl)

    # A file says now whether it is graded. Other problems are loaded only in a stage.
    is_file = isinstance(problems, str | os.PathLike)
    may_be_graded = not is_file or any(problem.grader for problem in subject.problems.load())
    test = None
    if config.causal and (may_be_graded or plan.metric_names or config.causal.outcome):
        test = causal.add_causal_test(subject, config.causal, totals)

    def sections() -> list[Analysis]:
        analyses = list(Pages(subject, replies, totals).sections())
        write_shifts(readings, totals)
        return analyses

    plan.report(sections, outcomes={"kl": ["kl"], "kl_share": ["kl_share.*"]})
    if test:
        causal_report.add_causal_report(test, ["accuracy", *plan.metric_names])
    elif config.causal:
        plan.view(causal_report.TITLE, causal_report.untested)
    return replies


def _subject(plan: PlanCore, base: Any, trained: Any, problems: Any, config: DiffConfig) -> Subject:
    base = _readable(ModelConfig.model_validate(base))
    if not isinstance(trained, TrainedConfig):
        trained = _readable(ModelConfig.model_validate(trained))
    checkpoints = checkpoints_of(plan, base, trained)
    by_step = {step: _for_reading(plan, model) for step, model in checkpoints.items()}
    models = Models(_for_reading(plan, base), by_step, config.raw)
    speaking = {causal.BASE: base, causal.TRAINED: checkpoints[models.last_step]}
    speakers = {name: plan.speaker(model, config.sampling) for name, model in speaking.items()}
    if isinstance(problems, str | os.PathLike):
        note_source(Path(problems))
        prompts = read_prompts(Path(problems), config.grader)
        if plan.config.smoke:
            prompts = prompts.first(_SMOKE_PROBLEMS)
        items = Items(lambda: prompts.problems, len(prompts.problems))
        replies = [] if config.replies else prompts.replies
        return Subject(plan, config, models, speakers, items, replies)
    if config.grader:
        raise UserError("`grader` is for a file of prompts. Give `problems` their own.")
    items = problems if isinstance(problems, Items) else sample(plan, problems)
    return Subject(plan, config, models, speakers, items, [])


def _readable(model: ModelConfig) -> ModelConfig:
    """The model, once it is known that its weights can be read."""
    if model.name == model.url or model.variant:
        raise UserError(
            f"A diff reads the weights of {model.name} as they are stored. Name a hub id or a "
            "folder with no variant, and put any server in engine.url."
        )
    return model


def _for_reading(plan: PlanCore, model: ModelConfig) -> Model:
    """The model for stages that only read. There it must not claim vLLM's share of a GPU."""
    if model.engine.kind == "vllm":
        model = model.model_copy(
            update={"engine": model.engine.model_copy(update={"kind": "auto"})}
        )
    return plan.model(model)


def _check(subject: Subject) -> None:
    """Refuse what does not fit the models, as far as that is known with no download."""
    config = subject.config
    subject.models.check_if_here()
    if not (files := files_if_here(subject.models.base.config)):
        return
    if config.causal:
        causal.check_layers(config.causal.layers, files.depth)
    if config.sae and config.sae.folder:
        fitting_sae(config.sae, files)
    for gate in config.gates.values():
        gate.for_model(subject.models.base.config)
