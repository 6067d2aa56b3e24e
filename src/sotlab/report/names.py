"""Arms' names for people, put in the place of their keys as a report is drawn."""

import re
from collections.abc import Iterable, Mapping

from sotlab.report.transcripts import Viewer
from sotlab.report.views import Coefficients, Curve, Grid, HeatMap, Page, Section, View
from sotlab.stats.finding import Finding

_JOINS = (": ", ", ", " - ", " minus ", " against ", " vs ", " at ")


class Names:
    """A run's names for its arms. A key may be a common word, so prose is never searched."""

    def __init__(self, by_key: Mapping[str, str]) -> None:
        self._by_key = {key: name for key, name in by_key.items() if key and name}
        keys = "|".join(map(re.escape, sorted(self._by_key, key=len, reverse=True))) or "(?!)"
        before = "|".join(f"(?<={re.escape(join)})" for join in _JOINS)
        after = "|".join(map(re.escape, (*_JOINS, " (", " [")))
        self._part = re.compile(f"(?:^|{before})(?:{keys})(?=$|{after})")
        self._quoted = re.compile("“([^“”]*)”")

    def label(self, text: str) -> str:
        """A label, in which a key is the whole or a whole part, as in "none, step 80"."""
        named = self._part.sub(lambda key: self._by_key[key[0]], text)
        return self.prose(text) if named == text else named

    def prose(self, text: str) -> str:
        """A text, in which a key stands between curly quotes, or before a colon at the start."""
        key, colon, rest = text.partition(": ")
        text = self._by_key.get(key, key) + colon + rest if colon else text
        return self._quoted.sub(lambda quoted: f"“{self.label(quoted[1])}”", text)

    def finding(self, finding: Finding) -> Finding:
        what, colon, arm = finding.description.partition(": ")
        named = {
            "description": what + colon + self.label(arm) if colon else self.label(what),
            "control": self.label(finding.control),
            "caveat": self.prose(finding.caveat),
        }
        return finding.model_copy(update=named)

    def page(self, page: Page) -> Page:
        named = {
            "warnings": list(map(self.prose, page.warnings)),
            "method": self.prose(page.method),
            "sections": list(map(self._section, page.sections)),
        }
        return page.model_copy(update=named)

    def _section(self, section: Section) -> Section:
        named = {
            "text": self.prose(section.text),
            "warnings": list(map(self.prose, section.warnings)),
            "views": list(map(self.view, section.views)),
        }
        return section.model_copy(update=named)

    def view(self, view: View) -> View:
        if not self._by_key:
            return view
        label = self.label
        named: dict[str, object] = {"title": label(view.title)}
        match view:
            case Curve():
                named["series"] = [
                    line.model_copy(update={"name": label(line.name)}) for line in view.series
                ]
                named["marks"] = [
                    mark.model_copy(update={"label": label(mark.label)}) for mark in view.marks
                ]
            case Coefficients():
                rows = self._distinct(view.rows)
                named["rows"] = {
                    rows[row]: {name: series[key] for key, name in self._distinct(series).items()}
                    for row, series in view.rows.items()
                }
            case Grid():
                named["columns"] = list(map(label, view.columns))
                named["rows"] = [[*map(label, row[:1]), *row[1:]] for row in view.rows]
            case HeatMap():
                named["rows"] = list(map(label, view.rows))
                named["columns"] = list(map(label, view.columns))
            case Viewer():
                named["names"] = {key: label(key) for key in _keys_in(view) if label(key) != key}
        return view.model_copy(update=named)

    def _distinct(self, by_label: Mapping[str, object]) -> dict[str, str]:
        """Each label's name. Two that would share one keep their keys, so that neither is lost."""
        named = {text: self.label(text) for text in by_label}
        names = list(named.values())
        return {text: name if names.count(name) == 1 else text for text, name in named.items()}


def is_shown(key: str, findings: Iterable[Finding], views: Iterable[View]) -> bool:
    """Whether a name for that key would appear in any of the findings or views."""
    names = Names({key: f"{key}, named"})
    in_findings = any(names.finding(finding) != finding for finding in findings)
    return in_findings or any(names.view(view) != view for view in views)


def _keys_in(viewer: Viewer) -> dict[str, None]:
    """The names of a viewer's transcripts, and the values of its facets."""
    cards = list(viewer.cards())
    transcripts = (transcript.name for card in cards for transcript in card.transcripts)
    facets = (value for card in cards for value in card.facets.values())
    return dict.fromkeys([*viewer.sides, *transcripts, *facets])
