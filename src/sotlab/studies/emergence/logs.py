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
from sotlab.tasks.benchmarks.user_rows import with_ground_truth
from sotlab.tasks.graders import check_task, grade
from sotlab.text.damage import stops_short
from sotlab.text.openings import Ending, cut_off_reasoning
from sotlab.text.reasoning import (
    OPEN,
    closes_unopened,
    open_mark,
    opens_reasoning,
    split_reasoning,
)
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

LOGGED = "logged_"
"""Starts the name of a further reward's column in the table of traces."""
_CORRECT_FIELDS = ("correct", "acc", "accuracy")
_TRL_ACCURACY = "accuracy_reward"
_TOTAL_FIELDS = ("reward", "score")
_NESTS = ("rewards", "reward", "scores", "reward_extra_info")
_NAMED_AS_REWARD = re.compile(r"reward(?!_model)|score")
_NO_REWARD = re.compile(
    r"|(global_)?steps?|epoch|seed|sample|advantages?|time(stamp)?|unnamed:.*|__.*"
    r"|(.*_)?(u?id|idx|index)|(is_)?truncated|clipped"
    r"|gts|ground_truth|answer|solution|target|label|pred|nums|numbers"
    r"|prompt|question|problem|input|response|completion|output|text"
)
_BLANKS = ("", "none", "null", "nan", "na", "n/a", "#n/a", "-")
_FIGURE = re.compile(r"[-+−(]?[\d.,][\d.,\s]*[-)%]?|#[A-Z/0]+[!?]")
"""A number in any way that a spreadsheet may show it, or one of its errors."""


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
        logged = _decoded(decode_cell(first_value(self.trace.row, None, _TOKEN_COUNTS)))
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
    scores = _scores([rollout.trace.row for rollout in rollouts], run)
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


def _scores(rows: Sequence[Row], run: ImportedRun) -> list[dict[str, float | None]]:
    """Each row's `reward` and further rewards, and its `correct` unless the run has a grader.

    TRL names a reward's column after its function, and verl after its key in `compute_score`'s
    result. So any column of numbers counts, unless its name says that it is something else.
    """
    rows = list(map(_flattened, rows))
    names = list(dict.fromkeys(name for row in rows for name in row.fields))
    columns = {"reward": _column(rows, run.reward_column, _TOTAL_FIELDS)}
    if not run.grader:
        columns["correct"] = _correct_column(rows, run)
    taken = {*columns.values()} - {_TRL_ACCURACY} | {normalise_key(run.text_column or "")}
    columns |= {
        LOGGED + name: name
        for name in names
        if name not in taken and not _NO_REWARD.fullmatch(name) and _holds_numbers(rows, name)
    }
    scores = [{key: _number(row, name, key) for key, name in columns.items()} for row in rows]
    for row, score in zip(rows, scores, strict=True):
        if score.get("correct") not in (None, 0, 1):
            raise UserError(
                f"{row.place}: its score is {score['correct']}. Give 1 or 0, or a `grader`."
            )
    return scores


def _flattened(row: Row) -> Row:
    """The row with a field for each entry of an object such as `rewards: {format: 1}`."""
    fields = dict(row.fields)
    for nest in _NESTS:
        if isinstance(parts := decode_cell(fields.get(nest)), dict):
            del fields[nest]
            fields |= {f"{nest}.{normalise_key(str(name))}": part for name, part in parts.items()}
    return Row(fields, row.place, row.of_cells)


def _column(rows: Sequence[Row], named: str | None, usual: Sequence[str]) -> str | None:
    """One column for the whole log, so that a row's gap is never filled from another."""
    for name in [normalise_key(named)] if named else usual:
        if any(not _is_blank(_value(row, name)) for row in rows):
            return name
    if named:
        raise UserError(
            f"{rows[0].place}: no row has a {named!r}. This one has: {', '.join(rows[0].fields)}."
        )
    return None


def _correct_column(rows: Sequence[Row], run: ImportedRun) -> str | None:
    if column := _column(rows, run.correct_column, _CORRECT_FIELDS):
        return column
    # A user's function of this name may give partial credit, and is then only a reward.
    is_binary = {_number(row, _TRL_ACCURACY, _TRL_ACCURACY) for row in rows} <= {None, 0, 1}
    return _TRL_ACCURACY if is_binary else None


def _holds_numbers(rows: Sequence[Row], name: str) -> bool:
    """Whether the column is meant as numbers. One that is badly written is refused later."""
    filled = [(row, value) for row in rows if not _is_blank(value := row.fields.get(name))]
    if _NAMED_AS_REWARD.search(name):
        return any(_is_figure(value, is_cell=True) for _, value in filled)
    return bool(filled) and all(_is_figure(value, row.of_cells) for row, value in filled)


def _is_figure(value: Any, is_cell: bool) -> bool:
    if not is_cell:
        return isinstance(value, int | float)
    return isinstance(_decoded(value), int | float) or bool(_FIGURE.fullmatch(str(value).strip()))


def _number(row: Row, name: str | None, key: str) -> float | None:
    if name is None or _is_blank(written := _value(row, name)):
        return None
    value = _decoded(written)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UserError(
            f"{row.place}: {key.removeprefix(LOGGED)} is {written!r:.40}. Give a number, such as "
            f"0.5, in {name!r}."
        )
    return float(value)


def _value(row: Row, name: str) -> Any:
    return first_value(row, None, (name,))


def _decoded(value: Any) -> Any:
    """The number or truth value that a text holds. A spreadsheet writes TRUE for true."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return {"true": True, "false": False}.get(value.strip().lower(), value)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _BLANKS
    return value is None or value != value
