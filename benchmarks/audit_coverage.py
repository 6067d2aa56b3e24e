"""How often the plain and the audited interval hold the truth, with a judge that favours one arm.

python benchmarks/audit_coverage.py [--worlds N]
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding

OUTCOMES = {
    "has": Outcome("has", "prevalence", judged=True),
    "count": Outcome("count", "count", None, judged=True),
}
MEANS = {"arm": 0.9, "control": 0.7}
FALSE_ALARMS = {"arm": 0.5, "control": 0.05}
_RECALL, _SHAPE = 0.8, 2
TRUTH = {
    "count": MEANS["arm"] - MEANS["control"],
    "has": (1 + MEANS["control"] / _SHAPE) ** -_SHAPE - (1 + MEANS["arm"] / _SHAPE) ** -_SHAPE,
}


def world(seed: int, problems: int, audited_traces: int, samples: int = 2) -> Arms:
    """Counts that vary by problem. The judge misses a fifth, and imagines more in one arm."""
    rng = np.random.default_rng(seed)
    levels = [range(problems), list(MEANS), range(samples)]
    rows = pd.MultiIndex.from_product(levels, names=["problem", "arm", "sample"]).to_frame(False)
    true = rng.poisson(
        rng.gamma(_SHAPE, 1 / _SHAPE, problems)[rows["problem"]] * rows["arm"].map(MEANS)
    )
    rows["count"] = rng.binomial(true, _RECALL) + rng.poisson(rows["arm"].map(FALSE_ALARMS))
    is_audited = (rows["problem"] < audited_traces // 2) & (rows["sample"] == 0)
    rows["audited_count"] = np.where(is_audited, true, np.nan)
    rows = rows.assign(has=np.sign(rows["count"]), audited_has=np.sign(rows["audited_count"]))
    return Arms(rows, "problem", "problem")


def findings(outcome: str, worlds: int, problems: int, audited: int) -> Iterator[list[Finding]]:
    """For each world, the judge's own finding and the corrected one."""
    for seed in range(worlds):
        arms = world(seed, problems, audited)
        yield arms.contrast(outcome, OUTCOMES[outcome], "arm", "control").with_audited()


def covers(finding: Finding, truth: float) -> bool:
    return (
        finding.low is not None
        and finding.high is not None
        and finding.low <= truth <= finding.high
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=400)
    worlds = parser.parse_args().worlds
    print("outcome  audited  plain covers  corrected covers  corrected width")
    for outcome, truth in TRUTH.items():
        for audited in (40, 200):
            plain, corrected = zip(*findings(outcome, worlds, 300, audited), strict=True)
            rates = [
                np.mean([covers(finding, truth) for finding in group])
                for group in (plain, corrected)
            ]
            width = np.mean([(finding.high or 0) - (finding.low or 0) for finding in corrected])
            print(f"{outcome:8} {audited:7} {rates[0]:13.1%} {rates[1]:17.1%} {width:16.2f}")


if __name__ == "__main__":
    main()
