"""Searches for other modes by large moves of one parameter at a time.

Gradients lead only to the nearest mode. A scan tries many values of one entry: from its prior, from
the data, and at every order of magnitude from where it stands.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jbayes.compiler.components import Components, is_ordered, mixtures
from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.elimination import AtEachState, Latent, sum_by, varying
from jbayes.compiler.ridges import ridges
from jbayes.compiler.sites import Site
from jbayes.compiler.solves import require_steps_to_spare
from jbayes.compiler.terms import Term, depends_on
from jbayes.graph.dependence import behind
from jbayes.graph.nodes import Input, Take, ancestors, causes, is_op, randoms_in
from jbayes.library import primitives as prim
from jbayes.target import LogDensity

_WORK, _EVALUATIONS = 3e7, (1000, 8000)
"""Array entries for one pass of scans, a few hundredths of a second, and the range of evaluations
that they buy. A run of NUTS takes about 40,000 gradients."""
_TRIES, _RUGGED_TRIES = 256, 4800
"""For one entry in one pass. A location's peaks lie among the data and draw it from afar, but a
frequency's peak can be one in hundreds."""
_FEWEST_VALUES, _VALUES_TOGETHER = 12, (4, 24)
"""Of one scan, and the range for a scan of all a variable's entries, each on its own rows."""
_BLOCK = 200_000
"""Entries in the largest array of that scan, which then stays in the cache."""
_MAGNITUDES, _MODEST_MAGNITUDES = (-1.5, 4.0), (-1.5, 0.5)
"""The powers of ten between which a move's length is spread evenly. The second are for what a
differential equation reads, since absurd values of that take long to rule out."""
_MOST_COMPONENTS = 12
"""Past this, trying each pair of a mixture's components costs more than it finds."""
_RIDGE_COORDINATES, _RIDGES, _RIVALS_ON_RIDGES = 16, 3, 8
"""The most coordinates among which ridges are sought, ridges followed, and rivals moved on them."""
_FAR = np.geomspace(1, 1e4, 24)
"""The lengths of the moves along a ridge, in standard deviations."""
_SPLIT = 1e-3
"""The share of its distance from another that a component keeps when it is set beside it."""

Entry = int | slice
"""One of a variable's flat entries, or a vector of them that is the location of rows of data."""


