"""The steering doctor and the steering benchmark, with CUDA graphs on. It downloads nothing.

Writes a Markdown table for docs/performance.md, and exits 1 if the doctor finds a fault.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from models import has_gpu, word_tokenizer
from steering_speed import compare, parse_options
from transformers import LlamaConfig, LlamaForCausalLM

from sotlab.runs.manifest import hardware, package_versions

RESULT = Path("runs/gpu-check.md")
RIVALS = {
    "unsteered": "unsteered `LLM.generate`",
    "vllm-lens": "vllm-lens 1.3.0",
    "eager": "the same hook with `enforce_eager`",
    "transformers": "transformers `generate` with a hook",
}
# It starts beside the benchmark's engines, so its memory is given and not profiled.
DOCTOR_SETTINGS = ["engine.gpu_memory=0.05", f"engine.vllm.kv_cache_memory_bytes={2**28}"]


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


def speed_table(results: list[dict[str, Any]]) -> str:
    lines = [
        "| Each request | Against | Ratio | Tokens/s, sotlab and the rival |",
        "|---" * 4 + "|",
    ]
    for result in results:
        if reason := result.get("not_run"):
            figures = f"not run: {reason} |"
        else:
            ours, theirs = map(statistics.median, zip(*result["tokens_per_second"], strict=True))
            figures = f"{result['ratio']:.2f} | {ours:,.0f}, {theirs:,.0f}"
        lines.append(f"| {result['arm']} | {RIVALS[result['against']]} | {figures} |")
    return "\n".join(lines)


def main() -> None:
    options, started = parse_options(__doc__), time.monotonic()
    if not has_gpu():
        sys.exit("torch finds no GPU here. `sotlab doctor` says why.")
    with TemporaryDirectory() as folder:
        save_small_llama(folder)
        command = [sys.executable, "-m", "sotlab", "doctor", "--steering", folder, *DOCTOR_SETTINGS]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as doctor:
            try:
                results = list(compare(options, before_timing=doctor.wait))
            finally:
                examination = doctor.communicate()[0].replace(folder, "a small random Llama")
                print(examination, flush=True)
    versions = package_versions()
    used = ", ".join(f"{name} {versions.get(name)}" for name in ("vllm", "torch", "transformers"))
    verdict = "FAILED" if doctor.returncode else f"passed {examination.count(' passed ')} checks"
    report = (
        f"{', '.join(hardware()['gpus'][:1])}; {used}. The doctor {verdict}. "
        f"{options.requests} requests, {options.prompt_tokens} tokens in and {options.new_tokens} "
        f"out. The whole check took {time.monotonic() - started:.0f} s.\n\n{speed_table(results)}\n"
    )
    RESULT.parent.mkdir(exist_ok=True)
    RESULT.write_text(report)
    print(f"{report}\nWritten to {RESULT}.")
    sys.exit(1 if doctor.returncode else 0)


if __name__ == "__main__":
    main()
