"""The model answers plainly and as a discussion, and the cues judge labels both."""

from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.calls import user_turn
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.judging.codebook import Codebook, load_codebook
from sotlab.judging.config import CUES_DESCRIPTION
from sotlab.judging.controls import check_controls, control_texts
from sotlab.judging.cues import CuesJudge
from sotlab.report.views import Grid, Highlight
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.societies.discussion import as_discussion
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.answering import ACCURACY, answer, reply_warnings, transcripts
from sotlab.studies.controls import control_grid, control_warnings, controls_caveat
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.study import Analysis, Part
from sotlab.tasks.countdown import Puzzle
from sotlab.text.words import per_1000_words

PLAIN, DISCUSSION = "plain prompt", "discussion prompt"


def part(config: DemoConfig, run: Run, model: Model) -> Part:
    codebook = load_codebook(config.codebook)
    puzzles, _ = config.puzzle_splits()
    speaker = Speaker(model, run.journal, config.sampling, seed=config.seed)

    async def generate(puzzle: Puzzle) -> Rows:
        prompts = {PLAIN: puzzle.question, DISCUSSION: as_discussion(puzzle.question)}
        replies = (
            answer(speaker, user_turn(text), puzzle, arm, puzzle.id)
            for arm, text in prompts.items()
        )
        return {"traces": await together(replies)}

    def classify() -> Rows:
        judge = CuesJudge(codebook)
        traces = run.table("traces").itertuples()
        return {"labels": [_keys(row) | judge(row.text).as_json() for row in traces]}

    calls = 2 * len(puzzles)
    stages = [
        Stage(
            "generate",
            f"{model.name} answers {len(puzzles)} Countdown puzzles, plainly and as a discussion",
            PerItem(lambda: puzzles, generate, _preview),
            outputs=("traces",),
            models=(model,),
            cost=Cost(calls, calls * config.sampling.max_tokens),
        ),
        Stage("classify", f"{CUES_DESCRIPTION} labels them", classify, ("labels",), ("traces",)),
    ]
    return Part(stages, lambda: [_analyse(config, run, codebook)])


def _keys(row: Any) -> dict[str, str]:
    return {"problem": row.problem, "arm": row.arm}


def _preview(rows: Rows) -> str:
    lines = [f"  {row['arm']}: {row['text'][:100]!r} ({row['reason']})" for row in rows["traces"]]
    return "\n".join([f"First result, {rows['traces'][0]['problem']}:", *lines])


def _analyse(config: DemoConfig, run: Run, codebook: Codebook) -> Analysis:
    replies = run.table("traces").merge(run.table("labels"), on=["problem", "arm"])
    talk, thought = codebook.group("conversational"), codebook.group("cognitive")
    found = pd.Series([sum(n[label] for label in talk) for n in replies["counts"]])
    replies["conversational"] = found > 0
    replies["rate"] = per_1000_words(found, replies["words"].replace(0, np.nan))
    replies["several_voices"] = replies["voices"].astype(float) > 1
    controls = check_controls(list(map(CuesJudge(codebook), control_texts())), finds_personas=False)
    arms = Arms(replies, "problem", "puzzle", controls_caveat(controls))
    outcomes = {
        "accuracy": ACCURACY,
        "conversational": Outcome(
            "conversational",
            "Any conversational behaviour (lexical proxy)",
            judged=True,
            rate="rate",
        ),
        "several_voices": Outcome("several_voices", "Several named speakers"),
    }
    answered = replies[~replies["failed"]]
    by_arm = [answered[answered["arm"] == arm] for arm in (PLAIN, DISCUSSION)]
    shown = talk + thought or list(codebook.labels)
    counts = Grid(
        title="Sentences with each behaviour (lexical proxy)",
        columns=["Behaviour", "Meaning", PLAIN, DISCUSSION],
        rows=[
            [label, codebook.labels[label].definition, *(_count(rows, label) for rows in by_arm)]
            for label in shown
        ],
    )
    return Analysis(
        title="Prompted discussion",
        text=(
            f"{config.model.name} answers each puzzle once plainly, and once asked to think as a "
            f"conversation of two. An exact grader scores the answers. Behaviours come from "
            f"{CUES_DESCRIPTION}. Levels are shares of replies."
        ),
        findings=[
            arms.contrast(f"discussion.{name}", outcome, DISCUSSION, PLAIN)
            for name, outcome in outcomes.items()
        ],
        views=[
            counts,
            control_grid(controls),
            transcripts(
                replies, lambda row: (Highlight(**s) for s in row.spans if s["label"] in shown)
            ),
        ],
        warnings=[*reply_warnings(replies), *control_warnings(controls)],
    )


def _count(rows: Any, label: str) -> str:
    traces = [(row.counts[label], row.words) for row in rows.itertuples() if row.words]
    if not traces:
        return "no text"
    rate = fmean(per_1000_words(*trace) for trace in traces)
    return f"{sum(count for count, _ in traces)} ({rate:.1f} per 1,000 words)"
