"""The feature scan against a bare truncated forward pass, and against the usual way, in one run.

With a GPU: Llama-8B shape with random weights, layer 15, 32,768 features. Without: SmolLM2-135M.
The scan starts from text. Its rivals are given their tokens, in the same batches.

The manual's figures are for 4,608 features at layer 15 and 8,192 tokens, where the scan keeps 50
contexts for each feature and reads 780 tokens/s.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from models import LLAMA_8B, SMALL_MODEL, TINY_LLAMA, device, has_gpu, word_tokenizer
from sae_lens import JumpReLUSAE, JumpReLUSAEConfig
from transformers import AutoModelForCausalLM, LlamaConfig

from sotlab import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.features.batches import CHARS_PER_TOKEN, Batcher
from sotlab.features.config import SYNTHETIC, ScanConfig
from sotlab.features.corpus import Corpus
from sotlab.features.hooks import hook_name
from sotlab.features.readers import StreamReader
from sotlab.features.scanning import HookedSae, blocks_of, scan_passages
from sotlab.runs.manifest import hardware, package_versions
from sotlab.text.markers import marker_spans

LAYER, ACTIVE = 15, 50
TARGETS = {"truncated": 0.90, "full": 2.2}


def model_and_tokenizer(on_gpu: bool, tiny: bool) -> tuple[Any, Any]:
    if not (on_gpu or tiny):
        files = Model(SMALL_MODEL).files
        return load_model(files), load_tokenizer(files)
    shape = LlamaConfig(**(TINY_LLAMA if tiny else LLAMA_8B))
    with device():
        model = AutoModelForCausalLM.from_config(shape, dtype="bfloat16")
    return model.eval(), word_tokenizer(shape.vocab_size)


def random_sae(stream: torch.Tensor, features: int) -> Any:
    """With thresholds at which about as many features fire as in a trained one."""
    sae = JumpReLUSAE(JumpReLUSAEConfig(d_in=stream.shape[-1], d_sae=features)).to(stream.device)
    before = stream.float() @ sae.W_enc
    sae.b_enc.data = -before.mean(0)
    cut = (before + sae.b_enc).topk(ACTIVE, dim=1).values[:, -1].median()
    sae.threshold.data.fill_(cut)
    return sae


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


@torch.no_grad()
def main() -> None:
    on_gpu = has_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=500_000 if on_gpu else 8192)
    parser.add_argument("--features", type=int, default=32768 if on_gpu else 4608)
    parser.add_argument("--batch", type=int, default=16384 if on_gpu else 1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="Only show that it runs.")
    if parser.parse_args().tiny:
        parser.set_defaults(tokens=1024, features=64, batch=512, rounds=1)
    options = parser.parse_args()
    print(json.dumps({"hardware": hardware(), "packages": package_versions(), **vars(options)}))
    model, tokenizer = model_and_tokenizer(on_gpu, options.tiny)
    reader, batcher = StreamReader(model, LAYER), Batcher(tokenizer, 128, marker_spans)
    config, size = ScanConfig(batch=options.batch, contexts=50), batcher.context * CHARS_PER_TOKEN
    corpus = Corpus([SYNTHETIC], 0)
    placed = corpus.passages("selection", options.tokens, size, batcher.count_tokens)
    texts = [text for _, text in placed]
    batches = [
        batch.to(model.device)
        for _, block in blocks_of(texts, batcher, config, 0)
        for batch in block
    ]
    exact = random_sae(reader.read(batches[0].ids)[batches[0].real], options.features)
    sae = JumpReLUSAE(exact.cfg).to(model.device, model.dtype)
    sae.load_state_dict(exact.state_dict())

    def truncated() -> None:
        for batch in batches:
            reader.read(batch.ids)

    def full() -> None:
        best = torch.zeros(config.contexts, options.features, device=model.device)
        for batch in batches:
            stream = model(batch.ids, output_hidden_states=True, use_cache=False).hidden_states
            fired = exact.encode(stream[LAYER + 1].float()).flatten(0, 1)
            best = torch.cat([best, fired]).topk(config.contexts, dim=0).values

    def scan() -> None:
        scan_passages(texts, batcher, reader, [HookedSae(sae, hook_name(LAYER), 1e9)], config)

    scan()
    sides = {"scan": scan, "truncated": truncated, "full": full}
    rounds = [{name: seconds(work) for name, work in sides.items()} for _ in range(options.rounds)]
    tokens = sum(int(batch.real.sum()) for batch in batches)
    for name, target in TARGETS.items():
        result = {
            "against": name,
            "ratio": round(
                statistics.median(timings[name] / timings["scan"] for timings in rounds), 3
            ),
            "gpu_target": target,
            "tokens_per_second": [
                [round(tokens / timings[side]) for side in ("scan", name)] for timings in rounds
            ],
        }
        print(json.dumps(result))


if __name__ == "__main__":
    main()
