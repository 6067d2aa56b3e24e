"""What a study reports: a difference from a control, never a number alone."""

from typing import Self

from pydantic import BaseModel, ConfigDict


class Finding(BaseModel):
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
    counts: dict[str, int] = {}
    """The replies in both arms, and how many failed, or were truncated, unparseable or forced."""
    counts_by_arm: dict[str, dict[str, int]] = {}
    """The same for each of the two arms, where there are just two."""
    p: float | None = None
    q: float | None = None
    """`p` after the correction for multiple tests, in a study that makes one."""
    caveat: str = ""
    """A reason not to take it at its word, whatever its interval."""

    def doubted(self, caveat: str) -> Self:
        """With one more caveat, unless that is empty."""
        return self.model_copy(update={"caveat": "; ".join(filter(None, (self.caveat, caveat)))})

    @property
    def is_clear(self) -> bool:
        return self.excludes_zero and not self.caveat and (self.q is None or self.q < 0.05)

    @property
    def q_text(self) -> str:
        return "" if self.q is None else "<0.001" if self.q < 0.001 else f"{self.q:.3f}"

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    @property
    def difference_text(self) -> str:
        if self.estimate is None:
            return "no data"
        if self.low is None or self.high is None:
            return f"{self.estimate:+z.2f} [no interval]"
        form = "+z.3f" if self.high - self.low < 0.1 else "+z.2f"
        return f"{self.estimate:{form}} [{self.low:{form}}, {self.high:{form}}]"

    @property
    def levels_text(self) -> str:
        return "" if self.level is None else f"{self.level:.2f} vs {self.control_level:.2f}"

    @property
    def counts_text(self) -> str:
        counts = ", ".join(self._count_text(kind) for kind, count in self.counts.items() if count)
        return "; ".join(filter(None, (counts, self.caveat)))

    def _count_text(self, kind: str) -> str:
        each = [own.get(kind, 0) for own in self.counts_by_arm.values()]
        split = f" ({each[0]} vs {each[1]})" if len(set(each)) > 1 else ""
        return f"{self.counts[kind]} {kind}{split}"


class Summary(BaseModel):
    """A run's summary.json."""

    findings: list[Finding]
    warnings: list[str] = []
    """All that the report shows."""
