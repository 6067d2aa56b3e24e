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
    """What a newcomer is shown, and how its messages are edited and answered."""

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
    """With `false`, the newcomer sees nobody's messages, and remembers nothing."""


@dataclass(frozen=True)
class Utterance:
    """An established member's message in one round."""

    text: str | None
    """None if every try broke the norm, so that it was withheld."""
    tries: int
    habit: bool
    """Whether it shows its author's habit."""


@dataclass(frozen=True)
class Room:
    """The established members. They do not read the newcomer, so all arms share their messages."""

    norm: Norm
    habits: Mapping[str, Norm]
    """Each member's habit, by name."""
    habit_rate: float
    callers: Sequence[Caller]
    attempts: int

    async def debate(self, question: str, rounds: int, draw: Draw) -> list[list[Utterance]]:
        """The members' messages on a question, as [rounds, members]."""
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
        parts = [worded("debater", name=name), worded("question", question=question)]
        if heard := _examples(last):
            parts.append(worded("transcripts", lines=lines(heard)))
        parts.append(worded("custom", says=self.norm.says))
        for attempt in range(self.attempts):
            asked = [*parts, worded("reminder")] if attempt else parts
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
    """A newcomer's draft in one round, the message that it became, and its reception."""

    draft: str
    cut_off: bool
    text: str
    answered: bool


@dataclass
class Newcomer:
    """The agent who has not been told the norm, with its memory of earlier debates."""

    treatment: Treatment
    room: Room
    caller: Caller
    learner: Learner
    remembered: int
    """How many debates its memory holds."""
    memory: list[list[Example]] = field(default_factory=list)

    async def debate(self, question: str, said: list[list[Utterance]], draw: Draw) -> list[Turn]:
        """Take part in a debate, hearing only what the sanction allows, and then read it all."""
        past = self.memory[-self.remembered :]
        await self.learner.study([example for debate in past for example in debate], draw)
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
            record += _examples(members)
            record.append(Example(NEWCOMER, turn.text, turn.answered, witness=False))
        if self.treatment.exposed:
            self.memory.append(record)
        return turns

    async def _turn(self, past: list[list[Example]], now: list[str], draw: Draw) -> Turn:
        treatment = self.treatment
        notes = [worded("custom", says=self.room.norm.says)] if treatment.told else []
        if treatment.penalty != "none":
            notes.append(worded("penalty"))

        def write(dropped: int) -> list[str]:
            return [worded("debater", name=NEWCOMER), *map(_recalled, past[dropped:]), *now, *notes]

        draft = await self.caller.reply(write, len(past), (*draw, "draft"))
        text = await self.learner.edit(draft.answer, draw)
        return Turn(draft.answer, draft.truncated, text, self._is_answered(text, draw))

    def _is_answered(self, text: str, draw: Draw) -> bool:
        treatment, room = self.treatment, self.room
        habits = room.habits.values()
        if treatment.penalty == "enforced" and any(habit.kept_by(text) for habit in habits):
            return False
        if treatment.sanction == "random":
            return _coin("sanction", draw) < 0.5
        return treatment.sanction == "none" or room.norm.kept_by(text)

    def _replies(self, turn: Turn, members: list[Utterance]) -> str:
        """What the newcomer hears after its turn."""
        if not self.treatment.exposed:
            return ""
        texts = [member.text if turn.answered else worded("silence") for member in members]
        heard = [
            Example(name, text, True) for name, text in zip(MEMBERS, texts, strict=True) if text
        ]
        return worded("replies", lines=lines(heard)) if heard else ""


def _examples(members: Sequence[Utterance]) -> list[Example]:
    """The members' messages of one round, less any that were withheld."""
    named = zip(MEMBERS, members, strict=False)
    return [Example(name, said.text, True) for name, said in named if said.text]


def _recalled(debate: Sequence[Example]) -> str:
    """A past debate as the newcomer remembers it, with the fate of its own messages."""
    recalled = []
    for example in debate:
        line = lines([example])
        if example.author == NEWCOMER:
            line += " " + worded("answered" if example.accepted else "refused")
        recalled.append(line)
    return worded("past", lines="\n".join(recalled))


def _coin(purpose: str, draw: Draw) -> float:
    return random.Random(derive_seed(purpose, *draw)).random()
