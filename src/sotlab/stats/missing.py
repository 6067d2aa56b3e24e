"""What the replies that have no value could do to a difference.

They are seldom like the rest: a model that states its confidence only when it is high looks more
confident than it is. Nothing can recover such values, but they can be bounded (Horowitz and
Manski, JASA 95, 2000).
"""

from collections.abc import Mapping

import pandas as pd

from sotlab.stats.bootstrap import Bounds
from sotlab.stats.finding import Finding


def doubted_for_missing(
    finding: Finding,
    arms: Mapping[str, pd.Series],
    bounds: Bounds | None = None,
    paired: bool = True,
) -> Finding:
    """The finding, with a caveat if its missing values could bring zero into its interval.

    `arms` has the values of the arm and then of its control, indexed by cluster, with NaN for a
    reply that has none. Such a reply may lie anywhere within `bounds`, which are by default the
    extremes seen in either arm. A reply is ignored if its counterpart has no value either.
    """
    if len(arms) != 2 or not any(values.isna().any() for values in arms.values()):
        return finding
    of_arm, of_control = map(_numbered, arms.values())
    unknown = of_arm.index[of_arm.isna()].intersection(of_control.index[of_control.isna()])
    of_arm, of_control = of_arm.drop(unknown), of_control.drop(unknown)
    seen = pd.concat([of_arm, of_control])
    lowest, highest = bounds or (seen.min(), seen.max())

    def difference(values: pd.Series, control_values: pd.Series) -> float:
        means, control_means = (side.groupby(level=0).mean() for side in (values, control_values))
        return (means - control_means).mean() if paired else means.mean() - control_means.mean()

    observed = difference(of_arm, of_control)
    # The furthest that the missing values could move the difference, each way.
    down = difference(of_arm.fillna(lowest), of_control.fillna(highest)) - observed
    up = difference(of_arm.fillna(highest), of_control.fillna(lowest)) - observed
    counted = " and ".join(f"{values.isna().sum():,} in “{arm}”" for arm, values in arms.items())
    return _doubted_if_moved(finding, down, up, counted)


def _numbered(values: pd.Series) -> pd.Series:
    """The values indexed by cluster and by place within it, so that each has one counterpart."""
    places = values.groupby(level=0, dropna=False).cumcount()
    return values.astype(float).set_axis(pd.MultiIndex.from_arrays([values.index, places]))


def _doubted_if_moved(finding: Finding, down: float, up: float, counted: str) -> Finding:
    if finding.audited:
        twin = _doubted_if_moved(finding.audited, down, up, counted)
        finding = finding.model_copy(update={"audited": twin})
    estimate, low, high = finding.estimate, finding.low, finding.high
    if estimate is None or low is None or high is None or not finding.excludes_zero:
        return finding
    if not (low + down <= 0 if estimate > 0 else high + up >= 0):
        return finding
    return finding.judge_doubted(
        f"the missing values, {counted}, could put it anywhere from {low + down:+z.2f} to "
        f"{high + up:+z.2f}"
    )
