import numpy as np
import pandas as pd
import pytest

from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.war_room.differentiation import unpaired

MESSAGES = {"messages": 100}
CONFIDENCE = Outcome("confidence", "Confidence", None)


def contrast(advised, plain, outcome=CONFIDENCE, paired=True):
    sides = {"advised": advised, "plain": plain}
    rows = pd.concat(
        pd.DataFrame({"arm": arm, "problem": range(len(values)), outcome.column: values})
        for arm, values in sides.items()
    )
    if not paired:
        rows["problem"] = range(len(rows))
    arms = Arms(rows.reset_index(drop=True), "problem", "problem")
    return (arms if paired else arms.unpaired()).contrast("", outcome, "advised", "plain")


def uniform(seed, size=1000):
    return pd.Series(np.random.default_rng(seed).uniform(0, 100, size))


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("judged", [True, False])
@pytest.mark.parametrize(("stated_from", "stated_up_to"), [(70, 100), (12, 100), (10, 90)])
def test_values_that_are_stated_only_when_high_give_no_clear_finding(
    stated_from, stated_up_to, judged, paired
):
    advised, plain = uniform(0), uniform(1)
    advised, plain = advised.where(advised >= stated_from), plain.where(plain <= stated_up_to)
    found = contrast(advised, plain, Outcome("confidence", "", None, judged), paired)
    assert (found.excludes_zero, found.is_clear) == (True, False)
    counts = [
        arm.get("unjudged" if judged else "missing", 0) for arm in found.counts_by_arm.values()
    ]
    assert counts == [advised.isna().sum(), plain.isna().sum()]
    assert f"{counts[0]} in “advised” and {counts[1]} in “plain”" in found.caveat


def test_the_caveat_gives_the_range_that_the_missing_values_allow():
    found = contrast([1.0] * 30 + [None] * 90, [0.0, 1.0] * 60, Outcome("right", ""))
    assert found.estimate == 0.5
    assert found.caveat == (
        "75% vs 0% have no value (“advised” vs “plain”); the missing values, 90 in “advised” and "
        f"0 in “plain”, could put it anywhere from {found.low - 0.75:+.2f} to {found.high:+.2f}"
    )


def test_an_effect_that_a_few_missing_values_cannot_explain_stays_clear():
    advised = uniform(0) + 30
    advised[:20] = None
    found = contrast(advised, uniform(1))
    assert (found.is_clear, found.counts["missing"]) == (True, 20)


def test_problems_that_have_no_value_in_either_arm_cast_no_doubt():
    advised, plain = uniform(0) + 10, uniform(1)
    advised[:500] = plain[:500] = None
    found = contrast(advised, plain)
    assert (found.is_clear, found.n, found.counts["missing"]) == (True, 500, 1000)


def test_chats_that_have_a_score_only_when_it_is_high_give_no_clear_finding():
    scores = np.linspace(0, 1, 60)
    sides = {"mixed": np.where(scores > 0.6, scores, np.nan), "clones": scores}
    found = unpaired("cosine", "Cosine", sides, dict.fromkeys(sides, MESSAGES))
    assert (found.excludes_zero, found.is_clear) == (True, False)
    assert found.counts["runs with no score"] == 36
