"""Any protocol is an RL environment: its results, its failures, its partners and what is stored."""

import asyncio
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from support.training import brief, job, problem, weights

from sotlab import Model, Speaker, assistant, user
from sotlab.errors import CallFailed, EngineError, UserError
from sotlab.training.config import RlConfig
from sotlab.training.health import current_faults
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy
from sotlab.training.trl_options import refuse_inert


def adviser(call):
    return f"Try {len(call.prompt)}."


def seat(journal, sampling):
    return Speaker(Model(f"{__file__}:adviser"), journal, sampling)


async def consult(speaker, problem, *, friend, bonus):
    chat = [user(problem.question)]
    first = await speaker.reply(chat, draw="ask")
    if problem.id in ("p0", "p5"):
        raise CallFailed("The tool is down.")
    if problem.id == "p1":
        return 1 / 0
    advice = await friend.reply([user(first.text)], draw="advise")
    last = await speaker.reply([*chat, assistant(first.text), user(advice.text)], draw="answer")
    return {"reward": np.float32(last.token_ids[0] % 2 + bonus), "correct": True, "moves": 2}


async def revise(speaker, problem):
    draft = await speaker.reply([user(problem.question)], draw=0)
    return await speaker.reply([user(draft.text)], draw=1, prefill="e")


async def marked(speaker, problem, friend):
    """A partner has the last word, and one problem loses every episode."""
    reply = await speaker.reply(problem.question, draw=0)
    if problem.id == "lost":
        raise CallFailed("The tool is down.")
    await friend.reply(reply.text or ".", draw=0)
    return reply.token_ids[0] % 3


async def forgets(speaker, problem):
    await speaker.reply(problem.question, draw=0)


async def always_fails(_speaker, problem):
    return problem.fields["missing"]


async def narrows(speaker, problem):
    narrow = replace(speaker, sampling=speaker.sampling.model_copy(update={"top_k": 2}))
    return await narrow.reply(problem.question, draw=0)


async def reads_itself(speaker, problem):
    return speaker.model.reader.logits(problem.question, "a").max()


def dies(_call):
    raise EngineError("The server is gone.")


def dying_seat(journal, sampling):
    return Speaker(Model(f"{__file__}:dies"), journal, sampling)


async def shrugs(_speaker, problem, friend):
    try:
        return len((await friend.reply(problem.question, draw=0)).text)
    except Exception:
        return 0


async def in_a_group(_speaker, problem, friend):
    if problem.id == "p5":
        async with asyncio.TaskGroup() as group:
            group.create_task(friend.reply(problem.question, draw=0))
    return 1


def echo(completions, **_):
    return [text.startswith("e") for text in completions]


def count_calls(texts):
    return [1] * len(texts)


def consulting(tiny, folder, steps=2, **changes):
    settings = {"protocol": f"{__file__}:consult(bonus=10)", "partners": {"friend": {}}}
    settings |= {"steps": steps, "problems_per_step": 5, "rollouts": 3}
    partners = {"friend": {"seater": f"{__file__}:seat"}}
    run_job(job(brief(tiny), folder, settings, partners=partners, **changes))
    return Policy(folder)


def test_episodes_are_stored_whole_and_failed_ones_are_counted_and_left_out(tiny, tmp_path):
    penalty = {"counter": f"{__file__}:count_calls", "settings": {}, "weight": 4}
    policy = consulting(tiny, tmp_path, penalty=penalty, shuffled=True)
    logged, episodes = policy.metrics()[-1], policy.rollouts(2)
    reasons = {
        episode["problem_id"]: episode["reason"] for episode in episodes if episode["failed"]
    }
    assert reasons.keys() == {"p0", "p1"}
    assert reasons["p0"] == "The tool is down."
    assert "ZeroDivisionError" in reasons["p1"]
    assert __file__ in reasons["p1"]
    played = [episode for episode in episodes if not episode["failed"]]
    assert [episode["reward"] is None for episode in episodes] == [e["failed"] for e in episodes]
    # The policy's two calls are penalised, and the partner's is not.
    assert sorted(e["reward"] for e in played) == sorted(e["row"]["reward"] - 8 for e in played)
    assert logged["reward"] == pytest.approx(fmean(episode["reward"] for episode in played))
    assert (logged["failed"], logged["calls"], logged["episode/moves"]) == (0.4, 2, 2)
    assert "40% of episodes failed" in current_faults(policy.metrics(), RlConfig(steps=2))["failed"]
    for episode in [*played, *policy.traces(2)[1:]]:
        ask, advice, answer = episode["calls"]
        assert [call["speaker"] for call in episode["calls"]] == ["policy", "friend", "policy"]
        assert advice["text"] == f"Try {len(ask['text'])}." == answer["prompt"][-1]["content"]
        assert episode["response"] == answer["text"]
    assert len({episode["calls"][0]["text"] for episode in played}) == len(played)
    failed, *others = policy.traces(2)
    assert (failed["failed"], failed["reward"], failed["correct"]) == (True, None, None)
    assert logged["held_out_reward"] == fmean(trace["reward"] for trace in others) >= 10


