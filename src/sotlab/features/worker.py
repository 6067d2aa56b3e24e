"""An SAE job in several processes, one for each GPU. accelerate starts them on this module."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab.engines.transformers_engine.loading import device_of, load_for_inference, load_model
from sotlab.engines.vllm_engine.owner import end_with_owner, name_owner
from sotlab.features.buffers import Process
from sotlab.features.jobs import SaeJob, carry_out
from sotlab.features.readers import open_reader
from sotlab.runs.subprocesses import reporting_to, run_apart

_JOB, _TEXTS = "job.json", "texts.jsonl"
_PATIENCE = timedelta(days=1)  # A process with no SAE waits while the others train on a buffer.


def train_apart(job: SaeJob, texts_by_buffer: Iterable[list[str]], launcher: Sequence[str]) -> None:
    """Carry out the job in the processes that the command `launcher` starts."""
    home = job.saes[0].artefact.home
    home.mkdir(parents=True, exist_ok=True)
    # Beside the SAEs, since a node's own temporary folder may be too small for a corpus.
    with TemporaryDirectory(prefix=".sae-job-", dir=home) as name:
        folder = Path(name)
        (folder / _JOB).write_text(job.model_dump_json(), encoding="utf-8")
        with (folder / _TEXTS).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(texts) + "\n" for texts in texts_by_buffer)
        name_owner()
        run_apart([*launcher, __name__, name], folder, "Training the SAE")


def _main(folder: Path) -> None:
    from accelerate import PartialState

    end_with_owner()

    job = SaeJob.model_validate_json((folder / _JOB).read_bytes())
    on_gpu = device_of(job.model) == "cuda"
    state = PartialState(cpu=not on_gpu, timeout=_PATIENCE)
    with reporting_to(folder):
        if on_gpu:  # Left to itself, transformers would spread each copy over all the GPUs.
            model = load_model(job.files, placed=False).to(state.device)
        else:
            model = load_for_inference(job.files)
        reader = open_reader(job.files, job.saes[0].hook, model)
        with (folder / _TEXTS).open(encoding="utf-8") as lines:
            process = Process(state.process_index, state.num_processes)
            carry_out(job, map(json.loads, lines), reader, process)

    state.wait_for_everyone()
    state.destroy_process_group()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
