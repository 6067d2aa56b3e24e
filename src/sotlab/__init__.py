"""sotlab's public API is the names in `__all__`. Everything else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sotlab.api.experiments import RunResults, open_run, run_experiment
    from sotlab.api.labelling import classify
    from sotlab.engines.calls import Reply
    from sotlab.engines.config import ModelConfig, Sampling
    from sotlab.engines.model import Model
    from sotlab.engines.reader import Reader
    from sotlab.engines.scripted import ScriptedCall
    from sotlab.engines.speaker import Speaker
    from sotlab.engines.steering import Probe, Steering
    from sotlab.errors import CallFailed, EngineError, UserError
    from sotlab.features.sae import Sae, load_sae
    from sotlab.judging.config import JudgeConfig
    from sotlab.judging.judgement import sentence_units
    from sotlab.plan.config import ProblemsConfig, StudyConfig
    from sotlab.plan.interventions import ProbeConfig, SteeringConfig
    from sotlab.plan.plan import Plan
    from sotlab.plan.replies import assistant, grade, user
    from sotlab.plan.speakers import SpeakerConfig
    from sotlab.plan.tables import Table
    from sotlab.report.views import Curve, Series
    from sotlab.runs.concurrency import together
    from sotlab.runs.journal import Journal
    from sotlab.tasks.benchmarks.problem import Problem
    from sotlab.tasks.grade import Grade
    from sotlab.text.think_marks import set_think_marks
    from sotlab.training.config import RlConfig
    from sotlab.vectors.files import load_vectors
    from sotlab.vectors.layered import Vectors
    from sotlab.vectors.making import (
        calibrated,
        vectors_from_pairs,
        vectors_from_spans,
        vectors_toward,
    )

__all__ = [
    "CallFailed",
    "Curve",
    "EngineError",
    "Grade",
    "Journal",
    "JudgeConfig",
    "Model",
    "ModelConfig",
    "Plan",
    "Probe",
    "ProbeConfig",
    "Problem",
    "ProblemsConfig",
    "Reader",
    "Reply",
    "RlConfig",
    "RunResults",
    "Sae",
    "Sampling",
    "ScriptedCall",
    "Series",
    "Speaker",
    "SpeakerConfig",
    "Steering",
    "SteeringConfig",
    "StudyConfig",
    "Table",
    "UserError",
    "Vectors",
    "assistant",
    "calibrated",
    "classify",
    "grade",
    "load_sae",
    "load_vectors",
    "open_run",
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
    "errors": ("CallFailed", "EngineError", "UserError"),
    "text.think_marks": ("set_think_marks",),
    "runs.journal": ("Journal",),
    "engines.config": ("ModelConfig", "Sampling"),
    "engines.steering": ("Probe", "Steering"),
    "engines.reader": ("Reader",),
    "features.sae": ("Sae", "load_sae"),
    "vectors.files": ("load_vectors",),
    "vectors.layered": ("Vectors",),
    "vectors.making": ("calibrated", "vectors_from_pairs", "vectors_from_spans", "vectors_toward"),
    "engines.calls": ("Reply",),
    "engines.scripted": ("ScriptedCall",),
    "engines.model": ("Model",),
    "engines.speaker": ("Speaker",),
    "plan.plan": ("Plan",),
    "plan.config": ("ProblemsConfig", "StudyConfig"),
    "plan.tables": ("Table",),
    "plan.speakers": ("SpeakerConfig",),
    "plan.interventions": ("ProbeConfig", "SteeringConfig"),
    "plan.replies": ("assistant", "grade", "user"),
    "judging.config": ("JudgeConfig",),
    "judging.judgement": ("sentence_units",),
    "training.config": ("RlConfig",),
    "tasks.grade": ("Grade",),
    "tasks.benchmarks.problem": ("Problem",),
    "runs.concurrency": ("together",),
    "report.views": ("Curve", "Series"),
    "api.experiments": ("RunResults", "open_run", "run_experiment"),
    "api.labelling": ("classify",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sotlab --help` loads none of it.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"sotlab.{home}"), name)
    raise AttributeError(f"module 'sotlab' has no attribute {name!r}")
