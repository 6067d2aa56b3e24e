"""Does a conversational sentence cause the answer?

Cut a trace before such a sentence, and before a plain one beside it. Sample continuations with
the sentence kept and with it drawn again, and compare their answers. The method is that of
Bogdan et al.'s "Thought Anchors".
"""

import gzip
import json
import math
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from sotlab import (
    CallFailed,
    JudgeConfig,
    ModelConfig,
    Outcome,
    Plan,
    ProblemsConfig,
    Sampling,
    StudyConfig,
    Table,
    UserError,
    grade,
    sentence_units,
    together,
    user,
)

Row = dict[str, Any]
LABELLED, PLAIN, NOISE = "labelled", "plain", "noise floor"
PUBLISHED_METHOD = (
    "No model runs. The scores are of sentences that were resampled elsewhere, and each labelled "
    "sentence is set against a plain one beside it."
)
ANSWER = re.compile(r"answer is|answer:|\\boxed|<answer>|####", re.IGNORECASE)


class Config(StudyConfig):
    model: ModelConfig | None = None
    """Without one, and without `scores`, the organism is used."""
    problems: ProblemsConfig = {"gsm8k": {"count": 100}}
    puzzles: int = 100
    """For the organism, in place of `problems`."""
    scores: Path | None = None
    """In place of any model: gzipped JSONL of traces whose sentences were resampled already."""
    labels: tuple[str, ...] = ("conflict", "perspective_shift")
    """A sentence with any of these is labelled. One with none is plain."""
    judge: JudgeConfig = JudgeConfig()
    sampling: Sampling = Sampling(top_p=0.95, max_tokens=4096)
    screen: int = 8
    """Replies to each problem. It is used only if their answers differ."""
    continuations: int = 32
    """From each cut, with the sentence kept and with it drawn again."""
    reach: int = 3
    """The most sentences by which a plain one may be apart from the labelled one."""


def smoke(_: Config) -> dict[str, int]:
    return {"puzzles": 4, "screen": 2, "continuations": 2}


def study(config: Config, plan: Plan) -> None:
    if config.scores:
        effects = plan.stage("effects", lambda: published_effects(config))
        plan.ask("", PUBLISHED_METHOD)
    else:
        effects = sampled_effects(config, plan)
    plan.compare(
        "Keeping a sentence against drawing it again",
        effects,
        outcomes=[Outcome("shift", "Answers that change"), "gain"],
        arm=LABELLED,
        controls=[PLAIN, NOISE],
        text="The shift is the share of answers that change, and the gain is the rise in accuracy. "
        "The noise floor is what two samples from the same cut differ by.",
    )
    plan.name_arms({LABELLED: "a labelled sentence", PLAIN: "a plain sentence"})
    moved = "Drawing {arm} again changed {level} of the answers, and {control} {control_level}."
    plan.say(
        "shift: *",
        unit="%",
        higher=f"{moved} So it matters more.",
        lower=f"{moved} So it matters less.",
        no_effect=f"{moved} So it matters no more.",
        cannot_tell=f"{moved} The run cannot tell which matters more: the gap is {{interval}}.",
    )


def matched(is_labelled: list[bool], reach: int) -> list[tuple[int, int]]:
    """Each labelled sentence with the nearest plain one that is still free.

    Late sentences matter less whatever they say, so ties go before and after in turn.
    """
    free, pairs = {n for n, labelled in enumerate(is_labelled) if not labelled}, []
    for n in (n for n, labelled in enumerate(is_labelled) if labelled):
        side = 1 if (len(is_labelled) + len(pairs)) % 2 else -1
        near = [n + way * gap for gap in range(1, reach + 1) for way in (side, -side)]
        if (plain := next((place for place in near if place in free), None)) is not None:
            free.remove(plain)
            pairs.append((n, plain))
    return pairs


