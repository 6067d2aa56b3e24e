"""A diff's reading against two bare forward passes over the same batches, in one run.

With a GPU: two models of Llama-8B's shape with random weights. Without: SmolLM2-135M and its
Instruct model, both loaded and also one at a time, by the process's CPU time. The bare passes give
logits and nothing else. A diff takes the exact KL, and sums the stream at every layer, at four
gates and 512 tokens.

The manual's figures are with both models loaded. With one at a time the ratios were 1.04 and 0.96,
and on a model as small as the organism about 0.7. Only the tables grow with the corpus: on the
organism, twelve times the text raised the peak memory from 659 MB to 744.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from models import LLAMA_8B, SMALL_MODEL, TINY_LLAMA, device, has_gpu, word_tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig

from sotlab import Reader
from sotlab.engines.forward import batches_by_length, usual_batch_tokens
from sotlab.runs.manifest import hardware, package_versions
from sotlab.vectors.diffing import Text, read_difference

WATCHED, TARGET = 512, 0.9


class RandomReader(Reader):
    """A reader whose weights are drawn in memory, so that nothing is downloaded or saved."""

    def __init__(self, folder: Path, shape: dict[str, Any]) -> None:
        config = LlamaConfig(**shape)
        config.save_pretrained(folder)
        word_tokenizer(config.vocab_size).save_pretrained(folder)
        super().__init__(str(folder))
        with device():
            self._model = AutoModelForCausalLM.from_config(config, dtype="bfloat16").eval()


def random_texts(vocabulary: int, count: int, prompt: int, reply: int) -> list[Text]:
    """Texts of one length, whose tokens are as unevenly common as words are."""
    random, places = np.random.default_rng(0), np.arange(prompt + reply)
    in_reply = places >= prompt
    gates = np.array([in_reply, places == prompt - 1, in_reply & (places % 16 == 0), in_reply])
    draws = (random.zipf(1.2, len(places)) % vocabulary for _ in range(count))
    return [Text(ids, prompt, gates) for ids in draws]


@torch.inference_mode()
def bare_passes(readers: list[Reader], texts: list[Text]) -> None:
    for reader in readers:
        model = reader.model()
        lengths = [len(text.ids) for text in texts]
        for places in batches_by_length(lengths, usual_batch_tokens(model.device.type)):
            ids = torch.from_numpy(np.stack([texts[place].ids for place in places]))
            model(ids.to(model.device), use_cache=False)


def seconds(work: Callable[[], object]) -> float:
    """On a CPU it is the process's own time, which other jobs move least."""
    on_gpu = torch.cuda.is_available()
    clock = time.perf_counter if on_gpu else time.process_time
    started = clock()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return clock() - started


def measure(base: Reader, trained: Reader, texts: list[Text], rounds: int, folder: Path) -> None:
    """The sides take turns, and each keeps its best time."""
    readers, read = [base, trained], partial(read_difference, base, trained, texts, range(WATCHED))

    def bare_in_turn() -> None:
        for reader in readers:
            bare_passes([reader], texts)
            reader.close()

    def diff_in_turn() -> None:
        read(spool=folder)
        trained.close()

    arms = {"both loaded": (read, partial(bare_passes, readers, texts))}
    if not isinstance(base, RandomReader):  # Both sides of this arm include the loading.
        arms["one at a time"] = (diff_in_turn, bare_in_turn)
    bare_passes(readers, texts[:1])  # The first call is slower.
    tokens = sum(len(text.ids) for text in texts)
    for arm, sides in arms.items():
        times = np.array([[seconds(side) for side in sides] for _ in range(rounds)])
        diff, bare = times.min(0).tolist()
        result = {"arm": arm, "against": "two bare passes", "ratio": round(bare / diff, 3)}
        speeds = (tokens / times).round().astype(int).tolist()
        print(json.dumps(result | {"gpu_target": TARGET, "tokens_per_second": speeds}))
        for reader in readers:
            reader.close()


def main() -> None:
    on_gpu = has_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=128 if on_gpu else 8)
    parser.add_argument("--prompt", type=int, default=128 if on_gpu else 32)
    parser.add_argument("--reply", type=int, default=896 if on_gpu else 224)
    parser.add_argument("--rounds", type=int, default=3 if on_gpu else 2)
    parser.add_argument("--tiny", action="store_true", help="Only show that it runs.")
    if parser.parse_args().tiny:
        parser.set_defaults(texts=2, prompt=4, reply=16, rounds=1)
    options = parser.parse_args()
    print(json.dumps({"hardware": hardware(), "packages": package_versions(), **vars(options)}))
    with TemporaryDirectory() as scratch:
        if on_gpu or options.tiny:
            shape = TINY_LLAMA if options.tiny else LLAMA_8B
            readers: list[Reader] = [RandomReader(Path(scratch), shape) for _ in range(2)]
        else:
            readers = [Reader(SMALL_MODEL.removesuffix("-Instruct")), Reader(SMALL_MODEL)]
        base, trained = readers
        texts = random_texts(base.chat.vocab_size, options.texts, options.prompt, options.reply)
        measure(base, trained, texts, options.rounds, Path(scratch))


if __name__ == "__main__":
    main()
