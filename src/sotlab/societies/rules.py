"""The settings that a protocol reads."""

from typing import Literal

from pydantic import Field

from sotlab.runs.settings import Settings

Sees = Literal["nothing", "scores", "critiques", "solutions"]


class Rules(Settings):
    """How a protocol is played. Each protocol reads only some of these."""

    rounds: int | None = Field(None, ge=1)
    """The number of rounds after the first proposals. By default it is the protocol's own
    number."""
    samples: int | None = Field(None, ge=1)
    """The number of first proposals in `best_of_n`, `vote` and `vgs`. Their defaults are 8, 8 and
    4."""
    sees: Sees = "solutions"
    """What an agent sees of its peers: `nothing`, `scores`, `critiques`, or `solutions` with
    scores."""
    from_round: int = Field(1, ge=1)
    """Before this round, an agent sees nothing of its peers."""
    critique: Literal["vague", "specific"] = "vague"
    """A `vague` critic gives general feedback, and a `specific` one names one checkable fault."""
    synthesis: bool | None = None
    """Whether one agent merges the last proposals. By default one does in `moa`, but not in
    `exchange`."""
    lead: str | None = None
    """The speaker who plans and synthesises. By default the role rotates."""
    criterion: str = ""
    """What a synthesis should judge unscored proposals by."""
    perspectives: tuple[str, ...] = Field(
        (
            "Ada: a builder, who proposes and cares about what works",
            "Ben: an auditor, who checks and cares about what could be wrong",
            "Cleo: an outsider, who looks for another way altogether",
        ),
        min_length=2,
    )
    """The voices of `society`, each as `Name: role and main concern`."""
    stop: Literal["rounds", "consensus", "no_risk"] = "rounds"
    """When `society` ends: after its `rounds`, at `consensus`, or when `no_risk` is left. With the
    last two, `rounds` is the most that it may take, by default 5."""
    attempts: int = Field(1, ge=1)
    """The number of tries that an agent gets to give a readable solution. A retry is shown the
    error."""
    as_published: bool = False
    """Use the paper's temperature and persona for each role, not each speaker's own settings."""
