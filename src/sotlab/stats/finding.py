"""What a study reports: a difference from a control, never a number alone."""

from pydantic import BaseModel, ConfigDict


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    estimate: float | None
    """`level` minus `control_level`. None where no item gave a value."""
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
    """The replies in both arms, and how many of them failed, were truncated or unparseable."""

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    @property
    def difference_text(self) -> str:
        if self.estimate is None:
            return "no data"
        interval = "no interval" if self.low is None else f"{self.low:+.2f}, {self.high:+.2f}"
        return f"{self.estimate:+.2f} [{interval}]"

    @property
    def levels_text(self) -> str:
        return "" if self.level is None else f"{self.level:.2f} vs {self.control_level:.2f}"

    @property
    def counts_text(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count)


class Summary(BaseModel):
    """A run's summary.json."""

    findings: list[Finding]
