"""An SAE is loaded or trained and checked, then scanned, then screened."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from sotlab.errors import UserError
from sotlab.plan.downloads import corpus_downloads, sae_downloads
from sotlab.plan.features.lab import FeatureLab


def add_sae(lab: FeatureLab) -> None:
    def check() -> list[dict[str, Any]]:
        rows = []
        for name, config in lab.saes.items():
            with lab.using(name) as bench:
                figures = asdict(bench.quality)
                del figures["neighbours"]
                source = str(bench.folder or f"{config.release}/{config.id}")
                shape = {"hook": bench.hook, "features": bench.sae.cfg.d_sae, "source": source}
                rows.append({"sae": name, **shape, **figures})
        return rows

    several = f"{len(lab.saes)} SAEs" if len(lab.saes) > 1 else "an SAE"
    how = "loads the SAE, which is checked" if lab.config.sae.is_loaded else f"trains {several}"
    about = f"sae-lens {how} on {lab.corpus.label}"
    config = lab.config
    tokens = max(config.scan.tokens, 0 if config.sae.is_loaded else config.sae.tokens)
    downloads = [*sae_downloads(config.sae), *corpus_downloads(config.corpus, tokens)]
    lab.plan.stage(
        "sae", check, tables=["saes"], about=about, models=[lab.model], downloads=downloads
    )


def add_scan(lab: FeatureLab) -> None:
    def read() -> list[dict[str, Any]]:
        from sotlab.plan.features.records import Records

        rows: list[dict[str, Any]] = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                rows += map(records.figures, range(len(records)))
        return rows

    description = f"every feature is measured on about {lab.config.scan.tokens:,} tokens of it"
    lab.plan.stage("scan", read, tables=["features"], about=description, models=[lab.model])


def add_screen(lab: FeatureLab, texts: Callable[[], Sequence[str]], rated: bool = False) -> None:
    """With `rated`, an earlier stage has given the features their conversation ratios."""
    config = lab.config.search

    def shortlist() -> list[dict[str, Any]]:
        from sotlab.features import search
        from sotlab.plan.features.records import Records

        rows = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                ratios = conversation_ratios(lab, name) if rated else {}
                features = search.shortlist(config, records.scan, ratios)
                for found in search.screen(bench, config, features, texts()) if features else ():
                    ratio = {"conversation_ratio": ratios.get(found.feature, float("nan"))}
                    rows.append(records.whole(found.feature) | asdict(found) | ratio)
        if not rows:
            raise UserError(_NONE_FOUND[config.route])
        order = "conversation_ratio" if config.route == "paper" else "chance"
        return sorted(rows, key=lambda row: -row[order])

    description = f"the best candidates are tested for producing {lab.target.name}"
    lab.plan.stage(
        "screen", shortlist, tables=["candidates"], about=description, models=[lab.model]
    )


def conversation_ratios(lab: FeatureLab, name: str) -> dict[int, float]:
    ratings = lab.plan.read("ratings").dropna(subset="conversation_ratio")
    own = ratings[ratings["sae"] == name]
    return dict(zip(own["feature"].tolist(), own["conversation_ratio"], strict=True))


_NONE_FOUND = {
    "contrast": "No feature fires more on the target than elsewhere. Raise sae.steps.",
    "paper": (
        "No feature has a conversation ratio and an onset share both over 50%. Give a corpus with "
        "conversation in it, or set search.route to contrast."
    ),
}
