"""The planned findings as a few sentences. Each one is told, whichever way it came out."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sotlab.report.quantities import Scale, is_adjusted
from sotlab.report.subjects import MOST_LISTED, Subject, listed, subjects_of, uncapitalised
from sotlab.report.verdicts import NEGLIGIBLE, direction, leaning, verdict, without_caveat
from sotlab.report.views import Page
from sotlab.report.wording import fields_in
from sotlab.stats.finding import Finding

Group = Sequence[Subject]
"""Findings that share a sentence."""

_FEW = 3
"""So many findings get a default sentence each."""
_MOST_SENTENCES = 6
_MOST_CAVEATS = 2
_RANGES = {"level", "control_level", "levels", "change", "difference", "size", "interval"}
_COUNTS = {2: "two", 3: "three", 4: "four", 5: "five"}
_NO_DATA = "The run has no data on it."
_NO_INTERVAL = "The data give no interval, so that may be chance."
_NO_VARIATION = "Nothing varied, so the data give no interval."
_AMONG_MANY = "The interval excludes zero, but among so many comparisons that may be chance."


def abstract(planned: Sequence[Finding], page: Page) -> str:
    """What the findings show, in the study's words where it has any."""
    subjects = _without_needless_arms(_told_apart(subjects_of(planned, page), page))
    order = [*page.sayings, None]
    subjects.sort(key=lambda s: order.index(s.saying if s.saying.patterns else None))
    groups = _groups(subjects, across_outcomes=False)
    if len(groups) > _MOST_SENTENCES:
        groups = _groups(subjects, across_outcomes=True)
    sentences = []
    for note, run in groupby(groups, key=_note):
        told = [_sentence(group, subjects) for group in run]
        if len(told) > 1:
            whole = f"The last {_COUNTS.get(len(told), len(told))} results are"
            if len(told) == len(groups):
                whole = "All of this is"
            note = note.replace("That is", whole, 1)
        sentences += [*told, note]
    return " ".join(filter(None, sentences))


def _voice(subject: Subject) -> Hashable:
    """The study's sentences for a finding. Those that have the same can share one."""
    return tuple(subject.saying.sentences.items())


def _told_apart(subjects: list[Subject], page: Page) -> list[Subject]:
    """Findings that would read alike, such as those of two models, go by their sections."""

    def words(subject: Subject) -> Hashable:
        return _voice(subject), subject.what, subject.unit, _pair(subject), subject.place

    counts = Counter(map(words, subjects))
    homes = {name: part.title for part in page.sections for name in part.findings}
    apart = []
    for subject in subjects:
        if counts[words(subject)] > 1:
            alike = [other.finding.name for other in subjects if words(other) == words(subject)]
            by_section = len({homes.get(name) for name in alike}) == len(alike)
            name = subject.finding.name
            subject = replace(subject, place=f"“{homes.get(name, name) if by_section else name}”")
        apart.append(subject)
    return apart


def _without_needless_arms(subjects: list[Subject]) -> list[Subject]:
    """A study's `what` may itself tell its pairs of arms apart, as "512 tokens" does.

    They can then share a sentence that lists each `what` with its levels, and names no arm.
    """
    pairs: dict[Hashable, set[tuple[str, str]]] = {}
    for subject in subjects:
        pairs.setdefault((_voice(subject), subject.what), set()).add(_pair(subject))

    def needs_no_arms(subject: Subject) -> bool:
        form = subject.saying.sentences.get(leaning(subject.finding), "")
        is_listed = fields_in(form) == {"what_levels"} and subject.finding.estimate is not None
        has_one_pair = len(pairs[_voice(subject), subject.what]) == 1
        return bool(subject.saying.what) and is_listed and has_one_pair

    return [replace(s, arm="", control="") if needs_no_arms(s) else s for s in subjects]


# ---- Which findings share a sentence


def _groups(subjects: Sequence[Subject], across_outcomes: bool) -> list[Group]:
    def kind(subject: Subject) -> Hashable:
        finding = subject.finding
        form = subject.saying.sentences.get(leaning(finding), "")
        shared: Hashable = subject.unit
        if not form and len(subjects) <= _FEW:
            shared = finding.name
        elif not across_outcomes and (not form or fields_in(form) & _RANGES):
            shared = subject.what, subject.unit  # A range over two outcomes says little of either.
        elif not form:
            shared = ""  # The default sentence gives each outcome's levels apart.
        return _voice(subject), leaning(finding), _why_it_cannot_tell(finding), shared

    return [whole for group in _split(subjects, kind) for whole in _whole_groups(group)]


