"""An SAE is loaded or trained and checked, then scanned, then screened."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sotlab.errors import UserError
from sotlab.features.downloads import corpus_downloads, sae_downloads
from sotlab.features.hooks import steered_layer
from sotlab.plan.features.lab import BASELINE, FeatureLab

if TYPE_CHECKING:
    from sotlab.features.scan import Scan
    from sotlab.features.workbench import Workbench

Row = dict[str, Any]
_RANKED_BY = {"paper": "conversation_ratio", "contrast": "chance"}
"""The column that orders a route's candidates. The gradient's stay as they were shortlisted."""
_NONE_FOUND = {
    "contrast": "No feature fires more on the target than elsewhere. Raise sae.steps.",
    "gradient": "No feature points toward the target. Raise sae.steps.",
    "paper": (
        "No feature has a conversation ratio and an onset share both over 50%. Give a corpus with "
        "conversation in it, or set search.route to contrast."
    ),
}


def add_sae(lab: FeatureLab) -> None:
    """The stage that writes `saes`: each SAE, with its quality on held-out text."""
    config = lab.config

    def check() -> list[Row]:
        lab.train()
        rows = []
        for name, sae in lab.saes.items():
            with lab.using(name) as bench:
                figures = asdict(bench.quality)
                del figures["neighbours"]
                source = str(bench.folder or f"{sae.release}/{sae.id}")
                shape = {"hook": bench.hook, "features": bench.sae.cfg.d_sae, "source": source}
                rows.append({"sae": name, **shape, **figures})
        return rows

    several = f"{len(lab.saes)} SAEs" if len(lab.saes) > 1 else "an SAE"
    how = "loads the SAE, which is checked" if config.sae.is_loaded else f"trains {several}"
    tokens = max(config.scan.tokens, 0 if config.sae.is_loaded else config.sae.tokens)
    lab.plan.stage(
        "sae",
        check,
        tables=["saes"],
        about=f"sotlab {how} on {lab.corpus.label}",
        models=[lab.model],
        downloads=[*sae_downloads(config.sae), *corpus_downloads(config.corpus, tokens)],
        hardware=lab.hardware,
    )


def add_scan(lab: FeatureLab) -> None:
    """The stage that writes `features`: every feature of every SAE, with its figures."""

    def measure() -> list[Row]:
        from sotlab.plan.features.records import Records

        lab.scan(range(lab.config.scan.shards))
        rows: list[Row] = []
        for name in lab.saes:
            with lab.using(name) as bench:
                records = Records(name, bench)
                rows += map(records.figures, range(len(records)))
        return rows

    about = f"every feature is measured on about {lab.config.scan.tokens:,} tokens of it"
    lab.plan.stage("scan", measure, tables=["features"], about=about, models=[lab.model])


def add_screen(lab: FeatureLab) -> None:
    """The stage that writes `candidates`: the features that may produce the target."""
    route = lab.config.search.route

    def shortlist() -> list[Row]:
        from sotlab.plan.features.records import Records

        rows, gradients = [], _gradients(lab) if route == "gradient" else {}
        for name in lab.saes:
            with lab.using(name) as bench:
                records, ratios = Records(name, bench), lab.conversation_ratios(name)
                if gradients:
                    screened = _aligned(lab, bench, records.scan, gradients[name])
                else:
                    screened = _tried_on_text(lab, bench, records.scan, ratios)
                for row in screened:
                    ratio = {"conversation_ratio": ratios.get(row["feature"], float("nan"))}
                    rows.append(records.whole(row["feature"]) | row | ratio)
        if not rows:
            raise UserError(_NONE_FOUND[route])
        if route in _RANKED_BY:
            rows.sort(key=lambda row: -row[_RANKED_BY[route]])
        return rows

    about = f"features are screened for producing {lab.target.name}"
    lab.plan.stage("screen", shortlist, tables=["candidates"], about=about, models=[lab.model])


def _tried_on_text(
    lab: FeatureLab, bench: "Workbench", scan: "Scan", ratios: dict[int, float]
) -> list[Row]:
    """The shortlist, each with what it does when it is added to the model's replies."""
    from sotlab.features import search

    if not (features := search.shortlist(lab.config.search, scan, ratios)):
        return []
    replies = lab.plan.table(BASELINE).read()
    # The questions fill up the screen where the replies are short.
    texts = [*replies["text"], *replies["question"]]
    return list(map(asdict, search.screen(bench, lab.config.search, features, texts)))


def _aligned(lab: FeatureLab, bench: "Workbench", scan: "Scan", gradient: list[float]) -> list[Row]:
    """The shortlist, each with the cosine between its decoder row and the gradient."""
    from torch import cosine_similarity

    from sotlab.features import search

    decoder = bench.sae.W_dec.detach().float().cpu()  # [features, width]
    alignment = cosine_similarity(decoder, decoder.new_tensor([gradient]))
    features = search.shortlist(lab.config.search, scan, {}, alignment)
    return [{"feature": index, "alignment": float(alignment[index])} for index in features]


def _gradients(lab: FeatureLab) -> dict[str, list[float]]:
    """The gradient toward the target at each SAE's layer. One backward pass serves them all."""
    lab.openings.check_gates()
    layers = {name: steered_layer(lab.bench(name).hook) for name in lab.saes}
    inputs = {"layers": layers, "text": lab.openings.identity, "target": lab.target_tokens}

    def take() -> dict[str, list[float]]:
        by_layer = lab.openings.gradient(lab.target_tokens, sorted(set(layers.values())))
        return {name: by_layer[layer].tolist() for name, layer in layers.items()}

    return lab.bench(next(iter(layers))).stored("gradient", inputs, dict[str, list[float]], take)
