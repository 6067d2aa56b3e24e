"""A judge's stage: every trace, every problem's complexity, and the controls."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import Any

import pandas as pd

from sotlab.engines.config import ModelConfig
from sotlab.errors import CallFailed, UserError
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.controls import control_texts
from sotlab.judging.known_speakers import Chat, read_chats
from sotlab.judging.llm.cost import Lengths, judging_cost
from sotlab.judging.llm.judge import LlmJudge
from sotlab.judging.panel import seat
from sotlab.judging.speaker_check import hear
from sotlab.judging.vote import vote
from sotlab.plan.auditing import add_audit
from sotlab.plan.core import PlanCore
from sotlab.plan.downloads import model_downloads
from sotlab.plan.labels import answered, from_row, to_row, with_measures
from sotlab.plan.stored_table import StoredTable
from sotlab.plan.tables import Items, Table
from sotlab.plan.verdicts import Verdicts
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.text.words import CHARS_PER_TOKEN


def judge(
    plan: PlanCore,
    table: Table,
    config: JudgeConfig | None = None,
    *,
    codebook: str = "default",
    name: str = "judge",
    voters: Sequence[Table] = (),
    most_problems: int | None = None,
    lengths: Lengths = (),
    rated_problems: int = 0,
) -> Table:
    """The table with each reply's `words`, and `count_`, `has_` and `rate_` for each label.

    A rate is per 1,000 words. A judge that is a vote takes the tables that its `voters` labelled.
    Only the first `most_problems` are judged. Problems get a complexity only if `rated_problems`
    bounds their number. `lengths` are pairs of a number of replies and their characters, for a
    dry run.
    """
    config = config or JudgeConfig()
    if len(config.voters) != len(voters):
        raise UserError(f"{name}: this study takes one judge, and not a vote.")
    if table.verdicts:
        raise UserError(f"{name}: that table has a judge's labels already. Judge the one before.")
    if voters:
        ballots = [voter.verdicts for voter in voters if voter.verdicts]
        return _with_labels(table, _add_vote(plan, table, config, name, ballots))
    book = load_codebook(codebook).only(config.instruments)
    seated = seat(config, book, plan.run.journal, plan.seed, plan.model)
    plan.name_judge(config.description, book)
    labels, controls, complexity = _tables_of(name)
    finds_personas = bool(config.model and config.personas)
    chats = read_chats(config.known_speakers) if config.known_speakers and finds_personas else []
    speakers = f"speakers-{name}"

    def items() -> list[list[dict[str, Any]] | Chat | None]:
        """None, which stands for the controls, then any known chats, then each problem's traces."""
        problems: dict[str, list[dict[str, Any]]] = {}
        for row in answered(table).to_dict("records"):
            problems.setdefault(row["problem"], []).append(row)
        return [None, *chats, *list(problems.values())[:most_problems]]

    async def judged(text: str) -> dict[str, Any]:
        return to_row(text, await seated.judge(text))

    async def rate(question: str) -> int | None:
        is_wanted = rated_problems and config.complexity and question
        if not (is_wanted and isinstance(seated.judge, LlmJudge)):
            return None
        try:
            return await seated.judge.complexity(question)
        except CallFailed:
            return None

    async def work(traces: list[dict[str, Any]] | Chat | None) -> Rows:
        if traces is None:
            return {controls: await together(map(judged, control_texts()))}
        if isinstance(traces, Chat):
            return {speakers: [asdict(hear(traces, await seated.for_voices().judge(traces.text)))]}
        jobs: list[Any] = [rate(traces[0].get("question", ""))]
        rating, *rows = await together(jobs + [judged(trace["text"]) for trace in traces])
        return {
            labels: [_keys(table, trace) | row for trace, row in zip(traces, rows, strict=True)],
            complexity: [{"problem": traces[0]["problem"], "complexity": rating}],
        }

    embedder = ModelConfig(name=config.embedder) if finds_personas and config.embedder else None
    lengths = lengths or [(table.most_rows, table.most_tokens * CHARS_PER_TOKEN)]
    checks = [(1, len(text)) for text in (*control_texts(), *(chat.text for chat in chats))]
    plan.stage(
        f"judge-{name}",
        work,
        Items(items, table.most_rows + len(chats)),
        tables=(*_tables_of(name), speakers) if chats else _tables_of(name),
        keys=table.keys,
        about=f"{config.description} labels the traces",
        models=seated.models,
        cost=judging_cost(config, book, [*lengths, *checks], rated_problems),
        downloads=model_downloads("embedder", embedder, plan.run) if embedder else (),
    )
    audit = add_audit(plan, table, load_codebook(codebook), lengths)
    written = (plan.table(labels), plan.table(controls), plan.table(complexity))
    on_chats = (plan.table(speakers) if chats else None,) if finds_personas else ()
    return _with_labels(table, Verdicts(config, book, *written, finds_personas, audit, on_chats))


