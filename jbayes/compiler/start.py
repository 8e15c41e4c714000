"""Starting points: near the priors' bulk, apart from each other, and of finite density."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from jbayes.compiler.allowed import allowed_states
from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.faults import faults, no_finite_density
from jbayes.compiler.plan import Plan
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import filled
from jbayes.compiler.transforms import NonCentring
from jbayes.graph.evaluate import before_sampling, instantiate
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Random
from jbayes.library.distributions import Distribution
from jbayes.library.distributions.bounded import Uniform
from jbayes.library.xp import Array

_SHIFTS = np.concatenate([[0], *(sign * 2.0 ** np.arange(-2, 6) for sign in (1, -1))])
"""The moves that a line search tries: powers of two, either way, since no scale is known."""
_FAR_SHIFTS = np.concatenate([[0], *(sign * 2.0 ** np.arange(-2, 40) for sign in (1, -1))])
"""The same out to 1e12, for data in any units."""
_LONG_SHIFT = 16
"""A move this long may have missed by several units, so the search looks again on its scale."""
_MOST_REFINEMENTS = 12
"""Of one line search. Each shortens the moves, so this is enough to come down from the longest."""
_FARTHEST = 36
"""A share whose logit is past this rounds to 1. No scale that anyone means has such a log."""
_BUDGET = 4_000_000
"""Entries in one batch of evaluations."""
_PRIOR_DRAWS = 3, 15
"""The least and the most from which a prior's median and spread are judged. Rough ones will do."""
_VAGUE = 1.5
"""A prior whose unconstrained sd is over this says little about where to start."""
_FAR_FROM_ZERO = 4
"""In sds. A prior so far from 0 rules that guess out, however wide it is."""
_SPREAD, _VAGUE_SPREAD = 1.5, 2.0
"""How far apart chains start: in prior sds, and under a vague prior in units, as Stan does."""
_LARGE_UNITS = 1e4
"""Effects whose scale is past this start that far apart, if the data are as large. Bunched, they
would pull the scale down to them, and then be too tightly tied to travel to the data."""
_WIDE_UNIFORM = 10
"""A Uniform from under 1 to past this is a vague prior for a scale, which is started at 1."""
_NUDGE = 1e-3
"""The share of a chain's offset by which the centre is moved off any special point."""
_ABSURD_DROP, _LEAST_LEVEL = 1e3, 100
"""A start is too far out if its log density is below the centre's by the first times the centre's
own magnitude, to which the second is added. From there, warm-up's first steps would overflow."""
_MOST_SHORTENINGS = 24
"""Each quarters an offset, so after these it is lost in rounding."""
_SMALL_VARIABLE = 60
"""When no finite density is found, variables up to this size are searched entry by entry."""
_FEW_DISPERSIONS = 8
"""A variable up to this size may hold the scales of several lines."""
_SCATTER = np.geomspace(0.1, 30, 200)[:, None]
"""The last resort: random points at these multiples of the starting spread."""


