"""The vLLM server that a trainer starts for its own rollouts, with `hardware.server_gpus`."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from sotlab.engines.files import ModelFiles
from sotlab.engines.vllm_engine.gate import App
from sotlab.engines.vllm_engine.keys import KeyGate
from sotlab.errors import UserError
from sotlab.training.beside import LOOPBACK, Server, running
from sotlab.training.jobs import RlJob

KEY_VARIABLE = "SOTLAB_ROLLOUT_KEY"
_PATIENCE_SECONDS = 1500.0  # The other processes give up on this one after 1,800.
# With these, vLLM's workers would try to join the trainer's own process group.
_OF_THE_TRAINER = re.compile(r"(\w+_)?(RANK|WORLD_SIZE)|MASTER_\w+|TORCHELASTIC_\w+|VLLM_API_KEY")


class RolloutKeyGate(KeyGate):
    """The gate for `vllm serve --middleware`, which passes no arguments."""

    def __init__(self, app: App) -> None:
        if not os.environ.get(KEY_VARIABLE):
            raise UserError(f"A rollout server needs a key in {KEY_VARIABLE}.")
        super().__init__(app, os.environ[KEY_VARIABLE])


def environment_apart() -> dict[str, str]:
    """This process's variables, for a vLLM that it starts and that is no part of the trainer."""
    return {name: text for name, text in os.environ.items() if not _OF_THE_TRAINER.fullmatch(name)}


@contextmanager
def sending_key(url: str, key: str | None) -> Iterator[None]:
    """Add the key to each request to `url`. TRL's and vLLM's clients have no setting for one."""
    import requests

    send = requests.Session.send

    def send_with_key(session: Any, request: Any, **options: Any) -> Any:
        if key and request.url.startswith(f"{url.lower()}/"):
            request.headers["Authorization"] = f"Bearer {key}"
            options["proxies"] = {}  # A proxy would see the key.
        return send(session, request, **options)

    with patch.object(requests.Session, "send", send_with_key):
        yield


@contextmanager
def rollout_server(job: RlJob, files: ModelFiles, tokenizer: Any, context: int) -> Iterator[str]:
    """Run the server and yield its URL. It is on loopback, since only this process talks to it."""
    first = job.hardware.processes // job.hardware.machines
    gpus = range(first, first + (job.hardware.server_gpus or 0))
    environment = environment_apart()
    environment["VLLM_SERVER_DEV_MODE"] = "1"  # The routes that take new weights.
    # Other users of the machine can read a command line, but not an environment.
    environment[KEY_VARIABLE] = key = secrets.token_urlsafe(32)
    environment["VLLM_HOST_IP"] = LOOPBACK  # Where the server and the trainer meet for NCCL.
    with TemporaryDirectory(prefix="sotlab-") as scratch:
        tokenizer.save_pretrained(scratch)  # The checked one. vLLM's own loading can go wrong.
        shutil.copy(files.folder / "config.json", scratch)
        server = Server(job.name, command(job, files, scratch, context), gpus)
        with (
            running([server], environment, _PATIENCE_SECONDS) as (url,),
            patch.dict(os.environ, VLLM_HOST_IP=LOOPBACK),
            sending_key(url, key),
        ):
            yield url


def command(job: RlJob, files: ModelFiles, tokenizer: str, context: int) -> list[str]:
    """The command that starts the server, less its host and port."""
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
        f"--middleware={__name__}.{RolloutKeyGate.__name__}",
        "--disable-uvicorn-access-log",
        *(["--enforce-eager"] if job.hardware.eager else []),
        *(["--trust-remote-code"] if job.model.trust_remote_code else []),
    ]
