"""The vLLM server that a trainer starts for its own rollouts, with `hardware.server_gpus`."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from sotlab.engines.files import ModelFiles
from sotlab.training.beside import Server, running
from sotlab.training.jobs import RlJob

_PATIENCE_SECONDS = 1500.0  # The other processes give up on this one after 1,800.
# With these, vLLM's workers would try to join the trainer's own process group.
_OF_THE_TRAINER = re.compile(r"(\w+_)?(RANK|WORLD_SIZE)|MASTER_\w+|TORCHELASTIC_\w+|VLLM_API_KEY")


@contextmanager
def rollout_server(job: RlJob, files: ModelFiles, tokenizer: Any, context: int) -> Iterator[str]:
    """Yield its URL. Only the main process talks to it, so it runs there, on loopback."""
    first = job.hardware.processes // job.hardware.machines
    gpus = range(first, first + (job.hardware.server_gpus or 0))
    environment = {k: v for k, v in os.environ.items() if not _OF_THE_TRAINER.fullmatch(k)}
    environment["VLLM_SERVER_DEV_MODE"] = "1"  # The routes that take new weights.
    with TemporaryDirectory(prefix="sotlab-") as scratch:
        tokenizer.save_pretrained(scratch)  # The checked one. vLLM's own loading can go wrong.
        shutil.copy(files.folder / "config.json", scratch)
        server = Server(job.name, command(job, files, scratch, context), gpus)
        with running([server], environment, _PATIENCE_SECONDS) as (url,):
            yield url


def command(job: RlJob, files: ModelFiles, tokenizer: str, context: int) -> list[str]:
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"),
        str(files.with_weights().absolute()),
        f"--tokenizer={tokenizer}",
        f"--tensor-parallel-size={job.hardware.server_gpus}",
        f"--max-model-len={context}",
        "--load-format=safetensors",
        "--generation-config=vllm",  # Or the model's own top-k would leak into the rollouts.
        "--logprobs-mode=processed_logprobs",
        "--max-logprobs=100",
        '--weight-transfer-config={"backend": "nccl"}',
        "--enable-scale-out",
        "--disable-uvicorn-access-log",
        *(["--enforce-eager"] if job.hardware.eager else []),
        *(["--trust-remote-code"] if job.model.trust_remote_code else []),
    ]
