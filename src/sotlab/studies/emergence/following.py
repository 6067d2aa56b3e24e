"""One SAE feature, followed through the checkpoints that were kept."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from sotlab.engines.files import locate
from sotlab.plan.downloads import sae_downloads
from sotlab.plan.tables import Items
from sotlab.runs.artefacts import Artefact
from sotlab.studies.emergence.config import FeatureConfig
from sotlab.studies.emergence.trials import Trial, Trials
from sotlab.training.encoding import Encoding
from sotlab.training.policy import Policy


def _sae(feature: FeatureConfig) -> Any:
    from sotlab.features.loading import load_sae

    return load_sae(feature.sae, feature.sae.folder)


def add_check(trials: Trials, feature: FeatureConfig) -> None:
    def check() -> dict[str, Any]:
        """the SAE is checked against the model, before any training"""
        from sotlab.features.activity import layer_read

        files = trials.bases[feature.model].files
        return {"layer": layer_read(_sae(feature), feature.sae.hook, feature.index, files)}

    trials.plan.stage("sae", check, downloads=sae_downloads(feature.sae))


def add_activity(trials: Trials, feature: FeatureConfig) -> None:
    sae = cache(lambda: _sae(feature))

    def items() -> list[tuple[Trial, int]]:
        return [
            (trial, step)
            for trial in trials.all
            if trial.model == feature.model
            for step in (0, *Policy(trials.policy(trial).path).checkpoints())
        ]

    def measure(trial: Trial, step: int, folder: Path) -> None:
        from sotlab.engines.transformers_engine.loading import free_memory, load_for_inference
        from sotlab.features.activity import activity

        policy = Policy(trials.policy(trial).path)
        if step or trial in trials.primed:
            weights = policy.checkpoint(step) if step else trials.primed_weights(trial)
            files = locate(trials.stored(trial, weights))
        else:
            files = trials.bases[trial.model].files
        encoding = Encoding(files, trials.config.is_organism)
        read = zip(trials.problems["test"], policy.traces(step)[: feature.problems], strict=False)
        traces = [(encoding.prompt(own.question).ids, trace["token_ids"]) for own, trace in read]
        layer = int(trials.plan.read("sae")["layer"].iloc[0])
        found = activity(load_for_inference(files), sae(), layer, feature.index, traces)
        (folder / "activity.json").write_text(json.dumps(found))
        free_memory()

    def work(item: tuple[Trial, int]) -> dict[str, Any]:
        from sotlab.features.loading import source_fingerprint

        trial, step = item
        inputs = {
            "policy": trials.policy(trial).path.name,
            "step": step,
            "sae": [source_fingerprint(feature.sae), feature.sae.hook],
            **feature.model_dump(include={"index", "problems"}),
        }
        stored = Artefact(trials.config.checkpoints, "activity", inputs)
        folder = stored.ensure(lambda scratch: measure(trial, step, scratch))
        found = json.loads((folder / "activity.json").read_bytes())
        return trial.keys | {"step": step} | found

    about = f"each kept checkpoint reads its own traces, and feature {feature.index} is recorded"
    trials.plan.stage(
        "feature",
        work,
        Items(items, len(trials.all)),
        after=[trials.plan.table("policies"), trials.plan.table("sae")],
        tables=["activity"],
        about=about,
        stores_results=True,
    )
