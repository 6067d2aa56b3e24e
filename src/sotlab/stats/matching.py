"""A difference between two players, at the level of skill that they have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sotlab.stats.bootstrap import Interval, bootstrap_by_group

Ladder = Sequence[NDArray[np.float64]]
"""For each difficulty, [items, 4]: a player's skill and outcome, then the control's."""
_NOTHING = 1e-12
_MOST_NOISE = 0.1


def at_matched_skill(ladder: Ladder) -> Interval:
    """The difference in outcome, less what the difference in skill would predict.

    Difficulty moves each player's skill, which gives the slope of outcome on skill. Matching single
    items on their scores would not do: the better player's failures are more often bad luck.
    """
    if not all(map(len, ladder)):
        return Interval(None, None, None, 0)
    interval = bootstrap_by_group(ladder, _adjusted)
    return Interval(None, None, None, interval.n) if np.isnan(interval.estimate or 0) else interval


def doubt_about_match(ladder: Ladder) -> str:
    """Why the match cannot be trusted. Empty if it can."""
    if min(map(len, ladder)) < 2:
        return "too few problems to match on"
    skill = np.array([rung.mean(0)[::2] for rung in ladder])  # [difficulties, 2]
    # The two players' ranges of skill must overlap.
    if skill.min(0).max() > skill.max(0).min() + _NOTHING:
        return "their solo skills meet at no difficulty"
    noise = np.mean([rung[:, ::2].var(0, ddof=1) / len(rung) for rung in ladder])
    # Noise in the skills flattens the slope by its share of their spread.
    if noise >= _MOST_NOISE * skill.var(0, ddof=1).mean():
        return "difficulty moves solo skill too little to match on"
    return ""


def _adjusted(means: Any) -> Any:
    """For each draw, the gain in outcome less the slope times the lead in skill."""
    skill, outcome = means[..., ::2], means[..., 1::2]  # [draws, difficulties, 2]
    # One slope serves both players, fitted to how each moves with the difficulty.
    moved = skill - skill.mean(1, keepdims=True)
    spread = np.square(moved).sum((1, 2))
    slope = (moved * outcome).sum((1, 2)) / np.where(spread > _NOTHING, spread, np.nan)
    lead, gain = (np.subtract(*measure.mean(1).T) for measure in (skill, outcome))
    return gain - np.where(np.abs(lead) > _NOTHING, slope * lead, 0)
