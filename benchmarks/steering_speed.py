"""Steered generation through Speaker and the journal, against its rivals, in one run.

With a GPU: Llama-8B shape with random weights. Without one: SmolLM2-135M on CPU vLLM.
Each rival's rounds alternate with sotlab's, and the two take turns to go first, so that both see
the same machine. On a busy one, give --cpu-time and many short --rounds.

The manual's figures are for 256 requests in eager mode, with 16 tokens in and 32 out and two layers
hooked, where unsteered vLLM writes 288 tokens/s. Reading a reply's last token takes one more step,
which is 3% of 32 tokens. vllm-lens runs outside the versions that it pins, in a separate run. A
probe's gate is timed with `--engine transformers --against --cpu-time --requests 4
--prompt-tokens 2 --new-tokens 16 --rounds 120`.
"""

import argparse
import asyncio
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lens_peer
import numpy as np
import psutil
import torch
from models import LLAMA_8B, SHARED_GPU, SMALL_MODEL, TINY_LLAMA, device, has_gpu, word_tokenizer
from scipy.stats import quantile_test
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from sotlab import Journal, Model, ModelConfig, Probe, Sampling, Speaker, Steering
from sotlab.engines.files import locate
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import free_memory, load_model
from sotlab.engines.vllm_engine.arguments import import_vllm
from sotlab.runs.manifest import hardware, package_versions

LAYER, EARLIER_LAYER, TEMPERATURE = 15, 10, 0.6
ONE_VECTOR, RICH = "one vector", "3 gated operations and 2 probes"
PROBE_GATED, NO_PROBE = "one vector that a probe opens", "the same with no probe"
GPU_TARGETS = {
    ("unsteered", ONE_VECTOR): 0.97,
    ("unsteered", RICH): 0.95,
    ("vllm-lens", ONE_VECTOR): 2.5,
    (NO_PROBE, PROBE_GATED): 0.98,
}
ARMS = {"unsteered": [ONE_VECTOR, RICH], NO_PROBE: [PROBE_GATED]}
"""What sotlab runs against a rival, if not one vector."""
GPU_SHARE = 0.4  # Two engines are loaded at a time.
GPU_CACHE_BYTES = 12 * 2**30  # Set, so that no other process's memory is taken for the engine's.


@dataclass(frozen=True)
class Batch:
    texts: list[str]
    ids: list[list[int]]
    vectors: Any
    """[requests, width]"""
    new_tokens: int
    arm: str = ONE_VECTOR

    @property
    def sampling(self) -> dict[str, Any]:
        """For vLLM at its quickest: token ids in and out, and no text."""
        lengths = {"max_tokens": self.new_tokens, "ignore_eos": True}
        return lengths | {"temperature": TEMPERATURE, "detokenize": False}


Generate = Callable[[Batch], int]
"""Runs a batch, and returns how many tokens it generated."""


def intervention(arm: str, vector: Any) -> dict[str, Any]:
    if arm == ONE_VECTOR:
        return {"steering": Steering(LAYER, vector)}
    others = [np.roll(vector, shift) for shift in range(1, 5)]
    if arm == PROBE_GATED:
        return {"steering": Steering(LAYER, vector, when=Probe(EARLIER_LAYER, others[0]))}
    steering = [
        Steering(LAYER, vector, only_at="sentence_ends"),
        Steering(LAYER, others[0], mode="ablate", only_at=range(300, 400)),
        Steering(EARLIER_LAYER, others[1], 0, "cap", tokens="answer", window=(2, None)),
    ]
    probes = [Probe(LAYER, others[2]), Probe(EARLIER_LAYER, others[3])]
    return {"steering": steering, "probes": probes}


@contextmanager
def sotlab(config: ModelConfig, eager: bool = False) -> Iterator[Generate]:
    layers = (LAYER,) if eager else (EARLIER_LAYER, LAYER)
    settings = {"eager": config.engine.eager or eager, "steer_layers": layers}
    engine = config.engine.model_copy(update=settings)
    model = Model(config.model_copy(update={"engine": engine}))

    async def generate(batch: Batch) -> int:
        sampling = Sampling(temperature=TEMPERATURE, max_tokens=batch.new_tokens, ignore_eos=True)
        replies = await asyncio.gather(
            *(
                Speaker(model, journal, sampling, **intervention(batch.arm, vector)).reply(
                    text, draw=0
                )
                for text, vector in zip(batch.texts, batch.vectors, strict=True)
            )
        )
        assert not journal.counts["replayed"]
        return sum(reply.completion_tokens for reply in replies)

    with TemporaryDirectory() as folder, Journal(folder) as journal, asyncio.Runner() as runner:
        try:
            yield lambda batch: runner.run(generate(batch))
        finally:
            runner.run(model.close())