def _add_vote(
    plan: PlanCore, table: Table, config: JudgeConfig, name: str, voters: Sequence[Verdicts]
) -> Verdicts:
    """The stage of a judge that is a vote of earlier ones."""
    labels, controls, complexity = _tables_of(name)

    def voted(tables: Iterable[StoredTable], texts: Iterable[str]) -> list[dict[str, Any]]:
        # Every judge's table is in the order of the same items.
        return [
            _keys(table, rows[0]) | to_row(text, vote(text, [from_row(row) for row in rows]))
            for text, *rows in zip(texts, *(table.records() for table in tables), strict=True)
        ]

    def count_votes() -> Rows:
        keys = list(table.keys)
        texts = voters[0].labels.read()[keys].merge(answered(table), on=keys, how="left")["text"]
        ratings = pd.concat(voter.complexity.read() for voter in voters)
        return {
            labels: voted((voter.labels for voter in voters), texts),
            controls: voted((voter.on_controls for voter in voters), control_texts()),
            complexity: [
                {
                    "problem": problem,
                    "complexity": median(by_voter.dropna()) if by_voter.count() else None,
                }
                for problem, by_voter in ratings.groupby("problem", sort=False)["complexity"]
            ],
        }

    tables, about = _tables_of(name), config.description
    plan.stage(f"judge-{name}", count_votes, tables=tables, keys=table.keys, about=about)
    # A vote has only the labels that all its voters give.
    shared = {
        key: label
        for key, label in voters[0].codebook.labels.items()
        if all(key in voter.codebook.labels for voter in voters)
    }
    return replace(
        voters[0],
        config=config,
        codebook=voters[0].codebook.model_copy(update={"labels": shared}),
        labels=plan.table(labels),
        on_controls=plan.table(controls),
        complexity=plan.table(complexity),
        finds_personas=2 * sum(voter.finds_personas for voter in voters) > len(voters),
        on_chats=tuple(heard for voter in voters for heard in voter.on_chats),
    )


def _with_labels(table: Table, verdicts: Verdicts) -> Table:
    labelled = table.transformed(lambda rows: _labelled(rows, table, verdicts))
    return replace(labelled, verdicts=verdicts)


def _tables_of(judge: str) -> tuple[str, ...]:
    return tuple(f"{kind}-{judge}" for kind in ("labels", "controls", "complexity"))


def _labelled(rows: pd.DataFrame, table: Table, verdicts: Verdicts) -> pd.DataFrame:
    labels = verdicts.labels.read()
    if shared := sorted(set(rows.columns) & set(labels.columns) - set(table.keys)):
        raise UserError(
            f"The table {table.name!r} and its judge both have {shared[0]!r}. Rename it."
        )
    rows = with_measures(rows.merge(labels, on=list(table.keys), how="left"), verdicts.codebook)
    return verdicts.audit.joined(rows, verdicts.config) if verdicts.audit else rows


def _keys(table: Table, row: dict[str, Any]) -> dict[str, Any]:
    return {key: row[key] for key in table.keys if key in row}
