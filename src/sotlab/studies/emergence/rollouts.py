"""The rollouts of an imported RL run, for reading: each early one beside a late one."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from sotlab import Analysis, Marker, Plan, Table
from sotlab.judging.doubts import DOUBT, DOUBT_MEANS, doubts_in
from sotlab.judging.judgement import judged_parts
from sotlab.text.trials import trial_spans

_FAILED_TRIALS = "failed_trials"
_MARKED = {
    _FAILED_TRIALS: "A line or sentence that works out a sum, and says that it misses.",
    DOUBT: DOUBT_MEANS,
}


def rollouts_section(name: str, traces: pd.DataFrame, plan: Plan, labelled: Table) -> Analysis:
    """A viewer in which an entry is the rollouts of one problem at one step."""
    numbers = traces.groupby(["problem", "step"]).cumcount() + 1
    rewards = traces["reward"].map(lambda value: "" if pd.isna(value) else f", reward {value:.3g}")
    # A label of the same name in the user's codebook stands.
    marked = {label: meaning for label, meaning in _MARKED.items() if label not in labelled.labels}
    viewer = plan.viewer(
        f"{name}: rollouts",
        traces.assign(stretch=traces["arm"], arm="rollout " + numbers.astype(str) + rewards),
        verdicts=labelled.verdicts,
        marker=Marker(marked, lambda row: (span for span in _spans(row) if span[2] in marked)),
        keys=["problem", "step"],
        facets=["stretch"],
    )
    viewer.kept = viewer.cards()[-1].id
    text = "Every trace, in order of step, beside one from the last step."
    return Analysis(viewer.title, text, views=[viewer], folded=True)


def _spans(row: Mapping[str, Any]) -> Iterator[tuple[int, int, str]]:
    text = row["text"]
    for part in judged_parts(text):
        yield from ((*span, _FAILED_TRIALS) for span, missed in trial_spans(text, part) if missed)
    yield from ((*span, DOUBT) for span in doubts_in(text, anywhere=False))
