"""The picture on a report's first screen: the study's choice, or one of the planned findings."""

from collections.abc import Sequence

from sotlab.report.axes import in_tables
from sotlab.report.quantities import Scale, is_adjusted
from sotlab.report.subjects import Subject, subjects_of
from sotlab.report.views import Bar, Coefficients, Curve, HeatMap, Levels, Page
from sotlab.stats.finding import AUDITED_SUFFIX, Finding

Panel = Curve | Coefficients | HeatMap | Levels
_MOST_LEADS = 4
_MOST_PANELS = 3
_MOST_PAIRS = 4
_MOST_ROWS = 12


def picture(page: Page, planned: Sequence[Finding]) -> list[Panel]:
    """The picture's panels. The `page` has its arms' names, and the findings have their keys."""
    if leads := _leads(page, planned):
        return leads
    subjects = subjects_of((f for f in planned if f.estimate is not None), page)
    subjects = [subject for subject in subjects if subject.saying.pictured]
    by_outcome: dict[str, list[Subject]] = {}
    for subject in subjects:
        by_outcome.setdefault(subject.outcome, []).append(subject)
    if len(by_outcome) <= _MOST_PANELS:
        panels = [_curve(group, page) or _levels(group) for group in by_outcome.values()]
        if all(panels):
            return [panel for panel in panels if panel]
    return list(_differences(subjects))


def _leads(page: Page, planned: Sequence[Finding]) -> list[Panel]:
    """The study's choice. Where an audit has corrected a planned finding, that one is drawn."""
    twins = {f.name.replace(AUDITED_SUFFIX, ""): f.name for f in planned if f.is_audited}
    chosen = [
        (section.title, view)
        for section in page.sections
        for view in section.views
        if isinstance(view, Curve | Coefficients | HeatMap) and view.lead
    ][:_MOST_LEADS]
    titles = [view.title for _, view in chosen]
    panels: list[Panel] = []
    for section, view in chosen:
        if titles.count(view.title) > 1:
            view = view.model_copy(update={"title": f"{view.title} ({section})"})
        if isinstance(view, Coefficients) and twins:
            rows = {
                label: {series: twins.get(name, name) for series, name in row.items()}
                for label, row in view.rows.items()
            }
            title = view.title if rows == view.rows else f"{view.title}, corrected where audited"
            view = view.model_copy(update={"rows": rows, "title": title})
        panels.append(view)
    return panels


def _curve(subjects: Sequence[Subject], page: Page) -> Curve | None:
    """The curve of the findings' outcome, if there is no doubt which is theirs."""
    names = {subject.finding.name for subject in subjects}
    homes = [section for section in page.sections if names & set(section.findings)]
    if len(homes) != 1:
        return None
    # The section of an experiment's `outcomes` has no views. They stay where they were.
    sections = homes if homes[0].views else page.sections
    views = (view for section in sections for view in section.views)
    curves = [v for v in views if isinstance(v, Curve) and v.title == subjects[0].outcome]
    curves = [curve for curve in curves if curve.x_label == curves[0].x_label]
    return curves[0] if len(curves) == 1 else None


def _levels(subjects: Sequence[Subject]) -> Levels | None:
    """Each arm's level under its control's, unless those would misstate a difference."""
    pairs = {(subject.arm, subject.control, subject.place) for subject in subjects}
    if len(subjects) > _MOST_PAIRS or len(pairs) < len(subjects):
        return None
    bars: list[Bar] = []
    last_control = None
    for subject in subjects:
        finding, place = subject.finding, f" at {subject.place}" if subject.place else ""
        if finding.level is None or finding.control_level is None or is_adjusted(finding):
            return None
        base, scale = finding.control_level, Scale.of([finding], subject.unit)
        if (control := (subject.control + place, base)) != last_control:
            bars.append(Bar(label=control[0], value=base, text=scale.levels([base])))
        last_control, whisker = control, None
        if finding.low is not None and finding.high is not None:
            whisker = (base + finding.low, base + finding.high)
        label = (subject.arm or subject.outcome) + place
        bars.append(
            Bar(
                label=label,
                value=finding.level,
                text=scale.levels([finding.level]),
                whisker=whisker,
                base=base,
            )
        )
    first = subjects[0]
    return Levels(title=first.outcome, unit=first.unit, bars=bars)


def _differences(subjects: Sequence[Subject]) -> list[Coefficients]:
    """The findings' differences, with a panel for those of each size."""
    by_name = {subject.finding.name: subject for subject in subjects}
    panels = []
    for table in in_tables([subject.finding for subject in subjects]):
        labels = _row_labels([by_name[finding.name] for finding in table[:_MOST_ROWS]])
        outcomes = {by_name[finding.name].outcome for finding in table}
        title = outcomes.pop() if len(outcomes) == 1 else "The planned findings"
        if len(table) > _MOST_ROWS:
            title += f": the first {_MOST_ROWS} of {len(table):,}"
        rows = {label: {"this run": name} for name, label in labels.items()}
        x_label = "difference from the control, with its 95% interval"
        panels.append(Coefficients(title=title, x_label=x_label, rows=rows))
    return panels


def _row_labels(subjects: Sequence[Subject]) -> dict[str, str]:
    """By name, the words in which each finding differs from the others."""
    has_outcomes = len({subject.outcome for subject in subjects}) > 1
    has_controls = len({subject.control for subject in subjects}) > 1 or len(subjects) == 1
    labels = {}
    for subject in subjects:
        parts = [subject.outcome if has_outcomes or not subject.arm else "", subject.arm]
        label = ": ".join(filter(None, parts))
        if has_controls:
            label += f" against {subject.control}"
        labels[subject.finding.name] = f"{label} at {subject.place}" if subject.place else label
    are_distinct = len(set(labels.values())) == len(labels)
    return labels if are_distinct else {name: name for name in labels}
