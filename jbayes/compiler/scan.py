"""Searches for other modes by large moves of one parameter at a time.

Gradients lead only to the nearest mode. A scan tries many values of one entry: from its prior, from
the data, and at every order of magnitude from where it stands.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jbayes.compiler.components import Components, is_ordered, mixtures
from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.elimination import Latent, sum_by
from jbayes.compiler.ridges import ridges
from jbayes.compiler.sites import Site
from jbayes.compiler.solves import require_steps_to_spare
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Take, ancestors, causes, is_op, randoms_in
from jbayes.library import primitives as prim
from jbayes.target import LogDensity

_WORK = 3e7
"""Array entries for one pass of scans: a few hundredths of a second."""
_EVALUATIONS = 1000, 8000
"""The least and the most in one pass. A run of NUTS takes about 40,000 gradients."""
_VALUES = 12, 600
"""The least and the most that one scan tries. A frequency's peak can be one in hundreds."""
_VALUES_TOGETHER = 4, 24
"""The same for a scan of all a variable's entries at once, each on the values of its own rows."""
_MAGNITUDES = -1.5, 4.0
"""The powers of ten between which a move's length is spread evenly."""
_MODEST_MAGNITUDES = -1.5, 0.5
"""The same for the parameters of a differential equation."""
_MOST_COMPONENTS = 12
"""Past this, trying each pair of a mixture's components costs more than it finds."""
_RIDGES = 16, 3, 8
"""The most coordinates among which ridges are sought, ridges followed, and rivals moved on them."""
_FAR = np.geomspace(1, 1e4, 24)
"""The lengths of the moves along a ridge, in standard deviations."""
_SPLITS = np.geomspace(1e-4, 0.3, 6)
"""The shares of its distance from another that a component may keep when it is set beside it."""


Entry = int | slice
"""One of a variable's flat entries, or a vector of them that is the location of rows of data."""


