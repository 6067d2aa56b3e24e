"""The KL reference as a part of the trainer's state, where `sync_ref_model` moves it.

TRL does not save it, so a resumed run would be pulled back toward the starting model.
"""

import logging
import warnings
from collections.abc import Callable
from typing import Any

from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.fsdp import FSDPModule
from transformers import TrainerCallback

from sotlab.training.policy import Policy

log = logging.getLogger(__name__)

_FOLDER = "reference"


class MovingReference(TrainerCallback):
    """Saves and restores the reference. It must be called before a step is marked complete."""

    def __init__(self, reference: Any, policy: Policy) -> None:
        self._reference, self._policy = reference, policy

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        # With no backward pass FSDP leaves some of it whole, and TRL mixes it shard by shard.
        for module in self._reference.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step >= args.ref_model_sync_steps:
            self._transfer(save, state.global_step)

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if (step := state.global_step) < args.ref_model_sync_steps:
            return
        if (self._policy.state(step) / _FOLDER).exists():
            self._transfer(load, step)
        else:
            log.warning(
                "%s was saved without the reference that rl.trl.sync_ref_model moves, so that is "
                "the starting model again. For an unbroken run, set `checkpoints` to a new folder.",
                self._policy.state(step),
            )

    def _transfer(self, save_or_load: Callable[..., Any], step: int) -> None:
        """Each process takes its own shards. Loading fills the model's tensors in place."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is")  # One process is meant.
            save_or_load(
                self._reference.state_dict(), checkpoint_id=self._policy.state(step) / _FOLDER
            )
