import json
import shutil
import signal
import subprocess
import sys
import time
from statistics import fmean

import pytest
import torch
from support.models import BOS, EOS
from support.training import brief, job, said, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sotlab import Model, Sampling, Speaker
from sotlab.errors import UserError
from sotlab.training import launch, rl
from sotlab.training.beside import free_port
from sotlab.training.config import Hardware, Retention, RlConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import SftJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy


def trained(model, folder, **settings):
    run_job(job(model, folder, **settings))
    return Policy(folder)


def curve(policy):
    return [(m["step"], m["reward"], m["num_tokens"], m["loss"]) for m in policy.metrics()]


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "rloo"}, {"lora": {"rank": 4}, "learning_rate": 1e-2}], ids=str
)
async def test_it_learns_and_its_checkpoint_speaks_as_the_trained_model_did(
    tiny, tmp_path, journal, settings
):
    sizes = {"steps": 12, "problems_per_step": 8, "rollouts": 8}
    evaluation = {"every": 12, "temperature": 0}
    policy = trained(
        brief(tiny),
        tmp_path,
        rl=sizes | settings,
        evaluation=evaluation,
    )
    accuracy = [own["accuracy"] for own in policy.metrics()]
    assert fmean(accuracy[-3:]) > fmean(accuracy[:2]) + 0.15
    async with Model(str(policy.checkpoint(12))) as model:
        speaker = Speaker(model, journal, Sampling(temperature=0, max_tokens=6))
        reply = await speaker.reply([{"role": "user", "content": "Say 5."}], draw=0)
    assert reply.text == said(policy, 12)[0] != said(policy, 0)[0]


def test_shuffled_rewards_are_the_same_rewards_on_other_rollouts(tiny, tmp_path):
    sizes = {"steps": 12, "problems_per_step": 8, "rollouts": 8}
    true, shuffled = (
        trained(brief(tiny), tmp_path / str(is_shuffled), rl=sizes, shuffled=is_shuffled).metrics()
        for is_shuffled in (False, True)
    )
    assert true[0]["reward"] == pytest.approx(shuffled[0]["reward"])
    late = [fmean(own["accuracy"] for own in metrics[-3:]) for metrics in (true, shuffled)]
    assert late[0] > late[1] + 0.15


