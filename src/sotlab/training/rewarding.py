"""Scoring a job's episodes, and the records and metrics that are kept of them."""

import json
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from statistics import fmean
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from trl.chat_template_utils import parse_response

from sotlab.engines.calls import Reply
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import load_function, reads_of
from sotlab.runs.reads import Reads
from sotlab.training.encoding import Encoding
from sotlab.training.episodes import Played, full_text
from sotlab.training.health import FAILED, GAP, PENALISED, STEERED, UNJUDGED, UNSCORED
from sotlab.training.jobs import Penalty, RlJob
from sotlab.training.policy import Policy, Record
from sotlab.training.probing import Prober, Readings
from sotlab.training.reward import Rewards, Rollout
from sotlab.training.reward_calls import Sample

Measures = dict[str, list[Any]]
"""Values by a metric's name, which are averaged over all processes. None is left out."""
_REPORTED = {
    *("accuracy", "format", "cut_off", "reward", "frac_reward_zero_std", "step", "num_tokens"),
    *("held_out_reward", "held_out_accuracy", GAP, PENALISED, UNJUDGED, UNSCORED, FAILED),
    *("calls", STEERED, "model", "base", "arm", "seed"),
}
"""A reward's metric of the same name would be averaged into one of these."""
_STORED_IN_ROLLOUTS = (
    *("response", "reward", "rewards", "correct", "failed", "reason"),
    *("row", "calls", "probes", "extra"),
)


