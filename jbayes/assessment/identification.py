"""Coefficients that the data do not determine: collinear terms, empty cells and separation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from jbayes.assessment.design import Design, design_of
from jbayes.compiler.gaussian.polynomials import TooLarge
from jbayes.errors import listing
from jbayes.graph.nodes import Random
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import Selection, thinned

_FLAT, _PASSES, _NEGLIGIBLE = 1e-12, 4, 1e-5
"""With columns of length 1, a direction is flat if its eigenvalue is below the first. So many
passes of the filter leave less than the last of any other."""
_DRAWS, _PROBES = 200, 300
"""Draws to weigh a finding by, and the most flat directions for which a remedy is worked out."""
_NOTABLE_SHARE = 0.75
"""Of a term's posterior variance. Flat directions that cause less do not double its sd: its prior
has pinned them, as that of a test's abilities is meant to."""
_MOST_VIF, _MOST_COLLINEAR = 400, 50
"""A variance inflation factor. A column beside its square or its product with another has tens.
So many nearly collinear columns are a spectrum or a basis, which the prior is meant to tame."""
_MOST_SEPARATED, _NEWTON_STEPS = 50, 20
"""A term of more entries is a population of effects, some of which have only one outcome."""


def unidentified_terms(posterior: Posterior, sampled: bool) -> list[str]:
    """The findings. Only `sampled` draws show whether the priors have settled the matter."""
    few = thinned(posterior, _DRAWS)
    first = few.block(0, slice(0, 1))

    @functools.cache
    def draws(random: Random) -> np.ndarray:
        return few.values(random).reshape(_DRAWS, -1)

    # What some of the rows determine, all of them do.
    for sample in (True, False):
        try:
            with np.errstate(all="ignore"):
                design = design_of(posterior.graph, lambda node: first.value(node)[0], sample)
        except TooLarge:
            break
        found = _Findings(design, posterior, draws if sampled else None) if design.blocks else ()
        if design.whole:
            return list(found)
        if not any(found):
            break
    return []