class Scanner:
    """Scans the `sites` under the initial centring, by the `density` of rows of positions."""

    def __init__(
        self,
        model: Density,
        sites: Sequence[Site],
        density: LogDensity,
        cost: int,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.density, self.cost, self.rng = model, density, max(cost, 1), rng
        self.sites = [s for s in sites if s.free == s.random.shape and s.sampled is None]
        self.solved = set(behind(node for node in model.nodes if is_op(node, prim.ODE)))
        """What a differential equation reads. Absurd values of it take long to rule out."""
        self.size = sum(site.size for site in model.plan.sites)
        self.centring = np.ones(self.size)
        self.owners = {s: owners for s in self.sites if (owners := self._separable(s))}
        single = [site for site in self.sites if site not in self.owners]
        self.entries: list[tuple[Site, Entry]] = [(s, k) for s in single for k in range(s.size)]
        self.coordinates = np.array([s.start + k for s in single for k in range(s.size)], int)
        for site in single:
            if self._like_rows(site):
                self.entries += [(site, row) for row in _rows_of(site)]

    def explore(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The points, every other one first thrown somewhere at random, after greedy scans."""
        with np.errstate(all="ignore"):
            x, thrown = x.copy(), slice(1, None, 2)
            for site, entry in self._some_entries(len(x))[0]:
                moved = self._line(x[thrown], z[thrown], site, entry, 1)[0]
                x[thrown] = np.where(
                    self.density(moved, z[thrown])[:, None] > -np.inf, moved, x[thrown]
                )
            x = self._greedy(self._together(self._greedy(x, z), z), z)
            best = self._heights(x, z).argmax()
            return self._along(self._ridges(x[best], z[best]), x, z)

    def rivals(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """From one point: the other peaks of each scan, and its mixtures rearranged.

        Each kind of rival takes its turn, the densest first.
        """
        x, z = x[None], z[None]
        with np.errstate(all="ignore"):
            state, (entries, count) = self.model.state(x, z, self.centring), self._some_entries(1)
            require_steps_to_spare(self.model, state)
            kinds = [[self._together(x, z)] if self.owners else []]
            for mixture in mixtures(self.model.plan):
                kinds += [[*self._swaps(x, state, mixture)], [*self._splits(x, z, state, mixture)]]
            peaks = [self._other_peaks(x, z, site, entry, count) for site, entry in entries]
            highest = self._ranked(np.concatenate([x[:0], *peaks]), z)[: _RIDGES[2]]
            kinds.append([self._along(self._ridges(x[0], z[0]), highest, z)])
            ranked = [self._ranked(np.concatenate(kind), z) for kind in kinds if kind]
        turns = np.concatenate([np.arange(len(points)) for points in (x[:0], *ranked)])
        return np.concatenate([x[:0], *ranked])[np.argsort(turns, kind="stable")]

    def _ranked(self, points: np.ndarray, z: np.ndarray) -> np.ndarray:
        heights = self._heights(points, z)
        return points[np.argsort(-heights, kind="stable")[: np.isfinite(heights).sum()]]

    def _heights(self, points: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The log densities of (..., size) points, against which `z` broadcasts."""
        lead, count = points.shape[:-1], points[..., 0].size
        z = np.broadcast_to(z, (*lead, z.shape[-1])).reshape(count, z.shape[-1])
        x = points.reshape(count, self.size)
        heights = self.density(x, z) if count else np.zeros(0)
        if self.model.plan.mode and count:
            # Without the Jacobians, a scale of nearly 0 would look as good as any.
            placed = self.model.state(x, z, self.centring).placed.values()
            heights = np.where(
                heights > -np.inf, heights + sum(p.jacobian for p in placed), heights
            )
        return heights.reshape(lead)

    def _some_entries(self, points: int) -> tuple[list[tuple[Site, Entry]], int]:
        """The entries that a pass can afford, shuffled, and how many values of each."""
        budget = np.clip(0 if self.solved else _WORK / self.cost, *_EVALUATIONS) / points
        count = int(np.clip(budget / max(len(self.entries), 1), *_VALUES))
        order = self.rng.permutation(len(self.entries))[: int(np.ceil(budget / count))]
        return [self.entries[i] for i in order], count

    def _greedy(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        entries, count = self._some_entries(len(x))
        for site, entry in entries:
            lines = np.concatenate([x[None], self._line(x, z, site, entry, count)])
            x = lines[self._heights(lines, z).argmax(axis=0), np.arange(len(x))]
        return x

    def _ridges(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        some = self.rng.permutation(self.coordinates)[: _RIDGES[0]]
        if len(some) < 2:
            return np.zeros((0, self.size))
        return ridges(lambda points: self._heights(points, z), x, some)[: _RIDGES[1]]

    def _along(self, directions: np.ndarray, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Each point moved to the best place on each line through it, roughly and then finely."""
        for direction in directions if len(x) else ():
            moves = np.tile(np.r_[-_FAR, 0, _FAR][:, None], len(x))
            for _ in range(2):
                lines = x + moves[..., None] * direction
                best = self._heights(lines, z).argmax(axis=0), np.arange(len(x))
                x, moves = lines[best], np.linspace(-0.5, 0.5, 21)[:, None] * moves[best]
        return x

    def _line(
        self, x: np.ndarray, z: np.ndarray, site: Site, entry: Entry, count: int
    ) -> np.ndarray:
        """(count, point, size) positions that differ from `x` in the value of one entry."""
        state = self.model.state(x, z, self.centring)
        values = np.repeat(state.full(site.random)[None], count, axis=0)
        pick = self._values if isinstance(entry, int) else self._data_rows
        tried = pick(state, site, count, len(x))
        values.reshape(count, len(x), -1)[..., entry] = tried.reshape(count, len(x), -1)[..., entry]
        if is_ordered(site):
            values.sort(axis=-1)
        return self._with_values(np.repeat(x[None], count, axis=0), state, site, values)

    def _with_values(
        self, x: np.ndarray, state: Evaluation, site: Site, values: np.ndarray
    ) -> np.ndarray:
        free = site.distribution(state).to_free(values)
        x[..., site.part] = site.locate(state, free, self.centring, self.size)
        return x

    def _values(self, state: Evaluation, site: Site, count: int, points: int) -> np.ndarray:
        """(count, point, *shape) values, in equal shares from the prior, the data and nearby."""
        dist, shape = site.distribution(state), (count, points, *site.random.shape)
        dist = dist.d if is_ordered(site) else dist
        here = state.full(site.random)
        powers = _MODEST_MAGNITUDES if site.random in self.solved else _MAGNITUDES
        moves = self.rng.choice([-1, 1], shape) * 10 ** self.rng.uniform(*powers, shape)
        sources = [
            here + moves if dist.event_rank else dist.from_free(dist.to_free(here) + moves)[0]
        ]
        if dist.proper and dist.normalised:
            sources.append(dist.sample(self.rng, shape))
        if columns := self._data(site):
            picks = [self._jittered(self.rng.choice(c.filled.ravel(), shape)) for c in columns]
            sources.append(self._any_of(picks))
        return self._any_of(sources)

    def _data(self, site: Site) -> list[Input]:
        return _columns(term for term in self.model.terms if depends_on(term.node, [site.random]))

    def _like_rows(self, site: Site) -> list[Input]:
        """The matrices of data whose rows are as long as the site's."""
        length = site.random.shape[-1:]
        fitting = (c for c in self._data(site) if c.ndim > 1 and c.shape[-1:] == length)
        return list(fitting) if length > (1,) else []

    def _data_rows(self, state: Evaluation, site: Site, count: int, points: int) -> np.ndarray:
        """Like `_values`, but whole rows of data: a far cluster is near no move of one entry."""
        *outer, length = site.random.shape
        rows = np.concatenate([c.filled.reshape(-1, length) for c in self._like_rows(site)])
        return self._jittered(self.rng.choice(rows, (count, points, *outer)))

    def _any_of(self, options: Sequence[np.ndarray]) -> np.ndarray:
        which = self.rng.integers(len(options), size=(1, *options[0].shape))
        return np.take_along_axis(np.stack(options), which, axis=0)[0]

    def _jittered(self, values: np.ndarray) -> np.ndarray:
        """A parameter that equals a datum exactly may sit on a kink, or on a pole."""
        return values + 1e-3 * np.nanstd(values) * self.rng.standard_normal(values.shape)

    def _other_peaks(
        self, x: np.ndarray, z: np.ndarray, site: Site, entry: Entry, count: int
    ) -> np.ndarray:
        """The points of a scan that are above both neighbours, but for the peak that `x` is on."""
        line = np.concatenate([x, self._line(x, z, site, entry, count)[:, 0]])
        order = np.argsort(line[:, site.part][:, entry].reshape(len(line), -1)[:, 0])
        heights = np.pad(self._heights(line, z)[order], 1, constant_values=-np.inf)
        rising = np.diff(heights) > 0
        hills = np.cumsum(rising[:-1] & ~np.append(True, rising[:-2]))
        peaks = rising[:-1] & ~rising[1:] & (hills != hills[order == 0])
        return line[order[peaks]]

    def _separable(self, site: Site) -> dict[Term, np.ndarray]:
        """For each term, the entry behind each of its rows, if no row reads two of the site's."""
        random, model = site.random, self.model
        terms = [term for term in model.terms if depends_on(term.node, [random])]
        children = randoms_in(c for other in model.plan.sites for c in causes(other.random))
        if site.size < 2 or random.dist.event or random in children or site.in_terms:
            return {}
        if not set(terms) <= set(model.loose):
            return {}
        blocks, owned = Latent(random, np.ones(random.shape, bool)).blocks(terms)
        return owned if blocks[-1] + 1 == site.size else {}

    def _together(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Moves each entry of the separable sites to the best of some values, all at once."""
        x = x.copy()
        count = int(np.clip(_WORK / (self.cost * len(x)), *_VALUES_TOGETHER))
        for site, owners in self.owners.items():
            state, random = self.model.state(x, z, self.centring), site.random
            dist, best = site.distribution(state), state.full(random)
            record = np.full(best.shape, -np.inf)
            for values in (best, *self._own_values(state, site, count, len(x))):
                tried = Evaluator(1, state)
                tried.values[random] = values
                parts = (sum_by(tried(t.node), rows, site.size) for t, rows in owners.items())
                heights = np.reshape(sum(parts), best.shape)
                # A prior that is learnt from the entries will follow them, so it has no say.
                prior = dist.logpdf(values)
                heights += prior if site.centred else np.where(prior > -np.inf, 0, prior)
                better = heights > record
                best, record = np.where(better, values, best), np.where(better, heights, record)
            moved = self._with_values(x.copy(), state, site, best)
            x = np.where(self.density(moved, z)[:, None] > -np.inf, moved, x)
        return x

    def _own_values(
        self, state: Evaluation, site: Site, count: int, points: int
    ) -> Iterator[np.ndarray]:
        """Values for each entry: general ones, and between them those of its own rows."""
        columns = [
            (rows.ravel(), column.filled.ravel())
            for term, rows in self.owners[site].items()
            for column in _columns([term])
            if column.shape == rows.shape
        ]
        for turn in range(count):
            yield self._values(state, site, 1, points)[0]
            if columns:
                rows, column = columns[turn % len(columns)]
                order, values = self.rng.permutation(len(rows)), np.full(site.size + 1, np.nan)
                values[rows[order]] = column[order]
                values = self._jittered(values[:-1]).reshape(site.random.shape)
                yield np.broadcast_to(values, (points, *values.shape))

    def _swaps(self, x: np.ndarray, state: Evaluation, mixture: Components) -> Iterator[np.ndarray]:
        """Two components' parameters exchanged, but not their weights.

        Where the weights are ordered, each wrong order of the components is a mode of its own.
        """
        if any(map(is_ordered, mixture.weights)):
            for i, j in itertools.combinations(range(min(mixture.count, _MOST_COMPONENTS)), 2):
                blend = np.eye(mixture.count)
                blend[[i, j]] = blend[[j, i]]
                yield self._blended(x.copy(), state, mixture, blend)

    def _splits(
        self, x: np.ndarray, z: np.ndarray, state: Evaluation, mixture: Components
    ) -> Iterator[np.ndarray]:
        """One component set beside another, with the weights reset (Ueda et al. 2000).

        In the usual poor mode, one component covers two clusters while another has none.
        """
        x = x.copy()
        for site in mixture.weights:
            x[:, site.part] = 0
        for i, j in itertools.permutations(range(min(mixture.count, _MOST_COMPONENTS)), 2):
            blends = np.tile(np.eye(mixture.count), (len(_SPLITS), 1, 1))
            blends[:, i, i], blends[:, i, j] = _SPLITS, 1 - _SPLITS
            points = np.array([self._blended(x.copy(), state, mixture, each) for each in blends])
            # As far apart as costs little, since the gradient vanishes where the two coincide.
            yield points[np.argmax(self._heights(points, z)[:, 0] + np.log(_SPLITS))]

    def _blended(
        self, x: np.ndarray, state: Evaluation, mixture: Components, blend: np.ndarray
    ) -> np.ndarray:
        """The point at which each component is a weighted mean of the present ones."""
        values = {s: np.moveaxis(state.full(s.random), a + 1, -1) for s, a in mixture.axes.items()}
        for site in filter(is_ordered, mixture.axes):
            blend = blend[np.argsort(blend @ values[site].reshape(-1, mixture.count)[0])]
        for site, axis in mixture.axes.items():
            x = self._with_values(x, state, site, np.moveaxis(values[site] @ blend.T, -1, axis + 1))
        return x


def _rows_of(site: Site) -> Iterator[slice]:
    length = site.random.shape[-1]
    return (slice(start, start + length) for start in range(0, site.size, length))


def _columns(terms: Iterable[Term]) -> list[Input]:
    """The data that the terms compute with. A label or a position is no value to try."""
    nodes = ancestors(term.node for term in terms)
    read = (arg for node in nodes if not isinstance(node, Take) for arg in node.parents)
    return [node for node in dict.fromkeys(read) if isinstance(node, Input) and node.size > 1]
