"""Ways to spend one budget of written tokens on a question, with one voice or several."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from sotlab.engines.calls import Reply, user_turn
from sotlab.engines.speaker import Speaker
from sotlab.engines.thinking import limited
from sotlab.runs.concurrency import together
from sotlab.societies.prompting import Wording
from sotlab.text.reasoning import CLOSE, without_tags

worded = Wording("deliberation")
TURNS_EACH = 2
"""An agent's turn is capped, so that each speaks at least so often."""
_MOST_SILENCES = 3


@dataclass
class Thread:
    """One line of working, which ends in one answer."""

    speaker: Speaker
    question: str
    name: str
    """Names its samples."""
    opening: str
    """The first words of the answer, so that it needs few tokens."""
    answer_tokens: int
    turns: list[str] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    """All that the speaker wrote. The last is the answer."""

    @property
    def written(self) -> int:
        return sum(reply.completion_tokens for reply in self.replies)

    async def spend(
        self, budget: int, turn: Callable[[int], tuple[str, str]], most: int | None = None
    ) -> list["Thread"]:
        """Take turns until only the answer's tokens are left. `turn` gives a label and an ask."""
        silences = 0
        while (left := budget - self.answer_tokens - self.written) > 0:
            label, ask = turn(len(self.replies))
            # Reasoning is part of the working: at a small budget it is all there is.
            text = without_tags((await self._say(ask, min(left, most or left))).text).strip()
            if text:
                self.turns.append(label + text.removeprefix(label))
            silences = 0 if text else silences + 1
            if silences == _MOST_SILENCES:
                break
        # A template that opens a think block would have the model reason in place of answering.
        closed = f"{CLOSE}\n\n" if self.replies[-1].opened_think else ""
        await self._say(worded("conclude"), self.answer_tokens, closed + self.opening)
        return [self]

    async def _say(self, ask: str, limit: int, prefill: str = "") -> Reply:
        so_far = [worded("so_far", text="\n\n".join(self.turns))] if self.turns else []
        sampling = limited(self.speaker.sampling, limit)
        reply = await replace(self.speaker, sampling=sampling).reply(
            user_turn("\n\n".join([self.question, *so_far, ask])),
            draw=(self.name, len(self.replies)),
            prefill=prefill,
        )
        self.replies.append(reply)
        return reply


Form = Callable[[Thread, int, Sequence[str]], Awaitable[list[Thread]]]
"""From a new thread, the budget and the voices, to the threads whose answers count."""


async def monologue(thread: Thread, budget: int, _: Sequence[str]) -> list[Thread]:
    """One speaker works alone."""
    return await thread.spend(budget, _alone)


async def vote(thread: Thread, budget: int, voices: Sequence[str]) -> list[Thread]:
    """As many monologues as there are voices share the budget, and never hear each other."""
    apart = [
        replace(thread, name=f"{thread.name}/{seat}", turns=[], replies=[])
        for seat in range(len(voices))
    ]
    await together(monologue(voter, budget // len(voices), voices) for voter in apart)
    return apart


async def society(thread: Thread, budget: int, voices: Sequence[str]) -> list[Thread]:
    """One speaker writes every voice."""
    return await thread.spend(
        budget, lambda n: ("", worded("group_again" if n else "group", perspectives=_list(voices)))
    )


async def agents(thread: Thread, budget: int, voices: Sequence[str]) -> list[Thread]:
    """The same voices, each in a call of its own."""

    def turn(number: int) -> tuple[str, str]:
        name = voices[number % len(voices)].partition(":")[0]
        return f"{name}: ", worded("member", perspectives=_list(voices), name=name)

    return await thread.spend(budget, turn, _turn_tokens(thread, budget, voices))


async def interrupted(thread: Thread, budget: int, voices: Sequence[str]) -> list[Thread]:
    """A monologue in turns as short as the agents', which tells their voices from their stops."""
    return await thread.spend(budget, _alone, _turn_tokens(thread, budget, voices))


def _alone(number: int) -> tuple[str, str]:
    return "", worded("alone_again" if number else "alone")


def _turn_tokens(thread: Thread, budget: int, voices: Sequence[str]) -> int:
    return (budget - thread.answer_tokens) // (TURNS_EACH * len(voices)) + 1


def _list(voices: Sequence[str]) -> str:
    return "\n".join(f"- {voice}" for voice in voices)


FORMS: dict[str, Form] = {
    form.__name__: form for form in (monologue, vote, society, agents, interrupted)
}
