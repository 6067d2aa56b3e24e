"""The study `emergence` with protocols, partners, steering, probes and vectors."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.benchmarks import write_benchmark
from support.models import WIDTH
from support.scripted import behave, scripted
from support.server import chat_answer
from support.studies import EXPERIMENTS, run_study
from support.training import brief

import sotlab
from sotlab import CallFailed, Steering
from sotlab.plan import policies
from sotlab.training.policy import Policy

PROTOCOL = """
from sotlab import user

async def ask(speaker, problem, critic):
    said = await speaker.reply([user(problem.question)], draw=0)
    heard = await critic.reply([user(problem.question)], draw=0)
    return {"reward": len(said.text) * float(open("scale.txt").read()), "heard": len(heard.text)}
"""


def experiment(model, rl=(), **settings):
    sizes = {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 4, "kl": 0}
    return {
        "study": "emergence",
        "models": {"m": model},
        "task": {"name": "sums", "train": 6, "test": 4},
        "seeds": 1,
        "rl": sizes | dict(rl),
        **settings,
    }


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    """Drawing it would take most of the time."""
    monkeypatch.setattr("sotlab.plan.experiment.write_report", lambda _run: None)


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that are run. None trains: at step s, the first s + seed problems are right."""
    started = []

    def pretend(job):
        started.append(job)
        policy, seed = Policy(job.folder), int(job.name.rpartition("/")[2])
        flags = {"valid": True, "formatted": True, "truncated": False, "reason": "", "engine": ""}
        for step in (0, job.rl.steps):
            for steered in {False, bool(job.steering)}:
                traces = [
                    {"id": problem.id, "response": "so " * (1 + step + seed * step), **flags}
                    | {"correct": steered or place < step + seed, "token_ids": [1]}
                    | {"probes": {name: {"policy": -step, "frozen": step} for name in job.probes}}
                    for place, problem in enumerate(job.test)
                ]
                policy.write_traces(step, traces, steered)
        metrics = {"completions/mean_length": 1, "frac_reward_zero_std": 0, "cut_off": 0}
        for step in range(1, job.rl.steps + 1):
            policy.add_metrics({"step": step, "accuracy": 0.5, "format": 0} | metrics)
        (job.folder / "complete").write_text(str(job.rl.steps))

    monkeypatch.setattr(policies, "run_job", pretend)
    return started


def test_a_metric_is_in_the_table_and_its_outcome_is_the_planned_finding(cli, tmp_path, tiny, jobs):
    Path("m.py").write_text("def length(row, response):\n    return len(response.split())")
    asked = {"question": "Longer?", "metrics": {"length": "m.py:length"}, "outcomes": ["length"]}
    tree = experiment(tiny(), seeds=2, arms=["none", "shuffled"], **asked)
    findings, run, out = run_study(cli, tmp_path, tree)
    traces = run.table("traces").query("arm == 'none' and seed == 1")
    assert traces[["step", "sample", "length"]].drop_duplicates().to_numpy().tolist() == [
        [0, 0, 1],
        [2, 0, 5],
    ]
    assert {name: (f["estimate"], f["planned"]) for name, f in findings.items()} == {
        "m.length: none - step 0": (3, True),
        "m.length: shuffled - step 0": (3, True),
        "m.length: none - shuffled": (0, True),
    }
    assert ("Longer?" in out, "Kim et al." in run.views_path.read_text()) == (True, False)


def test_a_caveat_names_its_arms(cli, tmp_path, tiny, jobs):
    tree = experiment(tiny(), seeds=2, arms=["none", "shuffled"], threshold=0.7)
    findings = run_study(cli, tmp_path, tree | {"outcomes": ["accuracy", "doubt"]})[0]
    assert findings["m.rate_doubt: none - shuffled"]["planned"]
    caveat = findings["m.steps: none - shuffled"]["caveat"]
    assert "1 of 2 runs of “none” and 1 of 2 runs of “shuffled” never got there" in caveat


def test_a_steered_arm_has_a_random_control_and_both_tests(cli, tmp_path, tiny, jobs):
    np.save("v.npy", np.arange(WIDTH, dtype=np.float32))
    direction = {"vector": "v.npy", "layer": 1}
    arms = {
        "push": {"steering": direction | {"dose": 2, "when": {"chance": 0.5}}},
        "hide": {"penalise": "p", "weight": 3},
    }
    tree = experiment(tiny(), seeds=2, interventions=arms, probes={"p": direction | {"weight": 1}})
    findings, _, _ = run_study(cli, tmp_path, tree)
    pushes = {
        job.name: 2 * np.array(Steering.from_fields(job.steering[0]).vector)
        for job in jobs
        if job.steering
    }
    assert list(pushes) == ["m/push/0", "m/push-random/0", "m/push/1", "m/push-random/1"]
    unit = np.array([push / np.linalg.norm(pushes["m/push/0"]) for push in pushes.values()])
    cosines = unit @ unit.T
    assert (cosines.diagonal(), cosines[0, 2]) == (pytest.approx(1), pytest.approx(1))
    assert max(abs(cosines[0, 1]), abs(cosines[1, 3])) < 0.6
    assert [job.probes["p"].weight for job in jobs[:4]] == [1, 1, 1, -2]
    assert {Steering.from_fields(job.steering[0]).when.rate for job in jobs[1:3]} == {0.5}
    assert not any(job.penalty for job in jobs)

    steered = findings["m.step_2: push steered - push"]
    assert (steered["level"], steered["control_level"]) == (1, 0.625)
    assert findings["m.step_2: push - push-random"]["planned"]
    readings = ("policy", "frozen", "gap")
    assert [findings[f"m.probe_p_{r}: hide - step 0"]["estimate"] for r in readings] == [-2, 2, -4]

    # The vector's contents are in the key, and its path is not.
    Path("v.npy").rename("w.npy")
    moved = json.loads(json.dumps(tree).replace("v.npy", "w.npy"))
    run_study(cli, tmp_path, moved)
    assert len(jobs) == 8
    np.save("w.npy", -np.arange(WIDTH, dtype=np.float32))
    run_study(cli, tmp_path, moved)
    assert len(jobs) == 16


