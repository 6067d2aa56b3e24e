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
"""Starts what stands for the weights of such a server."""


def refuse_namesakes(own: ModelConfig, namesakes: Iterable[ModelConfig]) -> None:
    """In a run. Its config names all its servers, so a new URL in a later one is a move."""
    for other in namesakes:
        is_alike = model_options(other) == model_options(own)
        is_declared = own.engine.replica or other.engine.replica
        if is_alike and _address(other) != _address(own) and not is_declared:
            raise UserError(
                f"{own.url} and {other.url} serve one name, so they would share their replies. If "
                "they are different models, give each its own `label`. If they are the same, set "
                "engine.replica."
            )


class FirstUrls:
    """Outside a run, the first URL to use a name in a journal keeps it. Others add their own."""

    def __init__(self, journal: Journal) -> None:
        self._path = journal.folder / "servers.json"
        self._saved = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._first = dict(self._saved)

    def told_apart(self, identity: dict[str, Any], config: ModelConfig) -> dict[str, Any]:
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
    return _FIRST_URLS.get(journal) or _FIRST_URLS.setdefault(journal, FirstUrls(journal))


def _address(config: ModelConfig) -> str:
    return (config.url or "").rstrip("/").removesuffix("/v1")
