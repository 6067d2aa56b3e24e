"""Metrics that are probes. Each has a stage, in which a model reads the replies."""

from functools import partial

import numpy as np
import pandas as pd

from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.plan.activations import read_probes
from sotlab.plan.core import PlanCore
from sotlab.plan.directions import ProbeMetricConfig
from sotlab.plan.preflight import files_if_here
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import BY_TOKEN
from sotlab.vectors.files import stored_about


def with_probe_metrics(plan: PlanCore, table: Table, stage: str) -> Table:
    """The table of replies that `stage` writes, with a column for each probe among the metrics."""
    for name, config in plan.probe_metrics.items():
        model = config.model or _trained_on(plan, name, config)
        plan.check(partial(_check_fits, name, config, model))
        table = read_probes(plan, table, model, {name: config}, name=f"{stage}-{name}")
        table = table.transformed(partial(_with_metric, name, config))
    return table


def _trained_on(plan: PlanCore, name: str, config: ProbeMetricConfig) -> ModelConfig:
    """The model that the probe's file names, with any settings that the run has for it."""
    about = stored_about(config.vector) if config.vector else None
    if about is None and config.vector:
        config.vectors()  # It says why the file cannot be read.
    if not (about and about.model):
        raise UserError(f"metrics.{name}: give the `model` that reads the replies for this probe.")
    local = (model for model in plan.model_configs if not (model.url or model.variant))
    named = (model for model in local if model.name == about.model)
    return next(named, None) or ModelConfig.model_validate(about.model)


def _check_fits(name: str, config: ProbeMetricConfig, model: ModelConfig) -> None:
    if not config.vector:
        return
    if len(probes := config.probes(model)) > 1:
        raise UserError(f"metrics.{name} has {len(probes)} layers. Give one `layer`.")
    if files := files_if_here(model):
        probes[0].check_fits(files.depth, files.width)


def _with_metric(name: str, config: ProbeMetricConfig, rows: pd.DataFrame) -> pd.DataFrame:
    """A reply that failed or is empty has no value."""
    if name in rows:
        raise UserError(f"The metric {name!r} has the name of a column. Give it another.")
    if config.over == "last":
        values = [cell[-1] if np.ndim(cell) else np.nan for cell in rows[name + BY_TOKEN]]
    else:
        values = rows[f"{name}_mean" if config.over == "mean" else f"{name}_peak"]
    return rows.assign(**{name: values})
