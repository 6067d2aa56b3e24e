"""Servers that do not declare their weights, and may use one name for different models."""

import json
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import digest
from sotlab.runs.journal import Journal

BY_NAME = "served:"
"""The prefix of what stands for the weights of such a server."""


def refuse_namesakes(config: ModelConfig, namesakes: Iterable[ModelConfig]) -> None:
    """Refuse two URLs in one run that serve one name, unless they are declared replicas.

    A run's config names all its servers, so a new URL in a later one is a move.
    """
    for other in namesakes:
        is_alike = model_options(other) == model_options(config)
        is_declared = config.engine.replica or other.engine.replica
        if is_alike and _address(other) != _address(config) and not is_declared:
            raise UserError(
                f"{config.url} and {other.url} serve one name, so they would share their replies. "
                "If they are different models, give each its own `label`. If they are the same, "
                "set engine.replica."
            )


class FirstUrls:
    """The first URL that used each name in a journal outside a run. It keeps that name's key."""

    def __init__(self, journal: Journal) -> None:
        self._path = journal.folder / "servers.json"
        self._saved = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._first = dict(self._saved)

    def told_apart(self, identity: dict[str, Any], config: ModelConfig) -> dict[str, Any]:
        """The identity, with the address as a label if another URL had the name first."""
        if config.engine.replica or config.label:
            return identity
        first = self._first.setdefault(digest(identity), address := _address(config))
        return identity if first == address else identity | {"label": address}

    def save(self) -> None:
        if self._first != self._saved:
            write_text(self._path, json.dumps(self._first))
            self._saved = dict(self._first)


_FIRST_URLS: WeakKeyDictionary[Journal, FirstUrls] = WeakKeyDictionary()


def first_urls(journal: Journal) -> FirstUrls:
    """The journal's one record of them."""
    return _FIRST_URLS.get(journal) or _FIRST_URLS.setdefault(journal, FirstUrls(journal))


def _address(config: ModelConfig) -> str:
    return (config.url or "").rstrip("/").removesuffix("/v1")
