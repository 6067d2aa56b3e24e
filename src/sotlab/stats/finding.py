"""What a study reports."""

from pydantic import BaseModel, ConfigDict


class Finding(BaseModel):
    """An estimate with its interval, its control and the items that went wrong."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    estimate: float | None
    """None where no item gave a value."""
    low: float | None
    high: float | None
    """The 95% interval. None where the data cannot give one."""
    n: int
    unit: str
    """What was resampled, and what `n` counts."""
    control: str | None = None
    """What the estimate is compared with. None for a plain level."""
    published: float | None = None
    description: str = ""
    counts: dict[str, int] = {}
    """The items behind it: all of them, and the failed, truncated and unparseable ones."""

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


class Summary(BaseModel):
    """A run's summary.json."""

    findings: list[Finding]