def stock_arguments(config: ModelConfig) -> dict[str, Any]:
    return {
        "model": str(locate(config).with_weights()),
        "dtype": config.dtype,
        "max_model_len": config.engine.max_context,
        "gpu_memory_utilization": GPU_SHARE,
        "enforce_eager": config.engine.eager,
        "generation_config": "vllm",
        **config.variant,
        **config.engine.vllm,
    }


@contextmanager
def vllm_lens(config: ModelConfig) -> Iterator[Generate]:
    with lens_peer.started(stock_arguments(config), LAYER) as generate:
        yield lambda batch: generate(batch.ids, batch.vectors, batch.sampling)


@contextmanager
def unsteered(config: ModelConfig) -> Iterator[Generate]:
    vllm = import_vllm()
    llm = vllm.LLM(**stock_arguments(config))

    def generate(batch: Batch) -> int:
        seeded = [vllm.SamplingParams(seed=n, **batch.sampling) for n in range(len(batch.ids))]
        prompts = [{"prompt_token_ids": ids} for ids in batch.ids]
        return sum(
            len(r.outputs[0].token_ids) for r in llm.generate(prompts, seeded, use_tqdm=False)
        )

    try:
        yield generate
    finally:
        llm.llm_engine.engine_core.shutdown()


@contextmanager
def transformers(config: ModelConfig) -> Iterator[Generate]:
    if config.variant:
        with device():
            shape = AutoConfig.from_pretrained(config.name)
            model = AutoModelForCausalLM.from_config(shape, dtype=config.dtype).eval()
    else:
        model = load_model(locate(config))

    def generate(batch: Batch) -> int:
        ids = torch.tensor(batch.ids, device=model.device)
        vectors = torch.tensor(batch.vectors[:, None]).to(model.device, model.dtype)
        with model.model.layers[LAYER].register_forward_hook(lambda _m, _i, out: out + vectors):
            output = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=batch.new_tokens,
                eos_token_id=None,
                do_sample=True,
                temperature=TEMPERATURE,
                top_k=0,
                pad_token_id=0,
            )
        return output[:, ids.shape[1] :].cpu().numel()

    yield generate


def model_config(
    folder: Path, requests: int, prompt_tokens: int, on_gpu: bool, context: int = 1024
) -> ModelConfig:
    engine = {"kind": "vllm", "max_context": context, "gpu_memory": GPU_SHARE, "eager": not on_gpu}
    if not on_gpu:
        vllm = {"max_num_seqs": requests, "kv_cache_memory_bytes": 3 * 2**30}
        # Stock CPU vLLM stops if it has to split a seeded request's prompt.
        vllm["max_num_batched_tokens"] = max(4096, requests * prompt_tokens)
        return ModelConfig(name=SMALL_MODEL, dtype="float32", engine=engine | {"vllm": vllm})
    LlamaConfig(**LLAMA_8B).save_pretrained(folder)
    word_tokenizer(LLAMA_8B["vocab_size"]).save_pretrained(folder)
    engine["vllm"] = {"max_num_seqs": requests, "kv_cache_memory_bytes": GPU_CACHE_BYTES}
    return ModelConfig(
        name=str(folder),
        dtype="bfloat16",
        chat_template="plain",
        variant={"load_format": "dummy"},
        engine=engine,
    )


def tiny_config(folder: Path) -> ModelConfig:
    LlamaForCausalLM(LlamaConfig(**TINY_LLAMA)).save_pretrained(folder)
    word_tokenizer(TINY_LLAMA["vocab_size"]).save_pretrained(folder)
    engine = {"kind": "vllm", "max_context": 256, "gpu_memory": GPU_SHARE, "eager": True}
    return ModelConfig(name=str(folder), dtype="float32", engine=engine | {"vllm": SHARED_GPU})


def batch_maker(config: ModelConfig, requests: int, prompt_tokens: int) -> Callable[[int], Batch]:
    """Every batch has new prompts and new vectors, so that no cache can help."""
    files, random = locate(config), np.random.default_rng(0)
    tokenizer, width = load_tokenizer(files), files.shape("hidden_size")
    pieces = (tokenizer.decode([token]) for token in range(300, 20_000))
    words = [p for p in pieces if p[0] == " " and p[1:].isascii() and p[1:].isalpha()]
    words = [word for word in words if len(tokenizer.encode(word)) == 1]

    def make(new_tokens: int) -> Batch:
        texts = ["".join(random.choice(words, prompt_tokens)) for _ in range(requests)]
        vectors = random.normal(size=(requests, width)).astype(np.float32) / width**0.5
        return Batch(texts, tokenizer(texts)["input_ids"], vectors, new_tokens)

    return make


