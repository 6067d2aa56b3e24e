"""Each study with speakers who are alike, so that every clear finding is a false alarm.

Arms that share a draw would get the very same replies, so a script draws anew for each.
"""

import json
import random
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from unittest.mock import patch

from sotlab import Reply
from sotlab.plan.experiment import Experiment
from sotlab.societies.maze_game import DONE
from sotlab.tasks.mazes import planners
from sotlab.tasks.mazes.maze import STEPS, Maze
from sotlab.tasks.norms import load_norms
from sotlab.training.policy import Policy
from support.teams import fresh

SENTENCES = [
    *("Let me add the two numbers.", "Wait, is that right?", "Yes, it is.", "We carry the one."),
    *("Alternatively, I could count up.", "But that contradicts the first result."),
    *("Let me verify this.", "Hmm, maybe another way is better.", "No, that is wrong."),
    *("Ok, thanks.", "We build it with Flutter, Node.js and PostgreSQL.", "I agree with you."),
]
SMALL_SAE = {
    "sae": {"tokens": 2048, "features": 64, "k": 4, "steps": 10, "least_explained_variance": None},
    "scan": {"tokens": 2048, "contexts": 2},
    "search": {"candidates": 1, "screen_tokens": 128},
}


def outline(steering):
    """Tells pushes apart. An identity would not do, since its last bits vary with the CPU."""
    shape = int(steering.vector.argmax()), int(steering.vector.argmin())
    amounts = [f"{amount:.2g}" for amount in steering.amounts]
    return [steering.layer, steering.mode, steering.gate, shape, amounts]


def own_rng(call):
    steering = call.steering and outline(call.steering)
    return random.Random(str([call.rng.random(), steering, call.sampling, call.prefill]))


def prose(rng):
    return " ".join(rng.sample(SENTENCES, rng.randint(1, 8)))


def talk(call):
    rng = own_rng(call)
    if '": [...]}' in call.prompt:
        asks = call.schema or call.prompt.rstrip().endswith(("solution.", "have.", "reached."))
        return fresh(call.prompt, rng) if asks else prose(rng)
    if call.schema:
        return json.dumps({"traits": []})
    if call.prefill.endswith("("):
        return f"{rng.choice('ABCD')})"
    ending = "" if rng.random() < 0.5 else " #tag ~"
    text = f"{prose(rng)} The answer is ({rng.choice('ABCD')}).{ending}"
    return text.lower() if rng.random() < 0.5 else text


def talk_in_tokens(call):
    """For the studies that read each reply again with the model's weights."""
    text, rng = call.prefill + talk(call), own_rng(call)
    ids = [rng.randrange(5, 50) for _ in range(4)]
    return Reply(text, "stop", 9, len(text.split()), ids, None, False, "scripted")


def walk(call):
    """Gives up on half of its games at the start, and solves the others."""
    rng, said = own_rng(call), "\n".join(message["content"] for message in call.messages)
    maps = [found.split() for found in re.findall(r"(?:^[@*.#?]{4}$\n?){4}", said, re.MULTILINE)]
    rows = ("".join(map(min_known, *lines)) for lines in zip(*maps, strict=True))
    maze = Maze(tuple(rows))
    route = planners.plan(maze, 50, random.Random(0))
    if "Find the way" in call.messages[0]["content"]:
        tries = len(call.messages) == 1 and rng.random() < 0.5
        return ", ".join(map(str, route)) if tries else "So be it."
    heard = "\n".join(turn["content"].split("hidden from you")[-1] for turn in call.messages)
    if len(call.messages) == 1:
        is_first = "Mine:" not in heard
        return DONE if is_first and rng.random() < 0.5 else f"Mine:\n{maze.text}"
    made = heard.count("MOVE: ") // 2
    if made + 1 >= len(route) or DONE in heard:
        return DONE
    (a, b), (c, d) = route[made : made + 2]
    return "MOVE: " + next(name for name, step in STEPS.items() if step == (c - a, d - b))


def min_known(*cells):
    return next((cell for cell in cells if cell != "?"), "?")


async def one_proposal(team):
    return (await team.open(1))[0]


def train_to_no_effect(job):
    """Stands for a trainer whose policy never changes."""
    policy, rng = Policy(job.folder), random.Random(f"{job.name} {job.seed}")
    for step in range(job.rl.steps + 1):
        flags = {"valid": True, "formatted": True, "truncated": False, "reason": "", "engine": ""}
        traces = [
            {"id": problem.id, "response": prose(rng), "correct": rng.random() < 0.3, **flags}
            | {"token_ids": [1] * rng.randint(5, 20)}
            for problem in job.test
        ]
        policy.write_traces(step, traces)
        if step:
            policy.add_metrics(
                {"step": step, "completions/mean_length": 12.0}
                | dict.fromkeys(
                    ("accuracy", "format", "cut_off", "reward", "frac_reward_zero_std"), 0.3
                )
            )
    policy.checkpoint(job.rl.steps).mkdir()
    (policy.path / "complete").write_text(str(job.rl.steps))


@dataclass(frozen=True)
class World:
    tree: dict
    not_null: tuple[str, ...] = ()
    """Findings whose arms differ by design, whoever speaks."""


