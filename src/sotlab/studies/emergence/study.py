"""Does reward-only RL grow a society of thought?

A model is trained by RL, and its accuracy and behaviours are followed from step to step. If reward
alone grows a society of thought, conversational behaviours rise with accuracy, though nothing
rewards them.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from sotlab import Items, Plan, Policies, TrainingArm
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.features.downloads import sae_downloads
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.runs.artefacts import Artefact
from sotlab.runs.manifest import hardware
from sotlab.studies.emergence import analysis, imported, priming, problems, wording
from sotlab.studies.emergence.config import EmergenceConfig, FeatureConfig
from sotlab.training.config import SftConfig
from sotlab.training.encoding import Encoding
from sotlab.training.policy import Policy
from sotlab.training.stored_organism import ORGANISM

Config = EmergenceConfig


def study(config: Config, plan: Plan) -> None:
    if config.imported:
        wording.of_imported(config, plan)
        traces, rewards = imported.add_traces(config, plan)
        labelled = plan.judge(traces, _judge(config), codebook=config.codebook)
        imported.add_report(config, plan, labelled, rewards)
        return
    wording.of_trained(config, plan)
    train, test = problems.add_problems(config, plan)
    models = dict(config.models)
    if config.is_organism:
        pretraining, tagged = config.organism.pretraining, config.organism.tagged
        models[ORGANISM], _ = plan.organism(config.task.test, pretraining, tagged=tagged)
    if config.feature:
        _add_feature_check(config.feature, plan, models[config.feature.model])
    examples = priming.Examples(config, plan, models)
    if config.primed_arms:
        priming.add_pairs(config, plan)
    policies = plan.train(
        "train",
        models,
        train,
        test,
        config.rl,
        arms=_arms(config, examples),
        seeds=config.seeds,
        probes=config.probes,
        sft=config.priming.model_dump(include=set(SftConfig.model_fields)),
        judge=config.judge,
        codebook=config.codebook,
        evaluation=config.evaluation,
        keep=config.keep,
        hardware=config.hardware,
        trackers=config.trackers,
        raw=config.is_organism,
        calls=config.calls,
        report=False,
    )
    if config.primed_arms:
        plan.report(lambda: [examples.section()])
    # The judge's cost in a dry run is that of the problems that it labels.
    judged_share = min(1, (config.judged_problems or test.most) / test.most)
    traces = replace(policies.traces, most_rows=round(judged_share * policies.traces.most_rows))
    labelled = plan.judge(
        traces, _judge(config), codebook=config.codebook, most_problems=config.judged_problems
    )
    if config.feature:
        _add_feature_activity(config, config.feature, plan, policies, test)
    analysis.add_report(config, plan, policies, labelled, test)


def smoke(config: EmergenceConfig) -> dict[str, Any]:
    """The sizes of a smoke run. `hardware` shrinks to this machine's GPUs, unless submitted."""
    processes, machine = config.hardware.processes, {}
    if not config.hardware.launcher and (gpus := len(hardware()["gpus"])) < processes:
        machine = {"processes": math.gcd(processes, max(1, gpus))}
        machine["fsdp"] = config.hardware.fsdp and machine["processes"] > 1
    budget = 4 if config.evaluation.thinking_budget else None
    tokens = 8 + (MOST_CLOSING_TOKENS if budget else 0)
    return {
        "task": {"train": 8, "test": 4},
        "organism": {"steps": 5},
        "seeds": 1,
        "hardware": machine,
        "rl": {"steps": 2, "problems_per_step": processes, "rollouts": 2, "max_tokens": tokens},
        "evaluation": {"every": 1, "thinking_budget": budget},
        "keep": {"every": None},
        "compare_at": [1],
        "priming": {
            "teacher": {"sampling": {"max_tokens": 8}} if config.priming.teacher else None,
            **{"problems": 4, "examples": 2, "validation": 1, "keep": "all"},
            **{"epochs": 1, "batch": 2 * processes},
        },
    }


