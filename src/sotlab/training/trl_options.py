"""TRL's settings that would change nothing here, each with the reason."""

import re

from sotlab.engines.files import ModelFiles
from sotlab.errors import UserError
from sotlab.training.config import RlConfig

_COLDEST = 0.01
_ON_POLICY = (
    "each batch of rollouts makes one update, from the weights that sampled it, so the policy "
    "ratio is 1 and nothing is clipped or masked"
)
_ALWAYS_INERT = {
    r"epsilon(_high)?|delta|importance_sampling_level|off_policy_mask_threshold": _ON_POLICY,
    r"(sapo|vespo)_\w+": "rl.loss does not have that loss",
    r"max_tool_calling_iterations": "a tool is plain Python in rl.protocol",
    r"log_(completions\w*|multimodal|unique_prompts)|num_completions_to_print": (
        "TRL does not see the prompts. Every rollout is stored in the policy's `rollouts` folder"
    ),
    r"num_generations_eval|do_(train|eval|predict)|load_best_model_at_end|metric_for_best_model"
    r"|greater_is_better|prediction_loss_only|batch_eval_metrics|include_for_metrics"
    r"|(bf|fp)16_full_eval": "sotlab tests the policy itself, as `evaluation` says",
    r"label_(names|smoothing_factor)|average_tokens_across_devices": "RL's loss has no labels",
    r"remove_unused_columns|train_sampling_strategy|length_column_name|dataloader_drop_last": (
        "sotlab orders the rows, and gives rewards every column"
    ),
    r"ds3_gather_for_generation|transformers_continuous_batching_config|cache_implementation": (
        "that engine is not used"
    ),
    r"pad_to_multiple_of": "sotlab batches the rollouts itself",
    r"lr_scheduler_kwargs": "no rl.schedule takes any",
}
_SWITCHED_ON_BY = {
    r"ref_model_(mixup_alpha|sync_steps)": "sync_ref_model",
    r"entropy_(coef_(min|max|delta)|target)": "use_adaptive_entropy",
}


def refuse_inert(config: RlConfig) -> None:
    """Refuse them, or a user would pay for a second run, and conclude that they do not matter."""
    if config.loss == "cispo":
        raise UserError(
            f"rl.loss: cispo would only rescale the gradient of dapo, since {_ON_POLICY}. Use dapo."
        )
    if config.temperature < _COLDEST:
        raise UserError(
            f"rl.temperature is {config.temperature:g}, at which a group's rollouts are all alike, "
            f"and vLLM would sample at {_COLDEST} instead. Give {_COLDEST} or more."
        )
    for name in config.trl:
        if reason := _why_inert(name, config):
            raise UserError(f"rl.trl.{name} would have no effect: {reason}. Remove it.")


def refuse_router_loss(config: RlConfig, files: ModelFiles) -> None:
    """Refuse a weight for the router's loss if the model has no experts to route to."""
    counts = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
    if "router_aux_loss_coef" in config.trl and not any(map(files.shape, counts)):
        raise UserError(
            f"rl.trl.router_aux_loss_coef would have no effect: {files.config.name} is no mixture "
            "of experts. Remove it."
        )


def _why_inert(name: str, config: RlConfig) -> str | None:
    for pattern, reason in _ALWAYS_INERT.items():
        if re.fullmatch(pattern, name):
            return reason
    for pattern, switch in _SWITCHED_ON_BY.items():
        if re.fullmatch(pattern, name) and not config.trl.get(switch):
            return f"rl.trl.{switch} is not on"
    if name in ("use_bias_correction_kl", "sync_ref_model") and not config.kl:
        return "rl.kl is 0, so there is no reference model"
    if name.startswith("warmup_") and config.trl[name] and config.schedule == "constant":
        return "the schedule `constant` has no warm-up, which `constant_with_warmup` has"
    return None
