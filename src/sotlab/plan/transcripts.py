"""A table of replies as a viewer, in which each arm can stand beside its control."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from sotlab.engines.calls import user_turn
from sotlab.judging.codebook import Codebook
from sotlab.plan.core import PlanCore
from sotlab.plan.verdicts import Verdicts
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Readings, Span, Transcript, Viewer
from sotlab.runs.progress import track

STEERED = "steered token"
BY_TOKEN, EDGES = "_by_token", "_edges"
"""After a probe's name, the columns that `Plan.activations` adds."""
_STEERED_MEANS = "The residual stream was changed at this token, which shapes the tokens after it."
_UNPLACED = "its tokens are not coloured, since no tokenizer here could place them in the text"
_MOST_SIDES = 3
_PLACE = "place in the table"
_PROMPT: TypeAdapter[str | list[dict[str, str]]] = TypeAdapter(str | list[dict[str, str]])

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Marker:
    """Labels that a rule finds in a row, with no judge's stage."""

    definitions: Mapping[str, str] = field(default_factory=dict)
    spans: Callable[[Row], Iterable[Span]] = lambda _: ()


def viewer(
    plan: PlanCore,
    title: str,
    replies: pd.DataFrame,
    sides: Sequence[str] = (),
    *,
    controls: Mapping[str, str] | None = None,
    verdicts: Verdicts | Mapping[str, Verdicts] | None = None,
    marker: Marker | None = None,
    keys: Sequence[str] = ("problem", "sample"),
    facets: Sequence[str] = (),
    held: int | None = None,
) -> Viewer:
    """A view of every reply, in the rows' order. Those that agree in the `keys` make one entry.

    `sides` are the arm and the controls that it opens on. With none, all of an entry's rows are
    shown. `controls` gives the arm that comes to stand beside each. `verdicts` is the judge whose
    labels the rows have, or several judges by name. `facets` are columns to filter by, and `held`
    is the number of entries in the page itself.
    """
    marker, judges = marker or Marker(), _judges(replies, verdicts)
    labels = {STEERED: _STEERED_MEANS} if "token_steered" in replies else {}
    labels |= marker.definitions
    # Beside a marker or a steering, a judge's many labels would hide what was measured.
    shown_first = list(labels)
    if judges and not shown_first:
        shown_first = judges[0].codebook.group("conversational")
    for judge in judges:
        labels |= {name: label.definition for name, label in judge.codebook.labels.items()}
    empty = Viewer(
        title=title,
        sides=list(dict.fromkeys(sides))[:_MOST_SIDES],
        controls=dict(controls or ({sides[0]: sides[1]} if sides[1:] else {})),
        labels=labels,
        shown_first=shown_first or None,
        judges=[judge.name for judge in judges],
        probes=_probes(replies),
    )

    def entries() -> Iterator[Entry]:
        for name, rows in track(list(_grouped(replies, keys)), "writing the traces"):
            question = rows[0]["question"]
            yield Entry(
                id=name,
                prompt=question,
                facets={column.capitalize(): str(rows[0][column]) for column in facets},
                transcripts=[_transcript(row, question, judges, marker) for row in rows],
            )

    return shelve(plan, empty, entries(), held)


def shelve(
    plan: PlanCore, viewer: Viewer, entries: Iterable[Entry], held: int | None = None
) -> Viewer:
    """The viewer with its entries: the first in the page, and the rest in files beside it.

    The page takes `held` of them, or by default a few screens' worth.
    """
    return filled(viewer, entries, plan.run.path, held)


class _Judge:
    """One judge's spans, made a reply at a time, since a large run has millions."""

    def __init__(self, name: str, codebook: Codebook, labelled: pd.DataFrame) -> None:
        """`labelled` has a row for each reply, in their order."""
        self.name, self.codebook = name, codebook
        counts = labelled.reindex(columns=[f"count_{label}" for label in codebook.labels])
        self._has_verdict = counts.notna().any(axis=1).tolist()
        parts = labelled.reindex(columns=["span_start", "span_end", "span_label", "failures"])
        self._starts, self._ends, self._labels, self._failures = (
            parts[column].tolist() for column in parts
        )

    def spans(self, place: int) -> list[Span] | None:
        """Those in the reply at that place, or None if it has no verdict."""
        if not self._has_verdict[place]:
            return None
        starts, ends = self._starts[place].tolist(), self._ends[place].tolist()
        return list(zip(starts, ends, self._labels[place], strict=True))

    def has_failed(self, place: int) -> bool:
        """Whether it failed on that reply, wholly or in part."""
        return isinstance(self._failures[place], str) and self._failures[place] != "[]"


def _judges(
    replies: pd.DataFrame, verdicts: Verdicts | Mapping[str, Verdicts] | None
) -> list[_Judge]:
    if isinstance(verdicts, Verdicts):
        return [_Judge(verdicts.config.description, verdicts.codebook, replies)]
    judges = []
    for name, judge in (verdicts or {}).items():
        keys = list(judge.labels.keys)
        labelled = replies[keys].merge(judge.labels.read(), on=keys, how="left")
        judges.append(_Judge(name, judge.codebook, labelled))
    return judges


