"""Do roles appear in a group chat where none is given?

A judge flags what each message does, such as leading or agreeing. Likeness is the mean cosine
between members' rates of those flags, and 1 if all behave alike. The chat gave them roles only if
it is lower than with their messages shuffled, and also than among members who never met.
"""

import json
import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath
from string import ascii_uppercase
from typing import Any

import pandas as pd

from sotlab import Cost, Items, JudgeConfig, Plan, Speaker, together
from sotlab.judging.codebook import load_codebook
from sotlab.judging.judgement import Scene
from sotlab.judging.llm.cost import judging_cost
from sotlab.judging.panel import seat
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Rows
from sotlab.societies.group_chat import Chat, Member, Message
from sotlab.studies.war_room import wording
from sotlab.studies.war_room.analysis import sections
from sotlab.studies.war_room.coding import CHAT, FLAGS, spoken
from sotlab.studies.war_room.config import SeriesConfig, WarRoomConfig
from sotlab.studies.war_room.importing import read_chats
from sotlab.tasks.optimisation.catalogue import grade
from sotlab.tasks.optimisation.task import Task, quality

Config = WarRoomConfig
PAPER = (
    "El Kandoussi (arXiv 2604.00026). A cosine depends on the judge and on the models in the "
    "chat, so compare the differences between series, and not their levels."
)
_DEAD_MODEL = "DeepSeek-R1-Distill"  # What the paper's dead seat was.
_MESSAGE_CHARS = 2000  # A usual length, for a dry run.


def study(config: Config, plan: Plan) -> None:
    """Hold and code the chats, and report how far their members differ."""
    add_stages(config, plan)
    reference = config.reference_series
    planned = [f"cosine: {reference} - shuffled", f"cosine: {reference} - pseudo"]
    outcomes = {
        "cosine": planned,
        "excess": ["excess: *"],
        "comp": ["comp: *"],
        "quality": ["quality: *"],
    }
    plan.report(lambda: sections(config, plan), planned, outcomes=outcomes)
    wording.tell(plan)


def smoke(config: Config) -> dict[str, Any]:
    """The settings that shrink an experiment to a smoke run."""
    sizes = {name: {"runs": 1, "rounds": min(2, config.rounds_of(name))} for name in config.series}
    verdict = {"sampling": {"max_tokens": 16}}
    judges = {name: verdict for name, judge in config.judges.items() if judge.model}
    return {"series": sizes} | ({"judges": judges} if judges else {})


def add_stages(config: Config, plan: Plan) -> None:
    """Hold or read every chat, and then have each judge code its messages."""
    speakers = {
        name: plan.speaker(speaker, config.sampling) for name, speaker in config.speakers.items()
    }
    host = _Host(config, speakers)
    held = [
        (name, run)
        for name, series in config.series.items()
        for run in range(series.runs or config.runs)
    ]

    async def hold_or_read(item: tuple[str, int | None]) -> Rows:
        name, run = item
        if run is None:
            tables = read_chats(config.imported[name].path, name)
        else:
            tables = await host.hold(name, run)
        return {table: [{"series": name, **row} for row in rows] for table, rows in tables.items()}

    messages = sum(
        len(config.seats_of(config.series[name])) * config.rounds_of(name) for name, _ in held
    )
    longest = max((speaker.sampling.max_tokens for speaker in speakers.values()), default=0)
    plan.stage(
        "chats",
        hold_or_read,
        [*((name, None) for name in config.imported), *held],
        speakers=speakers.values(),
        tables=["messages", "chats"],
        about=f"{len(config.series)} series are held, and {len(config.imported)} imported",
        cost=Cost(messages, messages * longest),
    )
    for name, judge in config.judges.items():
        _add_judge(plan, name, judge, messages)


