"""An offline page on which a person marks the sentences of some traces."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import sentence_units
from sotlab.report.colours import colour_of
from sotlab.report.html import scripted_page
from sotlab.report.maths import FORMULA, formulas_in
from sotlab.runs.hashing import digest

_KEYS = "1234567890qwertyuiopasdfgh"
_PARTS = ("store", "work", "merge", "files", "released", "sentences", "conflicts", "desk")
_SCRIPTS = ("elements", "maths", "text", *(f"marking/{part}" for part in _PARTS))


def marking_page(
    name: str,
    rows: Sequence[Mapping[str, str]],
    questions: Sequence[str],
    codebook: Codebook,
    labels: Sequence[str],
) -> str:
    """The page's HTML, which saves its labels as `name`.jsonl.

    Each row has a `text`, and names that the saved file repeats. None may tell of its arm.
    `questions` has what each row's model was asked, which may be empty.
    """
    if len(labels) > len(_KEYS):
        raise UserError(f"The page has keys for {len(_KEYS)} labels. Choose some with --label.")
    traces = [
        {
            "row": row,
            "sentences": [
                [start, end, row["text"][start:end]] for start, end in sentence_units(row["text"])
            ],
        }
        for row in rows
    ]
    keys = [
        {
            "key": key,
            "name": name,
            "definition": codebook.labels[name].worded("strict"),
            "colour": colour_of(name),
        }
        for key, name in zip(_KEYS, labels, strict=False)
    ]
    task = {
        "id": digest([traces, labels]),  # People's work lies under it in their browsers.
        "file": f"{name}.jsonl",
        "labels": keys,
        "traces": traces,
        "questions": _blinded(rows, questions),
        "formulas": formulas_in([*questions, *(row["text"] for row in rows)]),
        "formulaPattern": FORMULA.pattern,
    }
    return scripted_page("marking.html", _SCRIPTS, task=task)


def _blinded(rows: Sequence[Mapping[str, str]], questions: Sequence[str]) -> list[str]:
    """Each row's problem in its shortest wording, since an instruction would give its arm away."""
    wordings: dict[str, list[str]] = defaultdict(list)
    problems = [row.get("problem_id") or row["text"] for row in rows]
    for problem, question in zip(problems, questions, strict=True):
        if question:
            wordings[problem].append(question)
    return [min(wordings[problem], key=len, default="") for problem in problems]