class Scorer:
    """Every process must call `rollouts` or `tests` together."""

    def __init__(self, job: RlJob, encoding: Encoding) -> None:
        self._job, self._encoding = job, encoding
        self._rewards = Rewards(job.rl, job.train + job.test)
        self._prober = Prober(job, encoding.files) if job.probes else None
        self._plugins = job.plugins
        self._policy = Policy(job.folder)

    def tests(self, episodes: Sequence[Played], trainer_state: Any) -> list[Record]:
        """Held-out episodes as they are stored. Their rewards hold no penalty and no probe."""
        records = self._scored(episodes, trainer_state, defaultdict(list))
        self._record_reads()
        for episode, record in zip(episodes, records, strict=True):
            del record["rewards"]
            record.pop("extra", None)
            record["engine"] = self._job.hardware.rollouts
            record["forced"] = any(turn.reply.forced for turn in episode.turns)
            record["tokens"] = episode.tokens
            record["token_ids"] = episode.turns[-1].token_ids if episode.turns else []
        return records

    def rollouts(
        self, episodes: Sequence[Played], trainer_state: Any
    ) -> tuple[list[Record], dict[str, float]]:
        """The stored form of this process's episodes, with rewards, and the step's metrics."""
        job, step = self._job, trainer_state.global_step
        measures: Measures = defaultdict(list)
        records = self._scored(episodes, trainer_state, measures)
        pairs = zip(episodes, records, strict=True)
        finished = [(episode, record) for episode, record in pairs if not episode.failure]
        if job.penalty:
            _penalise(job.penalty, finished, measures)
        self._record_reads()
        for episode, record in finished:
            self._reward_probes(record)
            self._measure(episode, record, measures)
        measures[FAILED] = [record["failed"] for record in records]
        if job.shuffled:
            # A failed episode has no tokens, so it takes no other's reward.
            rewards = [record["reward"] for _, record in finished]
            seed = derive_seed("shuffle", job.seed, step, PartialState().process_index)
            random.Random(seed).shuffle(rewards)
            for (_, record), reward in zip(finished, rewards, strict=True):
                record["reward"] = reward
        stored = [
            {
                "model": job.name,
                "step": step + 1,
                "problem_id": episode.problem.id,
                "question": episode.problem.question,
                "finish_reason": "length" if record["truncated"] else "stop",
                **{key: record[key] for key in _STORED_IN_ROLLOUTS if key in record},
            }
            for episode, record in zip(episodes, records, strict=True)
        ]
        return stored, _means(measures)

    def rollout(self, episode: Played, readings: Readings | None = None) -> Rollout:
        """The reply that an episode returned. A reward sees what TRL would have decoded of it."""
        reply, problem = episode.result, episode.problem
        assert isinstance(reply, Reply)
        tokenizer, ids = self._encoding.chat.tokenizer, reply.token_ids or []
        text, message = reply.text, None
        # Ids stand for the text only in the policy's own reply, with no prefill or stop string.
        turn = next((turn for turn in episode.turns if turn.token_ids is reply.token_ids), None)
        if turn and self._encoding.is_whole(turn.prompt, reply):
            text = tokenizer.decode(ids, skip_special_tokens=True)
            kinds = ("response_template", "response_schema")
            has_parser = any(getattr(tokenizer, kind, None) for kind in kinds)
            is_chat = isinstance(problem.trl_prompt, list)
            if self._job.rl.algorithm == "grpo" and is_chat and has_parser:
                message = parse_response(tokenizer, list(ids), prefix=turn.prompt.ids)
        columns = {}
        if readings:
            columns = {"readings": readings.policy, "frozen_readings": readings.frozen}
        sample = Sample(problem, ids, text, message, columns)
        return Rollout.marked(problem, full_text(reply), reply.truncated, sample)

    def _scored(
        self, episodes: Sequence[Played], trainer_state: Any, measures: Measures
    ) -> list[Record]:
        """A record for each episode, with the protocol's reward or that of `rl.reward`."""
        records = list(map(self._record, episodes))
        readings: Sequence[Readings | None] = [None] * len(episodes)
        if self._prober:
            readings = read = self._prober.read(episodes)
            for record, summaries in zip(records, map(self._prober.summaries, read), strict=True):
                record["probes"] = summaries
        replied = [n for n, episode in enumerate(episodes) if isinstance(episode.result, Reply)]
        if replied:
            rollouts = [self.rollout(episodes[n], readings[n]) for n in replied]
            self._reward(rollouts, [records[n] for n in replied], trainer_state, measures)
        return records

    def _record(self, episode: Played) -> Record:
        """All of a record that needs no reward function."""
        row = episode.result if isinstance(episode.result, dict) else {}
        # A judge would put a partner's words down to the policy.
        last_text = full_text(episode.turns[-1].reply) if episode.turns else ""
        correct = row.get("correct")
        record: Record = {
            "id": episode.problem.id,
            "response": str(row.get("text", last_text)),
            "correct": correct if _is_number(correct) else None,
            "reward": row.get("reward"),
            "rewards": {},
            "valid": not row.get("unparseable"),
            "reason": episode.failure or str(row.get("reason") or ""),
            "formatted": None,
            "truncated": any(turn.reply.truncated for turn in episode.turns),
            "failed": bool(episode.failure),
        }
        return record | {"row": row, "calls": episode.calls} if self._job.rl.protocol else record

    def _reward(
        self,
        rollouts: Sequence[Rollout],
        records: Sequence[Record],
        trainer_state: Any,
        measures: Measures,
    ) -> None:
        """Write into each record what `rl.reward` and the grader make of its reply."""
        extras: dict[str, list[Any]] = defaultdict(list)

        def log_metric(name: str, value: float) -> None:
            measures[f"logged/{name}" if name in _REPORTED else name].append(float(value))

        def log_extra(column: str, values: list[Any]) -> None:
            extras[column].extend(values)

        totals, parts = self._rewards(
            rollouts, trainer_state=trainer_state, log_metric=log_metric, log_extra=log_extra
        )
        for number, (rollout, record) in enumerate(zip(rollouts, records, strict=True)):
            record["response"], record["correct"] = rollout.text, rollout.correct
            record["reward"], record["formatted"] = totals[number], rollout.formatted
            record["rewards"] = {name: scores[number] for name, scores in parts.items()}
            record["truncated"] |= rollout.truncated
            if rollout.verdict:
                record["valid"], record["reason"] = rollout.verdict.valid, rollout.verdict.reason
        for column, values in json.loads(json.dumps(extras, default=str)).items():
            for record, value in zip(records, values, strict=False):
                record.setdefault("extra", {})[column] = value

    def _reward_probes(self, record: Record) -> None:
        for name, summary in record.get("probes", {}).items():
            if (probe := self._job.probes[name]).weight:
                _add_to_reward(record, f"probe {name}", probe.weight * summary[probe.reads])

    def _measure(self, episode: Played, record: Record, measures: Measures) -> None:
        values = {
            "accuracy": record["correct"],
            "format": record["formatted"],
            "cut_off": record["truncated"],
            **{f"rewards/{name}": score for name, score in record["rewards"].items()},
        }
        if self._job.rl.plugins or self._job.rl.protocol:
            values[UNSCORED] = record["reward"] is None
        if self._job.steering or self._job.rl.vectors:
            spans = [span for turn in episode.turns for span in turn.reply.steered_spans or ()]
            values[STEERED] = sum(last - first for first, last in spans)
        if self._job.rl.protocol:
            values["calls"] = len(episode.turns)
            row = {k: v for k, v in record["row"].items() if k not in ("reward", "correct")}
            values |= {f"episode/{key}": value for key, value in row.items() if _is_number(value)}
        for name, summary in record.get("probes", {}).items():
            values |= {f"probes/{name}/{reader}": value for reader, value in summary.items()}
        for name, value in values.items():
            measures[name].append(value)

    def _record_reads(self) -> None:
        """Before a score is used, so that no step rests on a file that the policy does not name."""
        if not self._plugins:
            return
        by_process: list[Reads] = gather_object([reads_of(self._plugins)])
        if PartialState().is_main_process:
            written = Reads(written=reduce(Reads.merged, by_process).written)
            for reads in by_process:
                self._policy.reads.add(reads.merged(written))


def _penalise(
    penalty: Penalty, scored: Sequence[tuple[Played, Record]], measures: Measures
) -> None:
    """Count the behaviour in the policy's replies, and take its cost from each reward."""
    count = load_function(penalty.counter, "penalty")
    texts = [full_text(turn.reply) for episode, _ in scored for turn in episode.turns]
    counts = count(texts, **penalty.settings)
    # Or the policy could escape the penalty by writing what the judge cannot read.
    worst, remaining = max([1, *filter(None, counts)]), iter(counts)
    for episode, record in scored:
        by_turn = [next(remaining) for _ in episode.turns]
        charged = sum(worst if times is None else times for times in by_turn)
        _add_to_reward(record, "penalty", -penalty.weight * charged)
        measures[PENALISED].append(None if None in by_turn else charged)
        measures[UNJUDGED].append(None in by_turn)


def _add_to_reward(record: Record, name: str, amount: float) -> None:
    record["rewards"][name] = amount
    if record["reward"] is not None:
        record["reward"] += amount


def _means(measures: Measures) -> dict[str, float]:
    known: Measures = defaultdict(list)
    for name, values in gather_object(list(measures.items())):
        known[name] += filter(_is_number, values)
    return {name: fmean(values) for name, values in known.items() if values}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
