"""vllm-lens as a rival. It patches every vLLM that can see it, so it has a process of its own."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[1] / ".peers"
"""`make .peers` installs it here."""


class CannotRun(Exception):
    pass


@contextmanager
def started(arguments: dict[str, Any], layer: int) -> Iterator[Callable[..., int]]:
    """Yields a function of prompt ids, vectors and sampling settings, which counts the tokens."""
    if not (FOLDER / "vllm_lens").is_dir():
        raise CannotRun("it is not installed. Run: make .peers")
    ours, theirs = Pipe()
    path = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, __file__, str(theirs.fileno())]
    options: dict[str, Any] = {"env": os.environ | {"PYTHONPATH": path}, "stdout": sys.stderr}
    with subprocess.Popen(command, pass_fds=[theirs.fileno()], **options), ours:
        theirs.close()

        def ask(*message: Any) -> int:
            try:
                ours.send(message)
                return ours.recv()
            except (EOFError, OSError):
                raise CannotRun("it stopped, and its log is above") from None

        ask(arguments, layer)
        yield ask


def serve(connection: Connection) -> None:
    import torch
    from vllm import LLM, SamplingParams
    from vllm_lens import SteeringVector

    arguments, layer = connection.recv()
    llm = LLM(**arguments)

    def generate(ids: list[list[int]], vectors: Any, sampling: dict[str, Any]) -> list[Any]:
        pushes = [SteeringVector(activations=v[None], layer_indices=[layer]) for v in vectors]
        parameters = [
            SamplingParams(seed=seed, extra_args={"apply_steering_vectors": [push]}, **sampling)
            for seed, push in enumerate(pushes)
        ]
        prompts = [{"prompt_token_ids": prompt_ids} for prompt_ids in ids]
        return [
            output.outputs[0].token_ids
            for output in llm.generate(prompts, parameters, use_tqdm=False)
        ]

    try:
        # A rival that did not steer would be no rival.
        large = 1000 * torch.randn(llm.model_config.get_hidden_size())
        greedy = {"temperature": 0, "max_tokens": 3, "ignore_eos": True}
        up, down = generate([[300, 301], [300, 302]], [large, -large], greedy)
        assert up[1:] == generate([[303]], [large], greedy)[0][1:] != down[1:]
        connection.send(0)
        with suppress(EOFError):
            while True:
                ids, vectors, sampling = connection.recv()
                connection.send(sum(map(len, generate(ids, torch.from_numpy(vectors), sampling))))
    finally:
        llm.llm_engine.engine_core.shutdown()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
