"""Which problems train a probe, and which test it."""

import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from sotlab.errors import UserError
from sotlab.vectors.examples import Passage

TEST = -1
_DEAL = (TEST, 0, 1, TEST, 2, 3)  # A third is held out, and the rest falls into four folds.
_FEWEST = 3  # Problems with each side: one to test on, and one in each of two folds.


def problems_of(passages: Sequence[Passage]) -> NDArray[np.int64]:
    """The number of each passage's problem.

    Passages are of one problem if they have the same id or group, or the same text and no prompt.
    Case, spacing and punctuation are ignored.
    """
    joined = DisjointSet()
    for passage in passages:
        names = [("contrast", passage.contrast), ("text", _plain(passage.group))]
        if passage.problem is not None:
            names.append(("id", passage.problem))
        if not passage.prompt:
            names.append(("text", _plain(passage.text)))
        for name in names:
            joined.add(name)
            joined.merge(names[0], name)
    numbers: dict[object, int] = {}
    roots = (joined["contrast", passage.contrast] for passage in passages)
    return np.array([numbers.setdefault(root, len(numbers)) for root in roots], np.int64)


def parts_of(
    problems: NDArray[np.int64], is_positive: NDArray[np.bool_], name: str
) -> NDArray[np.int64]:
    """Each example's fold, or `TEST`. A problem stays whole, and each side is shared out evenly."""
    positive, negative = (len(set(problems[side])) for side in (is_positive, ~is_positive))
    if min(positive, negative) < _FEWEST:
        raise UserError(
            f"{name}: {positive} different problems have a positive example, and {negative} a "
            f"negative one. A probe is tested on problems that it has not seen, so it needs at "
            f"least {_FEWEST} of each, and dozens to say much."
        )
    sides = defaultdict(set)
    for problem, side in zip(problems.tolist(), is_positive.tolist(), strict=True):
        sides[problem].add(side)
    order = sorted(sides)
    random.Random(0).shuffle(order)
    # Negative alone, then both, then positive alone: so each side is dealt in one unbroken run.
    order.sort(key=lambda problem: sum(sides[problem]) / len(sides[problem]))
    parts = {problem: _DEAL[place % len(_DEAL)] for place, problem in enumerate(order)}
    return np.array([parts[problem] for problem in problems.tolist()])


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text
