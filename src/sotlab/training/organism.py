"""The organism: a tiny Llama that can search and rarely doubts itself.

It calibrates the RL loop, and says nothing about large models. The organism of seed 0 is shipped.
`python -m sotlab.training.organism FOLDER` pretrains it again.
"""

import argparse
import random
import shutil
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
_BATCH = 32
_PEAK_RATE = 1.5e-3


def build(config: PretrainingConfig, seed: int, folder: Path, tagged: bool = False) -> None:
    """Write the organism to a folder. It is pretrained, unless it is the shipped one."""
    if (config, seed, tagged) == (PretrainingConfig(), 0, False):
        for file in SHIPPED.iterdir():
            shutil.copyfile(file, folder / file.name)
    else:
        pretrain(config, seed, folder, tagged)


def pretrain(config: PretrainingConfig, seed: int, folder: Path, tagged: bool = False) -> None:
    """A `tagged` organism closes with an answer block, and knows the dialogue form."""
    pool, _ = split_numbers(seed)
    write = tagged_search if tagged else search
    rng = random.Random(derive_seed("organism text", seed))
    torch.manual_seed(derive_seed("organism weights", seed))

    def texts(count: int) -> list[str]:
        puzzles = [draw_puzzle(pool, rng) for _ in range(count)]
        return [
            prompt(puzzle) + write(puzzle, config.doubt, rng, config.retry_helps)
            for puzzle in puzzles
        ]

    rare_words = [*range(-17, 28), DOUBT, *(TAGS if tagged else ())]
    tokenizer = _tokenizer([*texts(2000), *(f" {word}" for word in rare_words)])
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
    warm_up = max(1, config.steps // 20)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warm_up, 1 - step / config.steps)
    )
    for _ in track(range(config.steps), "pretraining the organism"):
        rows = [[*ids, tokenizer.eos_token_id] for ids in tokenizer(texts(_BATCH))["input_ids"]]
        _accumulate_gradients(model, rows)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _accumulate_gradients(model: Any, rows: list[list[int]]) -> None:
    """Most traces have one try. Padding them to the longest would more than double the work."""
    shortest, targets = min(map(len, rows)), sum(len(row) - 1 for row in rows)
    for group in ([r for r in rows if len(r) == shortest], [r for r in rows if len(r) > shortest]):
        if group:
            labels = torch.nn.utils.rnn.pad_sequence(  # [traces, tokens]
                [torch.tensor(row) for row in group], batch_first=True, padding_value=-100
            ).to(model.device)
            ids = labels.clamp(min=0)
            model(ids, labels=labels, num_items_in_batch=targets, use_cache=False).loss.backward()


def _tokenizer(texts: list[str]) -> Any:
    """One token per word of its world, over bytes, so that any other text survives too."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?\S+"), "isolated"),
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
