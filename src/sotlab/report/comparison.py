"""Runs side by side. Nothing here tests a difference between them."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sotlab.report.names import Names
from sotlab.report.stored import Stored
from sotlab.report.views import Curve, Overlay, Series
from sotlab.stats.finding import Finding


@dataclass(frozen=True)
class Matched:
    """The findings of one name, by run."""

    name: str
    by_run: dict[str, Finding]
    is_defined_alike: bool
    """Whether they have one description, control and unit, whatever their arms are called."""

    def agreed(self, part: str) -> bool:
        return len({getattr(finding, part) for finding in self.by_run.values()}) == 1


@dataclass
class ComparedSection:
    """The sections of one title. `shared` findings are in several runs, and `alone` in one."""

    title: str
    folded: bool
    texts: set[str] = field(default_factory=set)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """Each warning, with the runs that give it."""
    shared: list[Matched] = field(default_factory=list)
    alone: list[Matched] = field(default_factory=list)
    overlays: list[Overlay] = field(default_factory=list)


class Comparison:
    """Several runs' settings, findings and curves, matched by name."""

    def __init__(self, runs: Sequence[Stored]) -> None:
        self.runs = dict(zip(_names(runs), runs, strict=True))
        configs = {name: stored.run.stored_settings() for name, stored in self.runs.items()}
        self._studies = {name: str(config.get("study")) for name, config in configs.items()}
        self.same_study = len(set(self._studies.values())) == 1
        self.settings = _differing({name: dict(_leaves(tree)) for name, tree in configs.items()})
        self.origins = _differing({name: _origins(stored) for name, stored in self.runs.items()})
        self.warnings: dict[str, list[str]] = {}
        sections: dict[str, ComparedSection] = {}
        placed = set()  # A finding stands once, in the first section that has it.
        for run, stored in self.runs.items():
            for warning in stored.named.page.warnings:
                self.warnings.setdefault(warning, []).append(run)
            for part in stored.named.page.sections:
                section = sections.setdefault(part.title, ComparedSection(part.title, part.folded))
                section.texts.add(part.text)
                for warning in part.warnings:
                    section.warnings.setdefault(warning, []).append(run)
                for name in part.findings:
                    matched = self._match(name, self._studies[run])
                    if (key := (self._studies[run], name)) not in placed:
                        placed.add(key)
                        is_shared = len(matched.by_run) > 1
                        (section.shared if is_shared else section.alone).append(matched)
        self._overlay(sections)
        self.sections = [
            section
            for section in sections.values()
            if section.shared or section.alone or section.overlays or section.warnings
        ]

    def _match(self, name: str, study: str) -> Matched:
        """The findings of that name in the runs of one study. Another may mean something else."""
        runs = {
            run: stored
            for run, stored in self.runs.items()
            if self._studies[run] == study and name in stored.findings
        }
        keyed = (stored.findings[name] for stored in runs.values())
        definitions = {(finding.description, finding.control, finding.unit) for finding in keyed}
        by_run = {run: stored.named.findings[name] for run, stored in runs.items()}
        return Matched(name, by_run, len(definitions) == 1)

    def _overlay(self, sections: Mapping[str, ComparedSection]) -> None:
        by_plot: dict[tuple[str, ...], list[tuple[str, Curve]]] = {}
        for run, stored in self.runs.items():
            for section in stored.page.sections:
                for view in (view for view in section.views if isinstance(view, Curve)):
                    key = (self._studies[run], section.title, view.title, view.x_label)
                    by_plot.setdefault(key, []).append((run, view))
        for (_, title, *_), curves in by_plot.items():
            if overlay := _overlaid(curves, list(self.runs)):
                sections[title].overlays.append(self._named(overlay))

    def _named(self, overlay: Overlay) -> Overlay:
        """Lines are matched by key. A panel has every name that the runs give its arm."""
        names = {run: Names(stored.page.arm_names) for run, stored in self.runs.items()}
        panels = {}
        for key, lines in overlay.panels.items():
            given = dict.fromkeys(names[run].label(key) for run in lines)
            title = " / ".join(name for name in given if name != key) or key
            panels[key if title in panels else title] = lines
        return overlay.model_copy(update={"panels": panels})


def _overlaid(curves: Sequence[tuple[str, Curve]], runs: list[str]) -> Overlay | None:
    """The runs' curves in one plot. None if no line is shared, or they cannot be matched."""
    ambiguous = len({run for run, _ in curves}) < len(curves)
    if ambiguous or any(curve.marks for _, curve in curves):
        return None
    panels: dict[str, dict[str, Series]] = {}
    for run, curve in curves:
        for series in curve.series:
            panels.setdefault(series.name, {})[run] = series
    panels = {name: lines for name, lines in panels.items() if len(lines) > 1}
    if not panels:
        return None
    first = curves[0][1]
    same_range = all(curve.y_range == first.y_range for _, curve in curves)
    return Overlay(
        title=first.title,
        x_label=first.x_label,
        y_label=first.y_label,
        y_range=first.y_range if same_range else None,
        runs=runs,
        panels=panels,
    )


def _names(runs: Sequence[Stored]) -> list[str]:
    """Each folder's name, with as much of its path as tells it from the others."""
    paths = [stored.run.path.resolve().parts for stored in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if max(Counter(names).values()) == 1:
            break
    return names


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False, default=str)


def _origins(stored: Stored) -> dict[str, str]:
    """What can differ under equal configs. A resumed run may have had several of each."""
    manifest = stored.run.manifest()
    seen = {f"weights of {name}": [fingerprint] for name, fingerprint in manifest.models.items()}
    for start in manifest.environments:
        gpus = ", ".join(start.hardware.get("gpus") or ["none"])
        commit = {"sotlab's commit": str(start.git["commit"])[:12]} if start.git else {}
        for name, value in (start.packages | commit | {"GPUs": gpus}).items():
            seen.setdefault(name, []).append(value)
    return {name: "; ".join(dict.fromkeys(values)) for name, values in seen.items()}


def _differing(by_run: Mapping[str, Mapping[str, str]]) -> dict[str, list[str | None]]:
    """Each key on which the runs differ, with its value in every run."""
    keys = dict.fromkeys(key for values in by_run.values() for key in values)
    rows = {key: [values.get(key) for values in by_run.values()] for key in keys}
    return {key: values for key, values in rows.items() if len(set(values)) > 1}