class Scanner:
    """A `target.Scanner` of the `sites`, each with whether its peaks may be many and narrow."""

    def __init__(
        self,
        model: Density,
        sites: Mapping[Site, bool],
        cost: int,
        rng: np.random.Generator,
        density: LogDensity,
    ) -> None:
        self.model, self.density, self.rng = model, density, rng
        self.solved = set(behind(node for node in model.nodes if is_op(node, prim.ODE)))
        self.affordable = 0 if self.solved else _WORK / max(cost, 1)
        self.size = sum(site.size for site in model.plan.sites)
        self.centring = np.ones(self.size)
        self.mixtures = list(mixtures(model.plan))
        self.data: dict[Site, list[Input]] = {}
        self.owners: dict[Site, dict[Term, np.ndarray]] = {}
        """For the sites whose entries are scanned all at once, the entry behind each row."""
        self.entries: list[tuple[Site, Entry, int]] = []
        """Those of the other sites, each with the tries that it should have."""
        for site in (s for s in sites if s.free == s.random.shape and s.sampled is None):
            terms = [term for term in model.terms if depends_on(term.node, [site.random])]
            self.data[site] = _columns(terms)
            if owners := _owners(model, site, terms):
                self.owners[site] = owners
                continue
            entries: list[Entry] = [*range(site.size)]
            if self._like_rows(site):
                length = site.random.shape[-1]
                entries += [slice(i, i + length) for i in range(0, site.size, length)]
            self.entries += [(site, k, _RUGGED_TRIES if sites[site] else _TRIES) for k in entries]

    def explore(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            x, thrown = x.copy(), slice(1, None, 2)
            for site, entry, _ in self._scans(len(x)):
                moved = self._line(x[thrown], z[thrown], site, entry, 1)[0][0]
                x[thrown] = self._if_finite(moved, x[thrown], z[thrown])
            x = self._greedy(self._together(self._greedy(x, z), z), z)
            best = self._heights(x, z).argmax()
            x = self._along_ridges(x[best], z[best], x, z)
            order = np.argsort(-self._heights(x, z), kind="stable")
        return x[order], z[order]

    def rivals(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The other peaks of each scan, and the mixtures rearranged. Each kind takes its turn."""
        x, z = x[None], z[None]
        with np.errstate(all="ignore"):
            state = self.model.state(x, z, self.centring)
            require_steps_to_spare(self.model, state)
            kinds = [self._together(x, z)] if self.owners else []
            for mixture in self.mixtures:
                # Splits free most poor modes, so they have two turns.
                splits = self._ranked(self._splits(x, z, state, mixture), z)
                kinds += [splits[::2], splits[1::2], self._swaps(x, state, mixture)]
            peaks = [self._other_peaks(x, z, *scan) for scan in self._scans(1)]
            highest = self._ranked(np.concatenate([x[:0], *peaks]), z)[:_RIVALS_ON_RIDGES]
            kinds.append(self._along_ridges(x[0], z[0], highest, z))
            ranked = [self._ranked(kind, z) for kind in kinds]
        turns = np.concatenate([np.arange(len(points)) for points in ranked])
        return np.concatenate(ranked)[np.argsort(turns, kind="stable")]

    def _ranked(self, points: np.ndarray, z: np.ndarray) -> np.ndarray:
        heights = self._heights(points, z)
        return points[np.argsort(-heights, kind="stable")[: np.isfinite(heights).sum()]]

    def _heights(self, points: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The log densities of (..., size) points, against which `z` broadcasts."""
        lead, x = points.shape[:-1], points.reshape(-1, self.size)
        z = np.broadcast_to(z, (*lead, z.shape[-1])).reshape(len(x), z.shape[-1])
        heights = self.density(x, z) if len(x) else np.zeros(0)
        if self.model.plan.mode and len(x):
            # Without the Jacobians, a scale of nearly 0 would look as good as any.
            jacobian = sum(
                p.jacobian for p in self.model.state(x, z, self.centring).placed.values()
            )
            heights = np.where(heights > -np.inf, heights + jacobian, heights)
        return heights.reshape(lead)

    def _if_finite(self, moved: np.ndarray, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.where(self.density(moved, z)[:, None] > -np.inf, moved, x)

    def _scans(self, points: int) -> Iterator[tuple[Site, Entry, int]]:
        """The entries that a pass can afford, shuffled, and how many values for each point."""
        left = float(np.clip(self.affordable, *_EVALUATIONS)) / points
        share = min(1 / points, left / max(sum(tries for *_, tries in self.entries), 1))
        for i in self.rng.permutation(len(self.entries)):
            if left > 0:
                site, entry, tries = self.entries[i]
                count = int(max(_FEWEST_VALUES, share * tries))
                yield site, entry, count
                left -= count

    def _greedy(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        for scan in self._scans(len(x)):
            lines = np.concatenate([x[None], self._line(x, z, *scan)[0]])
            x = lines[self._heights(lines, z).argmax(axis=0), np.arange(len(x))]
        return x

    def _along_ridges(
        self, at: np.ndarray, at_z: np.ndarray, x: np.ndarray, z: np.ndarray
    ) -> np.ndarray:
        """Each point at its best along each ridge through `at`, found roughly and then finely."""
        single = [site.start + k for site, k, _ in self.entries if isinstance(k, int)]
        if len(single) < 2 or not len(x):
            return x
        some = self.rng.permutation(single)[:_RIDGE_COORDINATES]
        for direction in ridges(lambda points: self._heights(points, at_z), at, some)[:_RIDGES]:
            moves = np.tile(np.r_[-_FAR, 0, _FAR][:, None], len(x))
            for _ in range(2):
                lines = x + moves[..., None] * direction
                best = self._heights(lines, z).argmax(axis=0), np.arange(len(x))
                x, moves = lines[best], np.linspace(-0.5, 0.5, 21)[:, None] * moves[best]
        return x

    def _line(
        self, x: np.ndarray, z: np.ndarray, site: Site, entry: Entry, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(count, point, size) positions that differ from `x` in one entry.

        With them come that entry's values: at `x`, and then at each of the positions.
        """
        state = self.model.state(x, z, self.centring)
        values = np.repeat(state.full(site.random)[None], count, axis=0)
        if isinstance(entry, int):
            tried = self._values(state, site, values.shape)
        else:  # A far cluster is near no move of one entry.
            rows = np.concatenate(self._like_rows(site))
            tried = self._jittered(self.rng.choice(rows, values.shape[:-1]))
        flat, lines = values.reshape(count, len(x), -1), np.repeat(x[None], count, axis=0)
        along = np.r_[flat[:1, :, entry], tried.reshape(flat.shape)[..., entry]]
        flat[..., entry] = along[1:]
        if is_ordered(site):
            # A component that passes another takes its scale and its weight along.
            for mixture in (m for m in self.mixtures if site in m.axes and site.random.ndim == 1):
                for other, axis in _unordered(mixture).items():
                    own = np.moveaxis(state.full(other.random), axis + 1, -1)[None]
                    order = values.argsort().reshape(count, len(x), *[1] * (own.ndim - 3), -1)
                    own = np.moveaxis(np.take_along_axis(own, order, -1), -1, axis + 2)
                    lines = self._with_values(lines, state, other, own)
            values.sort()
        return self._with_values(lines, state, site, values), along

    def _with_values(
        self, x: np.ndarray, state: Evaluation, site: Site, values: np.ndarray
    ) -> np.ndarray:
        x, free = x.copy(), site.distribution(state).to_free(values)
        x[..., site.part] = site.locate(state, free, self.centring, self.size)
        return x

    def _values(self, state: Evaluation, site: Site, shape: tuple[int, ...]) -> np.ndarray:
        """(count, point, ...) values, in equal shares from nearby, the prior and the data."""
        dist, here = site.distribution(state), state.full(site.random)
        dist = dist.d if is_ordered(site) else dist
        powers = _MODEST_MAGNITUDES if site.random in self.solved else _MAGNITUDES
        moves = self.rng.choice([-1, 1], shape) * 10 ** self.rng.uniform(*powers, shape)
        sources = [
            here + moves if dist.event_rank else dist.from_free(dist.to_free(here) + moves)[0]
        ]
        if dist.proper and dist.normalised:
            sources.append(dist.sample(self.rng, shape))
        if columns := self.data[site]:
            picks = [self._jittered(self.rng.choice(c.filled.ravel(), shape)) for c in columns]
            sources.append(self._any_of(picks))
        return self._any_of(sources)

    def _like_rows(self, site: Site) -> list[np.ndarray]:
        """The matrices of data whose rows are as long as the site's."""
        length = site.random.shape[-1:]
        fitting = (c for c in self.data[site] if c.ndim > 1 and c.shape[-1:] == length > (1,))
        return [column.filled.reshape(-1, *length) for column in fitting]

    def _any_of(self, options: list[np.ndarray]) -> np.ndarray:
        which = self.rng.integers(len(options), size=(1, *options[0].shape))
        return np.take_along_axis(np.stack(options), which, axis=0)[0]

    def _jittered(self, values: np.ndarray) -> np.ndarray:
        """A parameter that equals a datum exactly may sit on a kink, or on a pole."""
        return values + 1e-3 * np.std(values) * self.rng.standard_normal(values.shape)

    def _other_peaks(
        self, x: np.ndarray, z: np.ndarray, site: Site, entry: Entry, count: int
    ) -> np.ndarray:
        """The points of a scan that are above both neighbours, but for the peak that `x` is on."""
        lines, values = self._line(x, z, site, entry, count)
        line, order = np.r_[x, lines[:, 0]], np.argsort(values.reshape(1 + count, -1)[:, 0])
        heights = np.r_[-np.inf, self._heights(line, z)[order], -np.inf]
        rising = np.diff(heights) > 0
        hills = np.cumsum(rising[:-1] & ~np.append(True, rising[:-2]))
        peaks = rising[:-1] & ~rising[1:] & (hills != hills[order == 0])
        return line[order[peaks]]

    def _together(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Moves each entry of the separable sites to the best of some values, all at once."""
        count = int(np.clip(self.affordable / len(x), *_VALUES_TOGETHER))
        for site, owners in self.owners.items():
            state, random = self.model.state(x, z, self.centring), site.random
            here, general = state.full(random), (count, len(x), *random.shape)
            own = (np.broadcast_to(v, (1, *here.shape)) for v in self._own_values(site, count))
            values = np.concatenate([here[None], self._values(state, site, general), *own])
            heights = np.array(site.distribution(state).logpdf(values))
            if not site.centred:  # A prior that is learnt from the entries will follow them.
                heights = np.where(heights > -np.inf, 0, heights)
            moving = varying((term.node for term in owners), [random])
            step = max(1, _BLOCK // (len(x) * self.model.widest()))
            for some in (slice(i, i + step) for i in range(0, len(values), step)):
                tried = AtEachState(state, moving)
                tried.values[random] = values[some]
                parts = (sum_by(tried(t.node), rows, site.size) for t, rows in owners.items())
                heights[some] += np.reshape(sum(parts), heights[some].shape)
            best = np.fmax(heights, -np.inf).argmax(axis=0, keepdims=True)
            moved = self._with_values(x, state, site, np.take_along_axis(values, best, axis=0)[0])
            x = self._if_finite(moved, x, z)
        return x

    def _own_values(self, site: Site, count: int) -> Iterator[np.ndarray]:
        """For each entry, a value of the data in one of its own rows, or NaN if it has none."""
        columns = [
            (rows.ravel(), column.filled.ravel())
            for term, rows in self.owners[site].items()
            for column in _columns([term])
            if column.shape == rows.shape
        ]
        for rows, column in itertools.islice(itertools.cycle(columns), count):
            order, values = self.rng.permutation(len(rows)), np.full(site.size + 1, np.nan)
            values[rows[order]] = self._jittered(column[order])
            yield values[:-1].reshape(site.random.shape)

    def _swaps(self, x: np.ndarray, state: Evaluation, mixture: Components) -> np.ndarray:
        """Two components exchanged in all but what is ordered.

        A component that belongs on the other side of its neighbour is stopped by the constraint, so
        each wrong order is a mode of its own.
        """
        free, sites = _unordered(mixture), [*mixture.weights, *mixture.axes]
        if not any(map(is_ordered, sites)) or not free.keys() & mixture.axes:
            return x[:0]
        i, j = _pairs(mixture)
        blends = np.eye(mixture.count) - (i - j)[:, :, None] * (i - j)[:, None]
        return self._blended(x, state, free, blends[i.argmax(axis=1) < j.argmax(axis=1)])

    def _splits(
        self, x: np.ndarray, z: np.ndarray, state: Evaluation, mixture: Components
    ) -> np.ndarray:
        """Each component split in two, by moving the one that is missed least (Ueda et al. 2000).

        In the usual poor mode, one component covers two clusters while another has none. The copy
        has a scale that suits a cluster, so a scan can place it. The weights are reset.
        """
        x, (i, j) = x.copy(), _pairs(mixture)
        for site in mixture.weights:
            x[:, site.part] = 0
        blends = np.eye(mixture.count) + (1 - _SPLIT) * i[:, :, None] * (j - i)[:, None]
        points = self._blended(x, state, mixture.axes, blends)
        heights = np.where(j.T[j.any(axis=0)], self._heights(points, z), -np.inf)
        return self._greedy(points[heights.argmax(axis=1)], z)

    def _blended(
        self, x: np.ndarray, state: Evaluation, axes: Mapping[Site, int], blends: np.ndarray
    ) -> np.ndarray:
        """For each matrix, the point whose components are those weighted means of the present."""
        values = {s: np.moveaxis(state.full(s.random)[0], a, -1) for s, a in axes.items()}
        for site in filter(is_ordered, axes):
            order = np.argsort(blends @ values[site].reshape(-1, blends.shape[1])[0])
            blends = np.take_along_axis(blends, order[..., None], axis=1)
        x = np.repeat(x, len(blends), axis=0)
        for site, axis in axes.items():
            blended = np.einsum("bij,...j->b...i", blends, values[site])
            x = self._with_values(x, state, site, np.moveaxis(blended, -1, axis + 1))
        return x


def _unordered(mixture: Components) -> dict[Site, int]:
    """The sites that can take any order of the components, weights included, and their axes."""
    weights = (s for s in mixture.weights if s.random.shape == (mixture.count,))
    axes = {**dict.fromkeys(weights, 0), **mixture.axes}
    return {s: axis for s, axis in axes.items() if s.sampled is None and not is_ordered(s)}


def _pairs(mixture: Components) -> np.ndarray:
    """The first and the second of each ordered pair of components, as one-hot rows."""
    pairs = itertools.permutations(range(min(mixture.count, _MOST_COMPONENTS)), 2)
    return np.eye(mixture.count)[np.transpose(list(pairs))]


def _owners(model: Density, site: Site, terms: list[Term]) -> dict[Term, np.ndarray]:
    """For each term, the entry behind each of its rows, if no row reads two of the site's."""
    random = site.random
    if site.size < 2 or random.dist.event or site.in_terms or not set(terms) <= set(model.loose):
        return {}
    if random in randoms_in(c for other in model.plan.sites for c in causes(other.random)):
        return {}
    blocks, owned = Latent(random, np.ones(random.shape, bool)).blocks(terms)
    return owned if blocks[-1] + 1 == site.size else {}


def _columns(terms: Iterable[Term]) -> list[Input]:
    """The data that the terms compute with. A label or a position is no value to try."""
    nodes = ancestors(term.node for term in terms)
    read = (arg for node in nodes if not isinstance(node, Take) for arg in node.parents)
    return [node for node in dict.fromkeys(read) if isinstance(node, Input) and node.size > 1]