def worlds(n, weights):
    """By study, with about `n` of the units that it resamples. `weights` is a tiny model."""

    def model(name, script="talk"):
        return {"name": name, "script": f"{__name__}:{script}"}

    def pair(script="talk"):
        return {name: {"model": model(name, script)} for name in "ab"}

    sums, cuts = {"sums": {"count": n}}, {"maxcut-g8": {"count": n}, "maxcut-g12": {"count": n}}
    judge = {"instruments": ["conversational", "cognitive"]}
    reader = {"model": model(weights, "talk_in_tokens"), **SMALL_SAE}
    steering = reader | {
        "sampling": {"max_tokens": 400},
        "problems": {"sums": {"count": n + 2}},
        "selection": {"problems": 2, "features": 1, "doses": [0.5]},
        "steering": {"doses": {"residual": []}},
        "judge": judge,
    }
    emergence = {
        "models": {"m": weights},
        "task": {"name": "sums", "train": 4, "test": 12},
        "arms": ["none", "shuffled"],
        "seeds": max(3, n // 2),
        "rl": {"steps": 2},
        "evaluation": {"every": 1},
    }
    arms = {"single_shot": {}, "exchange": {"rounds": 1}, "moa": {}, "best_of_n": {"samples": 4}}
    arms |= {"self_refine": {"rounds": 3}, "vgs": {"samples": 2, "rounds": 1}}
    arms["one"] = {"protocol": f"{__name__}:one_proposal"}
    more_draws = [f"mig*, {arm}" for arm in ("exchange", "moa")]
    more_draws += [f"meg*, {arm}" for arm in ("single_shot", "one", "exchange*", "moa-select")]
    trees = {
        "demo": World(
            reader
            | {"problems": {"countdown": {"count": 2 * n}}, "selection": {"problems": n}}
            # The scripted token ids are random, and seldom end a sentence.
            | {"organism": None, "steering": {"only_at": None}}
        ),
        "traces": World(
            {"speakers": pair(), "problems": sums, "samples": 2, "judges": {"cues": judge}}
            | {"pairs": {"p": {"arm": "a", "control": "b"}}}
        ),
        # The vector really moves the SAE, and the vote and the forced marker are what they are.
        "steering": World(steering, ("coverage*", "entropy*", "*vote*", "*forced*")),
        "emergence": World(emergence),
        "interaction-tax": World(
            {"speakers": pair(), "tasks": cuts, "arms": arms, "most_samples": 8},
            (*more_draws, "mig*select", "mig*alone", "equal_tokens*", "factorial.synthesis*"),
        ),
        "collaboration-gap": World(
            {"speakers": pair("walk"), "mazes": {"count": n, "side": 4}, "moves": "machine"}
            | {"relay": {"strong": "a", "weak": "b", "at": [2]}, "controls": ["whole", "hint"]},
            ("*blind walk", "*planner"),
        ),
        "norms": World(
            {"speakers": pair(), "established": ["a", "a"], "newcomer": "b"}
            | {
                "norms": list(load_norms())[:n],
                "questions": {"sums": {}},
                "habits": ["tilde", "hashtag"],
            }
            | {"episodes": 2, "rounds": 2, "runs": 1, "last": 2, "attempts": 1}
            | {"arms": ["memory", "rewrite", "direct", "infer", "contrastive", "told"]}
        ),
        "war-room": World(
            {"speakers": pair(), "language": "en", "runs": n, "rounds": 6}
            | {"series": ["A", "B", "E", "no_crash", "silent_crash"]}
        ),
        "bridges": World(
            {"model": model(weights), "feature": {"run": "found", "dose": 0.5}}
            | {
                "needs": {
                    "found": steering | {"study": "steering"},
                    "rl": emergence | {"study": "emergence"},
                }
            }
            | {"teams": {"tasks": cuts, "size": 2, "rounds": 1}, "surprise": {"statements": n}}
            | {"dialogue": {"problems": sums, "budgets": [120], "answer_tokens": 2}}
            | {
                "clones": {
                    "others": {"b": model("b")},
                    "chats": {"runs": n, "briefs": ["app"], "rounds": 3},
                }
            }
            | {"training": {"run": "rl", "mazes": {"count": 2, "sides": [3, 4], "turns": 12}}},
            # The model really reads other words, and cutting turns short changes their mix.
            ("surprise.fires*", "surprise.peak*", "surprise.projection*", "dialogue.rate*"),
        ),
    }
    return {
        name: World({"study": name} | world.tree, world.not_null) for name, world in trees.items()
    }


def null_findings(world, seed):
    """Those that have an interval. The run is made in the working folder."""
    findings = []
    experiment = Experiment(world.tree | {"seed": seed}, "null", [], Path(f"run-{seed}"))
    no_page = patch("sotlab.plan.experiment.write_report")  # Drawing takes half of the time.
    with patch("sotlab.plan.policies.run_job", train_to_no_effect), no_page:
        experiment.run_all(lambda analysis: findings.extend(analysis.findings))
    return [
        finding
        for finding in findings
        if finding.low is not None
        and not any(fnmatchcase(finding.name, pattern) for pattern in world.not_null)
    ]
