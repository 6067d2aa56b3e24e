"""The control for more tokens: a vote of unsteered samples that cost as much as a steered reply."""

from collections import defaultdict
from functools import cache
from itertools import accumulate
from typing import Any

import pandas as pd

from sotlab import CallFailed, Items, Problem, Table, together
from sotlab.stats.votes import majority_score
from sotlab.studies.steering.arms import Design

Row = dict[str, Any]
VOTE = "unsteered vote at equal tokens"
_FAILED = {"tokens": None, "correct": None, "answer": None, "failed": True, "unparseable": False}


def add_samples(design: Design, problems: Items, traces: Table) -> Table:
    """Add the stage that samples each problem until that costs as much as its longest reply."""
    settings, choice = design.config.steering, design.choice
    # The test has made these calls already, so they come from the journal.
    in_the_test = 2 if settings.reseeded else 1

    @cache
    def budgets() -> pd.Series:
        steered = [name for name, arm in design.arms.items() if arm.kind == choice.kind]
        replies = traces.read()
        replies = replies[replies["arm"].isin(steered)]
        return replies["tokens"].astype(float).fillna(0).groupby(replies["problem"]).max()

    async def sample(problem: Problem, draw: int) -> Row:
        try:
            row = await design.search.answer(choice.plain, problem, draw=draw)
        except CallFailed:
            row = _FAILED
        return {"problem": problem.id, "sample": draw} | {key: row[key] for key in _FAILED}

    async def samples(problem: Problem) -> list[Row]:
        """the plain model is sampled for a vote at equal tokens"""
        drawn: list[Row] = []
        wanted = in_the_test if problem.grader else 0
        while len(drawn) < wanted:
            drawn += await together(sample(problem, draw) for draw in range(len(drawn), wanted))
            if sum(row["tokens"] or 0 for row in drawn) < budgets()[problem.id]:
                wanted = min(2 * len(drawn), settings.most_votes)
        return drawn

    return choice.plan.stage(
        "vote",
        samples,
        problems,
        speakers=[choice.plain],
        calls=max(1, settings.most_votes - in_the_test),
        after=[traces],
        tables=["votes"],
        keys=("problem", "sample"),
    )


def equal_token_votes(steered: pd.DataFrame, samples: pd.DataFrame, limit: int) -> pd.DataFrame:
    """For each steered reply, a vote of as many samples as come nearest to its tokens.

    A sample of `limit` tokens was cut off.
    """
    pools: dict[str, list[Row]] = defaultdict(list)
    for sample in samples[~samples["failed"]].to_dict("records"):
        pools[sample["problem"]].append(sample)
    rows = []
    for reply in steered.to_dict("records"):
        row = {"problem": reply["problem"], "arm": VOTE}
        pool = pools[reply["problem"]]
        if reply["failed"] or not pool:
            rows.append(row | _FAILED | {"truncated": False})
            continue
        spent = list(accumulate(sample["tokens"] for sample in pool))
        gaps = [abs(tokens - reply["tokens"]) for tokens in spent]
        voters = pool[: gaps.index(min(gaps)) + 1]
        row |= {
            "failed": False,
            "truncated": all(sample["tokens"] >= limit for sample in voters),
            "unparseable": all(sample["unparseable"] for sample in voters),
            "correct": majority_score(voters),
            "tokens": spent[len(voters) - 1],
        }
        rows.append(row)
    return pd.DataFrame(rows)
