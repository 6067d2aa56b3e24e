"""An RL job that a tiny random model can learn within a few steps."""

import json

from safetensors.torch import load_file

from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.jobs import RlJob


def brief(tiny):
    """A fifth of its tokens end a reply. One that is cut off would earn nothing."""
    return tiny(extra_eos=tuple(range(560, 700)))


def problem(number):
    """Some of a random model's short replies obey it, so that groups have variance."""
    rule = {"rule": "keywords:letter_frequency"}
    rule["kwargs"] = {"letter": "e", "let_frequency": 1, "let_relation": "at least"}
    return Problem(f"p{number}", "own", "all", f"Say {number}.", "rule", json.dumps(rule))


def job(model, folder, rl=(), hardware=(), **changes):
    sizes = {"steps": 4, "problems_per_step": 2, "rollouts": 4, "max_tokens": 6}
    folder.mkdir(exist_ok=True)
    settings = {
        "name": "test",
        "model": model,
        "folder": folder,
        "rl": sizes | {"learning_rate": 1e-3} | dict(rl),
        "evaluation": {"every": 2},
        "hardware": {"rollouts": "transformers"} | dict(hardware),
        "train": [problem(number) for number in range(5)],
        "test": [problem(number) for number in range(5, 10)],
    }
    return RlJob.model_validate(settings | changes)


def said(policy, step):
    return [trace["response"] for trace in policy.traces(step)]


def weights(folder):
    return load_file(f"{folder}/model.safetensors")
