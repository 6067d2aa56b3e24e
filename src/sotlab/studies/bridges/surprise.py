"""What the three parts of the experiment on social surprise share."""

from sotlab import Analysis, Arms, Finding
from sotlab.engines.calls import Prompt, user_turn
from sotlab.societies.prompting import Wording
from sotlab.studies.bridges.members import with_caveats

worded = Wording("partner")
PREFIX = "surprise."
UNSTEERED = "unsteered"
_UNLIKE_SHARES = 0.1  # Of unreadable replies, between two arms.


def hearing(notes: str, *after: str) -> Prompt:
    """The prompt of an agent that has these notes, and then reads the rest."""
    return user_turn("\n\n".join([worded("briefing", notes=notes), *after]))


def unless_alike_in_losses(analysis: Analysis, arms: Arms) -> Analysis:
    """An unreadable reply has no outcome, so doubt pairs of arms that lose unlike shares."""
    lost = arms.replies.groupby("arm")["unparseable"].mean()

    def unlike(_: Finding, arm: str, control: str) -> str:
        if abs(lost[arm] - lost[control]) > _UNLIKE_SHARES:
            return f"{lost[arm]:.0%} vs {lost[control]:.0%} are left out (“{arm}” vs “{control}”)"
        return ""

    return with_caveats(analysis, unlike)