def test_seeds_decide_the_rollouts_and_the_model_s_own_sampling_settings_do_not(tiny, tmp_path):
    first, again, other = (
        trained(brief(tiny), tmp_path / name, seed=seed, rl={"steps": 2})
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert (curve(first), said(first, 2)) == (curve(again), said(again, 2))
    assert said(first, 0) != said(other, 0)
    assert curve(first) != curve(other)
    assert min(own["frac_reward_zero_std"] for own in first.metrics()) < 1  # Its top_k is 1.


def test_a_killed_run_resumes_to_the_very_curve_and_weights_of_an_unbroken_one(tiny, tmp_path):
    settings = {
        "rl": {"steps": 12, "schedule": "linear"},
        "hardware": {"micro_batch": 4, "sampling_batch": 3},
    }
    whole = trained(brief(tiny), tmp_path / "whole", **settings)
    broken, path = Policy(tmp_path / "broken"), tmp_path / "job.json"
    path.write_text(job(brief(tiny), broken.path, **settings).model_dump_json())
    with subprocess.Popen([sys.executable, "-m", "sotlab.training.worker", path]) as process:
        while not broken.complete_step and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    step = broken.complete_step
    assert 0 < step < 12
    # As a kill at a worse moment would leave them.
    broken.state(step + 2).mkdir(exist_ok=True)
    with (broken.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99, "rew')
    trained(brief(tiny), broken.path, **settings)
    assert curve(broken) == curve(whole)
    assert [said(broken, n) for n in range(0, 13, 2)] == [said(whole, n) for n in range(0, 13, 2)]
    assert same_weights(broken.checkpoint(12), whole.checkpoint(12))
    assert not same_weights(broken.checkpoint(12), brief(tiny))
    assert not broken.states.exists()


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_a_reference_that_follows_the_policy_goes_on_from_where_it_was(
    tiny, tmp_path, caplog, algorithm
):
    def until(steps, name):
        moving = {"sync_ref_model": True, "ref_model_sync_steps": 2}
        settings = {"steps": steps, "algorithm": algorithm, "kl": 0.5, "trl": moving}
        return trained(brief(tiny), tmp_path / name, rl=settings)

    short = until(2, "short")
    for name in ("longer", "bare"):
        Policy(tmp_path / name).go_on_from(short, every=2)
    longer, whole = until(3, "longer"), until(3, "whole")
    assert curve(longer) == curve(whole)
    assert same_weights(longer.checkpoint(3), whole.checkpoint(3))
    assert "without the reference" not in caplog.text
    shutil.rmtree(Policy(tmp_path / "bare").state(2) / "reference")
    assert curve(until(3, "bare")) != curve(whole)
    assert "without the reference" in caplog.text


def test_an_adapter_has_no_reference_to_move():
    with pytest.raises(ValueError, match="lora holds none"):
        RlConfig(lora={}, trl={"sync_ref_model": True})


def test_checkpoints_follow_the_retention_setting(tmp_path):
    policy = Policy(tmp_path)
    for step in range(10, 80, 10):
        policy.checkpoint(step).mkdir()
        policy.state(step).mkdir(parents=True)
        policy.commit(step, Retention(last=2, every=30), drop_state=False)
    assert policy.checkpoints() == [30, 60, 70]
    assert list(policy.states.iterdir()) == [policy.state(70)]
    with pytest.raises(UserError, match="cannot resume"):
        policy.rewind()


def test_two_processes_on_two_machines_train_one_policy_and_report_to_trackers(
    tiny, tmp_path, monkeypatch
):
    """Both machines are this one. On a CPU it is DDP."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    twice = ["sh", "-c", '"$@" & "$@" && wait $!', "twice"]
    address = f"127.0.0.1:{free_port()}"
    hardware = {"processes": 2, "machines": 2, "launcher": twice, "address": address}
    policy = trained(
        brief(tiny), tmp_path / "rl", hardware=hardware, trackers=["tensorboard", "wandb"]
    )
    assert [trace["id"] for trace in policy.traces(4)] == [f"p{n}" for n in range(5, 10)]
    assert not same_weights(policy.checkpoint(4), brief(tiny))
    metrics = policy.metrics()
    assert [own["reward"] for own in metrics] == pytest.approx(
        [0.9 * m["accuracy"] for m in metrics]
    )
    board = EventAccumulator(str(policy.path / "tensorboard")).Reload().Scalars("train/accuracy")
    assert [event.value for event in board] == pytest.approx([own["accuracy"] for own in metrics])
    (record,) = policy.path.glob("wandb/offline-run-*/*.wandb")
    assert b"train/accuracy" in record.read_bytes()


def test_accelerate_accepts_the_fsdp_command():
    from accelerate.commands.launch import launch_command_parser

    command = launch.command_for(Hardware(processes=8, fsdp=True))
    given = launch_command_parser().parse_args([*command[3:], "sotlab.training.worker"])
    assert (given.use_fsdp, given.num_processes, given.module) == (True, 8, True)
    assert given.fsdp_state_dict_type == "FULL_STATE_DICT"


def test_a_rollout_server_is_given_to_trl(tiny, tmp_path):
    served = job(tiny(), tmp_path, hardware={"rollouts": "server", "url": "http://127.0.0.1:9"})
    args = rl._arguments(served, Policy(tmp_path), 64)
    assert (args.vllm_mode, args.vllm_server_base_url) == ("server", "http://127.0.0.1:9")
    assert (args.vllm_enable_sleep_mode, args.top_p, args.top_k) == (False, 1, 0)


def test_a_reply_that_cannot_fit_the_context_is_refused(tiny, tmp_path):
    with pytest.raises(UserError, match="exceed the context"):
        trained(tiny(), tmp_path, rl={"max_tokens": 1024})


def test_tokens_are_those_of_a_speaker(tiny):
    encoding = Encoding(Model(tiny(template="think")).files, raw=False)
    prompt, text = encoding.prompt("Why?"), "<think>so</think> <answer> 4 </answer>"
    reply = encoding.reply(prompt, text)
    assert (prompt.ids.count(BOS), reply[-1]) == (1, EOS)
    assert "<think>" + encoding.chat.decode(prompt, reply[:-1]) == text


@pytest.mark.parametrize("lora", [None, {"rank": 16}], ids=str)
async def test_priming_teaches_the_reply_and_its_end(tiny, tmp_path, journal, lora):
    text = "<think> so </think> 4"
    sft = {"epochs": 40, "batch": 2, "learning_rate": 5e-3, "lora": lora}
    examples = [("Why?", text), ("How?", text)]
    run_job(
        SftJob(
            name="t", model=tiny(), folder=tmp_path, sft=sft, train=examples, validation=examples
        )
    )
    async with Model(str(tmp_path)) as model:
        speaker = Speaker(model, journal, Sampling(temperature=0, max_tokens=30))
        reply = await speaker.reply([{"role": "user", "content": "Why?"}], draw=0)
    assert (reply.text.strip(), reply.truncated) == (text, False)
    record = json.loads((tmp_path / "priming.json").read_text())
    assert record["reply_tokens"] == reply.completion_tokens
    assert record["validation_loss"] < record["losses"][0] / 2
