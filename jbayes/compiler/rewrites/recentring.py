"""Moving the mean of a group effect into the intercept beside it.

In `b + u[group]` the data fix `b + mean(u[group])` and the contrasts of `u`, and say nothing of
`mean(u)`. So the intercept's coordinate is that sum, and a reflection gives `mean(u)` a coordinate
of its own, which can then be non-centred while the contrasts stay centred.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import in_placing_order
from jbayes.compiler.rewrites.linear import Piece, pieces_of, sums_in
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import Term
from jbayes.compiler.transforms import ChangeOfBasis, PartialCentring, Reflection, Shift, Transform
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Random, Take, ancestors, causes, randoms_in
from jbayes.graph.rows import dist_rows

FEW_LEVELS = 32
"""Up to this, a product with a dense matrix costs little more than a reflection."""
_ROWS_COMPARED = 1000
"""Enough to tell a design's column from the effect's multiplier. A mistake only costs speed."""


def recentre(plan: Plan) -> Plan:
    """Moves the mean of each group effect that stands beside an intercept."""
    sites = {site.random: site for site in plan.sites}
    parents = set(randoms_in(cause for random in sites for cause in causes(random)))
    intercepts = {
        random
        for random, site in sites.items()
        if not (site.in_terms or site.transforms) and random not in parents and random.ndim < 2
        if before_sampling(random).coordinates == "real" and not random.dist.event
    }
    means: dict[Random, list[tuple[int, Node, np.ndarray]]] = {}
    groups: dict[Random, np.ndarray] = {}
    seen: set[Node] = set()
    for pieces in _sums(plan.terms):
        for effect in pieces:
            group = _group_of(effect, sites) if effect.node not in seen else None
            beside = group and next(_intercepts(effect, pieces, intercepts), None)
            if group and beside and effect.node is not None:
                seen.add(effect.node)
                intercept, entry = beside
                assert effect.index is not None
                rows = groups[group] = np.bincount(effect.index.astype(int), None, group.shape[0])
                # By rows, so that a level with next to no data cannot drag the intercept about.
                means.setdefault(intercept, []).append((entry, effect.node, rows / rows.sum()))
    for group, rows in groups.items():
        transforms = PartialCentring(zero_mean=True), _mean_and_contrasts(rows, group)
        note = f"{sites[group].note}, with its mean moved into the intercept"
        sites[group] = replace(sites[group], transforms=transforms, note=note)
    for intercept, its_means in means.items():
        sites[intercept] = replace(sites[intercept], transforms=(Shift(tuple(its_means)),))
    return in_placing_order(plan, sites)


def without_mean_of(effect: Random, sites: dict[Random, Site]) -> dict[Random, Site]:
    """The intercepts, as they are when this effect's mean is not moved into them."""
    found = {}
    for random, site in sites.items():
        if site.transforms and isinstance(shift := site.transforms[0], Shift):
            means = tuple(mean for mean in shift.means if mean[1] is not effect)
            found[random] = replace(site, transforms=(Shift(means),) if means else ())
    return found


def _sums(terms: Sequence[Term]) -> Iterator[list[Piece]]:
    nodes = ancestors(term.node for term in terms)
    if any(isinstance(node, Take) and node.ndim and node.source.ndim for node in nodes):
        yield from map(pieces_of, sums_in(nodes))


def _group_of(effect: Piece, sites: dict[Random, Site]) -> Random | None:
    """The variable of independent, equal Normals with a fixed mean that a piece picks from."""
    node = effect.node if effect.index is not None else None
    node = node.source if isinstance(node, Take) and node.first == 1 and node.ndim == 1 else node
    if not isinstance(node, Random) or node not in sites or sites[node].tuned != PartialCentring():
        return None
    if not node.dist.traits.gaussian or not node.events or node.shape[0] < 2:
        return None
    alike = not any(
        isinstance(x, tuple) for x in dist_rows(node.dist, node.shape[0], len(node.events))
    )
    return node if alike and isinstance(node.dist.arguments["mu"], Input) else None


def _intercepts(
    effect: Piece, pieces: list[Piece], allowed: set[Random]
) -> Iterator[tuple[Random, int]]:
    """The parameters' entries that are multiplied by what the effect is multiplied by."""
    for piece in pieces:
        node, entry = piece.node, 0
        if isinstance(node, Take) and node.ndim == 0 and isinstance(at := node.indices[0], Input):
            node, entry = node.source, int(at.value)
        if not isinstance(node, Random) or node not in allowed or piece.index is not None:
            continue
        if piece.matrix is not None:
            rows = slice(0, min(len(piece.matrix), _ROWS_COMPARED))
            same = piece.columns(rows) == replace(effect, node=None).columns(rows)
            yield from ((node, int(column)) for column in np.flatnonzero(same.all(axis=0)))
        elif not piece.by_row and np.all(piece.weight == effect.weight):
            yield node, entry


def _mean_and_contrasts(rows: np.ndarray, group: Random) -> Transform:
    """An orthogonal map in which the mean of the levels, which have so many rows, is one entry."""
    if group.shape[0] <= FEW_LEVELS and group.ndim <= 2:
        return ChangeOfBasis(_helmert(rows))
    return Reflection(_householder(rows, group))


def _householder(rows: np.ndarray, group: Random) -> np.ndarray:
    """The unit normal of the reflection that swaps the mean's direction with one level's.

    That level becomes a sum of all the contrasts, so it is the one with the fewest rows.
    """
    count = group.shape[0]
    normal = np.full(count, count**-0.5)
    normal[np.argmin(rows)] += 1
    return (normal / np.linalg.norm(normal)).reshape((count,) + (1,) * (group.ndim - 1))


def _helmert(rows: np.ndarray) -> np.ndarray:
    """Columns for the mean, and for each level against the mean of those with more rows.

    Among a few levels, a reflection would mix one that is barely observed into every contrast.
    """
    count = len(rows)
    contrasts = np.diag(np.arange(count)) - np.triu(np.ones((count, count)), 1)
    contrasts[:, 0] = 1
    places = np.argsort(np.argsort(-rows, kind="stable"))
    return (contrasts / np.linalg.norm(contrasts, axis=0))[places]
