"""What one episode shows, as rows: diversity by round, copying, and the fate of each revision."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from sotlab.societies.challenges import Graded
from sotlab.societies.proposals import SAME, Proposal, are_same, diversity
from sotlab.societies.team import LEAD, Team


def rounds(team: Team) -> Iterator[dict[str, Any]]:
    """A synthesis is no member's proposal, so its copy of one cannot lower a round's diversity."""
    members = [own for own in _in_order(team) if own.seat != LEAD]
    for number, group in groupby(members, lambda own: own.round):
        if len(proposals := list(group)) > 1:
            yield {"round": number, "diversity": diversity(team.challenge, proposals)}


def revisions(team: Team) -> Iterator[dict[str, Any]]:
    for new in _in_order(team):
        if new.own is None and not new.peers:
            continue
        kept = new.own is not None and are_same(team.challenge, new, new.own)
        sources = [] if kept else [p for p in new.peers if are_same(team.challenge, new, p)]
        yield {
            "speaker": new.speaker,
            "round": new.round,
            "synthesis": new.seat == LEAD,
            "critiqued": new.critiqued,
            "change": _change(team, new.own, new) if new.own else None,
            "kept": kept,
            "readable": all(own and own.solution is not None for own in (new.own, new)),
            "peers": ",".join(peer.speaker for peer in new.peers),
            "copied": ",".join(peer.speaker for peer in sources),
            "copied_best": bool(sources) and team.best(new.peers) in sources,
        }


def texts(team: Team) -> Iterator[dict[str, Any]]:
    for own in _in_order(team):
        note = own.assessment.reason if own.score is None else f"score {own.score:.6g}"
        who = "lead" if own.seat == LEAD else f"member {own.seat + 1}"
        yield {
            "heading": f"round {own.round}, {who} ({own.speaker})",
            "text": own.text,
            "note": note,
        }


def _in_order(team: Team) -> list[Proposal]:
    """They were recorded as they finished, which differs between a run and its replay."""
    return sorted(team.proposals, key=lambda own: (own.round, own.seat))


def _change(team: Team, old: Proposal, new: Proposal) -> int:
    """1 if better and -1 if worse, whichever way the task runs. Valid beats invalid."""
    before, after = _merit(team, old), _merit(team, new)
    return 0 if math.isclose(before, after, rel_tol=SAME) else 1 if after > before else -1


def _merit(team: Team, proposal: Proposal) -> float:
    if isinstance(team.challenge, Graded):
        return proposal.solution.correct if proposal.valid else 0.0
    if proposal.score is None:
        return -math.inf
    return proposal.score if team.challenge.maximise else -proposal.score
