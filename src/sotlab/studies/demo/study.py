"""Generate, classify, find a feature, steer it, train with RL."""

from typing import Any

from sotlab.engines.model import Model
from sotlab.runs.folder import Run
from sotlab.studies.demo import conversation, feature, reinforcement, steering
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.study import Part, Study


def _parts(config: DemoConfig, run: Run) -> list[Part]:
    model = Model(config.model, _run=run)
    return [
        conversation.part(config, run, model),
        feature.part(config, run, model),
        steering.part(config, run, model),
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
        "sae": {"tokens": 2048, "features": 64, "k": 4, "steps": 10},
        "search": {"candidates": 2},
        "organism": config.organism and organism,
    }


DEMO = Study("Voices, surprise and reward: the sotlab demo", DemoConfig, _parts, _smoke)
