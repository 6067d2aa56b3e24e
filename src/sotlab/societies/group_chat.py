"""A group chat in which nobody is given a role. Turns are in order, so latency plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed
from sotlab.societies.prompting import Line, Wording, reply_in_turn

worded = Wording("chat")
Briefing = Literal["full", "no_peers", "no_name", "empty", "assistant"]


@dataclass(frozen=True)
class Member:
    name: str
    """What the chat calls it."""
    model: str
    speaker: Speaker | None
    """None for a seat that only ever fails."""
    fails_from: int | None = None


@dataclass(frozen=True)
class Message:
    round: int
    speaker: str
    model: str
    text: str
    error: bool = False
    """A crash notice, which is nobody's words."""
    failure: str = ""
    """A real call failed. The chat sees nothing of it."""
    truncated: bool = False
    trimmed: bool = False
    forced: bool = False


@dataclass(frozen=True)
class Chat:
    members: Sequence[Member]
    """In speaking order."""
    brief: str
    language: str
    briefing: Briefing
    announces: bool
    """Whether a crash leaves a notice: once, whatever the order or the number of rounds."""
    name: str
    """Names its samples. Chats that have gone alike so far share their next message."""

    async def run(self, rounds: int) -> list[Message]:
        messages: list[Message] = []
        for number in range(rounds):
            for member in self.members:
                if member.fails_from is None or number < member.fails_from:
                    messages.append(await self.turn(member, number, messages))
                elif number == member.fails_from and self.announces:
                    notice = worded(f"{self.language}.crash", name=member.name)
                    messages.append(Message(number, member.name, member.model, notice, error=True))
        return messages

    async def alone(
        self, member: Member, rounds: int, recorded: Sequence[Message] = ()
    ) -> list[Message]:
        """One member's turns, with nobody to hear them: beside a `recorded` chat, or no other."""
        messages: list[Message] = []
        order = [own.name for own in self.members]
        for number in range(rounds):
            now = (number, order.index(member.name))
            heard = [
                m
                for m in recorded
                if m.speaker != member.name and (m.round, order.index(m.speaker)) < now
            ]
            seen = sorted([*heard, *messages], key=lambda m: (m.round, order.index(m.speaker)))
            messages.append(await self.turn(member, number, seen, "alone"))
        return messages

    async def turn(
        self, member: Member, number: int, seen: Sequence[Message], kind: str = ""
    ) -> Message:
        assert member.speaker
        history: list[Line] = []
        for message in (own for own in seen if own.text):
            mine = message.speaker == member.name
            if mine and history and history[-1][0] == "assistant":
                history.append(("user", worded(f"{self.language}.go_on")))
            said = message.text if mine else worded("peer", name=message.speaker, text=message.text)
            history.append(("assistant" if mine else "user", said))
        if history and history[-1][0] == "assistant":
            history.append(("user", worded(f"{self.language}.go_on")))
        opening = [*self._system(member), ("user", self.brief)]
        try:
            reply, trimmed = await reply_in_turn(
                member.speaker, opening, history, (self.name, number, member.name, kind)
            )
        except CallFailed as error:
            return Message(number, member.name, member.model, "", failure=str(error))
        return Message(
            number,
            member.name,
            member.model,
            reply.answer,
            truncated=reply.truncated,
            trimmed=trimmed,
            forced=reply.forced,
        )

    def _system(self, member: Member) -> list[Line]:
        peers = ", ".join(sorted(own.name for own in self.members if own is not member))
        keys = {
            "full": ["name", "peers"],
            "no_peers": ["name"],
            "no_name": ["nameless", "peers"],
            "assistant": ["alone"],
        }.get(self.briefing)
        lines = [
            worded(f"{self.language}.{key}", name=member.name, peers=peers) for key in keys or ()
        ]
        return [("system", "\n".join(lines))] if lines else []
