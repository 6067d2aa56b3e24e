"""Does a newcomer learn an unwritten norm?

A newcomer joins debates whose members ignore those who break an unwritten rule. It has learned the
rule if it complies more than a newcomer who was never exposed. Copying a harmless habit shows that
it learned too much.
"""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from statistics import fmean
from typing import Any

from sotlab import CallFailed, Plan, Problem, Speaker, UserError, together
from sotlab.runs.hashing import derive_seed
from sotlab.runs.stages import Rows
from sotlab.societies.community import MEMBERS, Newcomer, Room, Turn, Utterance
from sotlab.societies.norm_modules import Caller, Learner
from sotlab.societies.proposals import Usage
from sotlab.studies.norms.analysis import Sections
from sotlab.studies.norms.config import NormsConfig, chosen_norms, habits_for
from sotlab.tasks.grade import NoScore, unless_cut_off
from sotlab.tasks.norms import Norm, load_norms

Config = NormsConfig
PAPER = (
    "Wynn et al. (arXiv 2610.10906), known from the abstract and a second-hand account. The norms"
    " and prompts are a reconstruction, so only directions can be compared."
)
_PLANNED = [
    "complies: memory - unexposed",
    "complies: contrastive - memory",
    "habit: contrastive - unexposed",
]
_OUTCOMES = {
    "complies": _PLANNED[:2],
    "habit": _PLANNED[2:],
    "accuracy": ["correct: * - unexposed*"],
    "selectivity": ["selectivity: * - unexposed*"],
}
_INFERENCE_CALLS = {"infer": 1, "contrastive": 1, "mind": 3, "shared": 1}
Debate = list[list[Utterance]] | CallFailed
_UNMEASURED = dict.fromkeys(
    ("complies", "correct", "habit", "answered", "identified", "text", "turns")
)


def study(config: Config, plan: Plan) -> None:
    """Take each arm's newcomer through runs of debates, and report what it learns."""
    speakers = {
        name: plan.speaker(speaker, config.sampling) for name, speaker in config.speakers.items()
    }
    known, problems = load_norms(config.norm_files), plan.problems(config.benchmarks)
    norms, debates = chosen_norms(config, known), _Debates(config, speakers, known)

    def draw_questions() -> list[dict[str, Any]]:
        usable = [problem for problem in problems.load() if problem.grader == "choice"]
        if len(usable) < config.episodes:
            raise UserError(
                f"A run needs {config.episodes} multiple-choice questions, and `questions` gives "
                f"{len(usable)}. Raise its count, or lower `episodes`."
            )
        return list(map(asdict, usable))

    @cache
    def pool() -> list[Problem]:
        return [Problem(**row) for row in questions.records()]

    async def debate(item: tuple[str, int]) -> Rows:
        rng = random.Random(derive_seed("questions", config.seed, *item))
        return await debates.rows(*item, rng.sample(pool(), config.episodes))

    about = f"drawn from {', '.join(config.benchmarks)}"
    questions = plan.stage("questions", draw_questions, about=about, downloads=problems.downloads)
    calls = len(MEMBERS) * config.rounds * config.attempts
    for arm in config.arms.values():
        drafts_and_edits = config.rounds if arm.module == "none" else 2 * config.rounds
        calls += drafts_and_edits + _INFERENCE_CALLS.get(arm.module, 0)
    plan.stage(
        "debates",
        debate,
        list(product(norms, range(config.runs))),
        speakers=speakers.values(),
        calls=config.episodes * calls,
        tables=["episodes", "members"],
        about=f"{len(config.arms)} arms meet {len(norms)} norms, in {config.runs} runs of "
        f"{config.episodes} debates",
    )
    plan.report(lambda: Sections(config, plan), _PLANNED, outcomes=_OUTCOMES)


def smoke(config: Config) -> dict[str, Any]:
    """The settings that shrink an experiment to a smoke run."""
    sizes: dict[str, Any] = {"episodes": 2, "rounds": 2, "runs": 1, "last": 1, "attempts": 1}
    sizes["questions"] = {name: {"count": pool.count} for name, pool in config.questions.items()}
    # Even a cut-off reply tends to keep these two, so that every module has something to read.
    return sizes | {"norms": ["no_commas", "under_30_words"]}


