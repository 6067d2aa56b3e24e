"""The models of a diff: which they are, that they can be compared, and how they are prompted."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.engines.calls import Prompt, Request, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import HEADROOM, weight_bytes
from sotlab.engines.model import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.plan.checkpoints import TrainedConfig
from sotlab.plan.core import PlanCore
from sotlab.plan.preflight import files_if_here
from sotlab.tasks.benchmarks.problem import Problem

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader

_CHECKPOINT = re.compile(r"(?:step|checkpoint)-(\d+)")
_SMALL_BYTES = 2**28
_BATCH_BYTES = 6 * 2**30  # Allowed on a GPU for a batch's activations and logits, and the sums.


def checkpoints_of(
    plan: PlanCore, base: ModelConfig, trained: ModelConfig | TrainedConfig
) -> dict[int | None, ModelConfig]:
    """The trained models by step, in order. One that is named alone has no step."""
    if isinstance(trained, TrainedConfig):
        if plan.awaits(trained.run):
            return {None: base}  # It stands in for a dry run.
        last = trained.resolve(base)
        if trained.step is not None:
            return {None: last}
        trained = last.model_copy(update={"name": str(Path(last.name).parent)})
    folder = Path(trained.name)
    is_a_model = any((folder / name).exists() for name in ("config.json", "adapter_config.json"))
    if is_a_model or not folder.is_dir():
        return {None: trained}
    matches = (_CHECKPOINT.fullmatch(inner.name) for inner in folder.iterdir())
    names = {int(match[1]): str(folder / match[0]) for match in matches if match}
    if not names:
        return {None: trained}
    return {step: trained.model_copy(update={"name": names[step]}) for step in sorted(names)}


def check_comparable(base: ModelFiles, trained: ModelFiles) -> None:
    """Refuse two models that differ in shape, or in what their token ids stand for."""
    names = f"{base.config.name} and {trained.config.name}"
    shapes = {
        "layers": (base.depth, trained.depth),
        "numbers in the residual stream": (base.width, trained.width),
        "tokens in the vocabulary": (base.shape("vocab_size"), trained.shape("vocab_size")),
    }
    if unlike := [f"{old} and {new} {what}" for what, (old, new) in shapes.items() if old != new]:
        raise UserError(f"{names} differ in shape: they have {', and '.join(unlike)}.")
    old, new = (
        {number: token for token, number in load_tokenizer(files).get_vocab().items()}
        for files in (base, trained)
    )
    if ids := [number for number in old.keys() | new.keys() if old.get(number) != new.get(number)]:
        first = min(ids)
        meanings = (repr(tokens[first]) if first in tokens else "unused" for tokens in (old, new))
        raise UserError(
            f"{names} have different tokenizers: {len(ids):,} ids differ, such as {first}, which "
            f"is {' and '.join(meanings)}. They cannot read the same tokens."
        )


@dataclass(frozen=True)
class Models:
    """The base model and the trained ones. Nothing is looked up until a stage needs it."""

    base: Model
    checkpoints: dict[int | None, Model]
    raw: bool

    @property
    def last_step(self) -> int | None:
        return list(self.checkpoints)[-1]

    @property
    def trained(self) -> Model:
        """The last checkpoint, about which all but the section on checkpoints is."""
        return self.checkpoints[self.last_step]

    def check_if_here(self) -> None:
        """Refuse models that cannot be compared, as far as that is known with no download."""
        base = files_if_here(self.base.config)
        for model in self.checkpoints.values():
            if base and (trained := files_if_here(model.config)):
                check_comparable(base, trained)

    @cached_property
    def prompter(self) -> "Reader":
        """The reader whose chat template serves both models. They are checked on the way."""
        for model in self.checkpoints.values():
            check_comparable(self.base.files, model.files)
        readers = [self.trained.reader, self.base.reader]
        with_template = (reader for reader in readers if reader.chat.tokenizer.chat_template)
        return next(with_template, readers[0])

    def prompt(self, problem: Problem) -> Prompt:
        """The problem as a chat, or as raw text."""
        prompt = problem.trl_prompt or problem.question
        is_chat = not self.raw and self.prompter.chat.tokenizer.chat_template
        return user_turn(prompt) if isinstance(prompt, str) and is_chat else prompt

    def call(self, model: Model, problem: Problem) -> dict[str, Any]:
        """The `prompt` and `stop` with which that model sees the prompter's tokens, and ends."""
        prompt, chat = self.prompt(problem), self.prompter.chat
        if _template(model.reader) != _template(self.prompter) and not isinstance(prompt, str):
            prompt = chat.tokenizer.decode(chat.render(Request(prompt, Sampling()), None).ids)
        # A model that ran on past the prompter's end token would be scored on what came after it.
        unknown_ends = sorted(set(chat.eos_ids) - set(model.reader.chat.eos_ids))
        return {"prompt": prompt, "stop": [chat.tokenizer.decode([end]) for end in unknown_ends]}

    def fit_together(self) -> bool:
        """Whether to hold two models at once. On a CPU, loading costs little beside reading."""
        import torch

        from sotlab.engines.transformers_engine.loading import device_of

        on_gpu = device_of(self.base.config) == "cuda"
        files = self.base.files
        needed = 2 * weight_bytes(ModelFiles(files.config, files.with_weights(), ""), on_gpu)
        if not on_gpu:
            return needed < _SMALL_BYTES
        free = sum(torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count()))
        return HEADROOM * needed + _BATCH_BYTES < free


def _template(reader: "Reader") -> Any:
    """All that decides how a chat becomes tokens."""
    return reader.chat.tokenizer.chat_template, reader.config.template_args, reader.config.date
