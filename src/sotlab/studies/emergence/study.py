"""Prime, train on answer reward alone, and follow accuracy and behaviour on held-out problems."""

from typing import Any

from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.judging.codebook import load_codebook
from sotlab.runs.folder import Run
from sotlab.runs.manifest import hardware
from sotlab.studies.emergence import following, pairs, problems, records, training
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.sections import JUDGE, Sections
from sotlab.studies.emergence.trials import Trials
from sotlab.studies.judging import CHARS_PER_TOKEN, Workload, judge_stage
from sotlab.studies.study import Analysis, Part, Study, with_published


def _with_own_instruments(config: EmergenceConfig) -> EmergenceConfig:
    """The usual instruments leave out only built-in labels, and never a user's own."""
    usual = EmergenceConfig.model_fields["judge"].default.instruments
    if config.judge.instruments != usual:
        return config
    built_in, given = (load_codebook(own).instruments for own in ("default", config.codebook))
    kept = [name for name in usual if name in given]
    kept += [name for name in given if name not in built_in]
    judge = config.judge.model_copy(update={"instruments": tuple(kept)})
    return config.model_copy(update={"judge": judge})


def _parts(config: EmergenceConfig, run: Run) -> list[Part]:
    trials = Trials(config, run)
    config = _with_own_instruments(config)
    codebook = load_codebook(config.codebook).only(config.judge.instruments)
    judge = config.judge.model_copy(update={"complexity": False})
    judged = min(config.judged_problems or config.task.test, config.task.test)
    traces = judged * len(config.tested_steps) * len(trials.all)
    load = Workload(0, [(traces, config.rl.max_tokens * CHARS_PER_TOKEN)])
    preparing = [
        problems.stage(config),
        *([training.organism_stage(trials)] if config.is_organism else []),
        *([following.check_stage(trials, config.feature)] if config.feature else []),
        *([pairs.stage(config, run), training.priming_stage(trials)] if trials.primed else []),
    ]
    reinforcing = [
        training.policy_stage(trials),
        judge_stage(JUDGE, judge, codebook, run, config.seed, load, config.judged_problems),
        *([following.stage(trials, config.feature)] if config.feature else []),
    ]

    def analyse() -> list[Analysis]:
        found = [own for model in trials.bases for own in Sections(trials, codebook, model)]
        return with_published(found, config.published)

    return [
        Part(preparing, lambda: [records.priming(trials)] if trials.primed else []),
        Part(reinforcing, analyse),
    ]


def _smoke(config: EmergenceConfig) -> dict[str, Any]:
    batch, shrunk = config.hardware.processes, {}
    if not config.hardware.launcher and (gpus := len(hardware()["gpus"])) < batch:
        batch = max(1, gpus)
        shrunk = {"processes": batch, "fsdp": config.hardware.fsdp and batch > 1}
    teacher = config.priming.teacher and {"sampling": {"max_tokens": 8}}
    budget = config.evaluation.thinking_budget and 4
    tokens = 8 + (MOST_CLOSING_TOKENS if budget else 0)
    return {
        "task": {"train": 8, "test": 4},
        "organism": {"steps": 5},
        "seeds": 1,
        "hardware": shrunk,
        "rl": {"steps": 2, "problems_per_step": batch, "rollouts": 2, "max_tokens": tokens},
        "evaluation": {"every": 1, "thinking_budget": budget},
        "keep": {"every": None},
        "compare_at": [1],
        "priming": {
            "teacher": teacher,
            **{"problems": 4, "examples": 2, "validation": 1, "keep": "all"},
            **{"epochs": 1, "batch": 2 * batch},
        },
        "judge": {"sampling": {"max_tokens": 48}} if config.judge.model else {},
    }


def _planned(_: EmergenceConfig) -> list[str]:
    return ["*.correct: none - step 0", "*.rate_doubt: none - step 0", "*.area: dialogue - matched"]


EMERGENCE = Study(
    "Does reward-only RL grow a society of thought?", EmergenceConfig, _parts, _smoke, _planned
)
