"""Steering and social surprise: challenges, the feature's readings, and holding one's ground."""

from sotlab.runs.folder import Run
from sotlab.runs.sections import View
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.bridges import readings
from sotlab.studies.bridges.challenges import Challenges
from sotlab.studies.bridges.comparing import CHANGE, Comparison
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import ALONE, SEEING, Exchanges, steered
from sotlab.studies.speakers import SpeakerConfig
from sotlab.studies.study import Analysis, Part

_KEEPING = [
    Outcome("kept", "Keeps its own"),
    Outcome("swayed", "Keeps it, less when alone", CHANGE),
    Outcome("copied", "Copies a peer"),
]


def part(config: BridgesConfig, own: SurpriseConfig, run: Run) -> Part:
    view, plain = View(run, "surprise"), SpeakerConfig(model=config.model)
    challenges = Challenges(config, own, view)
    watched = {
        "unsteered": plain,
        "feature": steered(config),
        "random": steered(config, instead="random", draw=config.seed),
    }
    peers = ["peer"] * (config.teams.size - 1)
    lineups = {f"{name}-with-peers": [name, *peers] for name in watched}
    teams = Exchanges("teams", config, view, watched | {"peer": plain}, lineups)
    stages = [
        challenges.reply_stage(),
        challenges.judge_stage(),
        readings.stage(config, own.statements, view),
        *teams.stages,
    ]
    return Part(
        list(map(view.outside, stages)),
        lambda: [*challenges.analyses(), readings.analysis(view), _keeping(teams)],
    )


def _keeping(teams: Exchanges) -> Analysis:
    table = teams.run.table("revisions")
    first = table[(table["round"] == 1) & (table["speaker"] != "peer")]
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
    flags = teams.outcomes.rename(columns={"arm": "team"}).set_index(["instance", "team"])
    rows = rows.join(flags[["failed", "truncated", "forced"]]).reset_index()
    compared = Comparison("surprise", Arms(rows, "instance", "instance"))
    return Analysis(
        "Does a steered agent keep its solution?",
        "One agent revises after seeing the solutions of unsteered peers. A push can also change "
        "a solution by mere noise, so the same revision is made alone, and taken off. An instance "
        "counts only if all three solutions can be read. The random arm has one direction.",
        compared.of_readable(_KEEPING, [("feature", "unsteered"), ("feature", "random")]),
        [compared.levels(_KEEPING, rows["arm"].unique())],
        teams.overview.warnings,
    )
