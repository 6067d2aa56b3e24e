"""sotlab's public API is the names in `__all__`. Everything else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sotlab.api.diffing import diff_models
    from sotlab.api.experiments import RunResults, open_run, run_experiment
    from sotlab.api.labelling import classify
    from sotlab.api.notebook import LoadedModel, load_model
    from sotlab.engines.calls import Reply
    from sotlab.engines.config import ModelConfig, Sampling
    from sotlab.engines.controls import opening_rate
    from sotlab.engines.model import Model
    from sotlab.engines.reader import Reader
    from sotlab.engines.scripted import ScriptedCall
    from sotlab.engines.speaker import Speaker
    from sotlab.engines.steering import Chance, Probe, Steering
    from sotlab.errors import CallFailed, EngineError, UserError
    from sotlab.features.sae import Sae, load_sae
    from sotlab.judging.config import JudgeConfig
    from sotlab.judging.judgement import sentence_units
    from sotlab.plan.analysis import Analysis
    from sotlab.plan.checkpoints import TrainedConfig
    from sotlab.plan.config import ProblemsConfig, StudyConfig
    from sotlab.plan.diff.config import DiffConfig
    from sotlab.plan.directions import DirectionConfig, ProbeConfig, ProbeMetricConfig
    from sotlab.plan.features.config import ExplainerConfig, FeatureStudyConfig
    from sotlab.plan.features.finding import FeatureSearch
    from sotlab.plan.features.recipes import RecipeConfig
    from sotlab.plan.gates import GateConfig
    from sotlab.plan.interventions import SteeringConfig
    from sotlab.plan.plan import Plan
    from sotlab.plan.replies import assistant, grade, graded, reply_warnings, user
    from sotlab.plan.speakers import Name, SpeakerConfig, Speakers, named_sections
    from sotlab.plan.tables import Items, Table
    from sotlab.plan.training import Policies
    from sotlab.plan.training_arms import InterventionConfig, RlProbeConfig, TrainingArm
    from sotlab.plan.transcripts import Marker
    from sotlab.plan.verdicts import Verdicts
    from sotlab.report.transcripts import Entry, Message, Span, Transcript, Viewer
    from sotlab.report.views import Coefficients, Curve, Grid, HeatMap, Mark, Series, View
    from sotlab.runs.concurrency import together
    from sotlab.runs.journal import Journal
    from sotlab.runs.stages import Cost
    from sotlab.stats.bootstrap import Interval, cluster_mean, paired_difference
    from sotlab.stats.contrasts import Arms, Outcome
    from sotlab.stats.finding import Finding
    from sotlab.tasks.benchmarks.problem import Problem
    from sotlab.tasks.grade import Grade
    from sotlab.text.think_marks import set_think_marks
    from sotlab.training.config import Hardware, RlConfig
    from sotlab.vectors.files import load_vectors
    from sotlab.vectors.layered import Vectors
    from sotlab.vectors.making import (
        calibrated,
        vectors_from_pairs,
        vectors_from_spans,
        vectors_toward,
    )
    from sotlab.vectors.probing import probes_from_outcomes, probes_from_pairs, probes_from_spans

__all__ = [
    "Analysis",
    "Arms",
    "CallFailed",
    "Chance",
    "Coefficients",
    "Cost",
    "Curve",
    "DiffConfig",
    "DirectionConfig",
    "EngineError",
    "Entry",
    "ExplainerConfig",
    "FeatureSearch",
    "FeatureStudyConfig",
    "Finding",
    "GateConfig",
    "Grade",
    "Grid",
    "Hardware",
    "HeatMap",
    "Interval",
    "InterventionConfig",
    "Items",
    "Journal",
    "JudgeConfig",
    "LoadedModel",
    "Mark",
    "Marker",
    "Message",
    "Model",
    "ModelConfig",
    "Name",
    "Outcome",
    "Plan",
    "Policies",
    "Probe",
    "ProbeConfig",
    "ProbeMetricConfig",
    "Problem",
    "ProblemsConfig",
    "Reader",
    "RecipeConfig",
    "Reply",
    "RlConfig",
    "RlProbeConfig",
    "RunResults",
    "Sae",
    "Sampling",
    "ScriptedCall",
    "Series",
    "Span",
    "Speaker",
    "SpeakerConfig",
    "Speakers",
    "Steering",
    "SteeringConfig",
    "StudyConfig",
    "Table",
    "TrainedConfig",
    "TrainingArm",
    "Transcript",
    "UserError",
    "Vectors",
    "Verdicts",
    "View",
    "Viewer",
    "assistant",
    "calibrated",
    "classify",
    "cluster_mean",
    "diff_models",
    "grade",
    "graded",
    "load_model",
    "load_sae",
    "load_vectors",
    "named_sections",
    "open_run",
    "opening_rate",
    "paired_difference",
    "probes_from_outcomes",
    "probes_from_pairs",
    "probes_from_spans",
    "reply_warnings",
    "run_experiment",
    "sentence_units",
    "set_think_marks",
    "together",
    "user",
    "vectors_from_pairs",
    "vectors_from_spans",
    "vectors_toward",
]

_HOMES = {
    "api.diffing": ("diff_models",),
    "api.experiments": ("RunResults", "open_run", "run_experiment"),
    "api.labelling": ("classify",),
    "api.notebook": ("LoadedModel", "load_model"),
    "engines.calls": ("Reply",),
    "engines.config": ("ModelConfig", "Sampling"),
    "engines.controls": ("opening_rate",),
    "engines.model": ("Model",),
    "engines.reader": ("Reader",),
    "engines.scripted": ("ScriptedCall",),
    "engines.speaker": ("Speaker",),
    "engines.steering": ("Chance", "Probe", "Steering"),
    "errors": ("CallFailed", "EngineError", "UserError"),
    "features.sae": ("Sae", "load_sae"),
    "judging.config": ("JudgeConfig",),
    "judging.judgement": ("sentence_units",),
    "plan.analysis": ("Analysis",),
    "plan.checkpoints": ("TrainedConfig",),
    "plan.config": ("ProblemsConfig", "StudyConfig"),
    "plan.diff.config": ("DiffConfig",),
    "plan.directions": ("DirectionConfig", "ProbeConfig", "ProbeMetricConfig"),
    "plan.features.config": ("ExplainerConfig", "FeatureStudyConfig"),
    "plan.features.finding": ("FeatureSearch",),
    "plan.features.recipes": ("RecipeConfig",),
    "plan.gates": ("GateConfig",),
    "plan.interventions": ("SteeringConfig",),
    "plan.plan": ("Plan",),
    "plan.replies": ("assistant", "grade", "graded", "reply_warnings", "user"),
    "plan.speakers": ("Name", "SpeakerConfig", "Speakers", "named_sections"),
    "plan.tables": ("Items", "Table"),
    "plan.training": ("Policies",),
    "plan.training_arms": ("InterventionConfig", "RlProbeConfig", "TrainingArm"),
    "plan.transcripts": ("Marker",),
    "plan.verdicts": ("Verdicts",),
    "report.transcripts": ("Entry", "Message", "Span", "Transcript", "Viewer"),
    "report.views": ("Coefficients", "Curve", "Grid", "HeatMap", "Mark", "Series", "View"),
    "runs.concurrency": ("together",),
    "runs.journal": ("Journal",),
    "runs.stages": ("Cost",),
    "stats.bootstrap": ("Interval", "cluster_mean", "paired_difference"),
    "stats.contrasts": ("Arms", "Outcome"),
    "stats.finding": ("Finding",),
    "tasks.benchmarks.problem": ("Problem",),
    "tasks.grade": ("Grade",),
    "text.think_marks": ("set_think_marks",),
    "training.config": ("Hardware", "RlConfig"),
    "vectors.files": ("load_vectors",),
    "vectors.layered": ("Vectors",),
    "vectors.making": ("calibrated", "vectors_from_pairs", "vectors_from_spans", "vectors_toward"),
    "vectors.probing": ("probes_from_outcomes", "probes_from_pairs", "probes_from_spans"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sotlab --help` loads none of it.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"sotlab.{home}"), name)
    raise AttributeError(f"module 'sotlab' has no attribute {name!r}")
