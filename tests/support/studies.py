"""Running a study on scripted speakers, each with a behaviour of its own."""

import json
from pathlib import Path

from sotlab.runs.folder import Run
from support.scripted import behave, scripted

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
UNSERVED = "{url: null, max_context: null}"


def cast(**behaviours):
    """Speakers' settings by name. A behaviour takes the messages and a seeded generator."""
    for name, behaviour in behaviours.items():
        behave(lambda call, answer=behaviour: answer(call.messages, call.rng), name)
    return {name: {"model": scripted(name)} for name in behaviours}


def run_study(cli, tmp_path, tree, *options):
    """Its findings by name, its run, and what it printed."""
    if isinstance(tree, dict):
        (tmp_path / "e.yaml").write_text(json.dumps(tree))
    code, out, err = cli(
        "run", "e.yaml" if isinstance(tree, dict) else tree, "--out", "run", *options
    )
    assert code == 0, err
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    return {found["name"]: found for found in summary["findings"]}, Run(tmp_path / "run"), out


def local(tiny, *keys):
    """Overrides that put a tiny model in place of each server."""
    return [
        f"{key}.model={{name: {tiny(seed=n % 2, layers=1)}, engine: {UNSERVED}}}"
        for n, key in enumerate(keys)
    ]


TWO_PROMPTS = """
from sotlab import ModelConfig, ProblemsConfig, Sampling, StudyConfig, user


class Config(StudyConfig):
    model: ModelConfig
    problems: ProblemsConfig = {"countdown": {"count": 24}}
    sampling: Sampling = Sampling(max_tokens=80)


def study(config, plan):
    async def plain(speaker, problem):
        return await speaker.reply([user(problem.question)], draw=problem.id)

    async def named(speaker, problem):
        return await speaker.reply([user(f"{problem.question}\\nAnswer as Ada.")], draw=problem.id)

    protocols = {"plain": plain, "named": named}
    speakers = dict.fromkeys(protocols, plan.speaker(config.model, config.sampling))
    plan.generate("generate", protocols, config.problems, speakers, table="traces")
"""
"""A user's study with one stage, of two calls for each problem."""
