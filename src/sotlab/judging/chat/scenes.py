"""Who is in the chat, as a file's rows tell it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sotlab.judging.judgement import Scene
from sotlab.text.rows import Row
from sotlab.text.traces import Trace, first_value


def is_notice(row: Row) -> bool:
    """Whether a row holds the error of an agent that crashed, in place of a message."""
    return str(first_value(row, None, ("error",))).lower() not in ("none", "false", "0")


def scenes(rows: Iterable[Row]) -> Iterator[Scene]:
    """The scene of each row. Rows with one `run` are one chat, and a speaker is absent from its
    error until it next speaks."""
    turns = [(_field(row, "run"), _field(row, "speaker"), is_notice(row)) for row in rows]
    crashed: dict[str | None, dict[str, bool]] = defaultdict(dict)
    # A first pass, so that a message can name someone who has yet to speak.
    for run, speaker, _ in turns:
        if speaker:
            crashed[run][speaker] = False
    for run, speaker, failed in turns:
        if speaker:
            crashed[run][speaker] = failed
        peers = tuple(name for name in crashed[run] if name != speaker)
        yield Scene(speaker, peers, tuple(name for name in peers if crashed[run][name]))


def messages(traces: Iterable[Trace]) -> list[tuple[Trace, Scene]]:
    """Each trace with its scene. An error's text is nobody's message, so it is left empty."""
    said = [replace(trace, text="") if is_notice(trace.row) else trace for trace in traces]
    return list(zip(said, scenes(trace.row for trace in said), strict=True))


def _field(row: Row, name: str) -> str | None:
    value = first_value(row, None, (name,))
    return None if value is None else str(value)
