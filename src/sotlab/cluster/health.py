"""Whether this machine can submit to Slurm, for `sotlab doctor`."""

import shutil

from sotlab.cluster.slurm import call
from sotlab.errors import EngineError

_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "srun", "sinfo")
_SECONDS = 5.0


def slurm_checks() -> list[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and a detail. They stop at the first that fails."""
    if absent := [name for name in _COMMANDS if not shutil.which(name)]:
        return [("Slurm commands", False, f"{absent[0]} is not found. Only `submit` needs it.")]
    checks = [("Slurm commands", True, str(shutil.which("sbatch")))]
    try:
        version = call("sinfo", "--version", timeout=_SECONDS).strip()
        listed = call("sinfo", "--noheader", "--format=%P %a %G", timeout=_SECONDS)
    except EngineError as error:
        cause = str(error).rpartition("sinfo: ")[2].rstrip(".")
        fix = "Run on a login node, or set SLURM_CONF."
        return [*checks, ("Slurm controller", False, f"{cause}. {fix}")]
    rows = [line.split(maxsplit=2) for line in listed.splitlines()]
    up = [
        f"{name} ({gres})" if "gpu" in gres else name for name, is_up, gres in rows if is_up == "up"
    ]
    return [
        *checks,
        ("Slurm controller", True, f"answers, with {version}"),
        ("Slurm partitions", bool(up), ", ".join(dict.fromkeys(up)) or "none is up"),
    ]
