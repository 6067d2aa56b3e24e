"""The transformers engine on a CPU, through Speaker and the journal, against float32 `generate`.

Each side runs in a process of its own, so that its memory is its own, and the sides take turns.
With --traces, it also gives each dtype's KL divergence from plain float32 on those texts.

The manual's figures are for prompts of 32 tokens: 8 requests of 128 tokens on
SmolLM2-360M-Instruct, against one batch of `generate` at 32 tokens/s, and on SmolLM3-3B `--dtypes
int8 --requests 16 --new-tokens 256 --rounds 1`, against 9.1. They are from two cores with AVX-512
VNNI, and leave out loading, which takes 40 to 50 s for the 3B. The KL is over the first 256 tokens
of eight traces from jinulee-v/reasoningflow.
"""

import argparse
import asyncio
import json
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from sotlab import Journal, Model, ModelConfig, Sampling, Speaker
from sotlab.engines.calls import Request, user_turn
from sotlab.engines.chat import Chat
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.transformers_engine.loading import free_memory, load_for_inference, load_model
from sotlab.runs.manifest import hardware, package_versions
from sotlab.text.traces import read_traces

RIVAL, TEMPERATURE = "generate", 0.6
Timing = dict[str, float]


def model_files(name: str, dtype: str) -> ModelFiles:
    engine = {"kind": "transformers", "device": "cpu"}
    return locate(ModelConfig(name=name, dtype=dtype, engine=engine))


def prompts(files: ModelFiles, options: argparse.Namespace) -> list[str]:
    """Random words of one token each, so that no two share a start that a cache could keep."""
    tokenizer, random = Chat(files).tokenizer, np.random.default_rng(0)
    pieces = (tokenizer.decode([token]) for token in range(300, min(len(tokenizer), 20_000)))
    words = [p for p in pieces if p[0] == " " and p[1:].isascii() and p[1:].isalpha()]
    words = [word for word in words if len(tokenizer.encode(word, add_special_tokens=False)) == 1]
    return ["".join(random.choice(words, options.prompt_tokens)) for _ in range(options.requests)]


def timed(warm_up: Callable[[], object], generate: Callable[[], int]) -> Timing:
    started = time.perf_counter()
    warm_up()
    loaded = time.perf_counter()
    tokens = generate()
    return {
        "tokens": tokens,
        "loading_seconds": loaded - started,
        "seconds": time.perf_counter() - loaded,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def time_generate(options: argparse.Namespace) -> Timing:
    files, models = model_files(options.model, "float32"), []
    ids = torch.tensor(Chat(files).tokenizer(prompts(files, options))["input_ids"])

    def generate(ids: torch.Tensor, tokens: int) -> int:
        models[:] = models or [load_model(files)]
        output = models[0].generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=tokens,
            eos_token_id=None,
            do_sample=True,
            temperature=TEMPERATURE,
            top_k=0,
            top_p=1.0,
            pad_token_id=0,
            use_cache=True,  # SmolLM3's config turns it off.
        )
        return output[:, ids.shape[1] :].numel()

    return timed(lambda: generate(ids[:1, :1], 1), lambda: generate(ids, options.new_tokens))


def time_sotlab(options: argparse.Namespace, dtype: str) -> Timing:
    files = model_files(options.model, dtype)
    model, texts = Model(files.config), prompts(files, options)

    async def generate(texts: list[str], tokens: int) -> int:
        sampling = Sampling(temperature=TEMPERATURE, max_tokens=tokens, ignore_eos=True)
        speaker = Speaker(model, journal, sampling)
        replies = await asyncio.gather(*(speaker.reply(text, draw=0) for text in texts))
        return sum(reply.completion_tokens for reply in replies)

    with TemporaryDirectory() as folder, Journal(folder) as journal, asyncio.Runner() as runner:
        return timed(
            lambda: runner.run(generate(["Hello"], 1)),
            lambda: runner.run(generate(texts, options.new_tokens)),
        )


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compare(options: argparse.Namespace) -> list[dict[str, Any]]:
    rounds = []
    for _ in range(options.rounds):
        rounds.append({dtype: alone(time_sotlab, options, dtype) for dtype in options.dtypes})
        rounds[-1][RIVAL] = alone(time_generate, options)
        print(json.dumps(rounds[-1]), flush=True)
        assert {side["tokens"] for side in rounds[-1].values()} == {
            options.requests * options.new_tokens
        }

    def ratio(dtype: str, *parts: str) -> float:
        spent = (
            [sum(timings[side][p] for p in parts) for side in (RIVAL, dtype)] for timings in rounds
        )
        return round(statistics.median(theirs / ours for theirs, ours in spent), 2)

    return [
        {
            "dtype": dtype,
            "ratio": ratio(dtype, "seconds"),
            "ratio_with_loading": ratio(dtype, "seconds", "loading_seconds"),
            "peak_gb": round(max(timings[dtype]["peak_gb"] for timings in rounds), 2),
        }
        for dtype in options.dtypes
    ]


@torch.no_grad()
def divergences(options: argparse.Namespace) -> list[dict[str, Any]]:
    """In nats a token, over the start of each file's first traces, each after its question."""
    files = model_files(options.model, "float32")
    chat, texts = Chat(files), []
    for trace in (
        trace for path in options.traces for trace in islice(read_traces(path), options.each)
    ):
        prompt = chat.render(Request(user_turn(trace.question or ""), Sampling()), None).ids
        reply = chat.tokenizer.encode(trace.text, add_special_tokens=False)[: options.trace_tokens]
        texts.append((torch.tensor([prompt + reply]), len(reply)))

    def read(model: Any) -> torch.Tensor:
        logits = (model(ids, use_cache=False, logits_to_keep=n).logits[0] for ids, n in texts)
        return torch.cat([scores.log_softmax(-1) for scores in logits])  # [tokens, vocabulary]

    exact, results = read(load_model(files)), []
    for dtype in options.dtypes:
        free_memory()
        ours = read(load_for_inference(model_files(options.model, dtype)))
        by_token = torch.nn.functional.kl_div(ours, exact, reduction="none", log_target=True).sum(1)
        by_trace = [float(part.mean()) for part in by_token.split([n for _, n in texts])]
        results.append(
            {"dtype": dtype, "tokens": len(by_token), "kl": float(by_token.mean())}
            | {"worst_trace_kl": max(by_trace)}
            | {"same_top_token": float((ours.argmax(1) == exact.argmax(1)).float().mean())}
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int8"])
    parser.add_argument("--requests", type=int, default=8)
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves speed out.")
    parser.add_argument("--traces", nargs="+", type=Path, default=[])
    parser.add_argument("--each", type=int, default=2, help="Traces from each file.")
    parser.add_argument("--trace-tokens", type=int, default=256)
    options = parser.parse_args()
    setting = {"hardware": hardware(), "packages": package_versions(), **vars(options)}
    print(json.dumps(setting, default=str), flush=True)
    for measure, is_wanted in ((compare, options.rounds), (divergences, options.traces)):
        if not is_wanted:
            continue
        for result in measure(options):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
