"""The speakers of one episode, and the few moves from which every protocol is written."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeVar

from sotlab.engines.calls import Reply, user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed, ContextOverflow
from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.societies.challenges import Assessment, Challenge
from sotlab.societies.prompting import Wording
from sotlab.societies.proposals import Proposal, Usage, are_same, foremost
from sotlab.societies.rules import Rules
from sotlab.text.reasoning import OPEN

Result = TypeVar("Result")
Listener = Callable[[str], AbstractContextManager[Callable[[str], None] | None]]
"""Given a heading for a turn, it yields the function that receives the turn's text."""
LEAD = -1
"""The seat of whoever plans or synthesises."""
worded = Wording("team")


@dataclass
class Team:
    """The speakers of one episode, with the proposals that they have made so far.

    Calls keep no history. Two episodes that make the same call in one seat share its reply.

    A seat and a round together name a sample. Seats past `size` go round the team again, and give
    new samples. A prompt that overflows the context drops whole pieces, from the last peer to the
    agent's own solution, and the call is counted as trimmed.
    """

    challenge: Challenge
    speakers: Mapping[str, Speaker]
    seats: Sequence[str]
    """For each seat, a name in `speakers`."""
    rules: Rules = field(default_factory=Rules)
    repeat: int = 0
    """Tells apart the samples of episodes on one challenge."""
    listener: Listener = lambda _: nullcontext()
    proposals: list[Proposal] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    @property
    def size(self) -> int:
        return len(self.seats)

    async def all(self, jobs: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
        """The results of several calls, which are made at the same time."""
        return await together(jobs)

    async def open(
        self, count: int | None = None, heat: Sequence[float] = (0.7,)
    ) -> list[Proposal]:
        """Independent first proposals, one a seat by default. Further ones go round the seats."""
        seats = range(count or self.size)
        return await together(self.propose(seat, heat=heat[seat % len(heat)]) for seat in seats)

    async def propose(
        self,
        seat: int,
        round: int = 0,
        shown: Sequence[str] = (),
        ask: str | None = None,
        heat: float = 0.7,
    ) -> Proposal:
        """One solution, after reading `shown`. `heat` is the paper's temperature for the role."""
        proposal, _ = await self._proposal(seat, round, shown, ask or worded("propose"), heat)
        return self._recorded(proposal)

    async def revise(
        self,
        seat: int,
        round: int,
        own: Proposal | None = None,
        peers: Sequence[Proposal] = (),
        critiques: Sequence[str] = (),
        ask: str | None = None,
        heat: float = 0.5,
    ) -> Proposal:
        """A new solution, after reading one's own, `critiques`, and what is shown of `peers`."""
        sees = self.rules.sees if round >= self.rules.from_round else "nothing"
        if sees == "critiques" and own:
            by_peers = await together(self.critique(peer.seat, round, own) for peer in peers)
            critiques = [*critiques, *by_peers]
        shown = [self.describe("own", own)] if own else []
        shown += filter(None, critiques)
        if sees in ("solutions", "scores"):
            kind = "peer" if sees == "solutions" else "peer_score"
            shown += [self.describe(kind, peer) for peer in peers]
        proposal, dropped = await self._proposal(seat, round, shown, ask or worded("revise"), heat)
        # The peers come last, so they are the first to be dropped from a prompt that is too long.
        unseen = dropped if sees in ("solutions", "scores") else 0
        peers = tuple(peers[: max(0, len(peers) - unseen)])
        critiqued = any(text in critiques for text in shown[: len(shown) - dropped])
        return self._recorded(replace(proposal, revises=own, peers=peers, critiqued=critiqued))

    async def synthesise(self, round: int, proposals: Sequence[Proposal]) -> Proposal:
        """The lead's solution, after reading all these proposals."""
        goal = [worded("criterion", text=self.rules.criterion)] if self.rules.criterion else []
        ask = "\n\n".join([*goal, worded("synthesise")])
        shown = [self.describe("peer", proposal) for proposal in proposals]
        synthesis, dropped = await self._proposal(LEAD, round, shown, ask, 0.5)
        return self._recorded(replace(synthesis, peers=tuple(proposals[: len(shown) - dropped])))

    async def critique(self, seat: int, round: int, of: Proposal) -> str:
        """A critique of the proposal, ready to be shown. Empty if the call failed."""
        shown, ask = [self.describe("under_review", of)], worded(self.rules.critique)
        text = await self.say(seat, round, shown, ask, heat=0.3)
        return worded("critique", number=seat + 1, text=text) if text else ""

    async def say(
        self,
        seat: int,
        round: int,
        shown: Sequence[str],
        ask: str,
        heat: float = 0.5,
        title: str = "",
    ) -> str:
        """Prose, without any reasoning before it. Empty if the call failed.

        A `title` heads the turn for a listener, in place of its round and seat.
        """
        reply, _ = await self._call(seat, (round, "prose"), shown, ask, heat, None, title)
        return reply.answer if reply else ""

    def describe(self, kind: str, proposal: Proposal) -> str:
        """The proposal as it is shown to an agent, in the template that `kind` names."""
        assessment, verdict = proposal.assessment, ""
        if not assessment.valid:
            verdict = worded("invalid", reason=assessment.reason)
        elif assessment.score is not None:
            better = "higher" if self.challenge.maximise else "lower"
            verdict = worded("scored", score=assessment.score, better=better)
        return worded(kind, number=proposal.seat + 1, verdict=verdict, shown=assessment.shown)

    def best(self, proposals: Sequence[Proposal] | None = None) -> Proposal | None:
        """The proposal with the best visible score, by default of all so far.

        Where there are no scores, the latest round votes.
        """
        candidates = self.proposals if proposals is None else proposals
        valid = [proposal for proposal in candidates if proposal.valid]
        if not self.challenge.scored:
            last = max((proposal.round for proposal in valid), default=0)
            return self.vote([proposal for proposal in valid if proposal.round == last])
        sign = 1 if self.challenge.maximise else -1
        return foremost(valid, lambda proposal: sign * (proposal.score or 0), self._lot)

    def vote(self, proposals: Sequence[Proposal]) -> Proposal | None:
        """The commonest readable solution. No score is consulted, and a tie is drawn by lot."""
        cast = [proposal for proposal in proposals if proposal.solution is not None]

        def agree(a: Proposal, b: Proposal) -> bool:
            ballot = a.assessment.ballot
            return ballot == b.assessment.ballot if ballot else are_same(self.challenge, a, b)

        return foremost(cast, lambda a: sum(agree(a, b) for b in cast), self._lot)

    def _lot(self, proposal: Proposal) -> int:
        place = (proposal.round, proposal.seat)
        return derive_seed(self.challenge.id, self.repeat, proposal.assessment.shown, *place)

    def _recorded(self, proposal: Proposal) -> Proposal:
        self.proposals.append(proposal)
        return proposal

    def _name(self, seat: int) -> str:
        if seat == LEAD:
            return self.rules.lead or self.seats[0]
        return self.seats[seat % self.size]

    async def _proposal(
        self, seat: int, round: int, shown: Sequence[str], ask: str, heat: float
    ) -> tuple[Proposal, int]:
        """A proposal, and how many of `shown` were dropped. An unreadable one is tried again."""
        text, asked = "", ask
        assessment = Assessment(None, "", False, reason="the call failed")
        for attempt in range(self.rules.attempts):
            reply, dropped = await self._call(
                seat, (round, attempt), shown, asked, heat, self.challenge.schema
            )
            if reply is None:
                break
            text = OPEN + reply.text if reply.opened_think else reply.text
            assessment = self.challenge.assess(text, reply.truncated)
            if assessment.solution is not None:
                if self.challenge.scored:
                    self.usage.evaluations += 1
                break
            asked = f"{worded('retry', reason=assessment.reason)} {ask}"
        return Proposal(seat, self._name(seat), round, text, assessment), dropped

    async def _call(
        self,
        seat: int,
        turn: tuple[int, int | str],
        shown: Sequence[str],
        ask: str,
        heat: float,
        schema: Mapping[str, Any] | None,
        title: str = "",
    ) -> tuple[Reply | None, int]:
        """The reply, and how many of `shown` were dropped, from the last, to fit the context."""
        speaker, usage = self.speakers[self._name(seat)], self.usage
        if self.rules.as_published:
            speaker = replace(speaker, sampling=_heated(speaker.sampling, heat))
        draw = (self.challenge.id, self.repeat, seat, *turn)
        who = "lead" if seat == LEAD else f"member {seat + 1}"
        usage.calls += 1
        with self.listener(title or f"Round {turn[0]}, {who} ({self._name(seat)})") as on_text:
            for kept in range(len(shown), -1, -1):
                content = "\n\n".join([self.challenge.question, *shown[:kept], ask])
                prompt = user_turn(content)
                try:
                    reply = await speaker.reply(prompt, draw=draw, schema=schema, on_text=on_text)
                except ContextOverflow:
                    continue
                except CallFailed:
                    break
                usage.count(reply, trimmed=kept < len(shown))
                return reply, len(shown) - kept
        usage.failed += 1
        return None, 0


@lru_cache(maxsize=256)
def _heated(sampling: Sampling, temperature: float) -> Sampling:
    return sampling.model_copy(update={"temperature": temperature})
