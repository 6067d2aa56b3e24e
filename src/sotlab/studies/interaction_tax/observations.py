"""What one episode shows, as rows: diversity by round, copying, and the fate of each revision."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from sotlab.societies.challenges import Graded
from sotlab.societies.proposals import SAME, Proposal, are_same, diversity
from sotlab.societies.team import LEAD, Team


def rounds(team: Team) -> Iterator[dict[str, Any]]:
    """The diversity of each round in which several members proposed."""
    # A synthesis is no member's proposal, so its copy of one must not lower the diversity.
    by_members = [proposal for proposal in _in_order(team) if proposal.seat != LEAD]
    for number, group in groupby(by_members, lambda proposal: proposal.round):
        if len(proposals := list(group)) > 1:
            yield {"round": number, "diversity": diversity(team.challenge, proposals)}


def revisions(team: Team) -> Iterator[dict[str, Any]]:
    """A row for each proposal that was made after reading earlier ones."""
    for new in _in_order(team):
        old = new.revises
        if old is None and not new.peers:
            continue
        kept = old is not None and are_same(team.challenge, new, old)
        # Keeping a solution that a peer also has is no copying.
        copied = [peer for peer in new.peers if not kept and are_same(team.challenge, new, peer)]
        yield {
            "speaker": new.speaker,
            "round": new.round,
            "synthesis": new.seat == LEAD,
            "critiqued": new.critiqued,
            "change": _change(team, old, new) if old else None,
            "kept": kept,
            "readable": old is not None and old.solution is not None and new.solution is not None,
            "peers": ",".join(peer.speaker for peer in new.peers),
            "copied": ",".join(peer.speaker for peer in copied),
            "copied_best": bool(copied) and team.best(new.peers) in copied,
        }


def texts(team: Team) -> Iterator[dict[str, Any]]:
    """Each proposal as the viewer shows it."""
    for proposal in _in_order(team):
        score = proposal.score
        who = "lead" if proposal.seat == LEAD else f"member {proposal.seat + 1}"
        yield {
            "heading": f"round {proposal.round}, {who} ({proposal.speaker})",
            "text": proposal.text,
            "note": proposal.assessment.reason if score is None else f"score {score:.6g}",
        }


def _in_order(team: Team) -> list[Proposal]:
    # They were recorded as they finished, which differs between a run and its replay.
    return sorted(team.proposals, key=lambda proposal: (proposal.round, proposal.seat))


def _change(team: Team, old: Proposal, new: Proposal) -> int | None:
    """1 if better and -1 if worse, whichever way the task runs. Valid beats invalid."""
    before, after = _merit(team, old), _merit(team, new)
    if math.isnan(before) or math.isnan(after):
        return None  # The grader gave no score.
    if math.isclose(before, after, rel_tol=SAME):
        return 0
    return 1 if after > before else -1


def _merit(team: Team, proposal: Proposal) -> float:
    if isinstance(team.challenge, Graded):
        return proposal.solution.correct if proposal.valid else 0.0
    if proposal.score is None:
        return -math.inf
    return proposal.score if team.challenge.maximise else -proposal.score
