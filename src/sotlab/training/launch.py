"""Running a job: in this process if it can be, else in its own, through accelerate for several."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from sotlab.engines.config import ModelConfig
from sotlab.engines.memory import machine_bytes
from sotlab.engines.model import engine_kind
from sotlab.engines.vllm_engine.arguments import INSTALL_TESTED, import_vllm
from sotlab.engines.vllm_engine.owner import name_owner
from sotlab.errors import UserError
from sotlab.runs.progress import BEAT_SECONDS, counted
from sotlab.runs.replaying import check_new_work
from sotlab.runs.subprocesses import run_apart
from sotlab.training import worker
from sotlab.training.beside import free_port
from sotlab.training.config import Hardware
from sotlab.training.jobs import Job, RlJob
from sotlab.training.memory import ram_bytes
from sotlab.training.policy import Policy
from sotlab.training.stopping import saving_first

_NEWEST_VLLM_FOR_TRL = (0, 35)
_FSDP = (
    "--use_fsdp --fsdp_version=2 --fsdp_reshard_after_forward=true "
    "--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP --fsdp_state_dict_type=FULL_STATE_DICT "
    "--fsdp_cpu_ram_efficient_loading=false"
)


def run_job(job: Job) -> None:
    """Train to the job's end, from wherever its folder has got to."""
    check_new_work(f"the policy {job.name}")
    job = job.model_copy(update={"hardware": _checked(job)})
    job.files().with_weights()  # Once, and not by every process.
    _check_ram(job)
    uses_vllm = job.kind == "rl" and job.hardware.rollouts != "transformers"
    with saving_first(job):
        # vLLM and the trackers keep state that a second job in the same process would inherit.
        if job.hardware.processes == 1 and not uses_vllm and not job.trackers:
            worker.carry_out(job)
        else:
            _run_apart(job)


def _run_apart(job: Job) -> None:
    path = job.folder.absolute() / "job.json"
    path.write_text(job.model_dump_json(), encoding="utf-8")
    name_owner()
    variables = _tracking(job)
    if job.hardware.processes == 1:
        # TRL would pick 29500 for vLLM, as would every job that starts beside this one.
        variables["MASTER_PORT"] = str(free_port())
    try:
        run_apart(
            [*command_for(job.hardware), worker.__name__, str(path)],
            path.parent,
            f"Training {job.name}",
            variables=variables,
            wait=partial(_follow, job) if job.kind == "rl" else subprocess.Popen.wait,
            # A trainer would answer SIGTERM by finishing its step. A launcher must end its own.
            stop_with=signal.SIGKILL if job.hardware.processes == 1 else signal.SIGTERM,
        )
    finally:
        path.unlink()


def _follow(job: RlJob, process: "subprocess.Popen[bytes]") -> int:
    """Wait for the process, and count its steps for `sotlab status`."""
    with counted(job.rl.steps) as count:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(BEAT_SECONDS)
            count.done = Policy(job.folder).steps_taken()


def command_for(hardware: Hardware) -> list[str]:
    """The command that starts the training processes, less a module's name and its argument."""
    if hardware.processes == 1:
        return [sys.executable, "-m"]
    here = socket.gethostname() if hardware.machines > 1 else "127.0.0.1"
    host, _, port = (hardware.address or f"{here}:{free_port()}").rpartition(":")
    options = [
        # accelerate's name for torchrun, which serves CPUs too.
        *(_FSDP.split() if hardware.fsdp else ["--multi_gpu"]),
        f"--num_processes={hardware.processes}",
        f"--num_machines={hardware.machines}",
        f"--main_process_ip={host}",
        f"--main_process_port={port}",
        # With c10d the machines settle their ranks themselves, so all run one command. Rank 0
        # would refuse to start if another had opened the port first.
        *(["--rdzv_backend=c10d", "--machine_rank=1"] if hardware.machines > 1 else []),
        f"--config_file={Path(__file__).with_name('accelerate.yaml')}",
        "--mixed_precision=no",
        "--dynamo_backend=no",
    ]
    launch = [sys.executable, "-m", "accelerate.commands.launch"]
    return [*hardware.launcher, *launch, *options, "--module"]


def check_software(hardware: Hardware, trackers: Sequence[str]) -> None:
    """Check that the launcher, the trackers and any vLLM are installed."""
    if hardware.launcher and not shutil.which(hardware.launcher[0]):
        raise UserError(f"hardware.launcher: the command {hardware.launcher[0]!r} is not found.")
    for tracker in trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is not installed. Run: pip install {tracker}")
    if hardware.rollouts in ("vllm", "server"):
        version = import_vllm().__version__
        if Version(version).release[:2] > _NEWEST_VLLM_FOR_TRL:
            raise UserError(
                f"TRL cannot take rollouts from vLLM {version}. Run: {INSTALL_TESTED}. Or set "
                "hardware.rollouts to transformers."
            )


def _checked(job: Job) -> Hardware:
    """The job's hardware with `auto` resolved, once this machine is known to have it."""
    import torch

    hardware, gpus = job.hardware, torch.cuda.device_count()
    if hardware.rollouts == "auto":
        hardware = hardware.model_copy(update={"rollouts": engine_kind(ModelConfig(name="any"))})
    if not hardware.launcher and not gpus and (hardware.fsdp or hardware.rollouts == "server"):
        needs = "hardware.fsdp" if hardware.fsdp else "Sending weights to a rollout server"
        raise UserError(f"{needs} needs a GPU, and torch finds none.")
    if not hardware.launcher and 0 < gpus < hardware.processes:
        raise UserError(f"hardware.processes is {hardware.processes}, and there are {gpus} GPUs.")
    if job.kind == "rl" and not hardware.launcher and 0 < gpus < hardware.gpus_per_machine:
        raise UserError(
            f"hardware.processes and server_gpus come to {hardware.gpus_per_machine}, "
            f"and there are {gpus} GPUs."
        )
    check_software(hardware, job.trackers)
    return hardware


def _check_ram(job: Job) -> None:
    """Refuse a job that would be killed at its first checkpoint, and again at every resume."""
    if job.hardware.launcher:  # It runs on other machines.
        return
    training = job.rl if job.kind == "rl" else job.sft
    needed, present = ram_bytes(job.files(), training, job.hardware), machine_bytes()
    if needed > present:
        raise UserError(
            f"Training {job.name} needs at least {needed / 1e9:.0f} GB of RAM to load and save "
            f"its weights in float32, and this machine has {present / 1e9:.0f}."
        )


def _tracking(job: Job) -> dict[str, str]:
    """The trackers' variables. A resumed job goes on in the same W&B run."""
    folder = job.folder.absolute()
    return {
        "TENSORBOARD_LOGGING_DIR": str(folder / "tensorboard"),
        "WANDB_PROJECT": os.environ.get("WANDB_PROJECT", "sotlab"),
        "WANDB_DIR": str(folder),
        "WANDB_RUN_ID": folder.name,
        "WANDB_RESUME": "allow",
    }