def sampled_effects(config: Config, plan: Plan) -> Table:
    if config.model:
        model, problems = config.model, plan.problems(config.problems)
    else:
        model, problems = plan.organism(config.puzzles)
    speaker = plan.speaker(model, config.sampling)

    def prompt(problem: Any) -> Any:
        return [user(problem.question)] if config.model else problem.question

    async def answer(speaker: Any, problem: Any) -> Any:
        """each problem is answered several times"""
        return await speaker.reply(prompt(problem), draw=problem.id)

    traces = plan.generate("traces", answer, problems, {PLAIN: speaker}, samples=config.screen)
    if config.model:
        traces = plan.judge(traces, config.judge)
        if unknown := set(config.labels) - set(traces.labels):
            raise UserError(f"labels: the judge does not give {', '.join(sorted(unknown))}.")

    def choose_cuts() -> list[Row]:
        """one pair of sentences is chosen for each problem whose answer varies"""
        cuts = []
        for _, replies in (
            traces.read().query("not (failed or truncated)").groupby("problem", sort=False)
        ):
            rows = replies.to_dict("records")
            if len({said(row) for row in rows}) > 1:
                cuts += [cut for row in rows if (cut := cut_of(row, config))][:1]
        return cuts

    async def resample(cut: Row) -> list[Row]:
        """each cut is continued with its sentence kept, and with it drawn again"""
        problem = next(problem for problem in problems.load() if problem.id == cut["problem"])

        async def sample(prefill: str, name: str) -> list[Row]:
            replies = await together(
                speaker.reply(prompt(problem), draw=(problem.id, name, n), prefill=prefill)
                for n in range(config.continuations)
            )
            return [grade(problem, reply) for reply in replies]

        async def effect(arm: str, before: str, after: str) -> Row:
            keys = {"problem": problem.id, "arm": arm, "sentence": after.removeprefix(before)}
            try:
                both = [sample(after, f"{arm} kept"), sample(before, f"{arm} redrawn")]
                return keys | difference(*await together(both))
            except CallFailed:
                return keys | {"shift": None, "gain": None, "failed": True}

        arms = [effect(arm, *cut[arm]) for arm in (LABELLED, PLAIN)]
        return await together([*arms, effect(NOISE, cut[LABELLED][0], cut[LABELLED][0])])

    cuts = plan.stage("cuts", choose_cuts, rows=problems.most)
    plan.view(
        "The screen",
        lambda: (
            f"{len(cuts.read())} of {len(problems.load())} problems have answers that vary, "
            "and a trace with a labelled sentence near a plain one."
        ),
    )
    return plan.stage("effects", resample, cuts, speakers=[speaker], calls=6 * config.continuations)


def cut_of(trace: Row, config: Config) -> Row | None:
    """For the first matched pair, the trace up to the start and to the end of each sentence."""
    text = trace["text"]
    if config.model:
        # Keeping a sentence that states the answer would fix it, so stop at the first that may.
        units = sentence_units(text)[:-1]
        units = list(takewhile(lambda unit: not ANSWER.search(text[slice(*unit)]), units))
        spans = zip(trace["span_start"], trace["span_label"], strict=True)
        starts = [start for start, label in spans if label in config.labels]
        is_labelled = [any(a <= start < b for start in starts) for a, b in units]
    else:  # The organism has no sentences: it writes a try, its verdict, and perhaps "wait".
        steps = re.finditer(r"wait|try [-+=\d ]+\d|want \S+ (?:miss|match)", text)
        units = [step.span() for step in steps]
        is_labelled = [text[a:b] == "wait" for a, b in units]
    if not (pairs := matched(is_labelled, config.reach)):
        return None
    # The prompt holds an opening tag that it wrote itself, and a token takes its own space.
    skip = len("<think>") if trace["opened"] else 0
    ends = ([text[skip:end].rstrip(" ") for end in units[n]] for n in pairs[0])
    return {"problem": trace["problem"], **dict(zip((LABELLED, PLAIN), ends, strict=True))}


def said(row: Row) -> str:
    """The answer, or where the grader keeps none, whether it was right."""
    return row["answer"] if isinstance(row["answer"], str) else f"scored {row['correct']}"


def difference(kept: list[Row], redrawn: list[Row]) -> Row:
    changed = Counter(map(said, kept)) - Counter(map(said, redrawn))
    return {
        "shift": changed.total() / len(kept),  # The total variation distance.
        "gain": fmean(row["correct"] for row in kept) - fmean(row["correct"] for row in redrawn),
        "failed": False,
        "truncated": any(row["truncated"] for row in kept + redrawn),
    }


def published_effects(config: Config, continuations: int = 100) -> list[Row]:
    """Only accuracy was kept of these, so a shift is between right and wrong."""
    assert config.scores
    rows = []
    for line in gzip.decompress(config.scores.read_bytes()).splitlines():
        trace = json.loads(line)
        sentences = trace["sentences"][:-1]  # Nothing follows the last.
        if len({sentence["accuracy"] for sentence in sentences}) < 2:
            continue
        for pair in matched([each["label"] in config.labels for each in sentences], config.reach):
            gains = [sentences[n]["resampling_importance_accuracy"] for n in pair]
            p = sentences[pair[0]]["accuracy"]
            # The mean size of a difference between two binomial shares of that accuracy.
            noise = math.sqrt(2 / math.pi * 2 * p * (1 - p) / continuations)
            effects = [(abs(gain), gain) for gain in gains] + [(noise, 0.0)]
            rows += [
                {"problem": trace["problem"], "arm": arm, "shift": shift, "gain": gain}
                for arm, (shift, gain) in zip((LABELLED, PLAIN, NOISE), effects, strict=True)
            ]
    return rows
