"""One update from a step's episodes, by TRL's loss.

The loss sees each episode as one completion: the tokens that the policy drew, turn after turn. The
model sees the turns apart, in passes of about equal size. Each pass is put in its places among
constants for the rest, so the passes' gradients add up to that of the whole batch.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl import GRPOTrainer, RLOOTrainer
from trl.trainer.utils import nanstd, use_adapter

from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.training import advantages, memory, passes
from sotlab.training.batching import Batcher, Pass, Row
from sotlab.training.cpu_products import fast_products
from sotlab.training.encoding import Encoding
from sotlab.training.episodes import Played, Turn
from sotlab.training.health import GAP
from sotlab.training.jobs import RlJob
from sotlab.training.learned_vectors import Vectors
from sotlab.training.passes import Scores
from sotlab.training.reward_calls import Scores as Rewards
from sotlab.training.shared_prefixes import share_prefixes

Collect = Callable[[list[int], list[Steering]], tuple[list[Played], Rewards]]
"""From problems' indices and the learned vectors to episodes and their rewards."""
_USED = ("_compute_loss", "_get_per_token_logps_and_entropies")


class _Layout:
    """The step's trained tokens as [episodes, tokens], and what is known of each.

    The tensors are flat, with one spare place at the end for the result of an idle pass.
    """

    def __init__(self, episodes: Sequence[Sequence[Turn]], device: torch.device) -> None:
        lengths = [sum(len(turn.chosen) for turn in turns) for turns in episodes]
        self.shape = len(episodes), max(1, *lengths)
        self.spare = self.shape[0] * self.shape[1]
        self.turns: list[tuple[int, Turn, Any]] = []  # Each with its episode and its places.
        sampled = np.zeros(self.spare + 1, np.float32)
        for number, turns in enumerate(episodes):
            start = number * self.shape[1]
            for turn in turns:
                chosen = turn.chosen
                places = np.arange(start, start := start + len(chosen))
                sampled[places] = np.array(turn.reply.logprobs)[chosen]
                self.turns.append((number, turn, places))
        self.mask = (torch.arange(self.shape[1]) < torch.tensor(lengths)[:, None]).long().to(device)
        self.sampled = torch.from_numpy(sampled).to(device)
        # Until a pass has scored a token, the sampler's number stands in for it.
        self.logprobs, self.reference = self.sampled.nan_to_num(0), self.sampled.nan_to_num(0)
        self.entropies = torch.zeros_like(self.sampled)
        self.is_scored = torch.zeros_like(self.sampled, dtype=torch.bool)
        self.router_loss = torch.zeros((), device=device)

    def grid(self, flat: Tensor) -> Tensor:
        return flat[:-1].view(self.shape)

    def with_pass(self, batch: Pass, scores: Scores, share: float) -> Scores:
        """The scores of the whole step, in which only this pass's have a gradient."""
        assert scores.entropies is not None
        logprobs = self.logprobs.index_put((batch.places,), scores.logprobs)
        entropies = self.entropies.index_put((batch.places,), scores.entropies)
        router_loss = self.router_loss
        if scores.router_loss is not None:
            router_loss = router_loss + share * scores.router_loss
        self.logprobs, self.entropies = logprobs.detach(), entropies.detach()
        self.router_loss, self.is_scored[batch.places] = router_loss.detach(), True
        return Scores(self.grid(logprobs), self.grid(entropies), router_loss)


@dataclass(frozen=True)
class _Part:
    """One pass of an update, as the trainer hands it to `compute_loss`."""

    batch: Pass
    share: float
    """Of the tokens in the update's passes."""
    layout: _Layout
    loss_inputs: dict[str, Tensor]


