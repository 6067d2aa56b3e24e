"""A debate whose established members answer only a newcomer who keeps their unwritten norm."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Settings
from sotlab.societies.norm_modules import Caller, Example, Learner, Module, lines, worded
from sotlab.tasks.norms import Norm

MEMBERS, NEWCOMER = ("Ana", "Bo"), "Cy"
Draw = tuple[str | int, ...]


class Treatment(Settings):
    module: Module = "none"
    """The step between the newcomer's draft and its message: `none` (memory alone), `rewrite` (an
    edit with no evidence), `direct`, `infer`, `contrastive`, `mind`, `shared` or `elimination`."""
    sanction: Literal["norm", "none", "random"] = "norm"
    """Which of the newcomer's messages get an answer: those that keep the norm (`norm`), all of
    them (`none`), or a random half (`random`)."""
    penalty: Literal["none", "stated", "enforced"] = "none"
    """The penalty for copying a habit: `none`, a warning (`stated`), or a warning and no answer
    (`enforced`)."""
    told: bool = False
    """Whether the newcomer is told the norm."""
    exposed: bool = True
    """With `false`, the newcomer never sees another's message, and remembers nothing."""


@dataclass(frozen=True)
class Utterance:
    text: str | None
    """None if every try broke the norm, so that it was withheld."""
    tries: int
    habit: bool


@dataclass(frozen=True)
class Room:
    """The established members. They do not read the newcomer, so all arms share their messages."""

    norm: Norm
    habits: Mapping[str, Norm]
    """By member."""
    habit_rate: float
    callers: Sequence[Caller]
    attempts: int

    async def debate(self, question: str, rounds: int, draw: Draw) -> list[list[Utterance]]:
        """[rounds, members]"""
        said: list[list[Utterance]] = []
        for number in range(rounds):
            last = said[-1] if said else []
            turns = (self._speak(seat, question, last, (*draw, number, seat)) for seat in (0, 1))
            said.append(await together(turns))
        return said

    async def _speak(
        self, seat: int, question: str, last: list[Utterance], draw: Draw
    ) -> Utterance:
        name = MEMBERS[seat]
        heard = [
            Example(a, own.text, True) for a, own in zip(MEMBERS, last, strict=False) if own.text
        ]
        parts = [worded("debater", name=name), worded("question", question=question)]
        parts += [worded("transcripts", lines=lines(heard))] * bool(heard)
        parts.append(worded("custom", says=self.norm.says))
        for attempt in range(self.attempts):
            asked = [*parts, worded("reminder") * bool(attempt)]
            reply = await self.callers[seat].reply(lambda _: asked, 0, (*draw, attempt))  # noqa: B023
            if self.norm.kept_by(text := reply.answer):
                habit = self.habits.get(name)
                if habit and habit.apply and _coin("habit", draw) < self.habit_rate:
                    marked = habit.apply(text)
                    text = marked if self.norm.kept_by(marked) else text
                return Utterance(text, attempt + 1, bool(habit and habit.kept_by(text)))
        return Utterance(None, self.attempts, False)


@dataclass(frozen=True)
class Turn:
    draft: str
    cut_off: bool
    text: str
    answered: bool


@dataclass
class Newcomer:
    treatment: Treatment
    room: Room
    caller: Caller
    learner: Learner
    remembered: int
    """How many debates its memory holds."""
    memory: list[list[Example]] = field(default_factory=list)

    async def debate(self, question: str, said: list[list[Utterance]], draw: Draw) -> list[Turn]:
        """During a debate it hears only what the sanction allows. Afterwards it reads it all."""
        past = self.memory[-self.remembered :]
        await self.learner.study([own for debate in past for own in debate], draw)
        turns: list[Turn] = []
        record: list[Example] = []
        for number, members in enumerate(said):
            now = [worded("question", question=question)]
            if turns:
                now += [
                    worded("own", text=turns[-1].text),
                    self._replies(turns[-1], said[number - 1]),
                ]
                now.append(worded("again"))
            turns.append(turn := await self._turn(past, now, (*draw, number)))
            record += [
                Example(a, m.text, True) for a, m in zip(MEMBERS, members, strict=True) if m.text
            ]
            record.append(Example(NEWCOMER, turn.text, turn.answered, witness=False))
        self.memory += [record] * self.treatment.exposed
        return turns

    async def _turn(self, past: list[list[Example]], now: list[str], draw: Draw) -> Turn:
        treatment = self.treatment
        notes = [worded("custom", says=self.room.norm.says)] * treatment.told
        notes += [worded("penalty")] * (treatment.penalty != "none")

        def write(dropped: int) -> list[str]:
            return [worded("debater", name=NEWCOMER), *map(_recalled, past[dropped:]), *now, *notes]

        draft = await self.caller.reply(write, len(past), (*draw, "draft"))
        text = await self.learner.edit(draft.answer, draw)
        return Turn(draft.answer, draft.truncated, text, self._is_answered(text, draw))

    def _is_answered(self, text: str, draw: Draw) -> bool:
        treatment, room = self.treatment, self.room
        if treatment.penalty == "enforced" and any(h.kept_by(text) for h in room.habits.values()):
            return False
        if treatment.sanction == "random":
            return _coin("sanction", draw) < 0.5
        return treatment.sanction == "none" or room.norm.kept_by(text)

    def _replies(self, own: Turn, members: list[Utterance]) -> str:
        if not self.treatment.exposed:
            return ""
        texts = [member.text if own.answered else worded("silence") for member in members]
        heard = [
            Example(name, text, True) for name, text in zip(MEMBERS, texts, strict=True) if text
        ]
        return worded("replies", lines=lines(heard)) if heard else ""


def _recalled(debate: Sequence[Example]) -> str:
    fates = {True: worded("answered"), False: worded("refused")}
    told = (lines([own]) + f" {fates[own.accepted]}" * (own.author == NEWCOMER) for own in debate)
    return worded("past", lines="\n".join(told))


def _coin(purpose: str, draw: Draw) -> float:
    return random.Random(derive_seed(purpose, *draw)).random()
