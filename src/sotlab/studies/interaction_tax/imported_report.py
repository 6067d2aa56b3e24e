"""What happens from round to round in debates that were held elsewhere."""

from collections.abc import Iterator, Sequence
from itertools import combinations, starmap
from statistics import fmean
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Entry,
    Finding,
    Grid,
    Message,
    Outcome,
    Plan,
    Series,
    Transcript,
    Viewer,
)
from sotlab.societies.challenges import FreeForm
from sotlab.stats.contrasts import RATE
from sotlab.stats.votes import majority_score
from sotlab.studies.interaction_tax.config import ALL_LOGS
from sotlab.text.reasoning import split_reasoning

_NO_CONTROL = (
    "A log has no arm in which agents revise alone, so more rounds and interaction are not told "
    "apart."
)
FIRST, FINAL = "first", "final"
ACCURACY = Outcome("correct", "Accuracy", name="accuracy")
VOTE = Outcome("vote", "Accuracy of the vote")
AGREEMENT = Outcome("agreement", "Agreement")
DIVERSITY = Outcome("diversity", "Diversity of answers")
WORDING = Outcome("wording", "Diversity of wording")
_DISTINCT = Outcome("distinct", "Distinct answers", None)
_ROUND = "round (0 has the first answers)"
_DEBATE = ["log", "debate"]
_MENDED, _SPOILT = "wrong to right", "right to wrong"
_CHANGES = (
    *(_SPOILT, _MENDED, "right to right", "wrong to wrong"),
    *("right to no answer", "no answer to right"),
)


def sections(plan: Plan) -> Iterator[Analysis]:
    """The report on the table `turns`: each log, and all of them together if there are several."""
    turns = plan.table("turns").read()
    rounds = _rounds(turns)
    logs = list(turns["log"].unique())
    names = [ALL_LOGS, *logs] if len(logs) > 1 else logs
    metrics = [Outcome.of(turns, name) for name in plan.metric_names]

    def first_to_final(*outcomes: Outcome) -> list[Finding]:
        return [
            _first_to_final(name, outcome, _of_log(turns, name), _of_log(rounds, name))
            for outcome in outcomes
            for name in names
        ]

    yield Analysis(
        "The final vote against the first",
        "The first answers had no interaction. The commonest answer wins a vote, and a tie scores "
        "the mean of its sides. A reply with no valid answer is wrong, and has no vote. A turn "
        "that the log lacks is left out, and counted as failed. Questions are resampled.",
        first_to_final(VOTE, ACCURACY, *metrics),
        [
            _by_round(names, turns, rounds),
            _overview(names[0], rounds),
            _curve(ACCURACY, logs, turns),
        ],
        [_NO_CONTROL, *(text for log in logs for text in _warnings(log, _of_log(turns, log)))],
    )
    yield Analysis(
        "The loss of diversity",
        "Agreement is the share of pairs of agents whose valid answers are the same, and diversity "
        "is the rest. In wording, it is the share of two replies' words that only one uses.",
        first_to_final(DIVERSITY, WORDING),
        [_curve(AGREEMENT, logs, rounds)],
    )
    yield _flips(names, turns)
    yield _debates(plan, turns, rounds)


