"""The sizes of a smoke run, from the types of a config's sections."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from sotlab.engines.config import Sampling
from sotlab.engines.thinking import most_forced
from sotlab.judging.config import JudgeConfig, JudgeSampling
from sotlab.runs.config import Tree
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig
from sotlab.training.config import RlConfig


def smoke_sizes(value: Any) -> Tree:
    """Settings that take every stage through a few items and tokens."""
    match value:
        case JudgeConfig(model=None):
            return {}
        case JudgeSampling():
            return {"max_tokens": 48}
        case Sampling():
            return {"max_tokens": 8}
        case BenchmarkConfig():
            return {"count": 4}
        case RlConfig():
            return {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 8}
        case BaseModel() | dict():
            return {key: sizes for key, part in dict(value).items() if (sizes := smoke_sizes(part))}
    return {}


def smoke_budgets(tree: Tree, sizes: Mapping[str, Any]) -> Tree:
    """Settings that shrink a thinking budget wherever a smoke run cuts `max_tokens`."""
    tokens = sizes.get("max_tokens")
    if tokens and tree.get("thinking_budget") and tree["max_tokens"] == tokens:
        forced = most_forced(Sampling(answer_lead=tree.get("answer_lead", "")))
        # There must be room for the budget, the tokens that close it, and an answer.
        return {"thinking_budget": tokens, "max_tokens": 2 * tokens + forced}
    return {
        key: changes
        for key, part in sizes.items()
        if isinstance(part, dict) and isinstance(tree.get(key), dict)
        if (changes := smoke_budgets(tree[key], part))
    }
