"""Terms that are exactly collinear, and what to fix at 0 so that they are not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from jbayes.assessment.identification.columns import FLAT, NEGLIGIBLE, Columns, gram_of, solver
from jbayes.errors import listing
from jbayes.library.numerics import TINY

_PASSES = 4
"""Of inverse iteration. They leave a negligible part of any direction that is not flat."""
_PROBES = 300
"""The most flat directions for which a remedy is worked out."""
_MOST_COUPLED = 1500
"""Columns, besides the levels of one factor. A factorisation takes time as their cube."""
_NOTABLE_SHARE = 0.75
"""Of a term's posterior variance. Flat directions that cause less do not double its sd: its prior
has pinned them, as that of a test's abilities is meant to."""


def aliased(table: Columns) -> Iterator[tuple[np.ndarray, str]]:
    """Each set of columns that the data cannot tell apart, with the finding."""
    for columns, directions in _flat_groups(table):
        within = "the entries of " * (len(np.unique(table.owners[columns])) == 1)
        finding = (
            f"The data cannot tell {within}{table.terms(columns)} apart: a change in some is undone"
            " by a change in others, so only the priors set their values. Predictions for rows like"
            f" the fitted ones are not affected. {_remedy(table, columns, directions)}"
        )
        yield columns, finding


def _affordable(table: Columns) -> np.ndarray:
    """The columns that are judged, less the largest terms if they are too many."""
    columns = np.flatnonzero(table.judged)
    while len(columns) > _MOST_COUPLED:
        largest = table.owners[columns] == np.bincount(table.owners[columns]).argmax()
        is_factor = np.diff(table.matrix[:, columns[largest]].indptr).max() == 1
        if is_factor and np.sum(~largest) <= _MOST_COUPLED:
            break
        columns = columns[~largest]
    return columns


def _flat_groups(table: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each set of columns that flat directions join, with random ones of those directions."""
    columns, rng = _affordable(table), np.random.default_rng(0)
    while len(columns):
        flat_part, owners = _filter(gram_of(table.matrix[:, columns])), table.owners[columns]
        moved = abs(flat_part(rng.normal(size=(len(columns), 3)))).max(1) > NEGLIGIBLE
        if not moved.any():
            return
        if not len(pinned := _pinned(table, columns[moved], moved, flat_part)):
            break
        columns = columns[~np.isin(owners, pinned)]
    else:
        return
    terms = np.unique(owners[moved])
    members = (owners[:, None] == terms) & moved[:, None]
    reached = abs(flat_part(members * rng.normal(size=members.shape))) > NEGLIGIBLE
    count, group = scipy.sparse.csgraph.connected_components(1.0 * members.T @ reached)
    for tried in (_PROBES // 20, _PROBES):
        probes = flat_part(rng.normal(size=(len(columns), tried)))
        if np.linalg.matrix_rank(probes, rtol=NEGLIGIBLE) < tried:
            break
    for number in range(count):
        own = members[:, group == number].any(axis=1)
        yield columns[own], probes[own]


def _pinned(
    table: Columns,
    columns: np.ndarray,
    moved: np.ndarray,
    flat_part: Callable[[np.ndarray], np.ndarray],
) -> list[int]:
    """The terms to whose posterior variance the flat directions add little."""
    if table.draws is None:
        return []
    own = table.scaled_draws(columns)
    draws = np.zeros((len(moved), own.shape[1]))
    draws[moved] = own - own.mean(axis=1, keepdims=True)
    share = 1 - (draws - flat_part(draws))[moved].var(axis=1) / own.var(axis=1).clip(TINY)
    owners = table.owners[columns]
    return [o for o in np.unique(owners) if np.median(share[owners == o]) < _NOTABLE_SHARE]


def _remedy(table: Columns, columns: np.ndarray, directions: np.ndarray) -> str:
    """Entries to fix at 0 that leave no flat direction, and lose nothing that can be fitted."""
    owners, basis = table.owners[columns], scipy.linalg.orth(directions, NEGLIGIBLE)
    terms = sorted(np.unique(owners), key=lambda o: (-table.design.coefficients[o].size, -o))
    baselines = [(o, True, _references(table, o, columns)) for o in terms]
    whole = [o for o in terms if np.sum(owners == o) == np.sum(table.read & (table.owners == o))]
    drops = [(o, False, owners == o) for o in whole]
    for steps in ([*baselines, *drops], [*drops, *baselines]):
        left, taken = basis, list[tuple[int, bool]]()
        for owner, is_baseline, fixed in steps:
            if fixed.any() and left.shape[1] >= fixed.sum():
                _, values, turned = np.linalg.svd(left[fixed])
                if values.min() > NEGLIGIBLE:
                    left, taken = left @ turned[len(values) :].T, [*taken, (owner, is_baseline)]
        if not left.shape[1] and basis.shape[1] < _PROBES:
            return _in_words(table, sorted(taken))
    surplus = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    fixing = f"fixing {table.entries(columns[np.sort(surplus)])} at 0, or "
    return (
        f"Try {fixing * (basis.shape[1] < _PROBES)}a prior with a learnt scale, such as"
        " `Normal(0, s)`, for the finest term."
    )


def _references(table: Columns, owner: int, columns: np.ndarray) -> np.ndarray:
    """Which of the columns `Baseline` would fix at 0."""
    random = table.design.coefficients[owner]
    plain = not (random.dist.event or table.graph.variables[random.name].internal)
    if not (plain and all(a.kind == "levels" and not a.header for a in random.axes)):
        return np.zeros(len(columns), bool)
    own = np.flatnonzero(table.owners == owner)[(np.indices(random.shape) == 0).any(0).ravel()]
    return np.isin(columns, own) & np.isin(own[table.read[own]], columns).all()


def _in_words(table: Columns, steps: Sequence[tuple[int, bool]]) -> str:
    lines, dropped = [], [f"`{table.name(o)}`" for o, is_baseline in steps if not is_baseline]
    for random in (table.design.coefficients[o] for o, is_baseline in steps if is_baseline):
        axes, span = ", ".join(str(axis.name) for axis in random.axes), random.dist.span
        lines.append(f"`{random.name}[{axes}] ~ Baseline({span.text[span.start : span.end]})`")
    advice = [f"writing {listing(lines, 8)}"] if lines else []
    if dropped:
        why = "what it multiplies is constant, or follows from the other terms"
        advice.append(f"dropping {listing(dropped, 8)}: {why}")
    return f"Try {', and '.join(advice)}."


def _filter(gram: scipy.sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """The projection onto the flat directions, by inverse iteration."""
    solve = solver(gram)

    def nearly(x: np.ndarray) -> np.ndarray:
        for _ in range(_PASSES):
            x = FLAT * solve(x)
        return x

    # Rounding leaves each flat direction a gain of 1 + e, and this makes that 1 - e².
    return lambda x: nearly(2 * x - nearly(x))
