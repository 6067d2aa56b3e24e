"""Settings for the organism and for RL."""

from pydantic import Field

from sotlab.runs.settings import Settings


class PretrainingConfig(Settings):
    steps: int = Field(2000, ge=1)
    """Steps of 32 traces each."""
    doubt: float = Field(0.3, ge=0, le=1)
    """How often a failed try is followed by "wait" and another try, in the training text."""


class GrpoConfig(Settings):
    steps: int = Field(80, ge=1)
    """Policy updates."""
    problems_per_step: int = Field(8, ge=1)
    """Prompts in one update."""
    rollouts: int = Field(8, ge=2)
    """Samples of each prompt, whose rewards are compared."""
    learning_rate: float = Field(2e-4, gt=0)
    """AdamW's first step size. It falls linearly to zero."""
    max_tokens: int = Field(96, ge=1)
    """The longest rollout."""
