"""What a long trace would show if it were as short as another."""

import numpy as np
from numpy.typing import ArrayLike


def prevalence_in_excerpt(positions: ArrayLike, words: int, excerpt: int) -> float:
    """The share of a trace's stretches of `excerpt` words that hold an event.

    `positions` are the events' words, from 0. Stretches wrap round the end, so that the opening
    and the close weigh as much as the middle.
    """
    places = np.unique(positions)
    if not len(places):
        return 0.0
    gaps = np.diff(places, append=places[0] + words)
    return float(np.minimum(gaps, excerpt).sum() / words)