class Starter:
    """Searches over joint positions: `x`, then `z`, in one vector."""

    def __init__(
        self, density: Density, written: Plan, centring: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`written` is the plan whose terms still have their own rows, for an error to name."""
        self.density, self.written, self.centring, self.rng = density, written, centring, rng
        self.size = len(centring)
        self.width = self.size + density.plan.z_size

    def __call__(self, chains: int) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            centre, spread = self._bulk({})
            offsets = spread * self.rng.uniform(-1, 1, (chains, self.width))
            # The centre itself may be a lone valid point, such as a whole power of a negative x.
            nudged = centre + _NUDGE * offsets[0]
            if not np.isfinite(level := self._densities(nudged[None])[0]):
                nudged = self._feasible(nudged, spread)
                level = self._densities(nudged[None])[0]
            points = self._apart(nudged, offsets, level)
            if self._has_components():
                points = self._climb(points, _SHIFTS, single=1)
            for side in range(min(chains, 2) if self.written.conflict else 0):
                point = self._on_side(side)
                points[side] = point if np.isfinite(self._densities(point)[0]) else points[side]
        return points[:, : self.size], points[:, self.size :]

    def _on_side(self, side: int) -> np.ndarray:
        """A start on one side of a conflict, with the dispersions that go with it."""
        held = {random: values[side] for random, values in self.written.conflict.items()}
        centre, spread = self._bulk(held)
        point = centre + spread * self.rng.uniform(-1, 1, (1, self.width))
        return self._climb(point, _SHIFTS, single=_FEW_DISPERSIONS, held=held)

    def _has_components(self) -> bool:
        """From far off, one component takes all the data and the others never recover."""
        dists = [part for random in self.written.graph.randoms for part in random.dist.parts()]
        latent = any(table.count > 1 for table in self.density.tables)
        return latent or any(dist.traits.mixture for dist in dists)

    def _each(self, measure: Callable[[Evaluation], Array], points: np.ndarray) -> np.ndarray:
        """A number for each point, in batches of bounded memory."""
        step, found = max(1, _BUDGET // self.density.widest()), np.empty(len(points))
        for some in (slice(i, i + step) for i in range(0, len(points), step)):
            x, z = np.hsplit(points[some], [self.size])
            found[some] = measure(self.density.state(x, z, self.centring))
        return found

    def _densities(self, points: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(found := self._each(self.density, points)), found, -np.inf)

    def _faults(self, points: np.ndarray) -> np.ndarray:
        """How many entries of the log density are not finite."""
        return self._each(lambda at: sum(f.sum(1) for _, f in faults(self.density, at)), points)

    def _sample(self, dist: Distribution, random: Random) -> np.ndarray:
        count = int(np.clip(_BUDGET // (10 * random.size), *_PRIOR_DRAWS))
        return dist.sample(self.rng, (count, *random.shape))

    def _bulk(self, held: Mapping[Random, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """A central point, and how far from it each coordinate may start."""
        centre, spread = np.zeros(self.width), np.zeros(self.width)
        plan, state = self.density.plan, self.density.begin(np.zeros((1, self.width - self.size)))
        sites = {site.random: site for site in plan.sites}
        discrete = {latent.random: (latent, part) for latent, part in plan.discrete_parts()}
        for random in plan.needed:
            if random in discrete:
                latent, part = discrete[random]
                dist = instantiate(of_gaps(random), len(random.events), state)
                draws = np.sort(self._sample(dist, random), axis=0)
                own = np.nan_to_num(draws[len(draws) // 2][latent.entries], posinf=0)
                centre[self.size :][part] = own
                state.values[random] = latent.value(own[None])
            elif site := sites.get(random):
                centre[site.part], spread[site.part] = self._site_bulk(site, state)
                if random in held:
                    u = site.distribution(state).to_free(held[random][None])
                    centre[site.part] = site.locate(state, u, self.centring, self.size)[0]
                    spread[site.part] = 0
                site.place(state, centre[None, : self.size], self.centring)
        return centre, spread

    def _site_bulk(self, site: Site, state: Evaluation) -> tuple[np.ndarray, np.ndarray]:
        dist = site.distribution(state)
        middle, half = np.zeros(site.size), np.full(site.size, np.inf)
        if dist.proper and dist.normalised:
            u = dist.to_free(self._sample(dist, site.random))
            draws = np.sort(site.locate(state, u, self.centring, self.size), axis=0)
            middle = draws[len(draws) // 2]
            # Two thirds of a Normal's draws lie within one sd of its middle.
            half = (draws[-1 - len(draws) // 6] - draws[len(draws) // 6]) / 2
            # Half the draws of Gamma(0.001, 0.001) round to its end, and so seem close together.
            half[self._rounded(site, dist, u)] = np.inf
        # A vague prior says little, and 0 (for a scale, 1) is the safer guess where it allows that.
        vague = ~(half < _VAGUE) & ~(np.abs(middle) > _FAR_FROM_ZERO * half)
        middle = np.where(vague | ~np.isfinite(middle), 0.0, middle)
        if isinstance(dist, Uniform):
            wide = (dist.lower < 1) & (dist.upper > _WIDE_UNIFORM)
            u = np.where(wide, dist.to_free(1.0), np.nan)
            one = site.locate(state, u, self.centring, self.size)[0]
            middle = np.where(np.isnan(one), middle, one)
        spread = np.where(half < _VAGUE, _SPREAD * half, _VAGUE_SPREAD)
        if site.tuned and np.any(half > _LARGE_UNITS):
            spread = np.where(half > _LARGE_UNITS, np.minimum(half, self._data_size()), spread)
        return middle, spread

    def _data_size(self) -> float:
        """The largest of the observed real numbers, whose units the effects may share."""
        lines = (line for line in self.written.lines if line.known.any())
        real = (line for line in lines if before_sampling(line).coordinates == "real")
        return max([_VAGUE_SPREAD, *(np.abs(filled(line)).max() for line in real)])

    @staticmethod
    def _rounded(site: Site, dist: Distribution, u: np.ndarray) -> np.ndarray:
        """The coordinates of which some draw has run into the end of the floating-point numbers."""
        if dist.coordinates in ("real", "zero sum", "cosines", "wavelets", "ordered real"):
            return np.zeros(site.size, bool)
        return site.entries.inverse(~(np.abs(u) < _FARTHEST)).any(axis=0)

    def _apart(self, centre: np.ndarray, offsets: np.ndarray, level: float) -> np.ndarray:
        """Each offset, shortened until the density there is not absurdly low."""
        pending = np.arange(len(offsets))
        least = level - _ABSURD_DROP * (abs(level) + _LEAST_LEVEL)
        for _ in range(_MOST_SHORTENINGS):
            pending = pending[self._densities(centre + offsets[pending]) < least]
            if not len(pending):
                break
            offsets[pending] /= 4
        offsets[pending] = 0
        return centre + offsets

    def _moves(self, single: int, held: Collection[Random]) -> Iterator[tuple[slice, bool]]:
        """Whole variables, and single entries of the small ones; and whether they are counts."""
        plan, size = self.density.plan, self.size
        free = (site for site in plan.sites if site.random not in held)
        parts = [(site.part, False) for site in free if not site.has(NonCentring)]
        parts += [(slice(size + p.start, size + p.stop), True) for _, p in plan.discrete_parts()]
        for part, counts in parts:
            yield part, counts
            if 1 < part.stop - part.start <= single:
                yield from ((slice(i, i + 1), counts) for i in range(part.start, part.stop))

    def _climb(
        self, points: np.ndarray, tried: np.ndarray, single: int, held: Collection[Random] = ()
    ) -> np.ndarray:
        """Shifts each point, a variable at a time, by the best of the moves tried, twice over."""
        points = points.copy()
        for part, counts in [*self._moves(single, held)] * 2:
            moving = np.arange(len(points))
            shifts = np.tile(tried[tried % 1 == 0] if counts else tried, (len(points), 1))
            for _ in range(_MOST_REFINEMENTS):
                lines = np.repeat(points[moving], shifts.shape[1], axis=0)
                lines[:, part] += shifts.reshape(-1, 1)
                merits = self._densities(self._within_bounds(lines)).reshape(shifts.shape)
                if not (feasible := merits.max() > -np.inf):
                    merits = -self._faults(lines).reshape(shifts.shape)
                best = merits.argmax(axis=1) + shifts.shape[1] * np.arange(len(moving))
                points[moving], far = lines[best], np.abs(shifts.flat[best])
                again = feasible & (far >= _LONG_SHIFT)
                if not again.any():
                    break
                moving, shifts = moving[again], _SHIFTS * far[again, None] / 4
        return points

    def _within_bounds(self, points: np.ndarray) -> np.ndarray:
        for latent, part in self.density.plan.discrete_parts():
            if latent.states is not None:
                own = points[:, self.size :][:, part]
                np.clip(own, latent.states[0], latent.states[-1], out=own)
        return points

    def _feasible(self, point: np.ndarray, spread: np.ndarray) -> np.ndarray:
        for attempt, single in enumerate((1, _SMALL_VARIABLE, 1, _SMALL_VARIABLE)):
            if attempt > 1:
                noise = self.rng.standard_normal((len(_SCATTER), self.width))
                points = point + _SCATTER * spread * noise
                point = points[np.argmin(self._faults(points))]
            x, z = point[: self.size], point[self.size :]
            point = np.concatenate([x, allowed_states(self.density, x, z, self.centring)])
            # Short moves first: a long one can reach a scale that has rounded to 0.
            for tried in (_SHIFTS, _FAR_SHIFTS):
                (point,) = self._climb(point[None], tried, single)
                if np.isfinite(self._densities(point[None])[0]):
                    return point
        x, z = point[None, : self.size], point[None, self.size :]
        raise no_finite_density(self.written, x, z, self.centring)
