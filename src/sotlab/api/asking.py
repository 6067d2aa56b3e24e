"""A protocol on a user's own question: its turns as they come, and how far they converged."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean

from sotlab.engines.speaker import Speaker
from sotlab.errors import EngineError
from sotlab.societies.catalogue import load_protocol, play
from sotlab.societies.challenges import FreeForm
from sotlab.societies.rules import Rules
from sotlab.societies.team import LEAD, Team, worded
from sotlab.studies.interaction_tax.observations import rounds
from sotlab.text.reasoning import split_reasoning


@dataclass
class Turn:
    """One speaker's text, as far as it has been written."""

    heading: str
    text: str = ""
    done: bool = False


@dataclass
class Transcript:
    """Turns that are written at the same time. One is shown live, and the others wait for it."""

    write: Callable[[str], None]
    turns: list[Turn] = field(default_factory=list)
    _live: int = 0
    _shown: int | None = None

    @contextmanager
    def listen(self, heading: str) -> Iterator[Callable[[str], None]]:
        self.turns.append(turn := Turn(heading))

        def receive(piece: str) -> None:
            turn.text += piece
            self._flush()

        try:
            yield receive
        finally:
            turn.done = True
            self._flush()

    def _flush(self) -> None:
        for turn in self.turns[self._live :]:
            if self._shown is None:
                self.write(f"## {turn.heading}\n\n")
            self.write(turn.text[self._shown :])
            self._shown = len(turn.text)
            if not turn.done:
                return
            self.write("\n\n" if turn.text else "(no reply)\n\n")
            self._live, self._shown = self._live + 1, None


@dataclass(frozen=True)
class Outcome:
    """The team's answer, and how far its members agreed."""

    answer: str
    agreement: dict[str, float]
    """The share of words that a pair of answers has in common, at each point."""
    notes: list[str]


async def ask(
    question: str,
    protocol: str,
    speakers: Mapping[str, Speaker],
    seats: Sequence[str],
    rules: Rules,
    transcript: Transcript,
    review: bool = False,
) -> Outcome:
    """Play a protocol on a question that has no grader. A `review` of a society comes last."""
    challenge, function = FreeForm(question), load_protocol(protocol)
    team = Team(challenge, speakers, seats, rules, listener=transcript.listen)
    try:
        chosen = await play(function, team)
        if review and chosen:
            shown = [worded("discussion", text=_discussion(transcript))]
            shown.append(worded("conclusion", text=chosen.assessment.shown))
            await team.say(LEAD, chosen.round + 1, shown, worded("review"), title="Review")
    finally:
        for speaker in speakers.values():
            await speaker.model.close()
    if chosen is None:
        journal = speakers[seats[0]].journal
        cause = journal.last_failure or "Every reply was empty, or ended inside its reasoning."
        raise EngineError(f"No answer came back. {cause}")
    agreement = {
        f"round {row['round']}": 1 - row["diversity"]
        for row in rounds(team)
        if row["diversity"] is not None
    }
    if protocol == "society":
        agreement = _among_voices(challenge, _discussion(transcript), rules.perspectives)
    openings = [proposal for proposal in team.proposals if proposal.round == 0 and proposal.valid]
    if chosen.seat == LEAD and len(openings) > 1:
        nearest = min(challenge.distance(chosen.solution, first.solution) for first in openings)
        agreement["the synthesis and the nearest first answer"] = 1 - nearest
    usage = team.usage
    fates = {
        "failed": usage.failed,
        "were cut off (raise --max-tokens)": usage.truncated,
        "reached --thinking-budget, and were made to answer": usage.forced,
        "were not shown everything, for lack of context": usage.trimmed,
    }
    notes = [f"{count} of {usage.calls} turns {fate}." for fate, count in fates.items() if count]
    return Outcome(chosen.assessment.shown, agreement, notes)


def _discussion(transcript: Transcript) -> str:
    """What a society's voices said: its rounds before the conclusion, without any reasoning."""
    spoken = [turn.text for turn in transcript.turns if turn.heading.startswith("Round")]
    return "\n\n".join(split_reasoning(text).answer for text in spoken[:-1])


def _among_voices(challenge: FreeForm, talk: str, perspectives: Sequence[str]) -> dict[str, float]:
    """Agreement between the voices' first turns, and the last turns of those who spoke again."""
    names = (re.escape(voice.partition(":")[0].strip()) for voice in perspectives)
    said = [
        re.findall(rf"^[\W\d]{{0,8}}{name}\W{{0,3}}:(.*\w.*)", talk, re.MULTILINE) for name in names
    ]
    points = {
        "opening positions": [turns[0] for turns in said if turns],
        "closing positions": [turns[-1] for turns in said if len(turns) > 1],
    }
    return {
        point: 1 - fmean(challenge.distance(*pair) for pair in combinations(texts, 2))
        for point, texts in points.items()
        if len(texts) > 1
    }