def test_a_protocol_goes_on_to_the_weights_of_an_unbroken_run(tiny, tmp_path):
    short, whole = consulting(tiny, tmp_path / "a"), consulting(tiny, tmp_path / "b", steps=3)
    Policy(tmp_path / "c").go_on_from(short, every=2)
    longer = consulting(tiny, tmp_path / "c", steps=3)
    assert longer.rollouts(3) == whole.rollouts(3)
    ours, theirs = weights(longer.checkpoint(3)), weights(whole.checkpoint(3))
    assert all(ours[name].equal(theirs[name]) for name in theirs)


@pytest.mark.parametrize("algorithm", ["grpo", "rloo"])
def test_a_lost_step_teaches_nothing_and_a_partner_s_last_word_is_not_the_response(
    tiny, tmp_path, algorithm
):
    settings = {"protocol": f"{__file__}:marked", "partners": {"friend": {}}}
    settings |= {"steps": 2, "problems_per_step": 1, "algorithm": algorithm}
    partners = {"friend": {"seater": f"{__file__}:seat"}}
    train = [problem(0), replace(problem(1), id="lost")]
    run_job(job(brief(tiny), tmp_path, settings, partners=partners, train=train))
    policy = Policy(tmp_path)
    kept, lost = sorted(policy.metrics(), key=lambda logged: logged["failed"])
    assert (lost["failed"], lost["reward"], lost["grad_norm"]) == (1, None, 0)
    assert kept["grad_norm"] > 0
    for episode in [*policy.rollouts(kept["step"]), *policy.traces(2)]:
        own, partner_s = episode["calls"]
        assert episode["response"] == own["text"] != partner_s["text"]


def test_a_returned_reply_is_scored_with_its_prefill(tiny, tmp_path):
    settings = {"protocol": f"{__file__}:revise", "reward": [f"{__file__}:echo", "correct"]}
    run_job(job(brief(tiny), tmp_path, settings | {"steps": 1}))
    for episode in Policy(tmp_path).rollouts(1):
        assert episode["response"] == episode["calls"][1]["text"]
        assert episode["reward"] == 1 + episode["correct"]


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ("forgets", "returned None. Return a finite number"),
        ("always_fails", r"every episode of the held-out test at step 0 failed.*KeyError"),
        ("narrows", "changes the policy's top_k"),
        ("reads_itself", "weights from before training"),
        ("echo", "async def"),
        ("consult(bonus=1)", "friend"),
    ],
)
def test_a_protocol_that_cannot_be_trained_is_refused(tiny, tmp_path, protocol, message):
    with pytest.raises(UserError, match=message):
        run_job(job(brief(tiny), tmp_path, {"protocol": f"{__file__}:{protocol}"}))


@pytest.mark.parametrize("protocol", ["shrugs", "in_a_group"])
def test_a_dead_engine_ends_the_run_even_if_the_protocol_catches_it(tiny, tmp_path, protocol):
    settings = {"protocol": f"{__file__}:{protocol}", "partners": {"friend": {}}}
    partners = {"friend": {"seater": f"{__file__}:dying_seat"}}
    with pytest.raises(EngineError, match="server is gone"):
        run_job(job(tiny(), tmp_path, settings, partners=partners))


def test_a_temperature_that_vllm_would_raise_is_refused():
    refuse_inert(RlConfig(temperature=0.01))
    with pytest.raises(UserError, match="all alike"):
        refuse_inert(RlConfig(temperature=0.009))


def test_a_router_s_loss_is_refused_on_a_dense_model(tiny, tmp_path):
    with pytest.raises(UserError, match="no mixture of experts"):
        run_job(job(tiny(), tmp_path, {"trl": {"router_aux_loss_coef": 0.01}}))


def test_new_settings_enter_a_policy_s_key_only_when_set():
    assert list(RlConfig().identity) == [
        *("algorithm", "steps", "problems_per_step", "rollouts", "temperature", "max_tokens"),
        *("learning_rate", "schedule", "kl", "reward", "lora"),
    ]
    maze = RlConfig(protocol={"function": "maze", "args": {"turns": 4}})
    assert maze.identity == RlConfig().identity | {"protocol": "maze(turns=4)"}
