"""Circle packing, and clusters of atoms."""

import math
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist, pdist, squareform

from sotlab.tasks.optimisation.reading import Invalid, triples
from sotlab.tasks.optimisation.task import Random, Task, array_schema, bounded


class Circles(Task):
    """Circles in a square, for the greatest sum of radii. A seed widens the square, and the hidden
    evaluator has a tighter tolerance."""

    pattern, sizes, key = "circle-packing-n{}", range(2, 65), "circles"
    maximise = True

    def build(self, rng: Random | None) -> None:
        self.width = round(rng.uniform(1, 1.5), 2) if rng else 1.0
        self._pairs = np.triu_indices(self.size, 1)

    def describe(self) -> str:
        return self.worded("circles", size=self.size, width=self.width)

    def field_schema(self) -> dict[str, Any]:
        return array_schema(array_schema(bounded("number", 0, self.width), 3), self.size)

    def read(self, value: Any) -> Any:
        return triples(value, 0, self.width, self.size)

    def visible(self, solution: Any) -> float:
        return self._radii(solution, 1e-6)

    def hidden(self, solution: Any) -> float:
        return self._radii(solution, 1e-12)

    def _radii(self, circles: Any, tolerance: float) -> float:
        room = self._room(circles)
        if circles[:, 2].min() <= 0:
            raise Invalid(f"circle {circles[:, 2].argmin()} has no radius")
        if room[worst := int(room.argmin())] >= -tolerance:
            return float(circles[:, 2].sum())
        if (pair := worst - 4 * self.size) < 0:
            raise Invalid(f"circle {worst % self.size} crosses the border")
        raise Invalid(f"circles {self._pairs[0][pair]} and {self._pairs[1][pair]} overlap")

    def _room(self, circles: Any) -> Any:
        """Each circle's gap to each wall, then each pair's gap."""
        x, y, r = circles.T
        between = pdist(circles[:, :2]) - r[self._pairs[0]] - r[self._pairs[1]]
        return np.concatenate([x - r, y - r, self.width - x - r, 1 - y - r, between])

    def distance(self, a: Any, b: Any) -> float:
        """The mean gap between matched circles, under the best reflection. A grid's spacing counts
        as 1."""
        x, y, r = b.T
        images = [(u, v, r) for u in (x, self.width - x) for v in (y, 1 - y)]
        if self.width == 1:  # A square can also be reflected in its diagonals.
            images += [(v, u, r) for u, v, _ in images]
        costs = [np.minimum(1, cdist(a, np.array(image).T) * self.size**0.5) for image in images]
        return min(float(cost[linear_sum_assignment(cost)].mean()) for cost in costs)

    def random(self, rng: Random) -> Any:
        return self._inflated(rng.uniform(size=(self.size, 2)) * (self.width, 1))

    def trivial(self) -> Any:
        across = math.ceil(self.size**0.5)
        down = math.ceil(self.size / across)
        cells = np.array(list(product(range(across), range(down)))[: self.size]) + 0.5
        return self._inflated(cells / (across, down) * (self.width, 1))

    def _inflated(self, centres: Any) -> Any:
        """Circles at these centres, each as large as its nearest neighbour and the walls allow."""
        # The 9 keeps a centre from being its own nearest neighbour.
        nearest = (squareform(pdist(centres)) + 9 * np.eye(self.size)).min(1)
        walls = np.minimum(centres, (self.width, 1) - centres).min(1)
        return np.column_stack([centres, np.minimum(nearest / 2, walls)])

    def search(self, rng: Random) -> Any:
        packings = [self.trivial()]
        for _ in range(max(1, min(12, 120 // self.size))):
            circles = minimize(
                lambda flat: -flat[2::3].sum(),
                self.random(rng).ravel(),
                jac=lambda _: np.tile([0.0, 0.0, -1.0], self.size),
                constraints={"type": "ineq", "fun": lambda flat: self._room(flat.reshape(-1, 3))},
                bounds=[(0, self.width)] * 3 * self.size,
                method="SLSQP",
            ).x.reshape(-1, 3)
            # The solver leaves tiny overlaps, so shrink every circle by the worst of them.
            circles[:, 2] += min(0, self._room(circles).min()) - 1e-12
            if circles[:, 2].min() > 0:
                packings.append(circles)
        return max(packings, key=self.hidden)

    def record(self) -> tuple[float, str] | None:
        known = {26: 2.635, 32: 2.937}
        return (known[self.size], "AlphaEvolve") if self.width == 1 and self.size in known else None


class Cluster(Task):
    """Atoms with the least Lennard-Jones energy. A seed sets their size, and the hidden evaluator
    adds a three-body term."""

    pattern, sizes, key, maximise = "lj-n{}", range(3, 101), "positions", False
    _REACH = 1000

    def build(self, rng: Random | None) -> None:
        self.sigma = round(rng.uniform(0.7, 1.4), 2) if rng else 1.0

    def describe(self) -> str:
        return self.worded("cluster", size=self.size, sigma=self.sigma)

    def field_schema(self) -> dict[str, Any]:
        return array_schema(
            array_schema(bounded("number", -self._REACH, self._REACH), 3), self.size
        )

    def read(self, value: Any) -> Any:
        return triples(value, -self._REACH, self._REACH, self.size)

    def visible(self, solution: Any) -> float:
        if pdist(solution).min() < 1e-3 or (energy := _energy(solution / self.sigma)[0]) > 0:
            raise Invalid("the energy is above 0: some atoms are too close")
        return energy

    def hidden(self, solution: Any) -> float:
        energy, apart = self.visible(solution), squareform(pdist(solution / self.sigma))
        i, j, k = np.array(list(combinations(range(self.size), 3))).T
        a, b, c = apart[i, j] ** 2, apart[j, k] ** 2, apart[i, k] ** 2
        # The Axilrod-Teller term. This is the product of each triangle's three cosines.
        cosines = (a + b - c) * (b + c - a) * (c + a - b) / (8 * a * b * c)
        return energy + 0.01 * float(((1 + 3 * cosines) / (a * b * c) ** 1.5).sum())

    def distance(self, a: Any, b: Any) -> float:
        """The gap between the sorted lists of pair distances, which no motion or renumbering
        changes."""
        first, second = np.sort(pdist(a)), np.sort(pdist(b))
        return float(np.abs(first - second).sum() / (np.maximum(first, second).sum() or 1))

    def random(self, rng: Random) -> Any:
        """Atoms fall at random into a box, wherever they touch no other."""
        atoms = np.zeros((1, 3))
        while len(atoms) < self.size:
            place = rng.uniform(0, 1.5 * self.size ** (1 / 3), (1, 3))
            atoms = np.vstack([atoms, place]) if cdist(atoms, place).min() > 1 else atoms
        return atoms * self.sigma

    def trivial(self) -> Any:
        side = math.ceil(self.size ** (1 / 3) - 1e-9)
        # A cubic lattice. 1.12 is about 2^(1/6), the distance at which a pair has least energy.
        return np.array(list(product(range(side), repeat=3))[: self.size]) * 1.12 * self.sigma

    def search(self, rng: Random) -> Any:
        """Basin hopping."""
        best, lowest = self.trivial().ravel() / self.sigma, 0.0
        for _ in range(40):
            start = best + rng.uniform(-0.35, 0.35, best.shape)
            relaxed = minimize(_energy, start, jac=True, method="L-BFGS-B")
            best, lowest = (relaxed.x, relaxed.fun) if relaxed.fun < lowest else (best, lowest)
        return best.reshape(-1, 3) * self.sigma


def _energy(positions: Any) -> tuple[float, Any]:
    """The Lennard-Jones energy of atoms of size 1, and its gradient."""
    atoms = positions.reshape(-1, 3)
    squared = pdist(atoms, "sqeuclidean")
    sixth = squared**-3
    pull = squareform((24 * sixth - 48 * sixth**2) / squared)
    gradient = pull.sum(1)[:, None] * atoms - pull @ atoms
    return float(4 * (sixth**2 - sixth).sum()), gradient.ravel()