def _grouped(replies: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, list[Row]]]:
    """Each entry's name and rows. An arm's further rows start entries of their own."""
    first, *others = (key for key in keys if key in replies)
    named = [first, *(key for key in others if replies[key].nunique(dropna=False) > 1)]
    groups: dict[tuple[str, int], list[Row]] = {}
    repeats: dict[tuple[str, str], int] = {}
    # A judge's measures are most of a large table's cells.
    shown = replies.filter(regex="^(?!count_|rate_|has_)").assign(**{_PLACE: range(len(replies))})
    for row in shown.to_dict("records"):
        name = ", ".join([str(row[first]), *(f"{key} {row[key]}" for key in named[1:])])
        repeat = repeats[name, row["arm"]] = repeats.get((name, row["arm"]), -1) + 1
        groups.setdefault((name, repeat), []).append(row)
    return ((name, rows) for (name, _), rows in groups.items())


def _transcript(row: Row, question: str, judges: Sequence[_Judge], marker: Marker) -> Transcript:
    """A row as a column of the viewer: any prompts, and then its reply or its failure."""
    fates = {"cut off": row["truncated"], "forced to answer": row.get("forced")}
    ending = "; ".join(filter(None, [row["reason"], *(fate for fate in fates if fates[fate])]))
    notes, score = [ending], row.get("correct")
    if pd.notna(score) and score not in (0, 1):
        notes.insert(0, f"score {score:.3g}")
    if row["failed"] and not row["text"]:
        reply = Message(kind="notice", heading="The call failed", text=notes.pop())
    else:
        reply = _reply(row, judges, marker)
    return Transcript(
        name=str(row["arm"]),
        note="; ".join(filter(None, notes)),
        correct=bool(score) if pd.notna(score) and score in (0, 1) else None,
        messages=[*_prompts(row, question), reply],
    )


def _prompts(row: Row, question: str) -> list[Message]:
    """What the model was given, where that is more than the entry's question."""
    asked = row["prompt"] if isinstance(row.get("prompt"), str) else row["question"]
    with suppress(ValidationError):  # A user's own stage may give the column another meaning.
        asked = _PROMPT.validate_json(row.get("chat", ""))
    if asked in (question, user_turn(question)):
        return []
    chat = [{"role": "prompt", "content": asked}] if isinstance(asked, str) else asked
    return [Message(kind="prompt", heading=turn["role"], text=turn["content"]) for turn in chat]


def _reply(row: Row, judges: Sequence[_Judge], marker: Marker) -> Message:
    spans, notes = list(marker.spans(row)), []
    edges, steered = _edges(row, "token_edges"), _listed(row, "token_steered")
    if steered is not None:
        in_prompt = int(row["prompt_tokens_steered"])
        also = f", and {in_prompt:,} of the prompt" if in_prompt else ""
        notes.append(f"steered {sum(steered):,} of {len(steered):,} tokens{also}")
        spans += _steered_spans(edges, steered) if edges else []
    # Each probe's token edges and values: first those read while generating, and then later ones.
    live = enumerate(_listed(row, "readings") or ())
    read = {f"probe {number}": (edges, values) for number, values in live}
    for column in (name for name in row if name.endswith(BY_TOKEN)):
        if (values := _listed(row, column)) is not None:
            probe = column.removesuffix(BY_TOKEN)
            read[probe] = (_edges(row, probe + EDGES), values)
    readings = {
        probe: Readings(edges=places, values=list(values))
        for probe, (places, values) in read.items()
        if places and len(places) == len(values) + 1
    }
    if len(readings) < len(read) or (any(steered or ()) and not edges):
        notes.append(_UNPLACED)
    if isinstance(prefill := row.get("prefill"), str) and prefill:
        notes.append(f"it starts with a prefill of {len(prefill):,} characters")
    judged = {judge.name: judge.spans(row[_PLACE]) for judge in judges}
    for judge in judges:
        if judge.has_failed(row[_PLACE]):
            notes.append(f"{judge.name if judges[1:] else 'the judge'} failed, wholly or in part")
    return Message(
        text=row["text"], note="; ".join(notes), spans=spans, judged=judged, readings=readings
    )


def _steered_spans(edges: Sequence[int], steered: Sequence[bool]) -> list[Span]:
    """Each run of steered tokens. One that ends inside a character takes in that character."""
    spans = []
    for first, after in np.flatnonzero(np.diff([0, *steered, 0])).reshape(-1, 2):
        end = edges[min(bisect_right(edges, edges[after - 1]), len(edges) - 1)]
        spans.append((edges[first], end, STEERED))
    return spans


def _probes(replies: pd.DataFrame) -> dict[str, str]:
    """Each probe whose readings the table has, with what it reads."""
    cells = replies.get("readings", ())
    count = max((len(cell) for cell in cells if isinstance(cell, list | np.ndarray)), default=0)
    live = "The residual stream along the speaker's probe {}, at each token as it was generated."
    again = "The residual stream along this probe at each token, as a model read the reply again."
    names = (name.removesuffix(BY_TOKEN) for name in replies if name.endswith(BY_TOKEN))
    return {f"probe {n}": live.format(n) for n in range(count)} | dict.fromkeys(names, again)


def _edges(row: Row, column: str) -> list[int] | None:
    """The tokens' edges, or None if a later stage has changed the text that they lie in."""
    edges = _listed(row, column)
    return edges if edges and edges[-1] == len(row["text"]) else None


def _listed(row: Row, column: str) -> list[Any] | None:
    """A cell as a list. A table gives an array, or None or NaN where a row has no value."""
    value = row.get(column)
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, list) else None
