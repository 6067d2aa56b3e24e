"""The section on whether the findings depend on the judge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from sotlab import Analysis, Coefficients, Finding, Grid, Table, Verdicts, View
from sotlab.judging import validation
from sotlab.judging.references import as_labelled
from sotlab.stats.contrasts import spoken
from sotlab.studies.traces.estimates import Comparison
from sotlab.studies.traces.judged import Judged, Pairs


def compare_judges(
    judges: Sequence[Judged], verdicts: Mapping[str, Verdicts], pairs: Pairs, traces: Table
) -> Analysis:
    """Whether the findings depend on the judge, or on its wording."""
    labels = [
        label
        for label in judges[0].main_labels
        if all(label in judged.main_labels for judged in judges)
    ]
    views: list[View] = []
    for name, pair in pairs.items():
        rows = {
            spoken(label): {
                judged.title: f"{judged.name}.{name}.prevalence.{label}" for judged in judges
            }
            for label in labels
        }
        if rows:
            x_label = "difference in prevalence, adjusted for log length"
            views.append(
                Coefficients(
                    title=f"{pair.title}, by judge", x_label=x_label, y_label="behaviour", rows=rows
                )
            )
    findings: list[Finding] = []
    for first, second in combinations(judges, 2):
        findings += _shifts(first, second, pairs, labels)
        views.append(_agreement(first, second, verdicts, traces))
    return Analysis(
        "Do the judges agree?",
        "Each finding is how far the difference between the models moves when one judge, or one "
        "wording, takes another's place, on the traces that both judged.",
        findings,
        views,
    )


def _shifts(first: Judged, second: Judged, pairs: Pairs, labels: Sequence[str]) -> list[Finding]:
    """The paper's regression on each trace's verdict by the second judge less that by the first."""
    measures = [f"has_{label}" for label in labels]
    traces = second.traces.assign(**(second.traces[measures] - first.traces[measures]))
    shifted = replace(second, name=f"{second.name}-minus-{first.name}", traces=traces)
    return [
        Comparison(shifted, name, pair)
        .adjusted(f"prevalence.{label}", f"has_{label}", "")
        .model_copy(
            update={
                "description": f"{spoken(label)}, {name}: by {second.title}",
                "control": f"by {first.title}",
                **dict.fromkeys(["level", "control_level", "audited"]),
            }
        )
        for name, pair in pairs.items()
        for label in labels
    ]


def _agreement(
    first: Judged, second: Judged, verdicts: Mapping[str, Verdicts], traces: Table
) -> Grid:
    reference, keys = verdicts[first.name], list(traces.keys)
    texts = reference.labels.read()[keys].merge(traces.read(), on=keys, how="left")["text"]
    references = map(as_labelled, texts, reference.judgements())
    labels = [label for label in first.codebook.labels if label in second.codebook.labels]
    scores = validation.score("", references, verdicts[second.name].judgements(), labels)
    return Grid(
        title=f"{second.title} as the judge, against {first.title} as the reference",
        columns=list(validation.COLUMNS),
        rows=[agreement.cells for agreement in scores.labels],
    )
