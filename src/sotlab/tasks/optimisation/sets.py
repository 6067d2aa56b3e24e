"""Sets of whole numbers: difference bases, and sets with no three evenly spaced."""

import math
from itertools import combinations, product
from typing import Any

import numpy as np

from sotlab.tasks.optimisation.reading import Invalid, integers
from sotlab.tasks.optimisation.task import Random, Task, array_schema, bounded, jaccard_distance

_LARGEST, _MOST_MEMBERS = 1_000_000, 2000


def _shape_distance(a: Any, b: Any) -> float:
    """The distance between two sorted sets, up to a shift and a reflection."""
    images = [
        [set((members - members[0]).tolist()), set((members[-1] - members).tolist())]
        for members in (a, b)
    ]
    return min(jaccard_distance(*pair) for pair in product(*images))


class DifferenceBasis(Task):
    """A small set whose differences cover 1 to some reach. The size is the least reach that counts,
    and a seed raises it. The paper's is 1, which four numbers all but solve. The hidden evaluator
    asks for only 95% of the differences."""

    pattern, sizes, key = "difference-bases-{}", range(1, 5001), "set"
    maximise = False

    def build(self, rng: Random | None) -> None:
        self.reach = self.size + (int(rng.integers(self.size + 1)) if rng else 0)

    def describe(self) -> str:
        return self.worded("difference_bases", reach=self.reach)

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("integer", 0, _LARGEST), 1, _MOST_MEMBERS)

    def read(self, value: Any) -> Any:
        return np.union1d(integers(value, 0, _LARGEST, 1, _MOST_MEMBERS), [0])

    def visible(self, solution: Any) -> float:
        if (reach := self._covered(solution, 100)) < self.reach:
            raise Invalid(f"{reach + 1} is not a difference, and all up to {self.reach} must be")
        return len(solution) ** 2 / reach

    def hidden(self, solution: Any) -> float:
        self.visible(solution)
        return len(solution) ** 2 / self._covered(solution, 95)

    def _covered(self, members: Any, percent: int) -> int:
        """The largest v, up to the largest difference, with that share of 1 to v covered."""
        present = np.zeros(members[-1] + 1, dtype=bool)
        present[np.abs(members[:, None] - members)] = True
        enough = 100 * (present.cumsum() - 1) >= percent * np.arange(len(present))
        return int(np.flatnonzero(enough)[-1])

    def distance(self, a: Any, b: Any) -> float:
        return _shape_distance(a, b)

    def random(self, rng: Random) -> Any:
        """Each missing difference, from the largest down, is made at a random place."""
        span = max(self.reach, 40)
        members, made = np.array([0]), np.zeros(span + 1, dtype=bool)
        for gap in range(span, 0, -1):
            if made[gap]:
                continue
            start = rng.integers(span - gap + 1)
            members = np.union1d(members, [start, start + gap])
            made[np.abs(members[:, None] - [start, start + gap])] = True
        return members

    def trivial(self) -> Any:
        """A run of neighbours, then even strides."""
        stride = max(1, math.isqrt(self.reach))
        return np.union1d(np.arange(stride), np.arange(stride, self.reach + stride, stride))

    def search(self, rng: Random) -> Any:
        """The best of Wichmann's rulers that reach far enough."""
        rulers = []
        for r, s in product(
            range(math.isqrt(self.reach) // 2 + 2), range(3 * math.isqrt(self.reach) + 3)
        ):
            gaps = [1] * r + [r + 1] + [2 * r + 1] * r + [4 * r + 3] * s + [2 * r + 2] * (r + 1)
            rulers.append(np.cumsum([0, *gaps, *[1] * r]))
        long_enough = (ruler for ruler in rulers if ruler[-1] >= self.reach)
        return min(long_enough, key=lambda ruler: len(ruler) ** 2 / ruler[-1])


class NoProgression(Task):
    """The largest set with no three evenly spaced. A seed bans a tenth of the numbers, and the two
    evaluators are the same."""

    pattern, sizes, key, maximise = "3ap-free-{}", range(5, 1001), "subset", True

    def build(self, rng: Random | None) -> None:
        banned: Any = (
            rng.choice(self.size, math.ceil(self.size / 10), replace=False) + 1 if rng else []
        )
        self.banned = sorted(map(int, banned))
        self._allowed = np.setdiff1d(np.arange(1, self.size + 1), banned)

    def describe(self) -> str:
        banned = self.worded("banned", numbers=", ".join(map(str, self.banned)))
        return self.worded("progressions", size=self.size, banned=banned if self.banned else "")

    def field_schema(self) -> dict[str, Any]:
        return array_schema(bounded("integer", 1, self.size), 1, self.size)

    def read(self, value: Any) -> Any:
        return np.unique(integers(value, 1, self.size, 1, self.size))

    def visible(self, solution: Any) -> float:
        members = set(solution.tolist())
        if forbidden := members.intersection(self.banned):
            raise Invalid(f"{next(iter(forbidden))} may not be chosen")
        for a, b in combinations(solution.tolist(), 2):
            if 2 * b - a in members:
                raise Invalid(f"{a}, {b} and {2 * b - a} are evenly spaced")
        return len(members)

    def distance(self, a: Any, b: Any) -> float:
        if self.banned:  # They break the symmetries.
            return jaccard_distance(set(a.tolist()), set(b.tolist()))
        return _shape_distance(a, b)

    def random(self, rng: Random) -> Any:
        return np.sort(rng.choice(self._allowed, math.isqrt(self.size), replace=False)[:10])

    def trivial(self) -> Any:
        return _greedy(self._allowed.tolist())

    def search(self, rng: Random) -> Any:
        """Keep most of the best set, and fill it up again in a random order."""
        best = self.trivial()
        for _ in range(max(50, 30_000 // self.size)):
            kept = best[rng.random(len(best)) < 0.7]
            refilled = _greedy([*kept.tolist(), *rng.permutation(self._allowed).tolist()])
            best = refilled if len(refilled) >= len(best) else best
        return best

    def record(self) -> tuple[float, str] | None:
        known = {20: 9, 26: 11, 36: 14, 41: 16, 100: 27}
        return (
            (known[self.size], "OEIS A003002") if self.size in known and not self.banned else None
        )


def _greedy(order: list[int]) -> Any:
    """The set made by taking each number in turn, unless it would complete a progression."""
    chosen: list[int] = []
    closed: set[float] = set()
    for new in order:
        if new not in closed:
            closed.update([new], *((2 * new - n, 2 * n - new, (n + new) / 2) for n in chosen))
            chosen.append(new)
    return np.sort(chosen)
