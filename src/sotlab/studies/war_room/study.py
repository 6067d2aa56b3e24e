"""Group chats with no assigned roles, held here or imported, and the profiles that they show."""

from typing import Any

from sotlab.runs.folder import Run
from sotlab.studies.speakers import shortened
from sotlab.studies.study import Analysis, Part, Study, with_published
from sotlab.studies.war_room import chats, coding, sections
from sotlab.studies.war_room.config import WarRoomConfig
from sotlab.studies.war_room.differentiation import Differentiation


def _parts(config: WarRoomConfig, run: Run) -> list[Part]:
    stages = [chats.stage(config, run)]
    for name, judge in config.judges.items():
        stages.append(
            coding.judge_stage(name, judge, run, config.seed, chats.most_messages(config))
        )

    def analyse() -> list[Analysis]:
        messages = coding.agreed(run, list(config.judges))
        counts = coding.counts_by_series(run, messages)
        differentiation = Differentiation(config, messages, run.table("chats"), counts)
        analyses = [
            *differentiation,
            sections.compensation(config, messages, counts),
            *sections.task_scores(config, run, differentiation.scores, counts),
            sections.judges(config, run),
            sections.examples(messages),
        ]
        return with_published(analyses, config.published)

    return [Part(stages, analyse)]


def _smoke(config: WarRoomConfig) -> dict[str, Any]:
    sizes = {name: {"runs": 1, "rounds": min(2, config.rounds_of(name))} for name in config.series}
    verdict = {"sampling": {"max_tokens": 16}}
    judges = {name: verdict for name, own in config.judges.items() if own.model}
    return shortened(config.speakers) | {"series": sizes} | ({"judges": judges} if judges else {})


def _planned(config: WarRoomConfig) -> list[str]:
    reference = config.reference or config.names[0]
    return [f"cosine: {reference} - shuffled", f"cosine: {reference} - pseudo"]


WAR_ROOM = Study(
    "Do roles appear in a group chat where none is given?", WarRoomConfig, _parts, _smoke, _planned
)