def cpu_seconds() -> float:
    """The CPU time of this process and its engines, which other work on the machine moves less."""
    engines = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(engine.cpu_times()[:2]) for engine in engines)


def tokens_per_second(generate: Generate, batch: Batch, clock: Callable[[], float]) -> float:
    started = clock()
    tokens = generate(batch)
    seconds = clock() - started
    assert tokens == len(batch.ids) * batch.new_tokens
    return tokens / seconds


def compare(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A result for each rival."""
    on_gpu = has_gpu()
    with TemporaryDirectory() as folder:
        if options.tiny:
            config = tiny_config(Path(folder))
        elif options.engine == "transformers":
            config = ModelConfig(name=SMALL_MODEL, dtype="float32", engine={"kind": "transformers"})
        else:
            config = model_config(Path(folder), options.requests, options.prompt_tokens, on_gpu)
        make = batch_maker(config, options.requests, options.prompt_tokens)
        rivals: dict[str, Callable[[], AbstractContextManager[Generate]]] = {
            "unsteered": lambda: unsteered(config),
            "vllm-lens": lambda: vllm_lens(config),
            NO_PROBE: lambda: nullcontext(ours),
            **({"eager": lambda: sotlab(config, eager=True)} if on_gpu else {}),
            "transformers": lambda: transformers(config),
        }
        with sotlab(config) as ours:
            for arm in (ONE_VECTOR, RICH, PROBE_GATED):
                ours(replace(make(4), arm=arm))
            # The probe's cost needs no other engine, so it is always measured. vLLM hooks the
            # probe's layer on both sides, so that hook counts against `unsteered` instead.
            for name in rivals if options.against is None else [NO_PROBE, *options.against]:
                arms = ARMS.get(name, [ONE_VECTOR])
                try:
                    with rivals[name]() as theirs:
                        theirs(make(4))
                        sides = [*((ours, arm) for arm in arms), (theirs, ONE_VECTOR)]
                        rates = [_round(n, sides, make, options) for n in range(options.rounds)]
                except lens_peer.CannotRun as reason:
                    yield {"against": name, "arm": ONE_VECTOR, "not_run": str(reason)}
                    continue
                del theirs, sides
                free_memory()
                for place, arm in enumerate(arms):
                    pairs = [(of_round[place], of_round[-1]) for of_round in rates]
                    ratios = [rate / rivals_rate for rate, rivals_rate in pairs]
                    yield {
                        "against": name,
                        "arm": arm,
                        "ratio": round(statistics.median(ratios), 3),
                        "interval": _median_interval(ratios),
                        "gpu_target": GPU_TARGETS.get((name, arm)),
                        "tokens_per_second": [[round(rate, 1) for rate in pair] for pair in pairs],
                    }


def _round(
    number: int,
    sides: list[tuple[Generate, str]],
    make: Callable[[int], Batch],
    options: argparse.Namespace,
) -> list[float]:
    """Each side's tokens a second. Every second round runs them in reverse."""
    clock = cpu_seconds if options.cpu_time else time.perf_counter
    order = -1 if number % 2 else 1
    rates = [
        tokens_per_second(generate, replace(make(options.new_tokens), arm=arm), clock)
        for generate, arm in sides[::order]
    ]
    return rates[::order]


def _median_interval(ratios: list[float]) -> list[float] | None:
    """A 95% interval of their median, by the sign test. Fewer than six give none."""
    ends = quantile_test(ratios).confidence_interval()
    return None if np.isnan(ends).any() else [round(float(end), 3) for end in ends]


def parse_options(description: str | None) -> argparse.Namespace:
    on_gpu = has_gpu()
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--requests", type=int, default=256)
    parser.add_argument("--prompt-tokens", type=int, default=64 if on_gpu else 16)
    parser.add_argument("--new-tokens", type=int, default=256 if on_gpu else 32)
    parser.add_argument("--rounds", type=int, default=3)
    rivals = ["unsteered", "vllm-lens", "transformers"]
    if on_gpu:
        rivals.append("eager")
    parser.add_argument("--against", nargs="*", choices=rivals)
    parser.add_argument(
        "--engine",
        choices=["vllm", "transformers"],
        default="vllm",
        help="sotlab's own. transformers runs SmolLM2-135M, with or without a GPU.",
    )
    parser.add_argument("--cpu-time", action="store_true", help="Time by CPU time, on a busy CPU.")
    parser.add_argument("--tiny", action="store_true", help="Only show that it runs.")
    if parser.parse_args().tiny:
        parser.set_defaults(requests=4, prompt_tokens=8, new_tokens=4, rounds=1)
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__)
    # CPU vLLM would leave one core idle, where transformers takes them all.
    os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
    print(json.dumps({"hardware": hardware(), "packages": package_versions(), **vars(options)}))
    for result in compare(options):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
