"""The gradient of a step is that of plain TRL for one turn, and of a plain loop for several."""

from dataclasses import replace
from itertools import count

import pytest
import torch
from datasets import Dataset
from support.training import brief, gradient, job, nudge, one_step
from transformers import AutoModelForCausalLM
from trl import GRPOTrainer, RLOOTrainer

from sotlab import Journal, Model, Sampling, Speaker
from sotlab.errors import CallFailed
from sotlab.training import cpu_products, passes, rl
from sotlab.training.encoding import Encoding
from sotlab.training.health import GAP
from sotlab.training.policy import Policy
from sotlab.training.trainers import trainee

FORGETFUL = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}"
    "<|end|>{% endfor %}assistant:<think>\n"
)
EPISODES = count()
SMALL_PASSES = {"micro_batch_tokens": 30}


def uneven(completion_ids, prompts, **_):
    """One problem's rewards are all the same, and some others' are missing."""
    return [
        1.0 if prompt == "Say 0." else None if ids[0] % 7 == 0 else ids[0] % 5
        for prompt, ids in zip(prompts, completion_ids, strict=True)
    ]


def assert_same_gradient(ours, theirs):
    assert max(grad.abs().max() for grad in theirs.values()) > 1e-3
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


def plain_trl(work, episodes, rewards):
    """TRL's own step on the same tokens and rewards, as one padded batch."""
    turns = [episode.turns[0] for episode in episodes]
    is_grpo = work.rl.algorithm == "grpo"

    class Fixed(GRPOTrainer if is_grpo else RLOOTrainer):
        def _tokenize_prompts(self, _prompts):
            return [turn.prompt.ids for turn in turns], None

        def _generate_single_turn(self, *_):
            replies = [turn.token_ids for turn in turns]
            return (replies, None, None) if is_grpo else replies

    files, rows = work.files(), [{"prompt": "."}] * len(turns)
    trainer = Fixed(
        **trainee(work, files, Encoding(files, False).chat, work.rl.lora),
        args=rl._arguments(work, Policy(work.folder), 64),
        reward_funcs=lambda **_: rewards,
        train_dataset=Dataset.from_list(rows),
    )
    nudge(trainer.model)
    trainer.current_gradient_accumulation_steps = 1
    return trainer, trainer.training_step(trainer.model, rows, None)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"loss": "dapo", "temperature": 0.8}),
        ("qwen2", {"loss": "grpo", "trl": {"scale_rewards": "batch"}}),
        ("qwen3", {"loss": "dr_grpo", "kl": 0, "trl": {"scale_rewards": "none"}}),
        ("smollm3", {"loss": "bnpo", "trl": {"mask_truncated_completions": True}}),
        ("gemma3", {"loss": "cispo", "lora": {"rank": 4}}),
        ("olmo2", {"algorithm": "rloo", "trl": {"normalize_advantages": True}}),
        ("llama", {"algorithm": "rloo", "kl": 0, "trl": {"reward_clip_range": [0, 3]}}),
        ("qwen3_moe", {"trl": {"router_aux_loss_coef": 0.0, "entropy_coef": 0.1}}),
        ("llama", {"kl": 0, "trl": {"top_entropy_quantile": 0.43}}),
    ],
    ids=str,
)
def test_one_turn_gives_the_gradient_of_plain_trl(tiny, tmp_path, architecture, settings):
    model = tiny(architecture, extra_eos=tuple(range(560, 700)))
    settings = {"reward": f"{__file__}:uneven", "problems_per_step": 3, "kl": 0.3} | settings
    work = job(model, tmp_path, rl=settings, hardware=SMALL_PASSES)
    with one_step(work) as (ours, episodes, rewards):
        assert len({episode.tokens for episode in episodes}) > 2
        theirs, _ = plain_trl(work, episodes, rewards)
        assert_same_gradient(gradient(ours.model), gradient(theirs.model))
        logged, expected = ours._metrics["train"], theirs._metrics["train"]
        for name in {"reward", "reward_std", "kl", "completions/mean_length"} & expected.keys():
            assert logged[name] == pytest.approx(expected[name], abs=1e-4)
        assert logged[GAP][0] < 1e-4


def test_a_cpu_s_fast_products_give_the_same_gradient(tiny, tmp_path, monkeypatch):
    work, gradients = job(tiny("qwen2"), tmp_path, {"reward": f"{__file__}:uneven"}), []
    monkeypatch.setattr(cpu_products, "_TILE_COLUMNS", 300)
    for least_width in (1, 10_000):
        monkeypatch.setattr(cpu_products, "_LEAST_WIDTH", least_width)
        with one_step(work) as (trainer, _, _):
            gradients.append(gradient(trainer.model))
    assert_same_gradient(*gradients)


def test_the_router_s_loss_is_that_of_plain_trl(tiny, tmp_path):
    """TRL also routes each reply's last token, from which nothing is learnt."""
    settings = {"reward": f"{__file__}:uneven", "trl": {"router_aux_loss_coef": 0.1}}
    work = job(tiny("qwen3_moe"), tmp_path, rl=settings, hardware={"micro_batch": 4})
    with one_step(work) as (ours, episodes, rewards):
        theirs, _ = plain_trl(work, episodes, rewards)
        expected = theirs._metrics["train"]["aux_loss"]
        assert ours._metrics["train"]["aux_loss"] == pytest.approx(expected, rel=0.05)


