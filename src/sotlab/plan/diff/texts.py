"""The stages that give a diff its texts: the replies, and their tokens in blocks."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed, UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.diff.config import DiffConfig
from sotlab.plan.diff.models import Models
from sotlab.plan.diff.prompts import GivenReply
from sotlab.plan.generating import generate
from sotlab.plan.replies import as_replies, failed_row, grade, graded
from sotlab.plan.tables import Items, Table
from sotlab.plan.tokens import token_edges
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import track
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import OPEN

Row = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """What every part of a diff needs: its plan, settings, models and problems."""

    plan: PlanCore
    config: DiffConfig
    models: Models
    speakers: Mapping[str, Speaker]
    """Those called `base` and `trained`."""
    problems: Items
    given_replies: Sequence[GivenReply]
    """The replies in the file, if those are what is read."""

    @property
    def author(self) -> str:
        """Whose replies are read: `file`, `trained` or `base`."""
        return "file" if self.given_replies else self.config.replies or "trained"

    @cached_property
    def split(self) -> tuple[list[Problem], list[Problem]]:
        """The problems on which choices are made, and those that are held out, in seeded order."""
        seed = self.plan.seed
        problems = sorted(self.problems.load(), key=lambda p: derive_seed("diff", seed, p.id))
        variants: dict[str, list[Problem]] = {}
        for problem in problems:
            variants.setdefault(_asked(problem), []).append(problem)
        groups = list(variants.values())
        choosing = len(groups) - self.held_out_of(len(groups))
        return list(chain(*groups[:choosing])), list(chain(*groups[choosing:]))

    def held_out_of(self, problems: int) -> int:
        """How many of so many problems are held out. Each side gets one, if there are two."""
        return min(max(1, round(problems * self.config.held_out)), problems - 1)

    def generate(
        self, name: str, problems: Items, arms: Any, protocol: Any = None, **options: Any
    ) -> Table:
        """A stage of replies. All share their draws, so no model is asked the same thing twice."""
        samples, protocol = self.config.samples, protocol or self._answer
        return generate(
            self.plan, name, protocol, problems, arms, samples=samples, reseed=False, **options
        )

    async def _answer(self, speaker: Speaker, problem: Problem, sample: int) -> Any:
        call = self.models.call(speaker.model, problem)
        return await speaker.reply(**call, draw=(problem.id, sample))

    async def answer_with_ids(self, speaker: Speaker, problem: Problem, sample: int) -> Row:
        """A reply as a row, with the very tokens that were sampled if the engine gives them."""
        reply = await self._answer(speaker, problem, sample)
        return grade(problem, reply) | {"reply_ids": np.array(reply.token_ids or [], np.int32)}


def add_texts(subject: Subject) -> Table:
    """The table `texts`: each reply with its tokens, and the block in which it is read."""
    plan, most = subject.plan, len(subject.given_replies)
    replies: Callable[[], list[Row]]
    if subject.given_replies:
        replies, tokens = lambda: list(_from_file(subject.given_replies)), 0
    else:
        speaker = subject.speakers[subject.author]
        generated = subject.generate(
            "replies",
            subject.problems,
            {subject.author: speaker},
            subject.answer_with_ids,
            metrics=False,
            about=f"{speaker.model.name} answers each prompt",
        )
        most, tokens = generated.most_rows, generated.most_tokens

        def replies() -> list[Row]:
            return as_replies(generated.read()).to_dict("records")

    def tokenise() -> list[Row]:
        """the replies are cut into tokens, and put in blocks"""
        return _in_blocks(subject, replies())

    return replace(plan.stage("texts", tokenise, rows=most), most_tokens=tokens)


def read_texts(texts: Table) -> pd.DataFrame:
    """The rows that are read, in order. Each one's index is its place in the table."""
    rows = texts.read()
    return rows[rows["block"] >= 0]


def _asked(problem: Problem) -> str:
    """What the variants of one problem share, which must stay on one side of the split.

    It is their `problem_id`, or else their words, whatever the case, spacing and system prompt.
    """
    if (named := problem.fields.get("problem_id")) not in (None, ""):
        return str(named)
    text = problem.question
    if isinstance(chat := problem.trl_prompt, list):
        text = " ".join(turn["content"] for turn in chat if turn["role"] != "system")
    return " ".join(text.casefold().split())


def _from_file(replies: Sequence[GivenReply]) -> Iterator[Row]:
    samples: Counter[str] = Counter()
    for reply in replies:
        problem = reply.problem
        row = failed_row(CallFailed("")) | {"failed": False, "truncated": reply.is_cut_off}
        keys = {"problem": problem.id, "arm": "file", "sample": samples[problem.id]}
        samples[problem.id] += 1
        row |= {"question": problem.question, "text": reply.text}
        yield keys | graded(row, problem.grade if problem.grader else None)


def _in_blocks(subject: Subject, replies: list[Row]) -> list[Row]:
    """The rows in the problems' order. No block has problems of both sides, and -1 is unread."""
    choosing, held_out = subject.split
    places = {problem.id: (place, problem) for place, problem in enumerate(choosing + held_out)}
    replies.sort(key=lambda row: (places[row["problem"]][0], row["sample"]))
    rows, block, room, side = [], -1, 0, None
    for reply in track(replies, "tokenising"):
        place, problem = places[reply["problem"]]
        row = reply | _tokens(subject.models, problem, reply)
        row |= {"held_out": place >= len(choosing), "block": -1}
        if not row["unread"]:
            if room <= 0 or side != row["held_out"]:
                block, room, side = block + 1, subject.config.block_tokens, row["held_out"]
            row["block"] = block
            room -= len(row["prompt_ids"]) + len(row["reply_ids"])
        rows.append(row)
    if block < 0:
        raise UserError(f"None of the {len(rows):,} replies can be read: they {rows[0]['unread']}.")
    return rows


def _tokens(models: Models, problem: Problem, row: Row) -> Row:
    """A reply's tokens and their places in its text, or under `unread` why it is left out."""
    reader, prompt, text = models.prompter, models.prompt(problem), row["text"]
    rendered, _ = reader.encode(prompt, [])
    # A stored reply starts with the think tag that its prompt held.
    reply = text.removeprefix(OPEN) if rendered.opened_think else text
    ids = row.get("reply_ids")
    if not (isinstance(ids, np.ndarray) and len(ids)):
        ids = np.array(reader.encode(prompt, reply)[1] if reply else [], np.int32)
    contexts = [model.reader.context for model in (models.base, models.trained)]
    context = min(filter(None, contexts), default=np.inf)
    reasons = {
        "failed": row["failed"],
        "are empty": not len(ids),
        f"are longer than the context of {context:,} tokens": len(rendered.ids) + len(ids)
        > context,
    }
    edges = token_edges(reader.chat.tokenizer, ids.tolist(), reply) or []
    return {
        "chat": json.dumps(prompt, ensure_ascii=False),
        "prompt_ids": np.array(rendered.ids, np.int32),
        "reply_ids": ids.astype(np.int32),
        "in_reasoning": rendered.in_reasoning,
        "edges": np.array(edges, np.int32) + len(text) - len(reply),
        "unread": next((reason for reason, holds in reasons.items() if holds), ""),
    }