def test_failed_episodes_are_counted_and_a_changed_protocol_or_partner_trains_anew(
    cli, tmp_path, tiny
):
    def critic(call):
        if fails_on and fails_on[0] in call.prompt:
            raise CallFailed("down")
        return "Fine."

    def trains(*overrides):
        code, _, err = cli("run", "e.yaml", "--out", "run", *overrides)
        assert code == 0, err
        return "Training m/none/0" in err

    behave(critic)
    Path("p.py").write_text(PROTOCOL)
    Path("scale.txt").write_text("1")
    rl = {"protocol": "p.py:ask", "partners": {"critic": {"model": scripted("critic")}}, "steps": 1}
    Path("e.yaml").write_text(json.dumps(experiment(brief(tiny), rl)))
    assert cli("run", "e.yaml", "--out", "run", "--stage", "problems")[0] == 0
    fails_on = [sotlab.open_run("run").table("problems")["question"].iloc[-1]]
    assert trains()
    run = sotlab.open_run("run")
    traces = run.table("traces")
    assert traces.groupby("step")["failed"].sum().tolist() == [1, 1]
    assert traces["reward"].isna().equals(traces["failed"])
    assert traces["episode_heard"].dropna().unique().tolist() == [5]
    summary = json.loads(Path("run/summary.json").read_text())
    reward = next(f for f in summary["findings"] if f["name"] == "m.reward: none - step 0")
    assert reward["level"] == pytest.approx(traces.query("step == 1")["reward"].mean())
    assert (reward["counts"]["failed"], "missing" in reward["counts"]) == (2, False)
    assert any("2 in “none”. One said: down" in warning for warning in summary["warnings"])

    assert not trains("rl.partners.critic.model.engine.batch_size=2")
    assert trains("rl.partners.critic.persona=Strict.")
    Path("scale.txt").write_text("2")
    assert trains()


def test_a_partner_may_be_behind_a_server_and_a_finished_run_needs_none(
    cli, tmp_path, tiny, server
):
    server.answer = lambda _: chat_answer("Quite so.")
    Path("p.py").write_text(PROTOCOL)
    Path("scale.txt").write_text("1")
    critic = {"model": {"name": "served", "engine": {"url": server.url}}}
    rl = {"protocol": "p.py:ask", "partners": {"critic": critic}, "steps": 1}
    tree = experiment(brief(tiny), rl, outcomes=["episode_heard"])
    findings, _, _ = run_study(cli, tmp_path, tree)
    assert {name: f["level"] for name, f in findings.items()} == {
        "m.episode_heard: none - step 0": 9
    }
    server.answer = lambda _: 500
    assert run_study(cli, tmp_path, tree)[0] == findings


@pytest.mark.parametrize(
    ("rl", "message"),
    [
        ({"protocol": "exchang"}, "Did you mean 'exchange'"),
        ({"protocol": "p.py:ask"}, "each of rl.partners by its name"),
        ({"protocol": "p.py:ask", "partners": {"critic": {"modle": "a/b"}}}, "rl.partners.critic"),
        (
            {
                "protocol": "p.py:ask",
                "partners": {"critic": {"model": {"name": "a/b", "engine": {"kind": "vllm"}}}},
            },
            "Give vLLM's share",
        ),
    ],
)
def test_a_protocol_or_partner_that_cannot_work_fails_a_dry_run(cli, rl, message):
    Path("p.py").write_text(PROTOCOL)
    Path("e.yaml").write_text(json.dumps(experiment("a/b", rl)))
    code, _, err = cli("run", "e.yaml", "--dry-run")
    assert (code, message in err) == (2, True), err


def test_the_real_pair_s_file_goes_through_a_smoke_run(cli, tmp_path, tiny):
    partner = f"rl.partners.partner.model={{name: {tiny(seed=1)}, engine: {{url: null}}}}"
    put_in = [f"models.qwen={tiny()}", partner, f"task.source={write_benchmark(tmp_path, 'gsm8k')}"]
    file = EXPERIMENTS / "emergence" / "pair.yaml"
    findings, run, _ = run_study(cli, tmp_path, file, "--smoke", "task.split=null", *put_in)
    calls = json.loads(run.table("traces")["calls"][0])
    assert {call["speaker"] for call in calls} == {"policy", "partner"}
    assert len(calls) <= 5
    assert findings["qwen.correct: none - shuffled"]["planned"]