async def talk(speaker, problem, partner):
    """One to three turns of the policy, with a partner's words and a tool's between them."""
    chat, turns = [{"role": "user", "content": problem.question}], next(EPISODES) % 4
    budget = replace(speaker, sampling=Sampling(temperature=1, max_tokens=14, thinking_budget=2))
    reply = await budget.reply(chat, draw=0)
    if not turns:
        raise CallFailed("The tool broke.")
    for turn in range(turns - 1):
        advice = await partner.reply(chat, draw=turn)
        chat.append({"role": "assistant", "content": reply.text})
        chat.append({"role": "user", "content": f"{advice.text} The tool says {turn}."})
        reply = await speaker.reply(chat, draw=turn, prefill="So")
        assert reply == await speaker.reply(chat, draw=turn, prefill="So")
    return reply.token_ids[-1] % 4


def seat(journal: Journal, sampling: Sampling, model: str):
    return Speaker(Model(model), journal, sampling)


def logprobs(model, turn):
    ids = torch.tensor([turn.prompt.ids + turn.token_ids])
    logits = model(ids).logits[0, len(turn.prompt.ids) - 1 : -1]
    return logits.log_softmax(-1).gather(1, torch.tensor(turn.token_ids)[:, None])[:, 0]


@pytest.mark.parametrize(("architecture", "loss"), [("llama", "grpo"), ("gpt2", "dapo")])
def test_several_turns_give_the_gradient_of_a_loop_over_the_policy_s_own_tokens(
    tiny, tmp_path, architecture, loss
):
    """The template drops earlier reasoning, so a later prompt is not the earlier text."""
    (tmp_path / "forgetful.jinja").write_text(FORGETFUL)
    weights = tiny(architecture, extra_eos=tuple(range(560, 700)))
    model = {"name": weights, "chat_template": str(tmp_path / "forgetful.jinja")}
    settings = {"protocol": f"{__file__}:talk", "rollouts": 6, "loss": loss, "kl": 0.3}
    settings["partners"] = {"partner": {}}
    partner = {"seater": f"{__file__}:seat", "settings": {"model": tiny("qwen2")}}
    work = job(
        model, tmp_path, settings, {"micro_batch_tokens": 100}, partners={"partner": partner}
    )
    with one_step(work) as (trainer, episodes, rewards):
        ours, gap = gradient(trainer.model), trainer._metrics["train"][GAP][0]
    assert gap < 1e-4
    assert {len(episode.turns) for episode in episodes} == {0, 1, 2, 3}
    assert [reward is None for reward in rewards] == [bool(e.failure) for e in episodes]

    tokenizer = Encoding(work.files(), False).chat.tokenizer
    closing = tokenizer.encode("\n</think>\n\n", add_special_tokens=False)
    forced = [e.turns for e in episodes if len(e.turns) > 1 and e.turns[0].reply.forced]
    assert forced[0][0].token_ids[2 : 2 + len(closing)] == closing
    assert "</think>" not in tokenizer.decode(forced[0][1].prompt.ids)

    policy, reference = (AutoModelForCausalLM.from_pretrained(weights) for _ in range(2))
    nudge(policy)
    losses = []
    for number, (episode, reward) in enumerate(zip(episodes, rewards, strict=True)):
        group = torch.tensor([r for r in rewards[number // 6 * 6 :][:6] if r is not None])
        per_token = []
        for turn in episode.turns:
            now, before = logprobs(policy, turn), logprobs(reference, turn).detach()
            advantage = (reward - group.mean()) / (group.std() + 1e-4)
            kl = (before - now).exp() - (before - now) - 1
            if trainer.args.use_bias_correction_kl:
                kl = kl * (now - now.detach()).exp()
            terms = list(0.3 * kl - advantage * now)
            if turn.reply.forced:
                del terms[2 : 2 + len(closing)]
            per_token += terms
        losses.append(per_token)
    if loss == "dapo":
        (sum(map(sum, losses)) / sum(map(len, losses))).backward()
    else:
        (sum(sum(terms) / len(terms) for terms in losses if terms) / len(losses)).backward()
    assert_same_gradient(ours, gradient(policy))


def test_under_a_ban_the_trainer_scores_what_the_sampler_draws_from(tiny, tmp_path):
    banned = list(range(100, 500))
    settings = {"reward": f"{__file__}:uneven", "kl": 0, "temperature": 0.7, "algorithm": "rloo"}
    with one_step(job(brief(tiny), tmp_path, settings, banned=banned)) as (ours, episodes, rewards):
        assert ours._metrics["train"][GAP][0] < 1e-4
    policy = AutoModelForCausalLM.from_pretrained(brief(tiny))
    nudge(policy)
    policy.lm_head.register_forward_hook(
        lambda _, __, logits: (logits / 0.7).index_fill(2, torch.tensor(banned), -torch.inf)
    )
    scored = [pair for pair in zip(episodes[4:], rewards[4:], strict=True) if pair[1] is not None]
    for episode, reward in scored:
        baseline = (sum(other for _, other in scored) - reward) / (len(scored) - 1)
        (-(reward - baseline) * logprobs(policy, episode.turns[0]).sum() / 8).backward()
    assert_same_gradient(gradient(ours.model), gradient(policy))


def test_no_pass_reads_a_prompt_twice_or_a_group_that_teaches_nothing(tiny, tmp_path, monkeypatch):
    read, score = [], passes.score

    def counting(model, batch, *arguments):
        read.append(batch.inputs["input_ids"].numel())
        return score(model, batch, *arguments)

    monkeypatch.setattr(passes, "score", counting)
    work = job(tiny(), tmp_path, {"reward": f"{__file__}:uneven", "kl": 0})
    with one_step(work) as (_, episodes, rewards):
        taught = [
            e.turns[0] for e, r in zip(episodes[4:], rewards[4:], strict=True) if r is not None
        ]
    assert read == [len(taught[0].prompt.ids) + sum(len(t.token_ids) - 1 for t in taught)]
