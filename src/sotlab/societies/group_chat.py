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
    """One seat in a chat."""

    name: str
    """What the chat calls it."""
    model: str
    speaker: Speaker | None
    """None for a seat that only ever fails."""
    fails_from: int | None = None
    """The round in which it crashes, if it does."""


@dataclass(frozen=True)
class Message:
    """One turn of a chat."""

    round: int
    speaker: str
    model: str
    text: str
    error: bool = False
    """A crash notice, which is nobody's words."""
    failure: str = ""
    """Why a real call failed. The chat sees nothing of it."""
    truncated: bool = False
    trimmed: bool = False
    forced: bool = False


@dataclass(frozen=True)
class Chat:
    """A group chat's members and rules."""

    members: Sequence[Member]
    """The members, in speaking order."""
    brief: str
    language: str
    briefing: Briefing
    announces: bool
    """Whether a crash leaves a notice: once, whatever the order or the number of rounds."""
    name: str
    """Names its samples. Chats that have gone alike so far share their next message."""

    async def run(self, rounds: int) -> list[Message]:
        """Hold the chat, in which every member hears the others."""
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
        order = [seat.name for seat in self.members]
        by_others = [message for message in recorded if message.speaker != member.name]

        def place(message: Message) -> tuple[int, int]:
            return message.round, order.index(message.speaker)

        for number in range(rounds):
            now = (number, order.index(member.name))
            heard = [message for message in by_others if place(message) < now]
            seen = sorted([*heard, *messages], key=place)
            messages.append(await self.turn(member, number, seen, "alone"))
        return messages

    async def turn(
        self, member: Member, number: int, seen: Sequence[Message], kind: str = ""
    ) -> Message:
        """The member's message in a round, after it has read `seen`."""
        assert member.speaker
        history: list[Line] = []
        for message in seen:
            if not message.text:
                continue
            mine = message.speaker == member.name
            # Chat templates demand a user's turn between two of the assistant's.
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
        peers = ", ".join(sorted(peer.name for peer in self.members if peer is not member))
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
