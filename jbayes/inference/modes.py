"""The search for modes, with which every method begins in a model that may have several.

Candidates from all over the priors' range and the data's climb, in the method's own way. The best
peak that they reach is scanned for rivals, which climb in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.target import Scanner

CANDIDATES = 8
"""The fewest. Half are scanned from ordinary starts, and half from anywhere."""
RIVALS = 4
"""In each round; twice as many once the climbs have ended in different modes."""
_MOST_ROUNDS = 5
"""Of rivals. Another round follows only one that found a better mode."""
SAME_MODE, OTHER_MODE = 3.0, 10.0
"""In standard deviations. A point within the first of a peak in every coordinate is on that peak.
One that is past the second in any coordinate is not, however roughly the two were placed."""


@dataclass(frozen=True)
class Peak:
    """Where a climb ended, the scales there, and its objective: a log mass or a log density."""

    x: np.ndarray
    z: np.ndarray
    scale: np.ndarray
    height: float
    sound: bool = True
    """False if the climb ended on a slope or on a spike."""
    result: Any = None
    """What else the method keeps of it."""

    def near(self, other: Peak, sds: float) -> bool:
        return bool(np.all(np.abs(self.x - other.x) < sds * np.fmax(self.scale, other.scale)))

    def holds(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Which rows of points would only climb to here again."""
        inside = np.abs(x - self.x) < SAME_MODE * self.scale
        return self.sound & inside.all(axis=1) & (z == self.z).all(axis=1)


Climb = Callable[[np.ndarray, np.ndarray], Generator[Any, None, list[Peak]]]
"""Climbs from rows of `x` and `z`, and yields its progress."""


def find_peaks(
    scanner: Scanner, x: np.ndarray, z: np.ndarray, climb: Climb, at_once: int
) -> Generator[Any, None, list[Peak]]:
    """The peaks that these candidates and their rivals lead to, the highest first."""
    peaks: list[Peak] = []

    def climb_from(x: np.ndarray, z: np.ndarray, most: int) -> Generator[Any, None, Peak]:
        """Climbs from at most so many points, in their order. Returns the best peak so far."""
        while count := min(at_once, most, len(x)):
            found = yield from climb(x[:count], z[:count])
            peaks.extend(found)
            # Only these peaks excuse a point: a rival may be a narrow peak inside a broad one.
            left = ~np.any([peak.holds(x, z) for peak in found], axis=0)
            left[:count] = False
            x, z, most = x[left], z[left], most - count
        return max(peaks, key=lambda peak: (peak.sound, peak.height))

    best = yield from climb_from(x, z, len(x))
    for _ in range(_MOST_ROUNDS):
        former, x = best, scanner.rivals(best.x, best.z)
        most = RIVALS if all(best.near(peak, OTHER_MODE) for peak in peaks) else 2 * RIVALS
        best = yield from climb_from(x, np.tile(best.z, (len(x), 1)), most)
        if best.near(former, SAME_MODE) or (former.sound and best.height < former.height + 1):
            break
    return sorted(peaks, key=lambda peak: -peak.height)


def by_mode(peaks: Sequence[Peak], margin: float, sds: float) -> tuple[list[Peak], list[Peak]]:
    """Of sorted peaks within `margin` of the highest: the best of each mode, and the rest."""
    distinct: list[Peak] = []
    repeated: list[Peak] = []
    for peak in peaks:
        if peak.height >= peaks[0].height - margin:
            (repeated if any(peak.near(p, sds) for p in distinct) else distinct).append(peak)
    return distinct, repeated
