"""The names in a file of labels as the codebook's, and the labels that each row speaks for."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import Codebook
from sotlab.judging.labelled import Labelled, Marks, plain_name

_BETWEEN_NAMES = re.compile(r"[,;|/+&\n]|\sand\s")
_LIKE_A_TYPO = 0.88  # difflib's ratio: about one wrong letter in nine.


class LabelNames:
    """The codebook's names and aliases, and the user's `THEIRS=OURS`."""

    def __init__(self, codebook: Codebook, renames: Sequence[str]) -> None:
        self._labels = {
            plain_name(alias): name
            for name, label in codebook.labels.items()
            for alias in (name, *label.aliases)
        }
        for theirs, _, ours in (rename.rpartition("=") for rename in renames):
            if ours not in codebook.labels:
                raise UserError(
                    f"--label {theirs}={ours}: no such label. {suggest(ours, codebook.labels)}"
                )
            self._labels[plain_name(theirs)] = ours

    def parts(self, cell: str) -> list[str]:
        """The names in what a file gives as one, such as `verification, subgoal`."""
        if plain_name(cell) in self._labels:
            return [cell]
        if len(listed := _BETWEEN_NAMES.split(cell)) > 1:
            return [name for part in listed if part.strip() for name in self.parts(part.strip())]
        words = cell.split()
        return words if all(plain_name(word) in self._labels for word in words) else [cell]

    def label(self, name: str, place: str) -> str | None:
        """The label that a name stands for, or None. A name that is nearly a label's is refused."""
        if (plain := plain_name(name)) in self._labels:
            return self._labels[plain]
        if near := get_close_matches(plain, set(self._labels.values()), 1, _LIKE_A_TYPO):
            raise UserError(
                f"{place}: {name!r:.60} is not a label, but is very like "
                f"{near[0]!r}. Correct it, or give it a name that is less alike."
            )
        return None


def renamed(trace: Labelled, labels_of: Mapping[str, Sequence[str]]) -> Labelled:
    """The trace with the labels that each of its names stands for, and its marks counted."""
    by_label: dict[str, list[int | None]] = defaultdict(list)
    for name, count in trace.counts.items():
        for label in labels_of[name]:
            by_label[label].append(count)
    counts = {
        label: None if None in parts else sum(filter(None, parts))
        for label, parts in by_label.items()
    }
    if trace.marks is None:
        return replace(trace, counts=counts)
    marks = {
        (index, label)
        for index, name in trace.marks
        for label in labels_of[name]
        if counts.get(label) is not None
    }
    marked = Counter(label for _, label in marks)
    counts = {label: None if count is None else marked[label] for label, count in counts.items()}
    return replace(trace, marks=marks, counts=counts)


def with_unmarked_labels(traces: Sequence[Labelled], labels: Sequence[str]) -> list[Labelled]:
    """The traces, with 0 for any of the file's `labels` that a row without `counts` did not mark.

    That holds only if its labeller looked for them all, so each must have marked each somewhere.
    Rows that repeat a trace's id and text come from another labeller, even if they name none.
    """
    marked: dict[tuple[str, int], set[str]] = defaultdict(set)
    places: dict[tuple[str, int], str] = {}
    versions: dict[tuple[str, str, str], list[Marks | None]] = defaultdict(list)
    for trace in (trace for trace in traces if not trace.lists_labels):
        author = plain_name(trace.labeller or "")
        earlier = versions[author, trace.name or trace.place, trace.text]
        if trace.marks not in earlier:
            earlier.append(trace.marks)
        labeller = (author, earlier.index(trace.marks))
        marked[labeller].update(trace.counts)
        places.setdefault(labeller, trace.place)
    for labeller, used in marked.items():
        if unused := [label for label in labels if label not in used]:
            raise UserError(
                f"{places[labeller]}: this row's labeller never marks {unused[0]}, which another "
                "does, and may not have looked for it. Give each row its `counts`, with 0 for a "
                "label that was looked for and not found."
            )
    zeros: dict[str, int | None] = dict.fromkeys(labels, 0)
    return [
        trace if trace.lists_labels else replace(trace, counts={**zeros, **trace.counts})
        for trace in traces
    ]
