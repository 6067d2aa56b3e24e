"""Generate, classify, find a feature, steer it, train with RL."""

from typing import Any

from sotlab.engines.model import Model
from sotlab.runs.folder import Run
from sotlab.studies.demo import conversation, feature, reinforcement, steering
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.study import Part, Study


def _parts(config: DemoConfig, run: Run) -> list[Part]:
    model = Model(config.model, _run=run)
    lab = FeatureLab(config, run, model)
    return [
        conversation.part(config, run, model),
        feature.part(config, lab),
        steering.part(config, lab),
        *([reinforcement.part(config, config.organism, run)] if config.organism else []),
    ]


def _smoke(config: DemoConfig) -> dict[str, Any]:
    organism = {
        "pretraining": {"steps": 4},
        "grpo": {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 8},
        "held_out": 4,
    }
    return {
        "puzzles": {"count": 4},
        "sampling": {"max_tokens": 8},
        **config.smoke_sizes(),
        "organism": config.organism and organism,
    }


def _planned(_: DemoConfig) -> list[str]:
    return ["discussion.accuracy", "steering.fluent_marker_rate@*", "rl.*"]


DEMO = Study("Voices, surprise and reward: the sotlab demo", DemoConfig, _parts, _smoke, _planned)
