"""How much of a machine's RAM a trainer on GPUs takes."""

from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import parameters
from sotlab.training.config import Hardware, RlConfig, SftConfig

_FLOAT32 = 4


def ram_bytes(files: ModelFiles, training: RlConfig | SftConfig, hardware: Hardware) -> float:
    """The least on one machine, for the copies of the weights that it holds at one time."""
    if training.lora:  # The main process merges each checkpoint's adapter into the base.
        copies = 1
    else:  # Every process loads all weights before it moves or shards them.
        copies = hardware.processes // hardware.machines
        if hardware.fsdp:  # The main process gathers Adam's two moments to save them.
            copies = max(copies, 2)
    return copies * _FLOAT32 * parameters(files)
