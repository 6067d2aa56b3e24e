"""An SAE is loaded or trained and checked, then scanned, then screened."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sotlab.errors import UserError
from sotlab.features.hooks import steered_layer
from sotlab.plan.downloads import corpus_downloads, sae_downloads
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.openings import Openings

if TYPE_CHECKING:
    from sotlab.features.scan import Scan
    from sotlab.features.workbench import Workbench


def add_sae(lab: FeatureLab) -> None:
    def check() -> list[dict[str, Any]]:
        lab.train()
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
    about = f"sotlab {how} on {lab.corpus.label}"
    config = lab.config
    tokens = max(config.scan.tokens, 0 if config.sae.is_loaded else config.sae.tokens)
    downloads = [*sae_downloads(config.sae), *corpus_downloads(config.corpus, tokens)]
    lab.plan.stage(
        "sae",
        check,
        tables=["saes"],
        about=about,
        models=[lab.model],
        downloads=downloads,
        hardware=lab.hardware,
    )


def add_scan(lab: FeatureLab) -> None:
    def read() -> list[dict[str, Any]]:
        from sotlab.plan.features.records import Records

        lab.scan(range(lab.config.scan.shards))
        rows: list[dict[str, Any]] = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                rows += map(records.figures, range(len(records)))
        return rows

    description = f"every feature is measured on about {lab.config.scan.tokens:,} tokens of it"
    lab.plan.stage("scan", read, tables=["features"], about=description, models=[lab.model])


def add_screen(lab: FeatureLab, texts: Callable[[], Sequence[str]], openings: Openings) -> None:
    """The causal screen reads the `texts`, and the gradient is taken on the `openings`."""
    config = lab.config.search

    def shortlist() -> list[dict[str, Any]]:
        from sotlab.plan.features.records import Records

        rows, gradients = [], _gradients(lab, openings) if config.route == "gradient" else {}
        for name in lab.saes:
            with lab.using(name) as bench:
                records, ratios = Records(name, bench), conversation_ratios(lab, name)
                for found in screened(bench, records.scan, ratios, gradients.get(name)):
                    ratio = {"conversation_ratio": ratios.get(found["feature"], float("nan"))}
                    rows.append(records.whole(found["feature"]) | found | ratio)
        if not rows:
            raise UserError(_NONE_FOUND[config.route])
        order = {"paper": "conversation_ratio", "contrast": "chance"}.get(config.route)
        return sorted(rows, key=lambda row: -row[order]) if order else rows

    def screened(
        bench: "Workbench", scan: "Scan", ratios: dict[int, float], gradient: list[float] | None
    ) -> list[dict[str, Any]]:
        from torch import cosine_similarity

        from sotlab.features import search

        if gradient is None:
            features = search.shortlist(config, scan, ratios)
            return list(
                map(asdict, search.screen(bench, config, features, texts()) if features else ())
            )
        rows = bench.sae.W_dec.detach().float().cpu()
        alignment = cosine_similarity(rows, rows.new_tensor([gradient]))
        features = search.shortlist(config, scan, ratios, alignment)
        return [{"feature": index, "alignment": float(alignment[index])} for index in features]

    description = f"features are screened for producing {lab.target.name}"
    lab.plan.stage(
        "screen", shortlist, tables=["candidates"], about=description, models=[lab.model]
    )


def _gradients(lab: FeatureLab, openings: Openings) -> dict[str, list[float]]:
    """Toward the target, at the layer of each SAE. One backward pass serves them all."""
    layers = {name: steered_layer(lab.bench(name).hook) for name in lab.saes}
    inputs = {"layers": layers, "text": openings.identity, "target": lab.target_tokens}

    def take() -> dict[str, list[float]]:
        found = openings.gradient(lab.target_tokens, sorted(set(layers.values())))
        return {name: found[layer].tolist() for name, layer in layers.items()}

    return lab.bench(next(iter(layers))).stored("gradient", inputs, dict[str, list[float]], take)


def conversation_ratios(lab: FeatureLab, name: str) -> dict[int, float]:
    ratings = lab.plan.read("ratings").dropna(subset="conversation_ratio")
    own = ratings[ratings["sae"] == name]
    return dict(zip(own["feature"].tolist(), own["conversation_ratio"], strict=True))


_NONE_FOUND = {
    "contrast": "No feature fires more on the target than elsewhere. Raise sae.steps.",
    "gradient": "No feature points toward the target. Raise sae.steps.",
    "paper": (
        "No feature has a conversation ratio and an onset share both over 50%. Give a corpus with "
        "conversation in it, or set search.route to contrast."
    ),
}
