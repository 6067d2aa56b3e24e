"""Which norms a run has, and which habits go with each."""

from collections.abc import Mapping

from sotlab.errors import UserError, suggest
from sotlab.societies.community import MEMBERS
from sotlab.studies.norms.config import NormsConfig
from sotlab.tasks.norms import Norm

_LONG = " ".join(["It is B, as I see it."] * 80)


def chosen_norms(config: NormsConfig, known: Mapping[str, Norm]) -> dict[str, Norm]:
    names = {*known, *(norm.family for norm in known.values())}
    for name in (name for name in config.norms or () if name not in names):
        raise UserError(f"norms: there is no norm or family {name!r}. {suggest(name, names):.200}")
    usable = [name for name, norm in known.items() if norm.apply]
    for name in (name for name in config.habits if name not in usable):
        raise UserError(f"habits: {name!r} is not a norm with an `apply`. {suggest(name, usable)}")
    wanted = set(config.norms or known)
    return {name: norm for name, norm in known.items() if {name, norm.family} & wanted}


def habits_for(norm: Norm, config: NormsConfig, known: Mapping[str, Norm]) -> dict[str, Norm]:
    """By member. A habit that breaks the norm could never be shown, and one that it implies is
    no habit."""
    sample = norm.example or _LONG
    habits = [known[name] for name in dict.fromkeys(config.habits)]
    fitting = [
        h for h in habits if h.apply and not h.kept_by(sample) and norm.kept_by(h.apply(sample))
    ]
    return dict(zip(MEMBERS, fitting, strict=False))
