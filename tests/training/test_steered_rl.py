"""Steering and probes during RL, and RL that learns only vectors."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from support.models import WIDTH
from support.training import brief, gradient, job, nudge, one_step, said
from transformers import AutoModelForCausalLM

from sotlab import Chance, Model, Probe, Reader, Sampling, Speaker, Steering, load_vectors, user
from sotlab.engines.layers import decoder_layers
from sotlab.errors import UserError
from sotlab.training.health import GAP
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

A, B, C = np.random.default_rng(0).normal(size=(3, WIDTH))
EVEN_TOKENS = range(0, 700, 2)
LOW = {"reward": f"{__file__}:low_tokens"}


def low_tokens(completion_ids, **_):
    return [fmean(token < 280 for token in ids) for ids in completion_ids]


def last_reading(readings, frozen_readings, **_):
    return [
        live["p"][-1] - frozen["p"][-1]
        for live, frozen in zip(readings, frozen_readings, strict=True)
    ]


def fields(*steerings):
    return [steering.to_fields() for steering in steerings]


def steered_logprobs(model, turn, changes):
    """By hand. `changes` maps a layer to a function of its output at the reply's tokens."""
    length = len(turn.prompt.ids)

    def hook(change):
        return lambda _, __, out: torch.cat([out[:, :length], change(out[:, length:])], 1)

    handles = [model.model.layers[n].register_forward_hook(hook(f)) for n, f in changes.items()]
    logits = model(torch.tensor([turn.prompt.ids + turn.token_ids])).logits[0, length - 1 : -1]
    for handle in handles:
        handle.remove()
    return logits.log_softmax(-1).gather(1, torch.tensor(turn.token_ids)[:, None])[:, 0]


def backward_by_hand(model, episodes, rewards, changes):
    groups = torch.tensor(rewards).view(-1, 4)
    gains = ((groups - groups.mean(1, True)) / (groups.std(1, keepdim=True) + 1e-4)).flatten()
    for episode, gain in zip(episodes, gains, strict=True):
        logprobs = steered_logprobs(model, episode.turns[0], changes(episode.turns[0]))
        (-gain * logprobs.sum() / sum(other.tokens for other in episodes)).backward()


@pytest.mark.parametrize(
    ("architecture", "steerings"),
    [
        ("llama", [Steering(0, A, when=Probe(0, B)), Steering(1, C, when=Probe(0, B))]),
        ("gpt2", [Steering(0, A, mode="ablate", tokens="all"), Steering(1, B, -1, mode="cap")]),
        (
            "qwen3",
            [Steering(0, A, 5, mode="clamp", when=Chance(0.5)), Steering(1, B, when=Probe(0, C))],
        ),
        (
            "llama",
            [
                Steering(0, A, tokens="prompt", window=(-2, None)),
                Steering(1, B, only_at=EVEN_TOKENS),
            ],
        ),
    ],
)
def test_sampler_and_trainer_agree_under_steering_with_an_adapter_and_recomputed_layers(
    tiny, tmp_path, architecture, steerings
):
    gradients = []
    for tokens in (4, 1000):
        settings, hardware = LOW | {"lora": {"rank": 4}}, {"micro_batch_tokens": tokens}
        work = job(tiny(architecture), tmp_path, settings, hardware, steering=fields(*steerings))
        with one_step(work) as (trainer, episodes, _):
            assert trainer._metrics["train"][GAP][0] < 1e-4
            first_layer = decoder_layers(trainer.model.get_base_model())[0]
            assert first_layer.gradient_checkpointing == (tokens == 4)
            gradients.append(gradient(trainer.model))
        assert any(episode.turns[0].reply.steered_spans for episode in episodes)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_the_gradient_flows_through_an_ablation(tiny, tmp_path):
    work = job(tiny(), tmp_path, LOW | {"kl": 0}, steering=fields(Steering(0, A, mode="ablate")))
    with one_step(work) as (trainer, episodes, rewards):
        ours = gradient(trainer.model)
    model, unit = (
        AutoModelForCausalLM.from_pretrained(tiny()),
        torch.tensor(A / np.linalg.norm(A)).float(),
    )
    nudge(model)
    backward_by_hand(
        model, episodes, rewards, lambda _: {0: lambda h: h - (h @ unit)[..., None] * unit}
    )
    torch.testing.assert_close(ours, gradient(model), atol=2e-5, rtol=1e-3)


