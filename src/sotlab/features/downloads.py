"""What SAEs and corpora take from the hub."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sotlab.features import corpus
from sotlab.features.config import SaeConfig
from sotlab.runs.stages import Download

# Held-out text adds a quarter, and a token is about 4 characters. A run that reads on past what
# is stored stops, and never makes do with less.
_CHARACTERS_PER_TOKEN = 12


def sae_downloads(config: SaeConfig) -> list[Download]:
    """The SAE, if it is a pretrained release."""

    def fetch() -> None:
        from sotlab.features.loading import load_sae

        load_sae(config, None)

    return [Download("SAE", f"{config.release}/{config.id}", fetch)] if config.release else []


def corpus_downloads(sources: Sequence[Any], tokens: int) -> list[Download]:
    """The opening of each source that is on the hub, enough for its share of the tokens."""
    size = max(tokens, 50_000) * _CHARACTERS_PER_TOKEN // len(sources)
    return [
        Download(
            "corpus",
            source.name,
            partial(corpus.store_opening, source, size),
            f"{source.model_dump_json()} {size}",
        )
        for source in sources
        if corpus.on_hub(source)
    ]
