"""Do roles appear in a group chat where none is given?

The cosine says how alike the members of a chat behave. One that is lower than with shuffled
messages shows that they differ. Only if it is also lower than in pseudo-groups, whose members never
met, did the chat give them roles.
"""

import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath
from string import ascii_uppercase
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.plan.plan import Plan
from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Cost, Rows
from sotlab.societies.group_chat import Chat, Member, Message, worded
from sotlab.studies.war_room.analysis import sections
from sotlab.studies.war_room.coding import add_judge
from sotlab.studies.war_room.config import SeriesConfig, WarRoomConfig
from sotlab.studies.war_room.importing import read_chats
from sotlab.tasks.optimisation.catalogue import grade, load_task
from sotlab.tasks.optimisation.task import Task, quality

Config = WarRoomConfig
PAPER = (
    "El Kandoussi (arXiv 2604.00026). A cosine depends on the judge and on the models in the "
    "chat, so compare the differences between series, and not their levels."
)
_DEAD_MODEL = "DeepSeek-R1-Distill"  # What the paper's dead seat was.


def study(config: Config, plan: Plan) -> None:
    add_stages(config, plan)
    reference = config.reference or config.names[0]
    planned = [f"cosine: {reference} - shuffled", f"cosine: {reference} - pseudo"]
    plan.report(lambda: sections(config, plan), planned)


def smoke(config: Config) -> dict[str, Any]:
    sizes = {name: {"runs": 1, "rounds": min(2, config.rounds_of(name))} for name in config.series}
    verdict = {"sampling": {"max_tokens": 16}}
    judges = {name: verdict for name, judge in config.judges.items() if judge.model}
    return {"series": sizes} | ({"judges": judges} if judges else {})


def add_stages(config: Config, plan: Plan) -> None:
    speakers = {name: plan.speaker(each, config.sampling) for name, each in config.speakers.items()}
    host = _Host(config, speakers)
    held = [
        (name, run)
        for name, series in config.series.items()
        for run in range(series.runs or config.runs)
    ]

    async def hold_or_read(item: tuple[str, int | None]) -> Rows:
        name, run = item
        found = (
            read_chats(config.imports[name], name) if run is None else await host.hold(name, run)
        )
        return {table: [{"series": name, **row} for row in rows] for table, rows in found.items()}

    messages = sum(
        len(config.seats_of(config.series[name])) * config.rounds_of(name) for name, _ in held
    )
    longest = max((speaker.sampling.max_tokens for speaker in speakers.values()), default=0)
    plan.stage(
        "chats",
        hold_or_read,
        [*((name, None) for name in config.imports), *held],
        speakers=speakers.values(),
        tables=["messages", "chats"],
        about=f"{len(config.series)} series are held, and {len(config.imports)} imported",
        cost=Cost(messages, messages * longest),
    )
    for name, judge in config.judges.items():
        add_judge(plan, name, judge, messages)


@dataclass(frozen=True)
class _Host:
    config: WarRoomConfig
    speakers: Mapping[str, Speaker]

    async def hold(self, name: str, run: int) -> Rows:
        config, series = self.config, self.config.series[name]
        rounds, language = config.rounds_of(name), series.language or config.language
        seed = derive_seed("instance", config.seed, run) % 2**31
        task = load_task(series.brief, seed) if series.is_scored else None
        members, watched, since = self._members(series, run, rounds)
        brief = task.question if task else worded(f"{language}.{series.brief}")
        chat = Chat(
            members, brief, language, series.briefing, series.crash != "silent", f"run {run}"
        )
        messages = [] if series.company == "none" else await chat.run(rounds)
        if series.company != "live":
            apart = (chat.alone(own, rounds, messages) for own in members if own.speaker)
            messages = [message for own in await together(apart) for message in own]
        keys = {"run": str(run)}
        about = {
            "members": [own.name for own in members],
            "absent": [watched],
            "absent_from": since,
        }
        return {
            "messages": [keys | asdict(message) for message in messages],
            "chats": [keys | about | {"quality": task and _quality(task, messages)}],
        }

    def _members(
        self, series: SeriesConfig, run: int, rounds: int
    ) -> tuple[list[Member], str, int]:
        """In speaking order, with the one who crashes, or who would, and when."""
        names = self.config.seats_of(series)
        seats = [names[(seat + run) % len(names)] for seat in range(len(names))]
        dead = series.crash == "dead_seat"
        labels = [f"Agent-{letter}" for letter in ascii_uppercase[: len(seats) + dead]]
        if series.names != "nicknames":
            real = [self._model_name(own) for own in seats]
            labels = [
                *(real if series.names == "real" else real[1:] + real[:1]),
                *([_DEAD_MODEL] if dead else []),
            ]
        members = [
            Member(label, own, self._speaker(own, series))
            for label, own in zip(labels, seats, strict=False)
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
        """The speaker's own name is added where two have one model."""
        names = {key: PurePath(own.model.name).name for key, own in self.speakers.items()}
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


def _quality(task: Task, messages: list[Message]) -> Any:
    """Of the last valid solution that anyone stated. With none it is 0."""
    if any(own.failure for own in messages):
        return None
    found = (grade(task, own.text) for own in sorted(messages, key=lambda m: m.round)[::-1])
    hidden = next((own.hidden_score for own in found if own.valid), None)
    anchors = task.baselines()
    return quality(hidden, anchors.random, anchors.best_known)
