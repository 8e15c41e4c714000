"""Starting points: near the priors' bulk, apart from each other, and of finite density."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jbayes.compiler.allowed import allowed_states
from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.faults import faults, no_finite_density
from jbayes.compiler.sites import Site
from jbayes.graph.nodes import Random
from jbayes.library.distributions import Distribution
from jbayes.library.distributions.bounded import Uniform

_RUNGS = np.concatenate([[0], *(sign * 2.0 ** np.arange(-2, 6) for sign in (1, -1))])
_FAR_RUNGS = np.concatenate([[0], *(sign * 2.0 ** np.arange(-2, 40) for sign in (1, -1))])
_FARTHEST = 36
"""A share whose logit is past this rounds to 1. No scale that anyone means has such a log."""
_BUDGET = 4_000_000
"""Entries in one batch of evaluations."""


class Starter:
    """Searches over joint positions: `x`, then `z`, in one vector."""

    def __init__(
        self,
        density: Density,
        randoms: list[Random],
        centring: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.randoms = randoms
        self.density, self.centring, self.rng = density, centring, rng
        self.size = len(centring)
        self.width = self.size + sum(latent.size for latent in density.plan.metropolis)

    def __call__(self, chains: int) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            centre, spread = self._bulk()
            offsets = spread * self.rng.uniform(-1, 1, (chains, self.width))
            # The centre itself may be a lone valid point, such as a whole power of a negative x.
            nudged = centre + 1e-3 * offsets[0]
            if not np.isfinite(level := self._densities(nudged[None])[0]):
                nudged = self._feasible(nudged, spread)
                level = self._densities(nudged[None])[0]
            points = self._apart(nudged, offsets, level)
            if self._has_components():
                points = np.array([self._climb(point, _RUNGS, single=1) for point in points])
        return points[:, : self.size], points[:, self.size :]

    def _has_components(self) -> bool:
        """From far off, one component takes all the data and the others never recover."""
        dists = [part for random in self.randoms for part in random.dist.parts()]
        latent = any(table.count > 1 for table in self.density.tables)
        return latent or any(dist.traits.mixture for dist in dists)

    def _states(self, points: np.ndarray) -> Iterator[tuple[Evaluation, int]]:
        step = max(1, _BUDGET // self.density.widest())
        for some in np.split(points, range(step, len(points), step)):
            yield (
                self.density.state(some[:, : self.size], some[:, self.size :], self.centring),
                len(some),
            )

    def _densities(self, points: np.ndarray) -> np.ndarray:
        found = [
            np.broadcast_to(self.density(state), count) for state, count in self._states(points)
        ]
        return np.where(np.isfinite(values := np.concatenate(found)), values, -np.inf)

    def _sample(self, dist: Distribution, random: Random) -> np.ndarray:
        count = int(np.clip(_BUDGET // (10 * random.size), 3, 15))
        return dist.sample(self.rng, (count, *random.shape))

    def _bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """A central point, and how far from it each coordinate may start."""
        centre, spread = np.zeros(self.width), np.zeros(self.width)
        plan, state = self.density.plan, self.density.begin(np.zeros((1, self.width - self.size)))
        sites = {site.random: site for site in plan.sites}
        walked = {latent.random: (latent, part) for latent, part in self.density.metropolis()}
        for random in plan.needed:
            if random in walked:
                latent, part = walked[random]
                draws = np.sort(self._sample(state.distribution(random), random), axis=0)
                own = np.nan_to_num(draws[len(draws) // 2][latent.entries], posinf=0)
                centre[self.size :][part] = own
                state.values[random] = latent.value(own[None])
            elif site := sites.get(random):
                centre[site.part], spread[site.part] = self._site_bulk(site, state)
                site.place(state, centre[None, : self.size], self.centring)
        return centre, spread

    def _site_bulk(self, site: Site, state: Evaluation) -> tuple[np.ndarray, np.ndarray]:
        dist = site.distribution(state)
        middle, half = np.zeros(site.size), np.full(site.size, np.inf)
        if dist.proper and dist.normalised:
            u = dist.to_free(self._sample(dist, site.random))
            draws = np.sort(site.locate(state, u, self.centring, self.size), axis=0)
            middle = draws[len(draws) // 2]
            half = (draws[-1 - len(draws) // 6] - draws[len(draws) // 6]) / 2
            # Half the draws of Gamma(0.001, 0.001) round to its end, and so seem close together.
            half[self._rounded(site, dist, u)] = np.inf
        # A vague prior says little, and 0 (for a scale, 1) is the safer guess where it allows that.
        vague = ~(half < 1.5) & ~(np.abs(middle) > 4 * half)
        middle = np.where(vague | ~np.isfinite(middle), 0.0, middle)
        if isinstance(dist, Uniform):
            wide = (dist.lower < 1) & (dist.upper > 10)
            u = np.where(wide, dist.to_free(1.0), np.nan)
            one = site.locate(state, u, self.centring, self.size)[0]
            middle = np.where(np.isnan(one), middle, one)
        return middle, np.where(half < 1.5, 1.5 * half, 2.0)

    @staticmethod
    def _rounded(site: Site, dist: Distribution, u: np.ndarray) -> np.ndarray:
        """The coordinates of which some draw has run into the end of the floating-point numbers."""
        if dist.coordinates in ("real", "zero sum", "cosines", "ordered real"):
            return np.zeros(site.size, bool)
        return site.flat(~(np.abs(u) < _FARTHEST)).any(axis=0)

    def _apart(self, centre: np.ndarray, offsets: np.ndarray, level: float) -> np.ndarray:
        """Each offset, shortened until the density there is not absurdly low."""
        pending = np.arange(len(offsets))
        for _ in range(24):
            pending = pending[
                self._densities(centre + offsets[pending]) < level - 1e3 * (abs(level) + 100)
            ]
            if not len(pending):
                break
            offsets[pending] /= 4
        offsets[pending] = 0
        return centre + offsets

    def _moves(self, single: int) -> Iterator[tuple[slice, bool]]:
        """Whole variables, and single entries of the small ones; and whether they are counts."""
        parts = [
            (site.part, False) for site in self.density.plan.sites if site.centring != "non-centred"
        ]
        parts += [
            (slice(self.size + p.start, self.size + p.stop), True)
            for _, p in self.density.metropolis()
        ]
        for part, counts in parts:
            yield part, counts
            if 1 < part.stop - part.start <= single:
                yield from ((slice(i, i + 1), counts) for i in range(part.start, part.stop))

    def _climb(self, point: np.ndarray, rungs: np.ndarray, single: int) -> np.ndarray:
        """Shifts one variable at a time by the best of the rungs, twice over."""
        for part, counts in [*self._moves(single)] * 2:
            shifts = rungs[rungs % 1 == 0] if counts else rungs
            for _ in range(12):
                points = np.tile(point, (len(shifts), 1))
                points[:, part] += shifts[:, None]
                densities = self._densities(self._within_bounds(points))
                feasible = densities.max() > -np.inf
                best = np.argmax(densities if feasible else -self._faults(points))
                point, far = points[best], abs(shifts[best])
                if far < 16 or not feasible:
                    break
                # After a long move, look again on its scale.
                shifts = _RUNGS * far / 4
        return point

    def _within_bounds(self, points: np.ndarray) -> np.ndarray:
        for latent, part in self.density.metropolis():
            if latent.states is not None:
                own = points[:, self.size :][:, part]
                np.clip(own, latent.states[0], latent.states[-1], out=own)
        return points

    def _faults(self, points: np.ndarray) -> np.ndarray:
        """How many entries of the log density are not finite."""
        counts = [
            sum((fault.sum(axis=1) for _, fault in faults(self.density, state)), np.zeros(count))
            for state, count in self._states(points)
        ]
        return np.concatenate(counts)

    def _feasible(self, point: np.ndarray, spread: np.ndarray) -> np.ndarray:
        for attempt, single in enumerate((1, 60, 1, 60)):
            if attempt > 1:
                scales = np.geomspace(0.1, 30, 200)[:, None]
                points = point + scales * spread * self.rng.standard_normal((200, self.width))
                point = points[np.argmin(self._faults(points))]
            x, z = point[: self.size], point[self.size :]
            point = np.concatenate([x, allowed_states(self.density, x, z, self.centring)])
            # Short moves first: a long one can reach a scale that has rounded to 0.
            for rungs in (_RUNGS, _FAR_RUNGS):
                point = self._climb(point, rungs, single)
                if np.isfinite(self._densities(point[None])[0]):
                    return point
        x, z = point[None, : self.size], point[None, self.size :]
        raise no_finite_density(self.density.plan, self.randoms, x, z, self.centring)
