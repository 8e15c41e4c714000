"""The search for modes that comes before the chains, in a model that may have several.

Short runs of the sampler climb from candidates all over the priors' range and the data's. The best
point that they reach is scanned for rivals, which climb in turn. The chains then go to the modes
that hold the most mass, so that R-hat shows when more than one matters.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np

from jbayes.inference.method import Job, Report
from jbayes.inference.nuts import warmup
from jbayes.inference.nuts.chains import Chains, ChainState, Segment, columns
from jbayes.inference.nuts.windows import first_window
from jbayes.snapshot import Progress, Snapshot

_CANDIDATES = 8
"""With the rivals, the search costs a fifth to a third of the gradients of the run that follows."""
_RIVALS = 4
"""In each round; twice as many once the climbs have ended in different modes."""
_MOST_ROUNDS = 5
"""Of rivals. Another round follows only one that found a better mode."""
_MOST_ITERATIONS = 60
"""Of one climb."""
_APART = 10
"""In standard deviations of some coordinate: the distance past which points count as two modes."""


@dataclass(frozen=True)
class _Peak:
    """Where a climb ended, the scales there, and roughly the log of the mass around it."""

    x: np.ndarray
    z: np.ndarray
    scale: np.ndarray
    log_mass: float

    def near(self, other: _Peak) -> bool:
        return bool(np.all(np.abs(self.x - other.x) < _APART * np.fmax(self.scale, other.scale)))


def search(
    job: Job,
    chains: Chains,
    rng: np.random.Generator,
    position_at: Callable[[np.ndarray, np.ndarray], ChainState],
) -> Generator[Report, None, ChainState]:
    """The chains' positions. `position_at` makes a first guess at the tuning for as many points."""
    target, count = job.target, job.options.chains
    first = position_at(*target.start(rng, count))

    def density(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        shares = np.resize(np.arange(len(x)), (count, -(-len(x) // count)))
        there = chains.evaluate(first, x[shares], z[shares])
        finite = np.isfinite(there["lp"]) & np.isfinite(there["gradient"]).all(axis=-1)
        return np.where(finite, there["lp"], -np.inf).ravel()[: len(x)]

    peaks: list[_Peak] = []

    def climb(x: np.ndarray, z: np.ndarray) -> Generator[Report, None, None]:
        for some in np.resize(np.arange(len(x)), (-(-len(x) // count), count)):
            bar = Progress("searching", len(peaks), max(len(peaks) + count, _CANDIDATES + _RIVALS))
            # A run that is stopped here searches afresh.
            yield Report(Snapshot(progress=(bar,)), {})
            peaks.extend(_climbed(job, chains, position_at(x[some], z[some]), rng))
        peaks.sort(key=lambda peak: -peak.log_mass)

    yield from climb(*target.candidates(rng, max(count, _CANDIDATES), density))
    for _ in range(_MOST_ROUNDS):
        best = peaks[0]
        settled = all(map(best.near, peaks))
        x = target.rivals(rng, best.x, best.z, density)[: _RIVALS if settled else 2 * _RIVALS]
        yield from climb(x, np.tile(best.z, (len(x), 1)))
        if peaks[0].near(best):
            break
    chosen = _spread_over_modes(peaks, count)
    x, z, scale = (np.array([getattr(p, name) for p in chosen]) for name in ("x", "z", "scale"))
    return replace(first, x=x, z=z, scale=scale)


def _climbed(
    job: Job, chains: Chains, position: ChainState, rng: np.random.Generator
) -> list[_Peak]:
    """Runs warm-up's first stage."""
    plan, seed = first_window(0, repair=False), int(rng.integers(2**63))
    while True:
        stretch = Segment(seed, plan.number, 0, plan.length, plan.depth, plan.iteration_offset)
        position, rows = chains.advance(position, stretch)
        with job.one_thread(), np.errstate(all="ignore"):
            position, log_mass, climbing = warmup.adapt_scales(
                chains, position, columns(rows, position.size)
            )
        if plan.index >= 2 and (not climbing or plan.spent + plan.length >= _MOST_ITERATIONS):
            spikes = list(map(job.target.on_spike, position.x, position.z))
            log_mass = np.where(np.isnan(log_mass) | spikes, -np.inf, log_mass)
            return list(map(_Peak, position.x, position.z, position.scale, log_mass))
        plan = plan.next_initial()


def _spread_over_modes(peaks: list[_Peak], count: int) -> list[_Peak]:
    """The best of each mode that may matter, and then the best of the rest. `peaks` are sorted."""
    least = peaks[0].log_mass - warmup.NEGLIGIBLE_MASS.at(peaks[0].x.size + peaks[0].z.size)
    distinct: list[_Peak] = []
    repeated: list[_Peak] = []
    for peak in (peak for peak in peaks if peak.log_mass >= least):
        (repeated if any(map(peak.near, distinct)) else distinct).append(peak)
    return ((distinct + repeated) * count)[:count]