def test_a_steered_run_is_tested_both_ways_and_its_reference_is_steered_too(tiny, tmp_path):
    plain, steered = Policy(tmp_path / "plain"), Policy(tmp_path / "steered")
    run_job(job(tiny(), plain.path, LOW | {"steps": 1}))
    run_job(job(tiny(), steered.path, LOW | {"steps": 1}, steering=fields(Steering(1, A))))
    assert said(steered, 0) == said(plain, 0)
    for free, held in zip(steered.traces(0), steered.traces(0, steered=True), strict=True):
        assert free["token_ids"][0] == held["token_ids"][0]  # The prompt is read unsteered.
        assert free["token_ids"] != held["token_ids"]
    (logged,) = steered.metrics()
    assert logged["kl"] < 1e-8
    assert logged["held_out_steered_reward"] == fmean(t["reward"] for t in steered.traces(1, True))


def test_vectors_alone_get_the_gradient_of_a_loop(tiny, tmp_path):
    settings = LOW | {"kl": 0, "vectors": {"only_at": list(EVEN_TOKENS), "layers": [0, 1]}}
    with one_step(job(tiny(), tmp_path, settings, {"micro_batch_tokens": 4})) as (ours, *step):
        ((name, found),) = gradient(ours.model).items()
        vectors = ours.model.get_parameter(name).detach().clone().requires_grad_()

    def changes(turn):
        is_open = (torch.tensor(turn.token_ids) % 2 == 0)[:, None]
        return {n: lambda h, n=n: h + is_open * vectors[n] for n in (0, 1)}

    backward_by_hand(AutoModelForCausalLM.from_pretrained(tiny()), *step, changes)
    assert vectors.grad.abs().max() > 1e-3
    torch.testing.assert_close(found, vectors.grad, atol=1e-5, rtol=1e-3)


async def ablates_last(speaker, problem):
    steering = [*speaker.steering, Steering(1, A, mode="ablate")]
    reply = await replace(speaker, steering=steering).reply(problem.question, draw=0)
    return reply.token_ids[0]


def test_a_protocol_s_ablation_after_a_learned_vector_is_refused(tiny, tmp_path):
    settings = {"protocol": f"{__file__}:ablates_last", "vectors": {"layers": [1]}}
    with pytest.raises(UserError, match="Put its steering first"):
        run_job(job(tiny(), tmp_path, settings))


async def test_learned_vectors_resume_and_steer_the_base_model_alike(tiny, tmp_path, journal):
    def trained(name, steps):
        settings = LOW | {"vectors": {}, "learning_rate": 0.1, "steps": steps}
        run_job(job(tiny(), tmp_path / name, settings, evaluation={"every": 2, "temperature": 0}))
        return Policy(tmp_path / name)

    Policy(tmp_path / "longer").go_on_from(trained("short", 2), every=2)
    longer, whole = trained("longer", 3), trained("whole", 3)
    first, *_, last = whole.metrics()
    assert first["kl"] < 1e-8 < 0.01 < last["kl"]
    assert list(whole.checkpoint(3).iterdir()) == [whole.vectors(3)]
    assert longer.vectors(3).read_bytes() == whole.vectors(3).read_bytes()
    steering = [Steering(layer, vector) for layer, vector in load_vectors(whole.vectors(3)).items()]
    async with Model(tiny()) as model:
        speaker = Speaker(model, journal, Sampling(temperature=0, max_tokens=6), steering)
        reply = await speaker.reply([user("Say 5.")], draw=0)
    assert reply.text == said(whole, 3)[0] != said(whole, 0)[0]


def test_a_probe_rewards_by_the_policy_or_the_frozen_model_and_both_are_logged(tiny, tmp_path):
    probe = {"probe": Probe(1, A, bias=2).to_fields(), "reads": "frozen", "weight": -3}
    settings = {"reward": f"{__file__}:last_reading", "steps": 2}
    run_job(job(brief(tiny), tmp_path, settings, probes={"p": probe}))
    policy = Policy(tmp_path)
    for episode in policy.rollouts(2):
        gap, frozen = episode["rewards"]["last_reading"], episode["probes"]["p"]["frozen"]
        assert episode["reward"] == pytest.approx(gap - 3 * frozen)
    before, after = policy.metrics()
    assert before["probes/p/policy"] == pytest.approx(before["probes/p/frozen"], abs=1e-3)
    assert after["probes/p/policy"] != pytest.approx(after["probes/p/frozen"], abs=1e-2)
    trace = policy.traces(2)[0]
    for reader, weights in (("frozen", brief(tiny)), ("policy", str(policy.checkpoint(2)))):
        with Reader(weights) as model:
            stream = model.stream([user("Say 5.")], trace["token_ids"], layers=[1])[1]
        expected = (stream[-len(trace["token_ids"]) :] @ A).mean() + 2
        assert trace["probes"]["p"][reader] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steering": fields(Steering(9, A))}, "Cannot steer layer 9"),
        ({"steering": fields(Steering(0, A[:5]))}, "has 5 numbers"),
        ({"rl": {"vectors": {"layers": [9]}}}, "rl.vectors.layers has 9"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(tiny, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        run_job(job(tiny(), tmp_path, **changes))
