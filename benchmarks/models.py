"""The models that the benchmarks run."""

import itertools
from string import ascii_lowercase
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
TINY_LLAMA = LLAMA_8B | {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 16,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 20_000,
}
"""For `--tiny`, which shows that a benchmark runs. Its figures mean nothing."""
SHARED_GPU = {"kv_cache_memory_bytes": 2**28}
"""vLLM's arguments beside other jobs, whose memory it would take for its own when it profiles."""


def has_gpu() -> bool:
    """Chooses a benchmark's model and sizes. The tests say yes, to run those on a CPU."""
    return torch.cuda.is_available()


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def word_tokenizer(size: int) -> Any:
    """Bytes, then made-up words up to `size`, so that the GPU run needs no download."""
    spellings = (s for n in range(1, 5) for s in itertools.product(ascii_lowercase, repeat=n))
    words = ("Ġ" + "".join(letters) for letters in spellings)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())  # Its order is new in every process.
    tokens = list(itertools.islice(itertools.chain(alphabet, words), size))
    merges = [(word[:-1], word[-1]) for word in tokens if len(word) > 1]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def save_small_llama(folder: str) -> None:
    """Random weights, large enough for the next token to depend on the residual stream."""
    torch.manual_seed(0)
    shape = LlamaConfig(
        vocab_size=4096,
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.04,
    )
    LlamaForCausalLM(shape).to(torch.bfloat16).save_pretrained(folder)
    word_tokenizer(shape.vocab_size).save_pretrained(folder)