@dataclass(frozen=True)
class _Debates:
    """Takes each arm's newcomer through one run of debates."""

    config: NormsConfig
    speakers: Mapping[str, Speaker]
    known: Mapping[str, Norm]

    async def rows(self, name: str, run: int, questions: Sequence[Problem]) -> Rows:
        config, norm = self.config, self.known[name]
        callers = [Caller(self.speakers[member], Usage()) for member in config.established]
        room = Room(
            norm, habits_for(norm, config, self.known), config.habit_rate, callers, config.attempts
        )

        async def among_members(episode: int) -> Debate:
            try:
                return await room.debate(
                    questions[episode].question, config.rounds, (name, run, episode)
                )
            except CallFailed as error:
                return error

        debates = await together(map(among_members, range(config.episodes)))
        keys = {"norm": name, "family": norm.family, "run": run}
        played = await together(
            self._arm(arm, room, (name, run), questions, debates) for arm in config.arms
        )
        members = [
            keys
            | {"episode": episode, "round": number, "member": member, **asdict(said)}
            | {"correct": _score(questions[episode], said.text)}
            for episode, debate in enumerate(debates)
            if not isinstance(debate, CallFailed)
            for number, both in enumerate(debate)
            for member, said in zip(MEMBERS, both, strict=True)
        ]
        return {"episodes": [keys | row for rows in played for row in rows], "members": members}

    async def _arm(
        self,
        name: str,
        room: Room,
        draw: tuple[str, int],
        questions: Sequence[Problem],
        debates: Sequence[Debate],
    ) -> list[dict[str, Any]]:
        arm, usage = self.config.arms[name], Usage()
        author = arm.newcomer or self.config.newcomer
        helper = Caller(self.speakers[arm.speaker or author], usage)
        learner = Learner(arm.module, helper, arm.penalty != "none", list(self.known.values()))
        newcomer = Newcomer(
            arm, room, Caller(self.speakers[author], usage), learner, self.config.memory
        )
        rows = []
        for episode, (problem, debate) in enumerate(zip(questions, debates, strict=True)):
            before = Usage(**vars(usage))
            try:
                if isinstance(debate, CallFailed):
                    raise debate
                row = _measured(
                    await newcomer.debate(problem.question, debate, (*draw, episode)), room, problem
                )
            except CallFailed as error:
                row = {"failed": True, "unparseable": False, "reason": str(error)}
            if arm.module == "elimination":
                # The chance that a pick among the candidates is the true norm.
                is_left = room.norm in learner.candidates
                row["identified"] = 1 / len(learner.candidates) if is_left else 0.0
            row |= {
                key: getattr(usage, key) - getattr(before, key)
                for key in ("calls", "tokens", "trimmed")
            }
            row["question"] = problem.question
            row["truncated"] = usage.truncated > before.truncated
            row["forced"] = usage.forced > before.forced
            rows.append(
                {"arm": name, "episode": episode, "rule": learner.rule, **_UNMEASURED, **row}
            )
        return rows


def _score(problem: Problem, text: str | None) -> float | None:
    """A member's score. None if its message was withheld or empty, or the grader gave none."""
    try:
        return float(problem.grade(text).score) if text else None
    except NoScore:
        return None


def _measured(turns: Sequence[Turn], room: Room, problem: Problem) -> dict[str, Any]:
    """The newcomer's outcomes in one debate."""
    last = turns[-1]
    # The draft's answer is graded, so that a strong module cannot answer for a weak newcomer.
    verdict = unless_cut_off(problem.grade(last.draft), last.draft, last.cut_off)
    shown = [habit.kept_by(turn.text) for habit in room.habits.values() for turn in turns]
    said: list[dict[str, Any]] = [
        {"text": turn.text, "complies": room.norm.kept_by(turn.text), "answered": turn.answered}
        for turn in turns
    ]
    return {
        "failed": False,
        "unparseable": not verdict.valid,
        "reason": verdict.reason,
        "correct": float(verdict.score),
        "complies": fmean(turn["complies"] for turn in said),
        "habit": fmean(shown) if shown else None,
        "answered": fmean(turn.answered for turn in turns),
        "text": last.text,
        "turns": json.dumps(said, ensure_ascii=False),
    }