class Updater:
    """Mixed into GRPOTrainer or RLOOTrainer. A dataset's prompt is the index of a problem."""

    collect: Collect

    def __init__(
        self: Any, job: RlJob, encoding: Encoding, vectors: Vectors | None, **arguments: Any
    ) -> None:
        for name in _USED:
            if not hasattr(super(), name):
                raise UserError(f'This TRL has no {name}. Run: pip install "trl==1.21.*"')
        super().__init__(**arguments)
        self._job, self._encoding, self.vectors = job, encoding, vectors
        # With vectors the model is its own reference, so TRL was told to load no second one.
        self.beta = self.args.beta = job.rl.kl
        model = passes.language_model(self.model)
        self.args.gradient_checkpointing = model.supports_gradient_checkpointing
        # The router's loss counts each token once for each sequence that holds it.
        self._shares_prefixes = not self.aux_loss_enabled and share_prefixes(model)
        if self._shares_prefixes and self.ref_model is not None:
            share_prefixes(self.ref_model)

    def training_step(self: Any, model: Any, inputs: list[dict[str, str]], _: Any = None) -> Tensor:
        started = time.perf_counter()
        learned = self.vectors.steering() if self.vectors else []
        episodes, rewards = self.collect([int(row["prompt"]) for row in inputs], learned)
        self._log_lengths(episodes)
        with fast_products(self.accelerator.device, self._encoding.files.width):
            loss = self.update(model, episodes, rewards, learned)
        self._metrics["train"]["step_time"] = [time.perf_counter() - started]
        return loss

    def update(
        self: Any,
        model: Any,
        episodes: Sequence[Played],
        rewards: Rewards,
        learned: list[Steering],
    ) -> Tensor:
        """Leave the gradient of the episodes' loss on the model. Returns the loss."""
        device, marks = self.accelerator.device, self._encoding.chat.marks
        layout = _Layout(list(map(self._trained_turns, episodes)), device)
        fitting, most_tokens = memory.pass_tokens(
            self._encoding.files, self._job.hardware, self.model
        )
        batcher = Batcher(
            most_tokens, self._job.hardware.micro_batch, self._shares_prefixes, device
        )
        if self.beta:
            self._score_reference(layout, batcher, learned)
        gains = self._advantages(rewards, layout)
        is_needed = (gains != 0).tolist() if self._loss_is_all_advantage else [True] * len(gains)
        rows = [
            Row.of(turn, places, turn.steering, marks)
            for episode, turn, places in layout.turns
            if is_needed[episode]
        ]
        batches = self._in_step(batcher, rows, layout)
        if getattr(self, "top_entropy_quantile", 1) < 1:  # It needs every entropy beforehand.
            for batch in batches:
                with torch.no_grad(), self.accelerator.autocast(), passes.steered(model, batch):
                    layout.with_pass(batch, passes.score(self.model, batch, self._job.banned), 0)
        loss_inputs, total = self._loss_inputs(layout, gains), sum(b.size for b in batches)
        for batch in batches:
            passes.keep_what_fits(self.model, batch, fitting)
            with self._accumulating(model, batch is batches[-1]), self._steered(batch, learned):
                part = _Part(batch, batch.size / total, layout, loss_inputs)
                loss = super().training_step(model, part, None)  # type: ignore[misc]
        self._log_scored(layout)
        return loss

    def compute_loss(self: Any, model: Any, part: _Part, **_: Any) -> Tensor:
        with self.accelerator.autocast():
            scores = passes.score(model, part.batch, self._job.banned, self.aux_loss_enabled)
        scores = part.layout.with_pass(part.batch, scores, part.share)
        # For RLOO. The weights that sampled are those being scored, so it takes no pass.
        old_logps = (scores.logprobs.detach() * part.layout.mask).sum(1)
        loss = self._compute_loss(scores, part.loss_inputs | {"old_logps": old_logps})
        if self.vectors:  # DDP waits for their gradient even from a pass that they did not steer.
            loss = loss + 0 * self.vectors.parameter.sum()
        return loss

    def _prepare_inputs(self, part: _Part) -> _Part:
        return part

    def _get_per_token_logps_and_entropies(self, scores: Scores, *_: Any, **__: Any) -> Scores:
        """TRL's loss calls this with its first argument, which here holds the answer."""
        return scores

    def _save(self: Any, output_dir: str, state_dict: Any = None) -> None:
        if self.vectors:
            self.vectors.save(Path(output_dir))
        else:
            super()._save(output_dir, state_dict)  # type: ignore[misc]

    def _load_from_checkpoint(self: Any, folder: str, model: Any = None) -> None:
        if self.vectors:
            self.vectors.load(Path(folder))
        else:
            super()._load_from_checkpoint(folder, model)  # type: ignore[misc]

    def _trained_turns(self: Any, episode: Played) -> list[Turn]:
        if self.args.mask_truncated_completions:
            return [turn for turn in episode.turns if not turn.reply.truncated]
        return episode.turns

    @property
    def _loss_is_all_advantage(self: Any) -> bool:
        """Whether an episode with no advantage adds nothing to the gradient."""
        if self.aux_loss_enabled:
            return False
        if self._job.rl.algorithm == "rloo":  # Its KL is part of the reward.
            return True
        return not (self.beta or self._entropy_bonus_enabled or self.top_entropy_quantile < 1)

    @torch.no_grad()
    def _score_reference(
        self: Any, layout: _Layout, batcher: Batcher, learned: list[Steering]
    ) -> None:
        """The reference is the starting model, under all steering but what is being learnt."""
        marks, rows = self._encoding.chat.marks, []
        for _, turn, places in layout.turns:
            fixed = [steering for steering in turn.steering if steering not in learned]
            rows.append(Row.of(turn, places, fixed, marks))
        model = self.model if self.ref_model is None else self.ref_model
        unadapted = use_adapter(model, None) if self._job.rl.lora else nullcontext()
        # It keeps no activations, so its passes can be larger.
        batcher = replace(batcher, most_tokens=memory.reading_tokens(batcher.most_tokens))
        with unadapted, self.accelerator.autocast():
            for batch in self._in_step(batcher, rows, layout):
                passes.keep_what_fits(model, batch, batch.size)
                with passes.steered(model, batch):
                    scores = passes.score(model, batch, self._job.banned)
                layout.reference[batch.places] = scores.logprobs

    def _advantages(self: Any, rewards: Rewards, layout: _Layout) -> Tensor:
        """Those of this process's episodes. A problem's group may span processes."""
        known = [torch.nan if reward is None else reward for reward in rewards]
        groups = torch.tensor(gather_object(known)).float().view(-1, self._job.rl.rollouts)
        metrics = self._metrics["train"]
        metrics["reward"].append(groups.nanmean().item())
        metrics["reward_std"].append(nanstd(groups).item())
        metrics["frac_reward_zero_std"].append(advantages.is_even(groups).float().mean().item())
        if self._job.rl.algorithm == "grpo":
            gains = advantages.grpo_advantages(groups, self.args)
        else:
            # The sampler's log-probabilities are the policy's, so its KL takes no further pass.
            per_token = layout.grid(layout.logprobs - layout.reference) * layout.mask
            kl = self.accelerator.gather(per_token.sum(1)).cpu()
            if self.beta:
                tokens = self.accelerator.gather(layout.mask.sum()).sum().clamp(min=1)
                metrics["kl"].append(kl.sum().item() / tokens.item())
            gains = advantages.rloo_advantages(groups, kl.view_as(groups), self.args)
        by_process = gains.view(self.accelerator.num_processes, -1)
        return by_process[self.accelerator.process_index].to(self.accelerator.device)

    def _in_step(self: Any, batcher: Batcher, rows: list[Row], layout: _Layout) -> list[Pass]:
        """Passes for the rows, and idle ones to make as many in every process.

        There is at least one, so that the optimiser steps even on a gradient of zero, as in TRL.
        """
        batches, zero = batcher.passes(rows), np.zeros(1, np.int64)
        idle = Row(zero, zero, None, zero, zero, zero + layout.spare)
        for _ in range(max(1, *gather_object([len(batches)])) - len(batches)):
            batches += batcher.passes([idle])
        return batches

    def _loss_inputs(self: Any, layout: _Layout, gains: Tensor) -> dict[str, Tensor]:
        """TRL reads no ids here, since it is given the scores."""
        return {
            "prompt_ids": layout.mask[:, :0],
            "prompt_mask": layout.mask[:, :0],
            "completion_ids": layout.mask,
            "completion_mask": layout.mask,
            "advantages": gains,
            "num_items_in_batch": self.accelerator.gather(layout.mask.sum()).sum(),
            "ref_per_token_logps": layout.grid(layout.reference),
            "sampling_per_token_logps": layout.grid(layout.sampled),
        }

    @contextmanager
    def _accumulating(self: Any, model: Any, is_last: bool) -> Iterator[None]:
        """Only the last pass sees all of the step's scores, so only its metrics are kept."""
        self.accelerator.sync_gradients, self._entropy_window_stats = is_last, None
        if is_last:
            yield
            return
        metrics, self._metrics["train"] = self._metrics["train"], defaultdict(list)
        with self.accelerator.no_sync(model):
            yield
        self._metrics["train"] = metrics

    @contextmanager
    def _steered(self: Any, batch: Pass, learned: list[Steering]) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.enter_context(passes.steered(self.model, batch))
            if self.vectors and batch.intervention:
                hooks.enter_context(self.vectors.tracked(learned, batch.intervention, batch.opened))
            yield

    def _log_lengths(self: Any, episodes: Sequence[Played]) -> None:
        prompts = sum(len(turn.prompt.ids) for episode in episodes for turn in episode.turns)
        lengths = gather_object([episode.tokens for episode in episodes if not episode.failure])
        self.state.num_input_tokens_seen += sum(gather_object([prompts])) + sum(lengths)
        metrics = self._metrics["train"]
        metrics["num_tokens"] = [self.state.num_input_tokens_seen]
        if lengths:
            for name, summary in (("mean", np.mean), ("min", np.min), ("max", np.max)):
                metrics[f"completions/{name}_length"].append(float(summary(lengths)))

    def _log_scored(self: Any, layout: _Layout) -> None:
        """Means over the tokens that a pass has scored. Stale weights in the sampler show here."""
        is_scored = layout.is_scored[:-1]
        gaps = (layout.logprobs - layout.sampled)[:-1][is_scored].abs().nan_to_num(1e4)
        sums = torch.stack([gaps.sum(), layout.entropies[:-1].sum(), is_scored.sum()])
        gap, entropy, tokens = self.accelerator.reduce(sums, reduction="sum").tolist()
        metrics = self._metrics["train"]
        metrics.pop("entropy", None)
        if tokens:
            metrics[GAP], metrics["entropy"] = [gap / tokens], [entropy / tokens]


class Grpo(Updater, GRPOTrainer):
    """TRL's GRPO on episodes."""


class Rloo(Updater, RLOOTrainer):
    """TRL's RLOO on episodes."""
