"""Does a steered agent keep its solution after it has seen those of its peers?"""

from dataclasses import replace
from functools import partial

import pandas as pd

from sotlab import Outcome, Plan, SpeakerConfig
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.bridges.members import ALONE, CHANGE, SEEING, Exchanges, steered
from sotlab.studies.bridges.surprise import PREFIX, UNSTEERED, unless_alike_in_losses

_KEEPING = [
    Outcome("kept", "Keeps its own"),
    Outcome("swayed", "Keeps it, less when alone", CHANGE),
    Outcome("copied", "Copies a peer"),
]


def add_keeping(config: BridgesConfig, plan: Plan) -> None:
    """Have one agent, steered or not, revise among unsteered peers and alone."""
    plain = SpeakerConfig(model=config.model)
    watched = {
        UNSTEERED: plain,
        "feature": steered(config),
        "random": steered(config, instead="random", draw=config.seed),
    }
    peers = ["peer"] * (config.teams.size - 1)
    lineups = {f"{name}-with-peers": [name, *peers] for name in watched}
    teams = Exchanges("teams", config, plan, watched | {"peer": plain}, lineups)
    plan.compare(
        "Does a steered agent keep its solution?",
        teams.plan.table("revisions").transformed(partial(_first_revisions, teams)),
        _KEEPING,
        "feature",
        [UNSTEERED, "random"],
        text="One agent revises after seeing the solutions of unsteered peers. A push can also "
        "change a solution by mere noise, so the same revision is made alone, and taken off. An "
        "instance counts only if all three solutions can be read. The random arm has one "
        "direction.",
        by="instance",
        prefix=PREFIX,
        planned=False,
        amend=lambda analysis, arms: replace(
            unless_alike_in_losses(analysis, arms), warnings=teams.overview.warnings
        ),
    )
    plan.report(lambda: [teams.episodes("Surprise: the episodes")])


def _first_revisions(teams: Exchanges, revisions: pd.DataFrame) -> pd.DataFrame:
    """A row for each watched agent's first revision, set against the one that it made alone."""
    first = revisions[(revisions["round"] == 1) & (revisions["speaker"] != "peer")]
    seeing, alone = (
        first[first["arm"] == arm].set_index(["instance", "team"]) for arm in (SEEING, ALONE)
    )
    readable = seeing["readable"] & alone["readable"]
    kept = seeing["kept"].astype(float).where(readable)
    rows = seeing.assign(
        arm=seeing["speaker"],
        kept=kept,
        swayed=kept - alone["kept"].astype(float),
        copied=(seeing["copied"] != "").astype(float).where(readable),
        unparseable=~readable,
    )
    flags = teams.outcomes.read().rename(columns={"arm": "team"}).set_index(["instance", "team"])
    return rows.join(flags[["failed", "truncated", "forced"]]).reset_index()
