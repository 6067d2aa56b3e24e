"""Where a feature fired, as text."""

from dataclasses import dataclass
from typing import Any

from sotlab.features.scan import BEFORE, BINS_PER_OCTAVE, LOWEST_OCTAVE, Scan


@dataclass(frozen=True)
class Context:
    """A short passage, with a feature's activation at each token and the index of the largest."""

    tokens: list[str]
    values: list[float]
    peak: int

    @property
    def text(self) -> str:
        return "".join(self.tokens)

    @property
    def marked(self) -> str:
        """The text on one line, with the strongest token in «marks»."""
        tokens = [
            *self.tokens[: self.peak],
            f"«{self.tokens[self.peak]}»",
            *self.tokens[self.peak + 1 :],
        ]
        return " ".join("".join(tokens).split())


def top_contexts(scan: Scan, feature: int, tokenizer: Any) -> list[Context]:
    """The passages in which the feature fired most, the strongest first."""
    contexts = []
    for slot in (scan.keys[:, feature] > 0).nonzero()[:, 0].tolist():
        ids, values = scan.context_ids[slot, feature], scan.context_values[slot, feature]
        shown = ids >= 0
        tokens = token_texts(ids[shown].tolist(), tokenizer)
        contexts.append(Context(tokens, values[shown].tolist(), int(shown[:BEFORE].sum())))
    return contexts


def histogram(scan: Scan, feature: int) -> tuple[list[float], list[int]]:
    """The edges and counts of a feature's activations, from the first bin in use to the last."""
    used = scan.histogram[feature].nonzero()[:, 0].tolist()
    bins = range(used[0], used[-1] + 2) if used else range(0)
    edges = [2 ** (LOWEST_OCTAVE + index / BINS_PER_OCTAVE) for index in bins]
    return edges, scan.histogram[feature, list(bins[:-1])].tolist()


def token_texts(ids: list[int], tokenizer: Any) -> list[str]:
    """The text of each token."""
    # Each is decoded after a fixed token, since alone SentencePiece would drop its leading space.
    decode = tokenizer.backend_tokenizer.decode_batch
    anchor = tokenizer.encode("a", add_special_tokens=False)
    start, *texts = decode([anchor, *([*anchor, token] for token in ids)], False)
    return [text[len(start) :] for text in texts]
