"""A test against the best of several controls, when that is picked by its own noisy mean.

Luck in that pick pulls the estimate down. The estimate stays as the paper defines it, and the upper
end of its interval comes from picking on half of the instances and comparing on the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sotlab.stats.bootstrap import Interval, bootstrap_by_group

_FEWEST_TO_SPLIT = 4


def against_best(groups: Sequence[NDArray[np.float64]], arms: int, plain: Interval) -> Interval:
    """`plain`, with an upper end that the winner's luck cannot pull down.

    Each group is [clusters, columns]: `arms` columns to average, then the controls. The highest
    mean overstates the best control, so `plain` can show a gain, and never a loss. For that, the
    control is picked on half of the clusters and compared on the rest, which understates it.
    """
    if plain.estimate is None or plain.low is None:
        return plain
    held_out = [_held_out(group, arms) for group in groups]
    loss = bootstrap_by_group(held_out, lambda means: means.mean((-1, -2)))
    if loss.estimate is None or loss.high is None:
        return replace(plain, low=None, high=None, p=None)
    if plain.estimate > 0:
        p = plain.p
    else:
        p = loss.p if loss.estimate < 0 else 1.0
        if p and plain.p:  # A loss must show in both.
            p = max(p, plain.p)
    return replace(plain, high=max(loss.high, plain.high or plain.estimate), p=p)


def _held_out(group: NDArray[np.float64], arms: int) -> NDArray[np.float64]:
    """The arm less the control that is best on the other half of the clusters: [clusters, 1].

    Too few clusters to split are held against the mean control, which is no better.
    """
    arm, controls = group[:, :arms].mean(1, keepdims=True), group[:, arms:]
    if len(group) < _FEWEST_TO_SPLIT:
        return arm - controls.mean(1, keepdims=True)
    return (arm - controls[:, [controls[::2].mean(0).argmax()]])[1::2]
