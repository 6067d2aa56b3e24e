"""The rollouts that another trainer logged, with their scores, as rows of a table of traces.

Neither verl nor TRL logs why a rollout ended. Unless its row says, a rollout is cut off if:

- its think block never closes, or it ends in a tool's output;
- it lacks an end token, in a log that keeps them;
- its count of tokens is at the log's limit;
- it has 100 words or more, and ends in mid-sentence;
- or, in a log where no rollout is three times as long, it breaks off or is about as long as others
  that were cut off.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any, Self

from sotlab import graded
from sotlab.errors import UserError
from sotlab.runs.hashing import digest
from sotlab.studies.emergence.config import ImportedRun
from sotlab.studies.emergence.logged_scores import decoded, read_scores
from sotlab.tasks.benchmarks.user_rows import with_ground_truth
from sotlab.tasks.graders import check_task, grade
from sotlab.text.damage import stops_short
from sotlab.text.openings import Ending, cut_off_reasoning
from sotlab.text.reasoning import OPEN, closes_unopened, open_mark, opens_reasoning, split_reasoning
from sotlab.text.rows import Row, decode_cell, normalise_key
from sotlab.text.shapes import is_assistant_turn, is_user_turn, reply_text
from sotlab.text.think_marks import END_TOKENS
from sotlab.text.tool_output import turns_in_messages, turns_in_text
from sotlab.text.traces import TEXT_FIELDS, Columns, Trace, first_value, read_traces, text_field
from sotlab.training.forms import for_judges

_STEP_FIELDS = ("step", "global_step", "global_steps")
_PUZZLE_FIELDS = ("nums", "numbers", "target")
_TRUTH_FIELDS = ("gts", "ground_truth", "reward_model.ground_truth")
_PROBLEM_IDS = tuple(
    f"{kind}_id" for kind in ("problem", "question", "prompt", "task", "example", "doc", "instance")
)
_LOOSE_IDS = ("extra_info.index", "group_id", "uid", "index", "id")
"""These may name a group or a rollout, so they count only where a row has no prompt."""
_WHOLE_CHATS = ("messages", "conversations", "contents")
_ASSISTANT_HEADER = re.compile(r"(?i)(?:^|[\n>｜|])assistant\W*(?:end_header_id\W*)?\Z")
_TOKEN_COUNTS = (
    *("completion_ids", "response_ids", "completion_length", "response_length"),
    *("completion_tokens", "response_tokens", "output_tokens", "num_tokens", "tokens"),
)
_DANGLES = re.compile(
    r"(?:[,;:=+(\[{]|\b(?:the|an|of|and|or|but|because|since|than|into|is|are|equals))\Z"
)
_FEWEST_WORDS = 5
"""A text with fewer words may be a bare answer, however it ends."""


@dataclass(frozen=True)
class _Rollout:
    """One row of a log, divided into what the model was given and what it wrote."""

    trace: Trace
    prompt: Any
    """Text, messages, or None if the log does not have it."""
    turns: list[str]

    @classmethod
    def of(cls, trace: Trace, column: str | None) -> Self:
        row = trace.row
        name = text_field(row, (normalise_key(column),) if column else TEXT_FIELDS)
        reply = _messages(row, first_value(row, None, (name,)))
        logged_prompt = first_value(row, None, ("prompt", "input"))
        prompt = _messages(row, logged_prompt) or logged_prompt
        if reply and name in _WHOLE_CHATS:
            # The rollout is what follows the user's last message.
            last = max((n for n, turn in enumerate(reply) if is_user_turn(turn)), default=-1)
            prompt, reply = prompt or reply[: last + 1], reply[last + 1 :]
        texts = turns_in_messages(reply) if len(reply) > 1 else [trace.text]
        return cls(trace, prompt, [turn for text in texts for turn in turns_in_text(text)])

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.turns))

    @property
    def lead(self) -> str:
        """The text that the model continued, where the log shows it."""
        if isinstance(self.prompt, list) and self.prompt and is_assistant_turn(self.prompt[-1]):
            return reply_text(self.prompt[-1]) or ""
        return self.prompt if isinstance(self.prompt, str) else ""

    @property
    def is_opened(self) -> bool | None:
        """Whether its prompt opened a think block. None if a template may have, unseen."""
        if opens_reasoning(self.lead, raw=True):
            return True
        return False if _ASSISTANT_HEADER.search(self.lead[-60:]) else None

    @property
    def question(self) -> str:
        fields = self.trace.row.fields
        puzzle = {name: fields[name] for name in _PUZZLE_FIELDS if name in fields}
        return self.trace.question or (str(puzzle) if puzzle else "")

    @property
    def problem(self) -> str:
        """What the rollouts of one problem share. Empty if the row has nothing of the kind."""
        row = self.trace.row
        if (problem_id := first_value(row, None, _PROBLEM_IDS)) is not None:
            return f"id {problem_id}"
        if self.question:
            chat = self.prompt if isinstance(self.prompt, list) else []
            turns = [sorted(filter(all, turn.items())) for turn in chat if isinstance(turn, dict)]
            return json.dumps([self.question, turns], default=str)
        loose_id = first_value(row, None, _LOOSE_IDS)
        return "" if loose_id is None else f"id {loose_id}"

    @property
    def tokens(self) -> int | None:
        """Its length in tokens, if the log has that."""
        logged = decoded(decode_cell(first_value(self.trace.row, None, _TOKEN_COUNTS)))
        if isinstance(logged, list):
            return len(logged)
        return int(logged) if isinstance(logged, int | float) and math.isfinite(logged) else None

    @property
    def has_end_token(self) -> bool:
        return self.trace.text.rstrip().endswith(END_TOKENS)

    @property
    def breaks_off(self) -> bool:
        """Whether it ends in the course of a sentence, or else lacks only a full stop."""
        last_line = self.text.rstrip().rpartition("\n")[2]
        is_sentence = len(last_line.split()) >= _FEWEST_WORDS
        return is_sentence and not Ending.of(self.text, None, False).ends_well


def read_rollouts(run: ImportedRun) -> list[dict[str, Any]]:
    """A row for each rollout, with its `step`, its `problem` and its scores."""
    assert run.rollouts
    if run.grader:
        check_task(run.grader)
    traces = read_traces(run.rollouts, Columns(run.text_column, every_turn=True))
    rollouts = [_Rollout.of(trace, run.text_column) for trace in traces]
    untagged = _untagged_reasoning(rollouts, str(run.rollouts))
    scores = read_scores([rollout.trace.row for rollout in rollouts], run)
    names = _problem_names(rollouts)
    parts = zip(rollouts, untagged, _cut_off(rollouts), scores, names, strict=True)
    return [
        _row(rollout, run.grader, is_reasoning, is_cut) | score | {"problem": problem}
        for rollout, is_reasoning, is_cut, score, problem in parts
    ]


def _messages(row: Row, value: Any) -> list[Any]:
    """The value if it is a chat, and otherwise no messages."""
    value = decode_cell(value) if row.of_cells else value
    is_chat = isinstance(value, list) and any(
        is_assistant_turn(turn) or is_user_turn(turn) for turn in value
    )
    return value if is_chat else []


def _untagged_reasoning(rollouts: Sequence[_Rollout], source: str) -> list[bool]:
    """For each rollout, whether it is reasoning that was cut off before any tag."""
    endings = {
        number: Ending.of(rollout.text, rollout.trace.cut_off, bool(rollout.is_opened))
        for number, rollout in enumerate(rollouts)
        if rollout.is_opened is not False
    }
    remedy = "Give each row a `finish_reason`, or its prompt as the model was given it."
    verdicts = cut_off_reasoning(list(endings.values()), source, remedy)
    is_reasoning = dict(zip(endings, verdicts, strict=True))
    return [is_reasoning.get(number, False) for number in range(len(rollouts))]


def _cut_off(rollouts: Sequence[_Rollout]) -> list[bool]:
    """For each rollout, whether its row or the rest of the log shows that it was cut off.

    verl and TRL log no finish reason, so most rows do not say.
    """
    token_limit = _token_limit(rollouts)
    # A log keeps its end tokens if more rollouts end on one than end on a bare full stop.
    with_end_token = sum(rollout.has_end_token for rollout in rollouts)
    with_full_stop = sum(rollout.trace.text.rstrip().endswith(".") for rollout in rollouts)
    keeps_end_tokens = with_end_token > with_full_stop
    lengths = [len(rollout.text) for rollout in rollouts]
    # At any one limit of tokens, texts differ in their characters by less than this.
    least_at_limit = max(lengths) / 3

    def is_cut_off(rollout: _Rollout) -> bool | None:
        """None where only the lengths of other rollouts could tell."""
        text = rollout.text.rstrip()
        if rollout.trace.cut_off is not None:
            return rollout.trace.cut_off
        if rollout.has_end_token:
            return False
        if token_limit and rollout.tokens is not None:
            return rollout.tokens == token_limit
        # A rollout that ends on a tag may have met a stop string, and so has no end token.
        if keeps_end_tokens and text and not text.endswith(">"):
            return True
        dangles = len(text.split()) >= _FEWEST_WORDS and _DANGLES.search(text[-20:])
        return True if (dangles and len(text) >= least_at_limit) or stops_short(text) else None

    verdicts = list(map(is_cut_off, rollouts))
    cut_lengths = [length for length, is_cut in zip(lengths, verdicts, strict=True) if is_cut]
    # Those show where the limit lies, unless other rollouts are far longer.
    limit = median(cut_lengths) if cut_lengths else math.inf
    if limit < least_at_limit:
        limit = math.inf
    return [
        rollout.breaks_off and length >= 0.8 * limit if is_cut is None else is_cut
        for rollout, length, is_cut in zip(rollouts, lengths, verdicts, strict=True)
    ]


def _token_limit(rollouts: Sequence[_Rollout]) -> int | None:
    """The most tokens that a rollout has, if several have just so many and one breaks off."""
    most = max((rollout.tokens or 0 for rollout in rollouts), default=0)
    longest = [rollout for rollout in rollouts if rollout.tokens == most]
    is_limit = len(longest) > 1 and any(rollout.breaks_off for rollout in longest)
    return most if is_limit else None


def _row(rollout: _Rollout, grader: str | None, is_reasoning: bool, is_cut: bool) -> dict[str, Any]:
    trace, text = rollout.trace, rollout.text
    if closes_unopened(text):
        text = OPEN + text
    elif is_reasoning:
        text = open_mark(rollout.lead).open + text
    last_turn = rollout.turns[-1]
    ends_with_a_tool = len(rollout.turns) > 1 and not last_turn.strip()
    is_cut = is_cut or ends_with_a_tool or split_reasoning(text).unclosed
    row = {
        "text": text if ends_with_a_tool else _as_reply(text, last_turn),
        "failed": bool(trace.failure),
        "reason": trace.failure or "",
        "truncated": is_cut,
        "engine": None,
        "question": rollout.question,
    }
    instance = with_ground_truth(trace.row, first_value(trace.row, None, _TRUTH_FIELDS))
    row = graded(row, partial(grade, grader, instance) if grader else None)
    return row | {"step": _step(trace.row), "text": for_judges(text), "as_written": text}


def _as_reply(text: str, last_turn: str) -> str:
    """The turn that is graded, inside any think block that the text before it left open."""
    before = text.removesuffix(last_turn)
    return open_mark(before).open + last_turn if split_reasoning(before).unclosed else last_turn


def _problem_names(rollouts: Sequence[_Rollout]) -> list[str]:
    """A name for each rollout's problem: a digest of its question, wherever that is enough."""
    pairs = [(rollout.question, rollout.problem) for rollout in rollouts]
    by_question = Counter(question for question, _ in set(pairs))
    by_problem = Counter(problem for _, problem in set(pairs))
    names = []
    for rollout, (question, problem) in zip(rollouts, pairs, strict=True):
        is_enough = question and by_question[question] == 1 == by_problem[problem]
        names.append(digest(question if is_enough else problem or rollout.trace.row.place)[:12])
    return names


def _step(row: Row) -> int:
    """The step, from the row or else from its file's name, as in verl's `120.jsonl`."""
    if (step := first_value(row, None, _STEP_FIELDS)) is not None:
        return row.whole("step", step)
    if named := re.fullmatch(r"(?:step[-_]|completions_)?(\d+)", row.origin):
        return int(named[1])
    raise UserError(f"{row.place}: no step. Add a `step` field, or name the file after its step.")