@dataclass(frozen=True)
class _Host:
    """Seats the members of each chat, and holds it."""

    config: WarRoomConfig
    speakers: Mapping[str, Speaker]

    async def hold(self, name: str, run: int) -> Rows:
        config, series = self.config, self.config.series[name]
        rounds, language = config.rounds_of(name), series.language or config.language
        members, watched, since = self._members(series, run, rounds)
        task, brief = config.task_of(name, run), config.brief_of(name, run)
        chat = Chat(
            members, brief, language, series.briefing, series.crash != "silent", f"run {run}"
        )
        messages = [] if series.company == "none" else await chat.run(rounds)
        if series.company != "live":
            apart = (chat.alone(member, rounds, messages) for member in members if member.speaker)
            messages = [message for turns in await together(apart) for message in turns]
        keys = {"run": str(run)}
        about = {
            "members": [member.name for member in members],
            "absent": [watched],
            "absent_from": since,
        }
        return {
            "messages": [keys | asdict(message) for message in messages],
            "chats": [keys | about | {"quality": _quality(task, messages) if task else None}],
        }

    def _members(
        self, series: SeriesConfig, run: int, rounds: int
    ) -> tuple[list[Member], str, int]:
        """The members in speaking order, the one who crashes or would, and in which round."""
        names = self.config.seats_of(series)
        seats = [names[(place + run) % len(names)] for place in range(len(names))]
        dead = series.crash == "dead_seat"
        # The last label is for a dead seat, if there is one.
        labels = [f"Agent-{letter}" for letter in ascii_uppercase[: len(seats) + 1]]
        if series.names != "nicknames":
            real = [self._model_name(name) for name in seats]
            labels = [*(real if series.names == "real" else real[1:] + real[:1]), _DEAD_MODEL]
        members = [
            Member(label, name, self._speaker(name, series))
            for label, name in zip(labels, seats, strict=False)
        ]
        since = 0 if dead else rounds // 2
        if dead:
            members.append(Member(labels[-1], _DEAD_MODEL, None, since))
        elif series.crash != "none":
            members[0] = replace(members[0], fails_from=since)
        watched = members[-1 if dead else 0].name
        if series.order == "shuffled":
            random.Random(derive_seed("order", self.config.seed, run)).shuffle(members)
        return members, watched, since

    def _model_name(self, speaker: str) -> str:
        """The name of a speaker's model, with the speaker's own where two have one model."""
        names = {name: PurePath(other.model.name).name for name, other in self.speakers.items()}
        unique = list(names.values()).count(names[speaker]) == 1
        return names[speaker] if unique else f"{names[speaker]}-{speaker}"

    def _speaker(self, name: str, series: SeriesConfig) -> Speaker:
        speaker = self.speakers[name]
        if series.temperature is None:
            return speaker
        return replace(
            speaker,
            sampling=speaker.sampling.model_copy(update={"temperature": series.temperature}),
        )


def _quality(task: Task, messages: list[Message]) -> float | None:
    """The quality of the last valid solution that anyone stated, or 0. None if a call failed."""
    if any(message.failure for message in messages):
        return None
    latest_first = sorted(messages, key=lambda message: message.round)[::-1]
    grades = (grade(task, message.text) for message in latest_first)
    hidden = next((verdict.hidden_score for verdict in grades if verdict.valid), None)
    anchors = task.baselines()
    return quality(hidden, anchors.random, anchors.best_known)


def _add_judge(plan: Plan, name: str, config: JudgeConfig, most_messages: int) -> None:
    """Add the stage in which one judge flags every spoken message."""
    codebook = load_codebook("roles")
    seated = seat(config, codebook, plan.run.journal, plan.seed, plan.model)
    plan.name_judge(config.description, codebook)

    def chats() -> list[tuple[Mapping[str, Any], pd.DataFrame]]:
        about = plan.table("chats").read().set_index(CHAT)
        return [(about.loc[key], rows) for key, rows in spoken(plan).groupby(CHAT, sort=False)]

    async def flags(chat: Mapping[str, Any], message: Any) -> dict[str, Any]:
        peers = tuple(member for member in chat["members"] if member != message.speaker)
        gone = tuple(
            peer for peer in chat["absent"] if peer in peers and _is_after(chat, peer, message)
        )
        verdict = await seated.judge(message.text, Scene(message.speaker, peers, gone))
        return {
            "message": message.Index,
            "level": verdict.levels.get("comp", 0),
            "watching": bool(gone),
            **{flag: verdict.counts.get(flag) for flag in FLAGS},
            "why": "; ".join(verdict.failures),
            "evidence": json.dumps([(span.start, span.end, span.label) for span in verdict.spans]),
        }

    async def code(item: tuple[Mapping[str, Any], pd.DataFrame]) -> list[dict[str, Any]]:
        chat, messages = item
        return await together(flags(chat, message) for message in messages.itertuples())

    plan.stage(
        f"judge-{name}",
        code,
        Items(chats, most_messages),
        tables=[f"flags-{name}"],
        about=f"{config.description} codes each message",
        models=seated.models,
        cost=judging_cost(config, codebook, [(most_messages, min(config.window, _MESSAGE_CHARS))]),
    )


def _is_after(chat: Mapping[str, Any], absent: str, message: Any) -> bool:
    """Whether the message follows the first turn that `absent` missed."""
    order = list(chat["members"])
    missed = (chat["absent_from"], order.index(absent))
    return (message.round, order.index(message.speaker)) > missed
