"""An RL job that a tiny random model can learn within a few steps."""

import json
from contextlib import contextmanager

import torch
from safetensors.torch import load_file

from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training import rl as reinforcing
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy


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


def nudge(model):
    """Move the weights that learn, always alike, so that the policy differs from its reference."""
    noise = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.02 * torch.randn(weight.shape, generator=noise)


def gradient(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


@contextmanager
def one_step(work):
    """Yields the trainer with the gradient of one step on it, and that step's episodes."""
    encoding = Encoding(work.files(), work.raw)
    args = reinforcing._arguments(work, Policy(work.folder), 64)
    with reinforcing._trainer(work, args, encoding) as trainer:
        nudge(trainer.model)
        trainer.model.gradient_checkpointing_enable({"use_reentrant": False})
        trainer.current_gradient_accumulation_steps, collect, seen = 1, trainer.collect, []
        trainer.collect = lambda *arguments: seen.append(collect(*arguments)) or seen[0]
        problems = [n for n in range(work.rl.problems_per_step) for _ in range(work.rl.rollouts)]
        trainer.training_step(trainer.model, [{"prompt": str(n)} for n in problems])
        yield trainer, *seen[0]


def said(policy, step):
    return [trace["response"] for trace in policy.traces(step)]


def weights(folder):
    return load_file(f"{folder}/model.safetensors")
