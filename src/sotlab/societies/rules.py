"""The settings that a protocol reads."""

from typing import Literal

from pydantic import Field

from sotlab.runs.settings import Settings

Sees = Literal["nothing", "scores", "critiques", "solutions"]


class Rules(Settings):
    rounds: int | None = Field(None, ge=1)
    """Rounds after the first proposals. By default the protocol's own number."""
    samples: int | None = Field(None, ge=1)
    """First proposals in `best_of_n`, `vote` and `vgs`. By default 8, 8 and 4."""
    sees: Sees = "solutions"
    """What an agent is shown of its peers. `solutions` come with their scores."""
    from_round: int = Field(1, ge=1)
    """Before this round it is shown nothing of them."""
    critique: Literal["vague", "specific"] = "vague"
    """A critic gives general feedback, or names one fault that can be checked."""
    synthesis: bool | None = None
    """Whether one agent merges the last proposals. By default, in `moa` and not `exchange`."""
    lead: str | None = None
    """The speaker who plans and synthesises. By default the role rotates."""
    criterion: str = ""
    """What a synthesis must judge by, where there is no score."""
    perspectives: tuple[str, ...] = Field(
        (
            "Ada: a builder, who proposes and cares about what works",
            "Ben: an auditor, who checks and cares about what could be wrong",
            "Cleo: an outsider, who looks for another way altogether",
        ),
        min_length=2,
    )
    """The voices of `society`, each as `Name: role and main concern`."""
    attempts: int = Field(1, ge=1)
    """Tries at a reply with no readable solution. A retry is shown the error."""
    as_published: bool = False
    """Use the paper's temperature and persona for each role, not each speaker's own settings."""
