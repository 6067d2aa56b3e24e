"""What a study reports: a difference from a control, never a number alone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

if TYPE_CHECKING:
    from sotlab.stats.audit import Corrected
    from sotlab.stats.bootstrap import Interval

Counts = Mapping[str, int]
"""How many replies, calls or messages there were, and then how many met each fate."""
_LOSSES = {
    "failed": "failed",
    "calls failed": "of calls failed",
    "truncated": "were cut off",
    "unjudged": "have no verdict",
    "missing": "have no value",
}
_UNEVEN = 0.2
AUDITED_SUFFIX = ".audited"
AUDITED_NOTE = " (audited)"
_THE_JUDGE = "measures the judge"
_CORRECTED = "corrected by"


class Finding(BaseModel):
    """A difference from a control, with its interval and all that the run knows against it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    estimate: float | None
    """`level` minus `control_level`, or a regression's coefficient. None without data."""
    low: float | None
    high: float | None
    """The 95% interval. None where the data cannot give one."""
    n: int
    unit: str
    """What was resampled, and what `n` counts."""
    control: str
    published: float | None = None
    description: str = ""
    level: float | None = None
    control_level: float | None = None
    is_share: bool = False
    """Whether its levels are shares of replies, which a sentence gives as percentages."""
    counts: dict[str, int] = {}
    """The replies in both arms, and how many met each fate, such as `failed` or `missing`."""
    counts_by_arm: dict[str, dict[str, int]] = {}
    """The same for each of the two arms, where there are just two."""
    p: float | None = None
    q: float | None = None
    """`p` after the correction for multiple tests, among the findings of its section."""
    planned: bool = False
    """Whether it is one of the few that were named beforehand. The rest are exploratory."""
    point: dict[str, JsonValue] = {}
    """In a sweep, the value of each swept key."""
    caveat: str = ""
    """A reason not to take it at its word, whatever its interval."""
    labelled_by: str = ""
    """For one that rests on a judge: whether an audit has corrected it."""
    audited: "Finding | None" = Field(None, exclude=True)
    """The same, corrected by an audit. It is reported as the next finding."""

    @classmethod
    def of(
        cls,
        name: str,
        description: str,
        interval: "Interval",
        *,
        unit: str,
        control: str,
        levels: tuple[float | None, float | None] = (None, None),
        arms: Mapping[str, Counts] | None = None,
        counts: Counts | None = None,
        measured: str = "",
        published: float | None = None,
        is_share: bool = False,
    ) -> Self:
        """The one way to make a finding. It has a caveat if one arm lost far more than the other.

        `counts` are by default the sum over `arms`. A loss that is itself `measured` is no caveat.
        One that counts the `unjudged` rests on a judge, and says so.
        """
        arms = arms or {}
        totals: Counter[str] = Counter()
        for arm in arms.values():
            totals.update(arm)
        counts = totals if counts is None else counts
        return cls(
            name=name,
            description=description,
            **vars(interval),
            unit=unit,
            control=control,
            published=published,
            level=levels[0],
            control_level=levels[1],
            is_share=is_share,
            counts=dict(counts),
            counts_by_arm={name: dict(arm) for name, arm in arms.items()} if len(arms) == 2 else {},
            caveat="; ".join(_uneven_losses(arms, measured)),
            labelled_by=f"{_THE_JUDGE}, with no audit" if "unjudged" in counts else "",
        )

    def corrected_by(
        self,
        audit: "Corrected | None",
        levels: tuple[float | None, float | None],
        width: float | None,
        caveat: str = "",
    ) -> Self:
        """The finding with its `audited` twin, which says how large an audit `width` needs.

        The `caveat` is against the audit, and so goes to the twin alone.
        """
        if audit is None:
            return self
        interval, note = audit.interval, f"{_CORRECTED} {audit.audited:,} audited traces"
        if interval.low is None or interval.high is None:
            note += ", too few for an interval"
        else:
            width = width or (interval.high - interval.low) / 2
            needed = audit.traces_for(width)
            amount = "more problems" if needed is None else f"about {needed:,}"
            note += f"; a width of {width:.2g} needs {amount}"
        named = {"description": self.description + AUDITED_NOTE, "labelled_by": note}
        levels_by_name = {"level": levels[0], "control_level": levels[1]}
        twin = self.model_copy(update=vars(interval) | named | levels_by_name).doubted(caveat)
        return self.model_copy(update={"audited": twin, "labelled_by": _THE_JUDGE})

    def with_audited(self) -> list["Finding"]:
        """The finding, and then its audited twin if it has one."""
        if self.audited is None:
            return [self]
        twin = self.audited.model_copy(update={"name": self.name + AUDITED_SUFFIX})
        return [self.model_copy(update={"audited": None}), twin]

    def is_named(self, patterns: Iterable[str]) -> bool:
        """Whether its name fits one of the patterns, in which `*` stands for any text.

        The name of an audited twin, or of a point in a sweep, fits what the plain one does.
        """
        plain = self.name.removesuffix(point_suffix(self.point)).removesuffix(AUDITED_SUFFIX)
        return any(
            fnmatchcase(name, pattern.replace("[", "[[]"))
            for pattern in patterns
            for name in {plain, self.name.removesuffix(AUDITED_SUFFIX)}
        )

    def marked_planned(self, patterns: Iterable[str]) -> Self:
        """The finding, marked as planned if its name fits one of the patterns."""
        return self.model_copy(update={"planned": True}) if self.is_named(patterns) else self

    def agrees_with(self, other: "Finding") -> bool:
        """Whether both intervals exclude zero, on the same side."""
        same_side = (self.estimate or 0) * (other.estimate or 0) > 0
        return self.excludes_zero and other.excludes_zero and same_side

    def doubted(self, caveat: str) -> Self:
        """The finding and its audited twin with one more caveat, unless that is empty."""
        twin = self.audited.doubted(caveat) if self.audited else None
        return self.judge_doubted(caveat).model_copy(update={"audited": twin})

    def judge_doubted(self, caveat: str) -> Self:
        """The finding with a caveat that an audit answers, so that its twin does not get it."""
        return self.model_copy(update={"caveat": "; ".join(filter(None, (self.caveat, caveat)))})

    def doubted_unless(self, check: "Finding", caveat: str) -> Self:
        """The finding and its twin, each with the caveat if `check` does not bear it out."""
        twin = None
        if self.audited:
            twin = self.audited.doubted_unless(check.audited or check, caveat)
        fails = self.excludes_zero and not self.agrees_with(check)
        return self.judge_doubted(caveat if fails else "").model_copy(update={"audited": twin})

    @property
    def is_clear(self) -> bool:
        """Whether its interval excludes zero, with no caveat and a q under 0.05."""
        return self.excludes_zero and not self.caveat and (self.q is None or self.q < 0.05)

    @property
    def is_audited(self) -> bool:
        """Whether it is the twin that an audit has corrected."""
        return self.labelled_by.startswith(_CORRECTED)

    @property
    def q_text(self) -> str:
        """Its q for a table's cell."""
        return "" if self.q is None else "<0.001" if self.q < 0.001 else f"{self.q:.3f}"

    @property
    def excludes_zero(self) -> bool:
        """Whether it has an interval, and zero lies outside it."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    @property
    def decimals(self) -> int:
        """The decimals of its figures in a table: a third if its interval is narrow."""
        is_narrow = self.low is not None and self.high is not None and self.high - self.low < 0.1
        return 3 if is_narrow else 2

    @property
    def difference_text(self) -> str:
        """Its estimate and interval."""
        if self.estimate is None:
            return "no data"
        if self.low is None or self.high is None:
            return f"{self.estimate:+z.2f} [no interval]"
        form = f"+z.{self.decimals}f"
        return f"{self.estimate:{form}} [{self.low:{form}}, {self.high:{form}}]"

    @property
    def levels_text(self) -> str:
        """The arm's level against its control's."""
        return "" if self.level is None else f"{self.level:.2f} vs {self.control_level:.2f}"

    @property
    def counted_text(self) -> str:
        """Its counts in words, split by arm where the arms differ."""
        return ", ".join(self._count_text(kind) for kind, count in self.counts.items() if count)

    @property
    def counts_text(self) -> str:
        """Its counts, its caveat and who labelled it, in one line."""
        return "; ".join(filter(None, (self.counted_text, self.caveat, self.labelled_by)))

    def _count_text(self, kind: str) -> str:
        by_arm = [counts.get(kind, 0) for counts in self.counts_by_arm.values()]
        split = f" ({by_arm[0]} vs {by_arm[1]})" if len(set(by_arm)) > 1 else ""
        return f"{self.counts[kind]} {kind}{split}"


def point_suffix(point: Mapping[str, JsonValue]) -> str:
    """What ends the name of a finding in a sweep."""
    return f" [{', '.join(f'{key}={value}' for key, value in point.items())}]"


def _uneven_losses(arms: Mapping[str, Counts], measured: str) -> list[str]:
    """A caveat for each kind of loss of which one arm has a far larger share than the other."""
    caveats, names = [], " vs ".join(f"“{name}”" for name in arms)
    for kind, words in _LOSSES.items():
        # An arm's first count is its total.
        shares = [arm.get(kind, 0) / max(next(iter(arm.values()), 0), 1) for arm in arms.values()]
        if len(shares) == 2 and kind != measured and abs(shares[0] - shares[1]) >= _UNEVEN:
            caveats.append(f"{shares[0]:.0%} vs {shares[1]:.0%} {words} ({names})")
    return caveats


class Summary(BaseModel):
    """A run's summary.json."""

    findings: list[Finding]
    warnings: list[str] = []
    """All that the report shows."""
