"""What a study reports: a difference from a control, never a number alone."""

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
    p: float | None = None
    q: float | None = None
    """`p` after the correction for multiple tests, in a study that makes one."""
    caveat: str = ""
    """A reason not to take it at its word, whatever its interval."""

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
        counts = ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count)
        return "; ".join(filter(None, (counts, self.caveat)))


class Summary(BaseModel):
    """A run's summary.json."""

    findings: list[Finding]
