"""Which arms of an RL run are compared with which."""

from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import Pair

_CONTRASTS = [
    ("none", "shuffled"),
    *((arm, "none") for arm in ("dialogue", "monologue", "format", "matched")),
    *(("dialogue", control) for control in ("monologue", "format", "matched")),
]


def arm_pairs(config: EmergenceConfig) -> list[Pair]:
    """The built-in arms that were trained, each against its controls."""
    return [pair for pair in _CONTRASTS if set(pair) <= set(config.arms)]


def intervention_pairs(config: EmergenceConfig) -> list[Pair]:
    """Each intervention against plain RL, and each steered one against its random direction."""
    pairs = []
    for name, arm in config.interventions.items():
        pairs.append((name, "none"))
        if arm.needs_control:
            pairs.append((name, f"{name}-random"))
    return pairs


def steered_pairs(config: EmergenceConfig) -> list[Pair]:
    """Each steered arm as it is tested with its steering: against itself, and its control."""
    pairs = []
    for name, arm in config.interventions.items():
        if arm.steering:
            pairs.append((steered(name), name))
        if arm.needs_control:
            pairs.append((steered(name), steered(f"{name}-random")))
    return pairs


def steered(arm: str) -> str:
    """What an arm is called where it is tested with its steering on."""
    return f"{arm} steered"
