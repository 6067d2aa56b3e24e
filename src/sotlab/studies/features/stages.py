"""An SAE is loaded or trained and checked, then scanned, then screened."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.stages import Rows, Stage
from sotlab.studies.features.lab import FeatureLab


def sae(lab: FeatureLab) -> Stage:
    def check() -> Rows:
        rows = []
        for name, config in lab.saes.items():
            with lab.using(name) as bench:
                figures = asdict(bench.quality)
                del figures["neighbours"]
                source = str(bench.folder or f"{config.release}/{config.id}")
                shape = {"hook": bench.hook, "features": bench.sae.cfg.d_sae, "source": source}
                rows.append({"sae": name, **shape, **figures})
        return {"saes": rows}

    several = f"{len(lab.saes)} SAEs" if len(lab.saes) > 1 else "an SAE"
    how = "loads the SAE, which is checked" if lab.config.sae.is_loaded else f"trains {several}"
    about = f"sae-lens {how} on {lab.corpus.label}"
    return Stage("sae", about, check, ("saes",), models=(lab.model,), uses=(lab.config,))


def scan(lab: FeatureLab) -> Stage:
    def read() -> Rows:
        from sotlab.studies.features.records import Records

        rows: list[dict[str, Any]] = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                rows += map(records.figures, range(len(records)))
        return {"features": rows}

    description = f"every feature is measured on about {lab.config.scan.tokens:,} tokens of it"
    return Stage("scan", description, read, ("features",), ("saes",), (lab.model,))


def screen(lab: FeatureLab, texts: Callable[[], Sequence[str]], inputs: tuple[str, ...]) -> Stage:
    config = lab.config.search

    def shortlist() -> Rows:
        from sotlab.features import search
        from sotlab.studies.features.records import Records

        rows = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                ratios = conversation_ratios(lab, name) if "ratings" in inputs else {}
                features = search.shortlist(config, records.scan, ratios)
                for found in search.screen(bench, config, features, texts()) if features else ():
                    ratio = {"conversation_ratio": ratios.get(found.feature, float("nan"))}
                    rows.append(records.whole(found.feature) | asdict(found) | ratio)
        if not rows:
            raise UserError(_NONE_FOUND[config.route])
        order = "conversation_ratio" if config.route == "paper" else "chance"
        return {"candidates": sorted(rows, key=lambda row: -row[order])}

    description = f"the best candidates are tested for producing {lab.target.name}"
    return Stage(
        "screen", description, shortlist, ("candidates",), ("features", *inputs), (lab.model,)
    )


def conversation_ratios(lab: FeatureLab, name: str) -> dict[int, float]:
    ratings = lab.run.table("ratings").dropna(subset="conversation_ratio")
    own = ratings[ratings["sae"] == name]
    return dict(zip(own["feature"].tolist(), own["conversation_ratio"], strict=True))


_NONE_FOUND = {
    "contrast": "No feature fires more on the target than elsewhere. Raise sae.steps.",
    "paper": (
        "No feature has a conversation ratio and an onset share both over 50%. Give a corpus with "
        "conversation in it, or set search.route to contrast."
    ),
}
