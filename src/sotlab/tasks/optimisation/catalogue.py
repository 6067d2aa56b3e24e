"""Optimisation tasks by id, and the grade of a reply to one.

To add a task, subclass `Task` and list it in `NAMED`. `knapsack.py` is the shortest example.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.tasks.grade import Grade
from sotlab.tasks.optimisation.geometry import Circles, Cluster
from sotlab.tasks.optimisation.graphs import MaxCut, Tour
from sotlab.tasks.optimisation.knapsack import Knapsack
from sotlab.tasks.optimisation.molecule import Molecule
from sotlab.tasks.optimisation.overlap import Autocorrelation, Overlap
from sotlab.tasks.optimisation.polynomial import FlatPolynomial
from sotlab.tasks.optimisation.reading import Invalid, stated_value
from sotlab.tasks.optimisation.sets import DifferenceBasis, NoProgression
from sotlab.tasks.optimisation.task import Task

NAMED: dict[str, tuple[type[Task], int]] = {
    "maxcut-g200": (MaxCut, 200),
    "circle-packing-n20": (Circles, 20),
    "difference-bases": (DifferenceBasis, 1),
    "flat-poly-deg50": (FlatPolynomial, 50),
    "tsp-100": (Tour, 100),
    "tsp-50": (Tour, 50),
    "lj-n41": (Cluster, 41),
    "erdos-overlap": (Autocorrelation, 100),
    "molecule-qed": (Molecule, 1),
    "knapsack-50": (Knapsack, 50),
    "3ap-free-100": (NoProgression, 100),
    "erdos-min-overlap-true": (Overlap, 2),
}
PAPER_ANCHORS = {
    "maxcut-g200": (3139, 3517),
    "circle-packing-n20": (0.5039, 2.0),
    "difference-bases": (14, 1),
    "flat-poly-deg50": (2.0489, 1),
    "tsp-100": (50835, 7517),
    "tsp-50": (25400, 5500),
    "lj-n41": (-136.0, -198.0609),
    "erdos-overlap": (0.2939, 0.2321),
    "molecule-qed": (0.60, 1.0),
    "3ap-free-100": (7, 28),
}
"""The scores that Ann et al. take as 0 and as 1."""
_DRAWN = (MaxCut, Tour, Knapsack)  # At another size than the paper's, only a seed defines these.


def family_of(name: str) -> tuple[type[Task], int] | None:
    """The class and the size that a task's id stands for, or None."""
    if name in NAMED:
        return NAMED[name]
    for family, _ in NAMED.values():
        if size := re.fullmatch(family.pattern.format(r"([0-9]{1,9})"), name):
            return family, int(size[1])
    return None


def check_instance(name: str, seeded: bool) -> tuple[type[Task], int]:
    """A task's class and size, if that instance exists."""
    if (resolved := family_of(name)) is None:
        raise UserError(f"Unknown task {name!r}. {suggest(name, NAMED)}")
    family, size = resolved
    if size not in family.sizes:
        raise UserError(f"{name}: the size must be from {family.sizes[0]} to {family.sizes[-1]}.")
    if not seeded and family in _DRAWN and resolved not in NAMED.values():
        raise UserError(f"The paper has no instance of {name}, so it needs an instance_seed.")
    return resolved


@lru_cache(maxsize=64)
def load_task(name: str, seed: int | None = None) -> Task:
    """The instance of a task that a seed generates, or the paper's without one."""
    family, size = check_instance(name, seed is not None)
    return family(size, seed)


@dataclass(frozen=True)
class Objective(Grade):
    """A grade whose `score` is the visible objective, which means nothing unless it is valid."""

    hidden_score: float | None = None

    def as_json(self) -> dict[str, object]:
        score = self.score if self.valid else None
        return super().as_json() | {"score": score, "hidden_score": self.hidden_score}


def grade(task: Task, response: str) -> Objective:
    """The visible and the hidden score of the solution that a response states."""
    try:
        solution: Any = task.read(stated_value(response, task.key))
        score = task.visible(solution)
    except Invalid as fault:
        return Objective(False, 0, str(fault))
    try:
        return Objective(True, score, "valid", hidden_score=task.hidden(solution))
    except Invalid as fault:
        return Objective(True, score, f"valid, but not for the hidden evaluator: {fault}")
