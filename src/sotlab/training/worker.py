"""One training process. `launch` starts it, with the path of a job."""

import logging
import sys
from pathlib import Path

from sotlab.engines.vllm_engine.owner import end_with_owner
from sotlab.runs.plugins import adopt_code
from sotlab.runs.subprocesses import reporting_to
from sotlab.text.secrets import redact
from sotlab.text.terminal import printable
from sotlab.training.jobs import JOBS, Job
from sotlab.training.stopping import stop_on_sigterm


def carry_out(job: Job) -> None:
    """Do the job in this process."""
    from sotlab.engines.transformers_engine.loading import free_memory
    from sotlab.training.rl import reinforce
    from sotlab.training.sft import prime

    if job.kind == "rl":
        reinforce(job)
    else:
        prime(job)
    free_memory()


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redact(super().format(record)))


def _main(path: Path) -> None:
    end_with_owner()
    logger = logging.getLogger("sotlab")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.handlers[0].setFormatter(_Plain())
    job = JOBS.validate_json(path.read_bytes())
    stop_on_sigterm(job)
    if job.kind == "rl":
        adopt_code(job.code)
    with reporting_to(path.parent):
        carry_out(job)
    import torch.distributed

    left_to_vllm = job.kind == "rl" and job.hardware.rollouts == "vllm"
    if torch.distributed.is_initialized() and not left_to_vllm:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