def _pair(subject: Subject) -> tuple[str, str]:
    return subject.arm, subject.control


_ASPECTS: tuple[Callable[[Subject], Hashable], ...] = (
    _pair,
    lambda s: (s.what, s.unit),
    lambda s: s.place,
)


def _whole_groups(group: Group) -> list[Group]:
    """The fewest parts in which every outcome goes with every pair of arms and every place.

    A sentence that lists them claims each combination.
    """
    combinations = 1
    for aspect in _ASPECTS:
        combinations *= len(set(map(aspect, group)))
    if combinations <= len(group):
        return [group]
    splits = (_with_like_rest(group, aspect) for aspect in _ASPECTS)
    choices = [
        [whole for part in parts for whole in _whole_groups(part)]
        for parts in splits
        if len(parts) > 1
    ]
    return min(choices, key=len)


def _with_like_rest(group: Group, aspect: Callable[[Subject], Hashable]) -> list[Group]:
    """The group, split so that values of one aspect stay together if all else about them agrees."""
    others = [other for other in _ASPECTS if other is not aspect]
    rest = {
        aspect(part[0]): frozenset(tuple(other(s) for other in others) for s in part)
        for part in _split(group, aspect)
    }
    return _split(group, lambda subject: rest[aspect(subject)])


def _split(subjects: Iterable[Subject], key: Callable[[Subject], Hashable]) -> list[Group]:
    parts: dict[Hashable, list[Subject]] = {}
    for subject in subjects:
        parts.setdefault(key(subject), []).append(subject)
    return list(parts.values())


# ---- One sentence


def _sentence(group: Group, everything: Sequence[Subject]) -> str:
    first = group[0]
    if values := _figures(group):
        values["what_levels"] = _what_levels(group)
    form = first.saying.sentences.get(leaning(first.finding), "")
    is_default = not (form and values and fields_in(form) <= {*values, "what", "arm", "control"})
    if is_default:
        form = _default(group, values, in_full=len(everything) < _FEW)
    values |= _words(group, quoted=is_default)
    alike = [subject for subject in everything if _voice(subject) == _voice(first)]
    # Quotation marks go around each arm, and not around their list.
    quoted_arms = _words(group, quoted=True)["arm"]
    text = form.replace("“{arm}”", "{quoted_arms}").format(quoted_arms=quoted_arms, **values)
    starts_with_name = form.startswith(("{arm}", "{control}"))
    if openings := list(_openings(group, alike, form, values)):
        text = ", ".join([*openings, text if starts_with_name else uncapitalised(text)])
    elif starts_with_name:
        return text
    return text[0].upper() + text[1:]


def _words(group: Group, quoted: bool) -> dict[str, str]:
    def named(arms: list[str], plural: str) -> str:
        return listed([f"“{arm}”" if quoted else arm for arm in arms], plural)

    arms, controls = [s.arm for s in group], [s.control for s in group]
    are_crossed = len(set(map(_pair, group))) == len(set(arms)) * len(set(controls))
    return {
        "what": listed([subject.what for subject in group], "outcomes"),
        "arm": named(arms, "arms"),
        "control": named(controls, "controls") if are_crossed else "their controls",
    }


def _figures(group: Group) -> dict[str, str]:
    """Those of a sentence's figures that all the findings have."""
    findings = [subject.finding for subject in group]
    scale = Scale.of(findings, group[0].unit)

    def each(*fields: str) -> list[float]:
        values = [getattr(finding, field) for finding in findings for field in fields]
        return [] if None in values else values

    if not each("estimate"):
        return {}
    difference = scale.differences(each("estimate"))
    figures = {
        "direction": listed(list(map(direction, findings))).replace(" and ", " or "),
        "difference": difference,
        "size": scale.with_unit(scale.levels([abs(value) for value in each("estimate")])),
        "levels": f"a difference of {difference}",
        "change": f"by {difference}",
    }
    if each("low", "high"):
        figures["interval"] = scale.differences(each("low", "high"))
    if each("level", "control_level"):
        level, control = scale.levels(each("level")), scale.levels(each("control_level"))
        # Raw levels can lie the other way round from a regression's estimate.
        are_reversed = any(
            is_adjusted(f) and ((f.level or 0) - (f.control_level or 0)) * (f.estimate or 0) <= 0
            for f in findings
            if f.excludes_zero
        )
        aside = f" before adjustment, and {difference} after it" if are_reversed else ""
        figures |= {
            "level": level,
            "control_level": control,
            "levels": scale.with_unit(f"{level} against {control}") + aside,
            "change": scale.with_unit(f"from {control} to {level}") + aside,
        }
    return figures


