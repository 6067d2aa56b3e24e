"""A sweep's sections: each finding across the points, and then every point's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from sotlab.plan.analysis import Analysis, as_lead
from sotlab.plan.sweep import Grid, Point
from sotlab.report import views
from sotlab.report.verdicts import standing
from sotlab.report.views import Coefficients, Curve, HeatMap, Series, View
from sotlab.stats.corrections import corrected
from sotlab.stats.finding import Finding, point_suffix

_DIFFERENCE = "difference from the control, with its 95% interval"


def sweep_sections(
    grid: Grid, points: Sequence[Point], by_point: Sequence[Sequence[Analysis]]
) -> list[Analysis]:
    """The sweep's sections. A section's findings at all points are corrected as one family."""
    families: dict[str, list[Finding]] = {}
    for point, analyses in zip(points, by_point, strict=True):
        for analysis in analyses:
            family = families.setdefault(analysis.title, [])
            family += [_at(point, finding) for finding in analysis.findings]
    final = {finding.name: finding for family in families.values() for finding in corrected(family)}
    # A series is one finding at every point.
    series: dict[str, list[Finding]] = {}
    for finding in final.values():
        series.setdefault(finding.name.removesuffix(point_suffix(finding.point)), []).append(
            finding
        )
    planned = {name: line for name, line in series.items() if any(f.planned for f in line)}
    others = {name: line for name, line in series.items() if name not in planned}
    kept = {finding.name for finding in standing(final.values())}
    answering = {name: line for name, line in planned.items() if line[0].name in kept}
    corrected_lines = {name: line for name, line in planned.items() if name not in answering}
    details = [
        _detail(point, analysis, final)
        for point, analyses in zip(points, by_point, strict=True)
        for analysis in analyses
    ]
    listed = views.Grid(
        title="Each point's tables start with its name",
        columns=["", *grid],
        rows=[[f"point-{n}", *map(str, point.values())] for n, point in enumerate(points)],
    )
    main = Analysis(
        f"The sweep over {', '.join(grid)}",
        f"The planned findings at each of {len(points)} points. Each q allows for all the points.",
        [finding for line in planned.values() for finding in line],
        [*map(as_lead, _plots(grid, answering)), *_plots(grid, corrected_lines), listed],
        _warnings(points, by_point),
    )
    rest = Analysis(
        "The other findings across the sweep",
        "Their figures are in each point's sections.",
        views=list(_plots(grid, others)),
        folded=bool(planned),
    )
    return [main, rest, *details] if rest.views else [main, *details]


def _at(point: Point, finding: Finding) -> Finding:
    """The finding, named for its point and not yet corrected."""
    suffix = point_suffix(point)
    named = {"name": finding.name + suffix, "description": finding.description + suffix}
    return finding.model_copy(update=named | {"point": point, "q": None})


def _detail(point: Point, analysis: Analysis, final: dict[str, Finding]) -> Analysis:
    """One point's section, folded, with its findings as they were corrected across the sweep."""
    suffix, shown = point_suffix(point), list[View]()
    for view in analysis.views:
        if isinstance(view, Coefficients):
            rows = {
                label: {series: name + suffix for series, name in row.items()}
                for label, row in view.rows.items()
            }
            view = view.model_copy(update={"rows": rows})
        shown.append(as_lead(view, False))
    findings = [final[finding.name + suffix] for finding in analysis.findings]
    return replace(
        analysis, title=analysis.title + suffix, findings=findings, views=shown, folded=True
    )


def _warnings(points: Sequence[Point], by_point: Sequence[Sequence[Analysis]]) -> list[str]:
    """Each warning once, with its points unless all have it."""
    places: dict[str, list[str]] = {}
    for point, analyses in zip(points, by_point, strict=True):
        for text in dict.fromkeys(text for analysis in analyses for text in analysis.warnings):
            places.setdefault(text, []).append(point_suffix(point))
    return [
        text if len(at) == len(points) else f"At{','.join(at)}: {text}"
        for text, at in places.items()
    ]


def _plots(grid: Grid, series: dict[str, list[Finding]]) -> Iterator[View]:
    """Each finding against one key, or as a map over two for each setting of any others."""
    varied = {key: values for key, values in grid.items() if len(values) > 1}
    for name, findings in series.items():
        known = [finding for finding in findings if finding.estimate is not None]
        if len(known) < 2:
            continue
        title = _title(name, known[0], series)
        if len(varied) == 1:
            yield _against_key(title, next(iter(varied)), known)
            continue
        further = list(varied)[2:]
        for values in product(*(varied[key] for key in further)):
            held = dict(zip(further, values, strict=True))
            chosen = [f for f in known if all(f.point[key] == held[key] for key in held)]
            yield _heat_map(title + (point_suffix(held) if held else ""), varied, chosen)


def _title(name: str, finding: Finding, series: dict[str, list[Finding]]) -> str:
    """A series in words, or by its name if another has the same words."""

    def words(one: Finding) -> str:
        return f"{one.description.removesuffix(point_suffix(one.point))} against {one.control}"

    # The point may decide an arm or a control, such as the dose that a search chose.
    is_constant = len(set(map(words, series[name]))) == 1
    namesakes = [line for line in series.values() if words(line[0]) == words(finding)]
    return words(finding) if is_constant and len(namesakes) == 1 else name


def _against_key(title: str, key: str, findings: Sequence[Finding]) -> View:
    values: list[Any] = [finding.point[key] for finding in findings]
    if not all(type(value) in (int, float) for value in values):
        rows = {f"{key}={f.point[key]}": {"difference": f.name} for f in findings}
        return Coefficients(title=title, x_label=_DIFFERENCE, y_label=key, rows=rows)
    ordered = sorted(zip(values, findings, strict=True), key=lambda pair: pair[0])
    line = Series.of("difference", [x for x, _ in ordered], [finding for _, finding in ordered])
    return Curve(title=title, x_label=key, y_label=_DIFFERENCE, series=[line])


def _heat_map(title: str, varied: Grid, findings: Sequence[Finding]) -> HeatMap:
    down, across = list(varied)[:2]
    cells = {(repr(f.point[down]), repr(f.point[across])): f.estimate for f in findings}
    return HeatMap(
        title=title,
        x_label=across,
        y_label=down,
        value_label="difference from the control",
        rows=[f"{down}={value}" for value in varied[down]],
        columns=[f"{across}={value}" for value in varied[across]],
        values=[[cells.get((repr(a), repr(b))) for b in varied[across]] for a in varied[down]],
        reach=max((abs(value) for value in cells.values() if value), default=1),
    )
