"""From a scan to a shortlist of features, by any route, and their causal screen.

The route `gradient` takes turns between the decoder rows nearest to the gradient toward the target,
and the features that fire just before or on it. `contrast` takes those that fire most on the
target, in standard deviations. `paper` takes those whose conversation ratio and onset share are
both over 50%. The ratio says how conversational a judge finds a feature's top contexts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import torch
from torch import Tensor

from sotlab.errors import UserError
from sotlab.features import hooks
from sotlab.features.config import SearchConfig
from sotlab.features.scan import Scan
from sotlab.features.screen import Screen, label_openers, next_opens, word_openers
from sotlab.features.workbench import Workbench
from sotlab.runs.hashing import digest
from sotlab.runs.progress import track

_MIN_TARGETS = 10
_SCREEN_CHARS = 400  # Of each text, so that one long reply does not fill the screen.
_OPENER_TOKENS = 50_000
_PROMOTED = 10


@dataclass(frozen=True)
class Screened:
    """What adding one feature to fixed text does to the way that sentences open."""

    feature: int
    chance: float
    """The chance that a sentence of the fixed text opens with the target, under steering."""
    plain_chance: float
    raised: list[str]
    """The tokens that gain most as a sentence's first."""
    promoted: list[str]
    """The tokens that it favours by the logit lens, which for an early layer may say little."""


def shortlist(
    config: SearchConfig, scan: Scan, ratios: Mapping[int, float], alignment: Tensor | None = None
) -> list[int]:
    """The features that are worth screening, the best first.

    The paper's route reads the conversation `ratios`. The gradient's reads `alignment`, the cosine
    of each decoder row with the gradient toward the target.
    """
    if config.feature is not None:
        if config.feature >= len(scan.density):
            raise UserError(f"search.feature: the SAE has features 0 to {len(scan.density) - 1}.")
        return [config.feature]
    if config.route == "paper":
        onset = scan.onset_share.tolist()
        passing = [index for index, ratio in ratios.items() if ratio > 0.5 and onset[index] > 0.5]
        return sorted(passing, key=lambda index: (-ratios[index], index))[: config.candidates]
    if alignment is not None:
        aligned, *firing = (
            _best(figure, config.candidates) for figure in (alignment, scan.lead, scan.contrast)
        )
        before, on = firing if scan.tokens[1] >= _MIN_TARGETS else ([], [])
        # Half of the places go to the gradient, and the rest to features that fire near a target.
        turns = chain.from_iterable(zip_longest(aligned[::2], before, aligned[1::2], on))
        return [index for index in dict.fromkeys(turns) if index is not None][: config.candidates]
    if (on_target := int(scan.tokens[1])) < _MIN_TARGETS:
        raise UserError(
            f"The target is on {on_target} of {int(scan.tokens.sum())} scanned tokens, and "
            f"{_MIN_TARGETS} are needed. Give a corpus with more, or raise scan.tokens."
        )
    return _best(scan.contrast, config.candidates)


def _best(figure: Tensor, count: int) -> list[int]:
    return figure.nan_to_num().topk(min(count, int((figure > 0).sum()))).indices.tolist()


def screen(
    bench: Workbench, config: SearchConfig, features: Sequence[int], texts: Sequence[str]
) -> list[Screened]:
    """Add each feature to the stream of `texts`, and see how their sentences would open.

    `texts` should be like the text to be steered, and not that text itself.
    """
    openings, tokens, openers = [], 0, target_tokens(bench)
    for text in (text[:_SCREEN_CHARS] for text in texts if text.strip()):
        if tokens < config.screen_tokens:
            openings.append(text)
            tokens += bench.batcher.count_tokens([text])

    def run() -> list[Screened]:
        batches, norm = bench.batches(openings), bench.quality.median_norm
        if not any(next_opens(batch).any() for batch in batches):
            raise UserError("Too little text to screen features on. Give more problems.")
        fixed = Screen(bench.bridge(), batches, hooks.sink_norm(norm))
        plain, screened = fixed.openings(0.0), []
        for feature in track(features, "screening features"):
            direction = torch.nn.functional.normalize(bench.sae.W_dec[feature], dim=0)
            steered = fixed.openings(config.screen_dose * norm * direction)
            chance, before = float(steered[openers].sum()), float(plain[openers].sum())
            raised = _decoded(bench, (steered - plain).topk(_PROMOTED).indices.tolist())
            promoted = promoted_tokens(bench, feature)
            screened.append(Screened(feature, chance, before, raised, promoted))
        return screened

    inputs = {"features": list(features), "texts": digest(openings), "dose": config.screen_dose}
    return bench.stored("screen", inputs | {"openers": openers}, list[Screened], run)


def promoted_tokens(bench: Workbench, feature: int) -> list[str]:
    """The tokens that a feature favours by the logit lens. None unless it is of the stream."""
    if hooks.stream_layer(bench.hook) is None:
        return []
    return _decoded(bench, bench.bridge().promoted(bench.sae.W_dec[feature], _PROMOTED))


def _decoded(bench: Workbench, ids: list[int]) -> list[str]:
    return [bench.batcher.tokenizer.decode([token]) for token in ids]


def target_tokens(bench: Workbench) -> list[int]:
    """The tokens with which the target begins."""
    if bench.target.words:
        return word_openers(bench.target.words, bench.batcher.tokenizer)
    tokens = min(_OPENER_TOKENS, bench.scanning.tokens)
    if openers := label_openers(bench.batches(list(bench.passages("selection", tokens)))):
        return openers
    raise UserError(f"No sentence in the sample of {bench.corpus.label} has {bench.target.name}.")
