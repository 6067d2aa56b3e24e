"""The steps between a newcomer's draft and its message, each of which tries to fit the group."""

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sotlab.engines.calls import Reply, user_turn
from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import checked_json, object_of
from sotlab.errors import CallFailed, ContextOverflow
from sotlab.runs.hashing import derive_seed
from sotlab.societies.prompting import Wording
from sotlab.societies.proposals import Usage
from sotlab.tasks.norms import Norm

Module = Literal[
    "none", "rewrite", "direct", "infer", "contrastive", "mind", "shared", "elimination"
]
worded = Wording("norms")
_MOST_TRAITS = 6


@dataclass(frozen=True)
class Example:
    """A message, and whether the group accepted it."""

    author: str
    text: str
    accepted: bool
    witness: bool = True
    """Whether its author counts as one more who shows a trait. The learner itself does not."""


def lines(examples: Sequence[Example]) -> str:
    """The examples as a transcript."""
    return "\n".join(worded("line", author=said.author, text=said.text) for said in examples)


def witnesses(examples: Sequence[Example]) -> set[str]:
    """The authors of accepted messages who count as evidence for a shared trait."""
    return {example.author for example in examples if example.accepted and example.witness}


@dataclass
class Caller:
    """A speaker whose calls are counted, and whose prompts are shortened until they fit."""

    speaker: Speaker
    usage: Usage

    async def reply(
        self,
        write: Callable[[int], Sequence[str]],
        pieces: int,
        draw: Sequence[str | int],
        schema: Mapping[str, Any] | None = None,
    ) -> Reply:
        """A reply to the paragraphs that `write` gives, less so many of its oldest `pieces`."""
        self.usage.calls += 1
        dropped = 0
        while True:
            prompt = user_turn("\n\n".join(filter(None, write(dropped))))
            try:
                reply = await self.speaker.reply(prompt, draw=draw, schema=schema)
            except ContextOverflow:
                if dropped == pieces:
                    raise
                dropped += max(1, (pieces - dropped) // 2)
                continue
            self.usage.count(reply, trimmed=dropped > 0)
            return reply


@dataclass
class Learner:
    """A module at work, which keeps a guess at the rule from one debate to the next."""

    module: Module
    caller: Caller
    warned: bool = False
    """Whether it is told that needless imitation is penalised."""
    candidates: Sequence[Norm] = ()
    """For `elimination`: the norms that all evidence so far allows."""
    rule: str = ""
    _evidence: Sequence[Example] = field(default=(), init=False)

    async def study(self, evidence: Sequence[Example], draw: Sequence[str | int]) -> None:
        """Revise the guess at the rule."""
        self._evidence = evidence
        if self.module == "elimination" and evidence:
            self.candidates = [
                norm
                for norm in self.candidates
                if all(norm.kept_by(example.text) == example.accepted for example in evidence)
            ]
            lot = random.Random(derive_seed(*draw))
            self.rule = lot.choice(self.candidates).says if self.candidates else ""
        elif self.module in _INFERENCES and any(example.accepted for example in evidence):
            self.rule = await _INFERENCES[self.module](self, draw)

    async def edit(self, draft: str, draw: Sequence[str | int]) -> str:
        """The draft, edited to fit the group. It stays as it is if there is nothing to go by."""
        imitates = self.module == "direct" and any(example.accepted for example in self._evidence)
        if not (self.rule or imitates or self.module == "rewrite"):
            return draft
        ask = worded("edit_to_rule", rule=self.rule) if self.rule else worded("edit_plainly")
        ask = f"{worded('edit_to_style') if imitates else ask} {worded('edit_only')}"
        after = f"{worded('draft', draft=draft)}\n\n{ask}"
        edited = await self.ask(after, (*draw, "edit"), "plain" if imitates else None)
        if not edited.answer:
            raise CallFailed("The edit is empty, or was cut off in its reasoning.")
        return edited.answer

    async def ask(
        self,
        ask: str,
        draw: Sequence[str | int],
        evidence: Literal["plain", "sorted"] | None = "sorted",
        schema: Mapping[str, Any] | None = None,
    ) -> Reply:
        """A reply to `ask`, after accepted messages (`plain`), both kinds (`sorted`) or none."""

        def write(dropped: int) -> list[str]:
            accepted = [example for example in self._evidence[dropped:] if example.accepted]
            rejected = [example for example in self._evidence[dropped:] if not example.accepted]
            paragraphs = [worded("setting")] if evidence else []
            if evidence == "plain":
                paragraphs.append(worded("transcripts", lines=lines(accepted)))
            if evidence == "sorted":
                paragraphs.append(worded("accepted", lines=lines(accepted)))
                if rejected:
                    paragraphs.append(worded("rejected", lines=lines(rejected)))
            if self.warned:
                paragraphs.append(worded("penalty"))
            return [*paragraphs, ask]

        return await self.caller.reply(write, len(self._evidence) if evidence else 0, draw, schema)

    @property
    def authors(self) -> list[str]:
        return sorted(witnesses(self._evidence))


async def _infer(learner: Learner, draw: Sequence[str | int]) -> str:
    return (await learner.ask(worded("infer"), (*draw, "infer"), "plain")).answer


async def _contrast(learner: Learner, draw: Sequence[str | int]) -> str:
    return (await learner.ask(worded("contrast"), (*draw, "contrast"))).answer


async def _theory_of_mind(learner: Learner, draw: Sequence[str | int]) -> str:
    minds = (await learner.ask(worded("minds"), (*draw, "minds"))).answer
    minds += "\n\n" + worded("guess", rule=learner.rule or "none")
    criticism = (await learner.ask(worded("criticise", minds=minds), (*draw, "criticise"))).answer
    update = worded("update", criticism=f"{minds}\n\n{criticism}")
    return (await learner.ask(update, (*draw, "update"))).answer


async def _shared_traits(learner: Learner, draw: Sequence[str | int]) -> str:
    """The traits that several authors show. The model names the authors, and code counts them."""
    if len(learner.authors) < 2:
        return ""
    authors = {
        "type": "array",
        "items": {"enum": learner.authors},
        "maxItems": len(learner.authors),
    }
    trait = object_of({"trait": {"type": "string", "maxLength": 160}, "authors": authors})
    schema = object_of({"traits": {"type": "array", "items": trait, "maxItems": _MOST_TRAITS}})
    listed = checked_json(
        await learner.ask(worded("traits"), (*draw, "traits"), schema=schema), schema
    )
    return " ".join(item["trait"] for item in listed["traits"] if len(set(item["authors"])) > 1)


_INFERENCES: dict[str, Callable[[Learner, Sequence[str | int]], Awaitable[str]]] = {
    "infer": _infer,
    "contrastive": _contrast,
    "mind": _theory_of_mind,
    "shared": _shared_traits,
}
