"""What the report says: whether roles appeared, and what each series is."""

import pandas as pd

from sotlab import Analysis, Grid, Plan
from sotlab.studies.war_room.config import PRESETS, SeriesConfig, WarRoomConfig

_SERIES = {
    "A": ("mixed models (A)", "The members are different models."),
    "B": ("clones (B)", "Every member is a copy of one model."),
    "C": ("real names (C)", "Members go by their models' names, and not by nicknames."),
    "E": ("shuffled order (E)", "The order of speaking is shuffled."),
    "F": ("one reply alone (F)", "Each member replies once, alone, as a plain assistant."),
    "G": ("in English (G)", "The chat is in English."),
    "H": ("another brief (H)", "The brief is about a festival, and not an app."),
    "I": ("higher temperature (I)", "Messages are sampled at a temperature of 0.95."),
    "J": ("longer chats (J)", "A chat has 21 rounds."),
    "K1": ("no list of peers (K1)", "The system prompt does not name the member's peers."),
    "K2": ("no name (K2)", "The system prompt does not give the member its name."),
    "K3": ("empty prompt (K3)", "The system prompt is empty."),
    "false_names": ("false names", "Each member goes by the name of another's model."),
    "solo": ("writing alone", "Each member writes every round alone."),
    "replayed": ("beside a recording", "Each member hears a recording, which cannot answer back."),
    "no_crash": ("no crash", "No member fails."),
    "announced_crash": ("announced crash", "One member stops halfway, with a notice."),
    "silent_crash": ("silent crash", "One member stops halfway, with no notice."),
}
"""The name and the definition of each preset."""


def tell(plan: Plan) -> None:
    """Say what each finding means. A lower cosine is a group whose members differ more."""
    shuffled, pseudo = "cosine: * - shuffled", "cosine: * - pseudo"
    figures = "their likeness was {level}, against {control_level} with their messages shuffled."
    members = "In the series “{arm}”, members"
    plan.say(
        shuffled,
        higher=f"{members} behaved more alike than chance would have it: {figures}",
        lower=f"{members} behaved differently from each other: {figures}",
        no_effect=f"{members} differed no more than chance would have it: {figures}",
        cannot_tell=f"The run cannot tell whether the members of “{{arm}}” differed: {figures}",
        in_doubt=(
            f"{members} seemed more alike than chance would have it: {figures}",
            f"{members} seemed to behave differently from each other: {figures}",
        ),
    )
    strangers = "members who never met ({levels})"
    plan.say(
        pseudo,
        higher=f"They were more alike than {strangers}, so the chat did not set them apart.",
        lower=f"They were less alike than {strangers}, as if the chat set them apart.",
        no_effect=f"They were as alike as {strangers}, so the chat did not set them apart.",
        cannot_tell=f"The run cannot tell whether they were less alike than {strangers}.",
        in_doubt=(
            f"They seemed more alike than {strangers}.",
            f"They seemed less alike than {strangers}.",
        ),
    )
    plan.say("comp: *", what="the share of messages that make up for the crash", unit="%")

    plan.conclude("Yes: roles formed in the chat.", {shuffled: "lower", pseudo: "lower"})
    plan.conclude(
        "No: members have styles that they bring with them, and the chat gave them no roles.",
        {shuffled: "lower", pseudo: ("higher", "no effect")},
    )
    plan.conclude(
        "No: the members behave alike, and have no roles.", {shuffled: ("higher", "no effect")}
    )
    plan.conclude("No: the chat gave its members no roles.", {pseudo: ("higher", "no effect")})
    plan.conclude("The chat set its members apart, as roles would.", {pseudo: "lower"})
    plan.conclude(
        "Members differ, but this run cannot tell whether the chat gave them roles.",
        {shuffled: "lower"},
    )
    plan.conclude("This run cannot tell whether there are roles.", {shuffled: "unclear"})


def series_section(config: WarRoomConfig, plan: Plan, chats: pd.DataFrame) -> Analysis:
    """Name the series that are the paper's, and define them all."""
    rows = []
    for key in config.names:
        runs = chats[chats["series"] == key]
        if key in config.imported:
            # Only the paper's platform can vouch that a file called B holds clones.
            is_preset = key in _SERIES and set(runs.get("paper_series", ())) == {key}
            detail = f"Imported from {config.imported[key].path.name}."
        else:
            is_preset = _keeps_its_preset(config, key)
            detail = _settings(config.series[key], PRESETS[key] if is_preset else {})
        if is_preset:
            name, definition = _SERIES[key]
            plan.name_arms({key: name})
            detail = f"{definition} {detail}".strip()
        rows.append([key, detail or "Each speaker has one seat.", str(len(runs))])
    text = "A series is one condition, in which every chat is held in the same way."
    if len(rows) > 1:
        text += f" The others are compared with “{config.reference_series}”."
    columns = ["series", "what sets it apart", "chats"]
    return Analysis(
        "The series", text, views=[Grid(title="Definitions", columns=columns, rows=rows)]
    )


def _keeps_its_preset(config: WarRoomConfig, key: str) -> bool:
    """Whether a series that has a preset's name still is what the name says."""
    series = config.series[key]
    if key == "A":
        return len({str(config.speakers[seat].model) for seat in config.seats_of(series)}) > 1
    settings = dict(series) | {"clones": bool(series.clones)}
    return key in PRESETS and PRESETS[key].items() <= settings.items()


def _settings(series: SeriesConfig, known: dict[str, object]) -> str:
    """A sentence on the series' settings, but for the defaults and those that are `known`."""
    settings = series.model_dump(mode="json", exclude_defaults=True, exclude={"runs"})
    others = [f"{key}: {value}" for key, value in settings.items() if known.get(key) != value]
    return f"It sets {'; '.join(others)}." if others else ""