class _Findings:
    def __init__(
        self, design: Design, posterior: Posterior, draws: Callable[[Random], np.ndarray] | None
    ) -> None:
        self.design, self.graph, self.draws = design, posterior.graph, draws
        self.owners = design.owners
        matrix = scipy.sparse.vstack([block.matrix for block in design.blocks], format="csr")
        self.lengths = np.sqrt(np.bincount(matrix.indices, matrix.data**2, len(self.owners)))
        matrix.data /= np.where(self.lengths, self.lengths, 1)[matrix.indices]
        self.matrix, self.read = matrix, design.linear & (self.lengths > 0)
        self.rng = np.random.default_rng(0)

    def __iter__(self) -> Iterator[str]:
        if len(unread := np.flatnonzero(self.design.linear & ~self.read)):
            yield (
                f"The data say nothing about {self._entries(unread)}, so the posterior there is the"
                " prior. No observed row has that level or cell, or the column is 0 throughout."
                " Try merging levels, dropping the term, or a prior with a learnt scale, such as"
                " `Normal(0, s)`."
            )
        if not self.read.any():
            return
        flat = list(self._flat_groups())
        yield from (self._aliased(*group) for group in flat)
        others = self.read.copy()
        for columns, _ in flat:
            others[columns] = False
        yield from self._nearly_collinear(others)
        yield from self._separated()

    # Names.

    def _name(self, owner: int) -> str:
        """A `Baseline` keeps its free entries in an internal variable."""
        name = self.design.coefficients[owner].name
        return name.removesuffix("_free") if self.graph.variables[name].internal else name

    def _entries(self, columns: np.ndarray) -> str:
        names: list[str] = []
        for owner in np.unique(self.owners[columns]):
            random = self.design.coefficients[owner]
            flat = columns[self.owners[columns] == owner] - np.argmax(self.owners == owner)
            names += Selection(self._name(owner), random, random.axes, flat).names()
        return listing(f"`{name}`" for name in names)

    def _terms(self, columns: np.ndarray) -> str:
        """Each whole term by its name, and others by their entries."""
        names = []
        for owner in np.unique(self.owners[columns]):
            own = columns[self.owners[columns] == owner]
            whole = len(own) == np.sum(self.read & (self.owners == owner))
            names.append(f"`{self._name(owner)}`" if whole else self._entries(own))
        return listing(names, 8)

    def _centred_draws(self, columns: np.ndarray) -> np.ndarray:
        """(column, draw), in the units of the matrix."""
        assert self.draws is not None
        owners = np.unique(self.owners[columns])
        draws = np.hstack([self.draws(self.design.coefficients[owner]) for owner in owners])
        draws = draws[:, np.isin(np.flatnonzero(np.isin(self.owners, owners)), columns)]
        return ((draws - draws.mean(axis=0)) * self.lengths[columns]).T

    # Exact collinearity.

    def _flat_groups(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each set of columns that flat directions join, with random ones of those directions."""
        gram, columns = _gram(self.matrix), np.flatnonzero(self.read)
        while len(columns):
            flat_part, owners = _filter(gram[columns][:, columns]), self.owners[columns]
            moved = abs(flat_part(self.rng.normal(size=(len(columns), 3)))).max(1) > _NEGLIGIBLE
            if not moved.any():
                return
            if not len(pinned := self._pinned(columns[moved], moved, flat_part)):
                break
            columns = columns[~np.isin(owners, pinned)]
        else:
            return
        terms = np.unique(owners[moved])
        members = (owners[:, None] == terms) & moved[:, None]
        reached = abs(flat_part(members * self.rng.normal(size=members.shape))) > _NEGLIGIBLE
        count, group = scipy.sparse.csgraph.connected_components(1.0 * members.T @ reached)
        for tried in (_PROBES // 20, _PROBES):
            probes = flat_part(self.rng.normal(size=(len(columns), tried)))
            if np.linalg.matrix_rank(probes, rtol=_NEGLIGIBLE) < tried:
                break
        for number in range(count):
            own = members[:, group == number].any(axis=1)
            yield columns[own], probes[own]

    def _pinned(
        self, columns: np.ndarray, moved: np.ndarray, flat_part: Callable[[np.ndarray], np.ndarray]
    ) -> list[int]:
        """The terms to whose posterior variance the flat directions add little."""
        if self.draws is None:
            return []
        draws = np.zeros((len(moved), _DRAWS))
        draws[moved] = self._centred_draws(columns)
        share = 1 - (draws - flat_part(draws))[moved].var(axis=1) / draws[moved].var(axis=1)
        owners = self.owners[columns]
        return [o for o in np.unique(owners) if np.median(share[owners == o]) < _NOTABLE_SHARE]

    def _aliased(self, columns: np.ndarray, directions: np.ndarray) -> str:
        return (
            f"The data cannot tell {self._terms(columns)} apart: a change in some is undone by a"
            " change in others, so only the priors set their values. Predictions for rows like the"
            f" fitted ones are not affected. {self._remedy(columns, directions)}"
        )

    def _remedy(self, columns: np.ndarray, directions: np.ndarray) -> str:
        """Entries to fix at 0 that leave no flat direction, and lose nothing that the model can fit."""
        owners, basis = self.owners[columns], scipy.linalg.orth(directions, _NEGLIGIBLE)
        terms = sorted(np.unique(owners)[::-1], key=lambda o: -self.design.coefficients[o].size)
        baselines = [(o, True, self._references(o, columns)) for o in terms]
        whole = [o for o in terms if np.sum(owners == o) == np.sum(self.read & (self.owners == o))]
        drops = [(o, False, owners == o) for o in whole]
        for steps in ([*baselines, *drops], [*drops, *baselines]):
            left, taken = basis, []
            for owner, is_baseline, fixed in steps:
                if fixed.any() and left.shape[1] >= fixed.sum():
                    _, values, turned = np.linalg.svd(left[fixed])
                    if values.min() > _NEGLIGIBLE:
                        left, taken = left @ turned[len(values) :].T, [*taken, (owner, is_baseline)]
            if not left.shape[1] and basis.shape[1] < _PROBES:
                return self._in_words(sorted(taken))
        surplus = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
        fixing = f"fixing {self._entries(columns[np.sort(surplus)])} at 0, or "
        return (
            f"Try {fixing * (basis.shape[1] < _PROBES)}a prior with a learnt scale, such as"
            " `Normal(0, s)`, for the finest term."
        )

    def _references(self, owner: int, columns: np.ndarray) -> np.ndarray:
        """Which of the columns `Baseline` would fix at 0."""
        random = self.design.coefficients[owner]
        plain = not (random.dist.event or self.graph.variables[random.name].internal)
        if not (plain and all(a.kind == "levels" and not a.header for a in random.axes)):
            return np.zeros(len(columns), bool)
        own = np.flatnonzero(self.owners == owner)[(np.indices(random.shape) == 0).any(0).ravel()]
        return np.isin(columns, own) & np.isin(own[self.read[own]], columns).all()

    def _in_words(self, steps: Sequence[tuple[int, bool]]) -> str:
        lines, dropped = [], [f"`{self._name(o)}`" for o, is_baseline in steps if not is_baseline]
        for random in (self.design.coefficients[o] for o, is_baseline in steps if is_baseline):
            axes, span = ", ".join(str(axis.name) for axis in random.axes), random.dist.span
            lines.append(f"`{random.name}[{axes}] ~ Baseline({span.text[span.start : span.end]})`")
        advice = [f"writing {listing(lines, 8)}"] if lines else []
        if dropped:
            why = "what it multiplies is constant, or follows from the other terms"
            advice.append(f"dropping {listing(dropped, 8)}: {why}")
        return f"Try {', and '.join(advice)}."

    # Near collinearity.

    def _nearly_collinear(self, usable: np.ndarray) -> Iterator[str]:
        """Among the slopes of the longest predictor, centred, since an intercept absorbs means."""
        matrix = max((block.matrix for block in self.design.blocks), key=lambda each: each.nnz)
        rows, filled = matrix.shape[0], np.bincount(matrix.indices, minlength=len(usable))
        columns = np.flatnonzero(usable & (filled > rows / 2))
        if not 1 < len(columns) < rows - 1:
            return
        table = matrix[:, columns].toarray() / self.lengths[columns]
        table -= table.mean(axis=0)
        covariance = table.T @ table
        varying = np.diag(covariance) > _FLAT
        suspects = columns[varying][_inflation(covariance[varying][:, varying]) > _MOST_VIF]
        if not 1 < len(suspects) <= _MOST_COLLINEAR:
            return
        if self.draws is not None:
            draws = self._centred_draws(suspects)
            if _inflation(draws @ draws.T).max() < _MOST_VIF / 4:
                return
        yield (
            f"The columns of {self._entries(suspects)} are nearly collinear, so the data say little"
            " about each alone. Try dropping one, or using their mean and their difference. Centre"
            " a column before taking its powers or products."
        )

    # Separation.

    def _separated(self) -> Iterator[str]:
        """Newton's method for a logistic regression on the sides, which converges unless some
        direction improves rows and worsens none (Albert and Anderson 1984)."""
        sides = np.concatenate([block.sides for block in self.design.blocks])
        sizes = np.bincount(self.owners)[self.owners]
        columns = np.flatnonzero(self.read & (sizes <= _MOST_SEPARATED))
        if not (sides.any() and len(columns)):
            return
        matrix, eta = self.matrix[:, columns], np.zeros(len(sides))
        for _ in range(_NEWTON_STEPS):
            p, q = scipy.special.expit(eta), scipy.special.expit(-eta)
            gram = _gram(scipy.sparse.diags_array(np.sqrt(p * q)) @ matrix)
            step = _solver(gram)(matrix.T @ (0.5 * ((1 + sides) * q - (1 - sides) * p)))
            change = matrix @ step
            if abs(change).max() < 0.5:  # Then weights exist that balance the two sides.
                return
            eta += change
        slack = _NEGLIGIBLE * abs(change).max()
        if np.all(np.where(sides, -sides * change, abs(change)) < slack):
            moved = columns[abs(step) > 1e-3 * abs(step).max()]
            yield (
                f"The data are separated: some values of {self._terms(moved)} predict"
                f" {np.sum(abs(change) > slack):,} of the rows perfectly, and larger ones fit"
                " better without end, so only the priors limit them. Try priors that state how"
                " large an effect can be, such as `Normal(0, 2.5)` on a standardised column, or"
                " merge a level whose outcomes are all alike with another."
            )


def _gram(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """The products of the columns. Those that are mostly filled are multiplied as a dense table."""
    filled = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 4
    dense, sparse = matrix[:, filled].toarray(), matrix[:, ~filled]
    mixed = scipy.sparse.csr_array(sparse.T @ dense)
    parts = [[scipy.sparse.csr_array(dense.T @ dense), mixed.T], [mixed, sparse.T @ sparse]]
    places = np.argsort(np.argsort(~filled, kind="stable"))
    return scipy.sparse.block_array(parts, format="csr")[places][:, places]


def _solver(gram: scipy.sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Solves with the Gram matrix, made regular by adding `_FLAT` to its diagonal."""
    regular = (gram + _FLAT * scipy.sparse.eye_array(gram.shape[0])).tocsc()
    return scipy.sparse.linalg.splu(regular, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve


def _filter(gram: scipy.sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """The projection onto the flat directions, by inverse iteration."""
    solve = _solver(gram)

    def nearly(x: np.ndarray) -> np.ndarray:
        for _ in range(_PASSES):
            x = _FLAT * solve(x)
        return x

    # Rounding leaves each flat direction a gain of 1 + e, and this makes that 1 - e².
    return lambda x: nearly(2 * x - nearly(x))


def _inflation(covariance: np.ndarray) -> np.ndarray:
    """Each variance over what is left of it given the others."""
    unit = np.diag(covariance) ** -0.5
    regular = unit[:, None] * covariance * unit + _FLAT * np.eye(len(unit))
    return np.diag(np.linalg.inv(regular))