def _arms(config: Config, examples: priming.Examples) -> Mapping[str, TrainingArm]:
    arms = {
        name: examples.arm(name)
        if name in config.primed_arms
        else TrainingArm(shuffled=name == "shuffled")
        for name in config.arms
    }
    return arms | {name: TrainingArm(**dict(arm)) for name, arm in config.interventions.items()}


def _judge(config: Config) -> JudgeConfig:
    """The study's judge. Its usual instruments leave out built-in labels only, never a user's."""
    usual = EmergenceConfig.model_fields["judge"].default.instruments
    if config.judge.instruments != usual:
        return config.judge
    built_in, chosen = (load_codebook(name).instruments for name in ("default", config.codebook))
    kept = [name for name in usual if name in chosen]
    kept += [name for name in chosen if name not in built_in]
    return config.judge.model_copy(update={"instruments": tuple(kept)})


def _load_sae(feature: FeatureConfig) -> Any:
    from sotlab.features.loading import load_sae

    return load_sae(feature.sae, feature.sae.folder)


def _add_feature_check(feature: FeatureConfig, plan: Plan, model: ModelConfig) -> None:
    def check() -> dict[str, Any]:
        """the SAE is checked against the model, before any training"""
        from sotlab.features.activity import layer_read

        files = plan.model(model).files
        return {"layer": layer_read(_load_sae(feature), feature.sae.hook, feature.index, files)}

    plan.stage("sae", check, downloads=sae_downloads(feature.sae))


def _add_feature_activity(
    config: Config, feature: FeatureConfig, plan: Plan, policies: Policies, test: Items
) -> None:
    """Declare the stage in which each kept checkpoint reads its traces with the SAE's feature."""
    sae = cache(lambda: _load_sae(feature))

    def checkpoints() -> list[tuple[dict[str, Any], int]]:
        runs = [run for run in policies.folders.records() if run["base"] == feature.model]
        return [(run, int(step)) for run in runs for step in (0, *run["steps"])]

    def measure(run: dict[str, Any], step: int, folder: Path) -> None:
        from sotlab.engines.transformers_engine.loading import free_memory, load_for_inference
        from sotlab.features.activity import activity

        model = policies.model(run["arm"], run["seed"], step, run["base"])
        is_base = step == 0 and run["arm"] not in config.primed_arms
        files = plan.model(model).files if is_base else locate(model)
        encoding = Encoding(files, config.is_organism)
        stored = Policy(Path(run["folder"])).traces(step)[: feature.problems]
        traces = [
            (encoding.prompt(problem.question).ids, trace["token_ids"])
            for problem, trace in zip(test.load(), stored, strict=False)
        ]
        layer = int(plan.table("sae").read()["layer"].iloc[0])
        measures = activity(load_for_inference(files), sae(), layer, feature.index, traces)
        (folder / "activity.json").write_text(json.dumps(measures))
        free_memory()

    def work(checkpoint: tuple[dict[str, Any], int]) -> dict[str, Any]:
        from sotlab.features.loading import source_fingerprint

        run, step = checkpoint
        inputs = {
            "policy": Path(run["folder"]).name,
            "step": step,
            "sae": [source_fingerprint(feature.sae), feature.sae.hook],
            **feature.model_dump(include={"index", "problems"}),
        }
        stored = Artefact(config.checkpoints, "activity", inputs)
        folder = stored.ensure(lambda scratch: measure(run, step, scratch))
        names = {column: run[column] for column in ("model", "base", "arm", "seed")}
        return names | {"step": step} | json.loads((folder / "activity.json").read_bytes())

    plan.stage(
        "feature",
        work,
        Items(checkpoints, policies.folders.most_rows),
        after=[policies.folders, plan.table("sae")],
        tables=["activity"],
        about=f"each kept checkpoint reads its own traces, and feature {feature.index} is recorded",
        stores_results=True,
    )
