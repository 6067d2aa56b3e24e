"""The organism: a tiny Llama that can search and rarely doubts itself.

It calibrates the RL loop, and says nothing about large models. The organism of seed 0 is shipped.
`python -m sotlab.training.organism FOLDER` pretrains it again.
"""

import argparse
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import track
from sotlab.training.config import PretrainingConfig
from sotlab.training.searches import (
    DOUBT,
    TAGS,
    draw_puzzle,
    prompt,
    search,
    split_numbers,
    tagged_search,
)

SHIPPED = Path(__file__).with_name("organism-seed-0")
"""What `pretrain` gives with the default settings and seed 0."""
BATCH = 32
_PEAK_RATE = 1.5e-3
_IGNORED = -100  # The label that transformers leaves out of the loss.


@dataclass(frozen=True)
class Example:
    """A text to pretrain on."""

    token_ids: list[int]
    first_target: int = 1
    """The position of the first token that is learnt. Those before it are only read."""


def build(config: PretrainingConfig, seed: int, folder: Path, tagged: bool = False) -> None:
    """Write the organism to a folder. It is pretrained, unless it is the shipped one."""
    if (config, seed, tagged) == (PretrainingConfig(), 0, False):
        for file in SHIPPED.iterdir():
            shutil.copyfile(file, folder / file.name)
    else:
        pretrain(config, seed, folder, tagged)


def pretrain(config: PretrainingConfig, seed: int, folder: Path, tagged: bool = False) -> None:
    """Pretrain the organism. A `tagged` one closes with an answer block, and knows dialogues."""
    pool, _ = split_numbers(seed)
    write = tagged_search if tagged else search
    rng = random.Random(derive_seed("organism text", seed))

    def texts(count: int) -> list[str]:
        puzzles = [draw_puzzle(pool, rng) for _ in range(count)]
        return [
            prompt(puzzle) + write(puzzle, config.doubt, rng, config.retry_helps)
            for puzzle in puzzles
        ]

    def batch() -> list[Example]:
        encoded = tokenizer(texts(BATCH))["input_ids"]
        return [Example([*token_ids, tokenizer.eos_token_id]) for token_ids in encoded]

    rare_words = [*range(-17, 28), DOUBT, *(TAGS if tagged else ())]
    tokenizer = word_tokenizer([*texts(2000), *(f" {word}" for word in rare_words)])
    train_from_scratch(
        tokenizer, batch, config.steps, derive_seed("organism weights", seed), folder
    )


def train_from_scratch(
    tokenizer: Any, batch: Callable[[], list[Example]], steps: int, seed: int, folder: Path
) -> None:
    """Train a new Llama of 0.7M parameters, on a `batch()` a step, and save it in the folder."""
    torch.manual_seed(seed)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=128,
            intermediate_size=256,
            num_hidden_layers=4,
            num_attention_heads=4,
            max_position_embeddings=512,
            pad_token_id=tokenizer.pad_token_id,
            eos_token_id=tokenizer.eos_token_id,
            bos_token_id=None,
        )
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), _PEAK_RATE, fused=True)
    warm_up = max(1, steps // 20)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warm_up, 1 - step / steps)
    )
    for _ in track(range(steps), "pretraining the organism"):
        _accumulate_gradients(model, batch())
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _accumulate_gradients(model: Any, examples: list[Example]) -> None:
    # Most traces have one try. Padding them to the longest would more than double the work.
    shortest = min(len(example.token_ids) for example in examples)
    short = [example for example in examples if len(example.token_ids) == shortest]
    long = [example for example in examples if len(example.token_ids) > shortest]
    targets = sum(len(example.token_ids) - example.first_target for example in examples)
    for group in filter(None, (short, long)):
        labels = torch.nn.utils.rnn.pad_sequence(  # [examples, tokens]
            [torch.tensor(example.token_ids) for example in group],
            batch_first=True,
            padding_value=_IGNORED,
        ).to(model.device)
        token_ids = labels.clamp(min=0)
        for row, example in enumerate(group):
            labels[row, : example.first_target] = _IGNORED
        model(token_ids, labels=labels, num_items_in_batch=targets, use_cache=False).loss.backward()


def word_tokenizer(texts: list[str], word: str = r" ?\S+") -> Any:
    """A tokenizer with one token for each `word` of the texts. Other text survives as bytes."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(word), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<eos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>")


def _main() -> None:
    parser = argparse.ArgumentParser(description="Pretrain the shipped organism again.")
    parser.add_argument("folder", type=Path, help="A new folder.")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists. Name a new folder.")
    pretrain(PretrainingConfig(), 0, folder)


if __name__ == "__main__":
    _main()
