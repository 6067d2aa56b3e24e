"""Do the findings depend on the judge, or on its wording?"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from sotlab.judging import validation
from sotlab.judging.references import as_labelled
from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import KEYS, from_row, spoken
from sotlab.plan.plan import Plan
from sotlab.report.views import Coefficients, Grid, View
from sotlab.stats.finding import Finding
from sotlab.studies.traces.associations import Pairs
from sotlab.studies.traces.differences import Comparison
from sotlab.studies.traces.measures import Judged


def compare_judges(judges: Sequence[Judged], pairs: Pairs, plan: Plan) -> Analysis:
    labels = [n for n in judges[0].main_labels if all(n in j.main_labels for j in judges)]
    views: list[View] = [
        Coefficients(
            title=f"{pair.reasoning} minus {pair.instruct}, by judge",
            x_label="difference in prevalence, adjusted for log length",
            rows={
                spoken(label): {j.title: f"{j.name}.{name}.prevalence.{label}" for j in judges}
                for label in labels
            },
        )
        for name, pair in pairs.items()
        if labels
    ]
    findings: list[Finding] = []
    for first, second in combinations(judges, 2):
        findings += _shifts(first, second, pairs, labels)
        views.append(_agreement(first, second, plan))
    return Analysis(
        "Do the judges agree?",
        "Each finding is how far the difference between the models moves when one judge, or one "
        "wording, takes another's place, on the traces that both judged.",
        findings,
        views,
    )


def _shifts(first: Judged, second: Judged, pairs: Pairs, labels: Sequence[str]) -> list[Finding]:
    measures = [f"has_{label}" for label in labels]
    traces = second.traces.assign(**(second.traces[measures] - first.traces[measures]))
    shifted = replace(second, name=f"{second.name}-minus-{first.name}", traces=traces)
    return [
        Comparison(shifted, name, pair)
        .adjusted(f"prevalence.{label}", f"has_{label}", "")
        .model_copy(
            update={
                "description": f"{spoken(label)}, {name}: by {second.title}",
                **{"control": f"by {first.title}", "level": None, "control_level": None},
                "audited": None,
            }
        )
        for name, pair in pairs.items()
        for label in labels
    ]


def _agreement(first: Judged, second: Judged, plan: Plan) -> Grid:
    theirs, ours = (plan.read(f"labels-{judged.name}") for judged in (first, second))
    texts = theirs[KEYS].merge(plan.read("traces"), on=KEYS, how="left")["text"]
    references = map(as_labelled, texts, map(from_row, theirs.to_dict("records")))
    labels = [label for label in first.codebook.labels if label in second.codebook.labels]
    found = validation.score("", references, map(from_row, ours.to_dict("records")), labels)
    return Grid(
        title=f"{second.title} as the judge, against {first.title} as the reference",
        columns=list(validation.COLUMNS),
        rows=[agreement.cells for agreement in found.labels],
    )