def _what_levels(group: Group) -> str:
    """Each outcome with its levels, as in "doubt (9% against 2%) and conflict (5% against 1%)"."""
    outcomes = _split(group, lambda subject: (subject.what, subject.unit))
    if len(outcomes) > MOST_LISTED:
        return f"{len(outcomes):,} outcomes"
    *first, last = (f"{part[0].what} ({_figures(part)['levels']})" for part in outcomes)
    return f"{', '.join(first)} and {last}" if first else last


def _default(group: Group, figures: dict[str, str], in_full: bool) -> str:
    """The sentence for findings of which the study says nothing."""
    finding, has_arm = group[0].finding, bool(group[0].arm)
    arm, control = (" for {arm}", "for {control}") if has_arm else ("", "{control}")
    what, levels, width = "{what}", "", ""
    if figures and len({(subject.what, subject.unit) for subject in group}) > 1:
        what = "{what_levels}"
    elif figures:
        levels = ": {levels}"
        is_any_adjusted = any(is_adjusted(subject.finding) for subject in group)
        if is_any_adjusted and figures["difference"] not in figures["levels"]:
            levels += ", an adjusted difference of {difference}"
        width = figures.get("interval", "")
    detail = " (95% interval of the difference: {interval})" if in_full and width else ""
    match verdict(finding):
        case "higher" | "lower":
            return f"{what} came out {{direction}}{arm} than {control}{levels}{detail}."
        case "in doubt":
            return f"{what} seemed {{direction}}{arm} than {control}{levels}{detail}."
        case "no effect":
            same = f"the same{arm} as {control}, to within {NEGLIGIBLE:.0%}"
            return f"{what} came out {same}{levels}{detail}."
    sides = f"{arm} differed from {{control}}"
    if has_arm and len(set(map(_pair, group))) == 1:
        sides = " differed between {arm} and {control}"
    if width and not _why_it_cannot_tell(finding):
        levels += ", and the difference could be anything from {interval}"
    return f"The run cannot tell whether {what}{sides}{levels}."


def _openings(
    group: Group, everything: Sequence[Subject], form: str, values: dict[str, str]
) -> Iterator[str]:
    """What tells these findings from the others that share their words, if the form does not."""
    places = [subject.place for subject in group]
    if places[0].startswith("“"):
        yield f"in {listed(places, 'sections')}"
    elif len(set(places)) > 1 and set(places) == {subject.place for subject in everything}:
        yield "at every point of the sweep"
    elif places[0]:
        yield f"at {listed(places, 'points of the sweep')}"
    fields = fields_in(form)
    if not fields & {"what", "what_levels"} and len({subject.what for subject in everything}) > 1:
        yield f"in {values['what']}"
    if "arm" not in fields and group[0].arm and len({s.arm for s in everything}) > 1:
        yield f"for {values['arm']}"
    arms, pairs = {s.arm for s in everything}, set(map(_pair, everything))
    if "control" not in fields and group[0].control and len(pairs) > len(arms):
        yield f"against {values['control']}"


def _why_it_cannot_tell(finding: Finding) -> str:
    """The reason, unless it is the usual one: that the interval is wide."""
    if verdict(finding) != "cannot tell":
        return ""
    if finding.estimate is None:
        return _NO_DATA
    if finding.low is None or finding.high is None:
        return _NO_INTERVAL if finding.estimate or finding.n < 2 else _NO_VARIATION
    if finding.excludes_zero:
        return _AMONG_MANY
    return "caveat" if verdict(without_caveat(finding)) == "no effect" else ""


def _note(group: Group) -> str:
    """What must follow the group's sentence, whoever wrote that."""
    finding = group[0].finding
    reason = _why_it_cannot_tell(finding)
    if verdict(finding) != "in doubt" and reason != "caveat":
        return reason
    caveats = list(dict.fromkeys(part for s in group for part in s.caveat.split("; ")))
    if len(caveats) > _MOST_CAVEATS + 1:
        caveats[_MOST_CAVEATS:] = [f"and {len(caveats) - _MOST_CAVEATS} more caveats"]
    opening = "It would show no effect, but for a caveat" if reason else "That is in doubt"
    return f"{opening}: {'; '.join(caveats)}."