def _of_log(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table if name == ALL_LOGS else table[table["log"] == name]


def _rounds(turns: pd.DataFrame) -> pd.DataFrame:
    """A row for each round of each debate, with its vote and how far its agents agree."""
    keys = [*_DEBATE, "problem", "round", "is_final"]
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for turn in turns.to_dict("records"):
        present = groups.setdefault(tuple(turn[key] for key in keys), [])
        if not turn["failed"]:
            present.append(turn)
    return pd.DataFrame(
        dict(zip(keys, values, strict=True)) | _measures(present)
        for values, present in groups.items()
    )


def _measures(present: Sequence[dict[str, Any]]) -> dict[str, Any]:
    answers = [turn["answer"] for turn in present if not turn["unparseable"]]
    matches = [first == second for first, second in combinations(answers, 2)]
    texts = filter(None, (split_reasoning(turn["text"]).answer for turn in present))
    distances = list(starmap(FreeForm("").distance, combinations(texts, 2)))
    return {
        "failed": not present,
        "vote": majority_score(present) if present else None,
        "agreement": fmean(matches) if matches else None,
        "diversity": 1 - fmean(matches) if matches else None,
        "distinct": len(set(answers)) or None,
        "wording": fmean(distances) if distances else None,
    }


def _ends(table: pd.DataFrame) -> Arms:
    """The first round and each debate's last, as two arms."""
    first, final = table[table["round"] == 0], table[table["is_final"]]
    ends = pd.concat([first.assign(arm=FIRST), final.assign(arm=FINAL)], ignore_index=True)
    return Arms(ends, "problem", "question")


def _in_rounds(table: pd.DataFrame) -> Arms:
    return Arms(table.assign(arm=table["round"].astype(str)), "problem", "question")


def _first_to_final(
    log: str, outcome: Outcome, turns: pd.DataFrame, rounds: pd.DataFrame
) -> Finding:
    """The outcome in the last round less the first, with the counts of the turns behind it."""
    is_of_rounds = outcome in (VOTE, DIVERSITY, WORDING)
    name = f"{outcome.name or outcome.column}: {log}, {FINAL} - {FIRST}"
    finding = _ends(rounds if is_of_rounds else turns).contrast(name, outcome, FINAL, FIRST)
    changes = {"description": f"{outcome.label}: {log}", "control": "the first answers"}
    if not is_of_rounds:
        return finding.model_copy(update=changes)
    of_turns = _ends(turns).contrast(name, ACCURACY, FINAL, FIRST)
    counts = of_turns.model_dump(include={"counts", "counts_by_arm"})
    # Lost turns bear on a vote as they do on accuracy.
    caveat = of_turns.caveat if outcome == VOTE and not finding.caveat else ""
    return finding.model_copy(update=changes | counts).doubted(caveat)


def _by_round(names: Sequence[str], turns: pd.DataFrame, rounds: pd.DataFrame) -> Grid:
    of_rounds, rows = (VOTE, AGREEMENT, _DISTINCT), []
    for name in names:
        agents, teams = _in_rounds(_of_log(turns, name)), _in_rounds(_of_log(rounds, name))
        for number, replies in agents.replies.groupby("round"):
            levels = [agents.level(ACCURACY, str(number))]
            levels += [teams.level(outcome, str(number)) for outcome in of_rounds]
            counts = [replies[flag].sum() for flag in ("failed", "unparseable", "truncated")]
            cells = [name, number, *(level.text for level in levels), len(replies), *counts]
            rows.append(list(map(str, cells)))
    labels = [outcome.label.lower() for outcome in (ACCURACY, *of_rounds)]
    return Grid(
        title="By round, with 95% intervals over questions. Round 0 has the first answers",
        columns=["log", "round", *labels, "turns", "missing", "no valid answer", "cut off"],
        rows=rows,
    )


def _overview(log: str, rounds: pd.DataFrame) -> Curve:
    """The picture of the two planned findings."""
    teams = _in_rounds(_of_log(rounds, log))
    numbers = sorted(teams.replies["round"].unique())
    lines = {"votes that are right": VOTE, "pairs of agents who disagree": DIVERSITY}
    return Curve(
        title=f"The vote and the diversity of answers: {log}",
        x_label=_ROUND,
        y_label="share, with its 95% interval",
        series=[
            Series.of(name, numbers, [teams.level(outcome, str(number)) for number in numbers])
            for name, outcome in lines.items()
        ],
        y_range=RATE,
        lead=True,
    )


def _curve(outcome: Outcome, logs: Sequence[str], table: pd.DataFrame) -> Curve:
    named = table.assign(arm=table["log"] + ", " + table["round"].astype(str))
    lines = {
        log: {float(n): f"{log}, {n}" for n in _of_log(table, log)["round"].unique()}
        for log in logs
    }
    return Curve.of(Arms(named, "problem", "question"), outcome, lines, _ROUND)


def _warnings(log: str, turns: pd.DataFrame) -> Iterator[str]:
    fates = {
        "failed": "are missing or have no score, and are left out",
        "unparseable": "have no valid answer, and count as wrong",
        "truncated": "are or look cut off",
    }
    if counted := [f"{turns[flag].sum():,} {fates[flag]}" for flag in fates if turns[flag].any()]:
        yield f"“{log}”: of {len(turns):,} turns, {'; '.join(counted)}."
    lengths = turns.groupby("debate")["round"].max()
    if short := int((lengths < lengths.max()).sum()):
        yield (
            f"“{log}”: {short} of {len(lengths)} debates end early. Their final vote is that of "
            "their last round, and the levels of later rounds are without them."
        )


def _revisions(turns: pd.DataFrame) -> pd.DataFrame:
    """Each turn after the first round, with its `change` from the agent's turn before."""
    state = (turns["correct"] == 1).map({True: "right", False: "wrong"})
    state = state.mask(turns["unparseable"], "no answer").mask(turns["failed"], "missing")
    before = state.groupby([turns[key] for key in (*_DEBATE, "agent")]).shift()
    return turns.assign(change=before + " to " + state)[turns["round"] > 0]


def _flips(names: Sequence[str], turns: pd.DataFrame) -> Analysis:
    all_revisions, findings, rows = _revisions(turns), [], []
    for name in names:
        revisions = _of_log(all_revisions, name)
        is_read = revisions["change"].isin(_CHANGES[:4])
        sides = [
            revisions.assign(
                arm=way, flips=(revisions["change"] == way).astype(float).where(is_read)
            )
            for way in (_MENDED, _SPOILT)
        ]
        arms = Arms(pd.concat(sides, ignore_index=True), "problem", "question")
        finding = arms.contrast(f"flips: {name}", Outcome("flips", "Flips"), _MENDED, _SPOILT)
        counts = {"revisions": len(revisions), "missing": int((~is_read).sum())}
        changes = {"description": f"Flips to right: {name}", "counts": counts, "counts_by_arm": {}}
        findings.append(finding.model_copy(update=changes))
        for number, changed in revisions.groupby("round")["change"]:
            tally = [int((changed == change).sum()) for change in _CHANGES]
            rows.append(list(map(str, [name, number, *tally, len(changed) - sum(tally)])))
    return Analysis(
        "Flips",
        "Each turn against the same agent's turn before. A finding is the share of revisions that "
        "go from wrong to right, less the share that go from right to wrong, among those with a "
        "valid answer in both turns.",
        findings,
        [Grid(title="Revisions", columns=["log", "round", *_CHANGES, "other"], rows=rows)],
    )


def _debates(plan: Plan, turns: pd.DataFrame, rounds: pd.DataFrame) -> Analysis:
    votes = rounds.groupby(_DEBATE, sort=False)["vote"].agg(list)

    def entries() -> Iterator[Entry]:
        for (log, debate), rows in turns.groupby(_DEBATE, sort=False):
            first, final = (_verdict(votes[log, debate][end]) for end in (0, -1))
            yield Entry(
                id=f"{log}, debate {debate}",
                prompt=rows["question"].iloc[0],
                facets={"Log": log, "Vote": f"{first} to {final}"},
                transcripts=[
                    _transcript(agent, said.to_dict("records"))
                    for agent, said in rows.groupby("agent", sort=False)
                ],
            )

    return Analysis(
        "Debates",
        "Every agent's turns, with the grader's verdict on each. An agent is marked by its last.",
        views=[plan.shelve(Viewer(title="Debates"), entries())],
    )


def _verdict(vote: float | None) -> str:
    if vote is None or pd.isna(vote):
        return "missing"
    return {1.0: "right", 0.0: "wrong"}.get(vote, "tied")


def _transcript(agent: str, turns: Sequence[dict[str, Any]]) -> Transcript:
    messages = [
        Message(kind="notice", heading=f"Round {turn['round']}", text=turn["reason"])
        if turn["failed"] and not turn["text"]
        else Message(heading=f"Round {turn['round']}", text=turn["text"], note=turn["reason"])
        for turn in turns
    ]
    correct = None if turns[-1]["failed"] else turns[-1]["correct"] == 1
    return Transcript(name=agent, messages=messages, correct=correct)
