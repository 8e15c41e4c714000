"""The search for modes by short runs of the sampler.

The chains then go to the modes with the most mass, so that R-hat shows when more than one matters.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from jbayes.inference import modes
from jbayes.inference.method import Job, Report
from jbayes.inference.nuts import warmup
from jbayes.inference.nuts.chains import Chains, ChainState, Segment, columns
from jbayes.inference.nuts.windows import first_window
from jbayes.snapshot import Progress, Snapshot

_MOST_ITERATIONS = 60
"""Of one climb."""
_WORK_A_THREAD = 2**20
"""Array entries. Less work than this is done sooner than it is handed to another thread."""


def search(
    job: Job,
    chains: Chains,
    rng: np.random.Generator,
    state_at: Callable[[np.ndarray, np.ndarray], ChainState],
) -> Generator[Report, None, ChainState]:
    """The chains' positions. `state_at` makes a first guess at the tuning, from a point a chain."""
    target, count = job.target, job.options.chains
    x, z = target.start(rng, max(count, modes.CANDIDATES))
    first, climbed = state_at(x[:count], z[:count]), 0

    def density(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        some = _enough(chains, 1 + len(x) * target.cost // _WORK_A_THREAD)
        width = some.groups[-1].stop
        shares = np.resize(np.arange(len(x)), (width, -(-len(x) // width)))
        there = some.evaluate(first, x[shares], z[shares])
        finite = np.isfinite(there["lp"]) & np.isfinite(there["gradient"]).all(axis=-1)
        return np.where(finite, there["lp"], -np.inf).ravel()[: len(x)]

    def climb(x: np.ndarray, z: np.ndarray) -> Generator[Report, None, list[modes.Peak]]:
        nonlocal climbed
        bar = Progress("searching", climbed, max(climbed + count, modes.CANDIDATES + modes.RIVALS))
        # A run that is stopped here searches afresh.
        yield Report(Snapshot(progress=(bar,)), {})
        climbed += len(x)
        some, each = _enough(chains, len(x)), np.arange(count) % len(x)
        return _climbed(job, some, state_at(x[each], z[each]).of(range(some.groups[-1].stop)), rng)

    scanner = target.scanner(rng, density)
    peaks = yield from modes.find_peaks(scanner, *scanner.explore(x, z), climb, at_once=count)
    margin = warmup.NEGLIGIBLE_MASS.at(target.size + target.discrete_size)
    distinct, repeated = modes.by_mode(peaks, margin, modes.OTHER_MODE)
    chosen = ((distinct + repeated) * count)[:count]
    x, z, scale = (np.array([getattr(p, name) for p in chosen]) for name in ("x", "z", "scale"))
    return replace(first, x=x, z=z, scale=scale)


def _enough(chains: Chains, count: int) -> Chains:
    """The first groups that hold so many chains."""
    return replace(chains, groups=[group for group in chains.groups if group.start < count])


def _climbed(
    job: Job, chains: Chains, state: ChainState, rng: np.random.Generator
) -> list[modes.Peak]:
    """Runs warm-up's first stage."""
    window, seed = first_window(0, repair=False), int(rng.integers(2**63))
    while True:
        length = window.length
        segment = Segment(seed, window.number, 0, length, window.depth, window.iteration_offset)
        state, rows = chains.advance(state, segment)
        with job.one_thread(), np.errstate(all="ignore"):
            state, mass, climbing = warmup.adapt_scales(chains, state, columns(rows, state.size))
        if window.index >= 2 and (not climbing or window.spent + length >= _MOST_ITERATIONS):
            sound = ~(np.isnan(mass) | list(map(job.target.on_spike, state.x, state.z)))
            mass = np.where(sound, mass, -np.inf)
            return list(map(modes.Peak, state.x, state.z, state.scale, mass, sound))
        window = window.next_initial()
