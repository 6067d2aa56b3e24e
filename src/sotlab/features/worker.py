"""An SAE job in several processes, one for each GPU. accelerate starts them on this module."""

import json
import logging
import subprocess
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab.engines.transformers_engine.loading import device_of, load_for_inference, load_model
from sotlab.engines.vllm_engine.owner import end_with_owner, name_owner
from sotlab.errors import EngineError, UserError
from sotlab.features.buffers import Process
from sotlab.features.jobs import SaeJob, carry_out
from sotlab.features.readers import open_reader
from sotlab.runs.atomic import write_text

_JOB, _TEXTS, _FAILURE = "job.json", "texts.jsonl", "failure.txt"
_PATIENCE = timedelta(days=1)  # A process with no SAE waits while the others train on a buffer.


def run_apart(job: SaeJob, texts_by_buffer: Iterable[list[str]], launcher: Sequence[str]) -> None:
    home = job.saes[0].artefact.home
    home.mkdir(parents=True, exist_ok=True)
    # Beside the SAEs, since a node's own temporary folder may be too small for a corpus.
    with TemporaryDirectory(prefix=".sae-job-", dir=home) as name:
        folder = Path(name)
        (folder / _JOB).write_text(job.model_dump_json(), encoding="utf-8")
        with (folder / _TEXTS).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(texts) + "\n" for texts in texts_by_buffer)
        name_owner()
        with subprocess.Popen([*launcher, __name__, name], stdout=2) as started:
            try:
                status = started.wait()
            finally:
                started.terminate()
        if (folder / _FAILURE).exists():
            raise UserError((folder / _FAILURE).read_text(encoding="utf-8"))
    if status:
        raise EngineError(f"Training the SAE ended with status {status}. Its output is above.")


def _main(folder: Path) -> None:
    from accelerate import PartialState

    end_with_owner()
    logging.basicConfig(format="%(message)s")
    job = SaeJob.model_validate_json((folder / _JOB).read_bytes())
    on_gpu = device_of(job.model) == "cuda"
    state = PartialState(cpu=not on_gpu, timeout=_PATIENCE)
    try:
        if on_gpu:  # Left to itself, transformers would spread each copy over all the GPUs.
            model = load_model(job.files, placed=False).to(state.device)
        else:
            model = load_for_inference(job.files)
        reader = open_reader(job.files, job.saes[0].hook, model)
        with (folder / _TEXTS).open(encoding="utf-8") as lines:
            process = Process(state.process_index, state.num_processes)
            carry_out(job, map(json.loads, lines), reader, process)
    except UserError as error:
        write_text(folder / _FAILURE, str(error))
        sys.exit(2)
    state.wait_for_everyone()
    state.destroy_process_group()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
