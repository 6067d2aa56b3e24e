"""The study's own comparisons, on traces whose events are simulated."""

import numpy as np
import pandas as pd
import pytest

from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.plan.labels import with_measures
from sotlab.studies.traces import analysis, associations
from sotlab.studies.traces.config import PairConfig
from sotlab.studies.traces.estimates import Comparison
from sotlab.studies.traces.judged import Judged

GROUPS = {"doubt": "conversational", "asks": "ask", "gives": "give"}
CODEBOOK = Codebook(labels={n: {"group": g, "definition": "."} for n, g in GROUPS.items()})
PAIR = PairConfig(arm="long", control="short")


def simulated(
    seed, problems, rate=lambda model, hard: 2.0, correct=lambda own, rate: 0.5, others=()
):
    """Events fall at random at `rate` per 1,000 words, and one model writes four times as much."""
    random, rows = np.random.default_rng(seed), []
    for problem in range(problems):
        hard = random.integers(1, 8)
        for model, typical in (("long", 1200), ("short", 300), *others):
            words = int(typical * random.lognormal(0, 0.5))
            counts = {label: random.poisson(rate(model, hard) * words / 1000) for label in GROUPS}
            rows.append(
                {"problem": problem, "arm": model, "sample": 0, "words": words}
                | {"failed": False, "truncated": False, "complexity": hard}
                | {
                    "correct": float(
                        random.random() < correct(model, 1000 * counts["doubt"] / words)
                    )
                }
                | {f"count_{label}": count for label, count in counts.items()}
                | {"span_label": [label for label, n in counts.items() for _ in range(n)]}
                | {"span_word": random.integers(words, size=sum(counts.values()))}
            )
    return judged_from(pd.DataFrame(rows))


def judged_from(traces):
    groups = list(dict.fromkeys(label.group for label in CODEBOOK.labels.values()))
    return Judged("j", JudgeConfig(), CODEBOOK, with_measures(traces, CODEBOOK), groups, None)


def test_length_alone_gives_nothing_at_equal_length_or_per_word():
    runs = [Comparison(simulated(seed, 60), "p", PAIR).behaviour("doubt") for seed in range(60)]
    prevalence, equal_length, rate = zip(*runs, strict=True)
    assert np.mean([own.level - own.control_level for own in prevalence]) > 0.35
    for findings in (prevalence, equal_length, rate):
        assert np.mean([own.is_clear for own in findings]) <= 0.12
    assert np.mean([own.estimate for own in equal_length]) == pytest.approx(0, abs=0.025)
    assert np.mean([own.estimate for own in prevalence]) == pytest.approx(0, abs=0.06)


def test_where_length_fools_the_paper_s_regression_the_finding_says_so():
    judged = simulated(0, 1500, others=[("terse", 20), ("wordy", 20_000)])
    prevalence, equal_length, _ = Comparison(judged, "p", PAIR).behaviour("doubt")
    assert prevalence.low > 0.1
    assert not equal_length.excludes_zero
    assert not prevalence.is_clear
    assert "does not hold at equal length" in prevalence.counts_text


def test_a_planted_rate_is_recovered_by_every_measure():
    judged = simulated(0, 600, lambda model, hard: 5.0 if model == "long" else 2.0)
    prevalence, equal_length, rate = Comparison(judged, "p", PAIR).behaviour("doubt")
    assert rate.low < 3 < rate.high
    assert prevalence.low > 0 and equal_length.low > 0.2


def test_a_missing_verdict_is_counted_and_is_not_a_zero():
    judged = simulated(0, 50, lambda model, hard: 100.0)
    raw = judged.traces[[c for c in judged.traces if not c.startswith(("has_", "rate_", "log_"))]]
    raw = raw.assign(count_doubt=raw["count_doubt"].mask(raw.index.isin([0, 2, 4])))
    judged = judged_from(raw)
    for finding in Comparison(judged, "p", PAIR).behaviour("doubt")[:2]:
        assert (finding.n, finding.counts["unjudged"]) == (47, 3)
        assert finding.level == pytest.approx(1)


def test_jaccard_balance_is_both_over_either_and_undefined_without_any():
    judged = simulated(0, 200)
    (found,) = Comparison(judged, "p", PAIR).balances()
    short = judged.of("short")
    asks, gives = short["count_asks"] > 0, short["count_gives"] > 0
    assert found.control_level == pytest.approx((asks & gives).sum() / (asks | gives).sum())
    assert found.low < found.level - found.control_level < found.high
    silent = simulated(0, 20, lambda model, hard: 2.0 * (model == "long"))
    assert next(Comparison(silent, "p", PAIR).balances()).estimate is None


def test_planted_slopes_on_difficulty_and_on_correctness_are_recovered():
    judged = simulated(
        0, 800, lambda model, hard: 0.5 * hard, lambda model, rate: 0.1 + 0.05 * rate
    )
    complexity, _ = associations.difficulty_findings(judged, {"p": PAIR})
    (correctness,) = associations.correctness_findings(judged)
    assert 0.4 < complexity.low < 0.5 < complexity.high < 0.6
    assert 0 < correctness.low < 0.05 < correctness.high


def test_hard_problems_that_draw_more_doubt_are_no_association_with_correctness():
    judged = simulated(0, 800, lambda model, hard: 2.0 * hard)
    traces = judged.traces
    traces["correct"] = 1.0 * (
        np.random.default_rng(1).random(len(traces)) * 8 > traces["complexity"]
    )
    assert traces["correct"].corr(traces["rate_doubt"]) < -0.2
    assert not next(associations.correctness_findings(judged)).excludes_zero


def test_a_difference_of_shares_that_passes_one_is_explained():
    def warnings(judged):
        comparisons = [Comparison(judged, "p", PAIR)]
        return analysis._behaviours(judged, comparisons, ["doubt"], "").warnings

    def only_the_long(model, _):
        return 2.0 * (model == "long")

    few = simulated(0, 8, only_the_long)
    assert Comparison(few, "p", PAIR).behaviour("doubt")[0].high > 1
    assert "Read such an end as 1." in warnings(few)[0]
    assert warnings(simulated(0, 200)) == []
