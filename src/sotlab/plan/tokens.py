"""Where a reply's tokens lie in its text, so that a report can colour them."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sotlab.engines import hub
from sotlab.engines.calls import Reply
from sotlab.engines.files import ModelFiles
from sotlab.engines.model import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.text.reasoning import OPEN

_UNFINISHED = "\ufffd"
_TOKENIZERS: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()


def token_columns(model: Model, reply: Reply) -> dict[str, Any]:
    """The columns by which a steered or probed reply's tokens are coloured. Others get none."""
    columns: dict[str, Any] = {}
    if reply.steered_spans is not None:
        everywhere = sum(last - first for first, last in reply.steered_spans)
        columns["token_steered"] = np.array(reply.steered, bool)
        columns["prompt_tokens_steered"] = everywhere - sum(reply.steered)
    if (columns or reply.readings) and reply.token_ids:
        if model not in _TOKENIZERS:
            _TOKENIZERS[model] = _tokenizer_at_hand(model)
        if edges := token_edges(_TOKENIZERS[model], reply.token_ids, reply.text):
            columns["token_edges"] = np.array(edges, np.int32) + len(OPEN) * reply.opened_think
    return columns


def token_edges(tokenizer: Any, ids: Sequence[int], text: str) -> list[int] | None:
    """Token t is `text[edges[t] : edges[t + 1]]`. None unless the tokens spell the text.

    The text may start with a prefill, or stop short of the last tokens, which are then empty.
    """
    if not ids or (pieces := _pieces(tokenizer, ids)) is None:
        return None
    spelt, whole = "".join(pieces), text.rstrip(_UNFINISHED)
    # The text ends on all the tokens, or on all but an end token. What comes before is a prefill.
    endings = (ending.rstrip(_UNFINISHED) for ending in (spelt, "".join(pieces[:-1])))
    starts = (len(whole) - len(ending) for ending in endings if ending and whole.endswith(ending))
    if (start := 0 if spelt.startswith(whole) else next(starts, None)) is None:
        return None
    edges = [min(edge, len(text)) for edge in accumulate(map(len, pieces), initial=start)]
    return [*edges[:-1], len(text)]


def _pieces(tokenizer: Any, ids: Sequence[int]) -> list[str] | None:
    """What each token adds to the text. One that ends inside a character adds nothing."""
    from tokenizers.decoders import DecodeStream

    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        return None
    # Without a token before it, SentencePiece would drop the first one's leading space.
    lead, stream = tokenizer.encode("a", add_special_tokens=False), DecodeStream()
    try:
        return [stream.step(backend, token) or "" for token in [*lead, *ids]][len(lead) :]
    except Exception:  # The library raises no narrower class when a token rewrites earlier text.
        return None


def _tokenizer_at_hand(model: Model) -> Any:
    """The model's tokenizer, or None if its files are not on this machine. Nothing is fetched."""
    config = model.config
    if not (config.url or config.script):
        return load_tokenizer(model.files)
    local = Path(config.name)
    folder = local if local.is_dir() else hub.cached_folder(config.name, config.revision)
    try:
        return load_tokenizer(ModelFiles(config, folder, "")) if folder else None
    except UserError:  # The viewer says of each such reply that its tokens are not coloured.
        return None
