"""Moving the mean of a group effect into the intercept beside it.

In `b + u[group]` the data fix `b + mean(u[group])` and the contrasts of `u`, and say nothing of
`mean(u)`. So the intercept's coordinate is that sum, and a reflection gives `mean(u)` a coordinate
of its own, which can then be non-centred while the contrasts stay centred.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jbayes.compiler.rewrites.linear import Piece, pieces_of, summands
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import Term
from jbayes.graph.evaluate import probe
from jbayes.graph.nodes import Input, Node, Random, Take, ancestors, causes, randoms_in
from jbayes.graph.rows import dist_rows

_FEW_LEVELS = 32


def recentred(sites: Sequence[Site], terms: Sequence[Term]) -> list[Site]:
    """The sites in these coordinates, in an order in which they can be placed."""
    found = {site.random: site for site in sites if not site.in_terms}
    parents = set(randoms_in(cause for site in sites for cause in causes(site.random)))
    intercepts = {
        random
        for random, site in found.items()
        if site.centring == "centred" and random not in parents and random.ndim < 2
        if probe(random).coordinates == "real" and not random.dist.event
    }
    seen: set[Node] = set()
    for pieces in _sums(terms):
        for effect in pieces:
            group = _group_of(effect, found) if effect.node not in seen else None
            beside = group and next(_intercepts(effect, pieces, intercepts), None)
            if group and beside and effect.node is not None:
                seen.add(effect.node)
                intercept, entry = beside
                assert effect.index is not None
                rows = np.bincount(effect.index.astype(int), minlength=group.shape[0])
                # By rows, so that a level with next to no data cannot drag the intercept about.
                shifts = (*found[intercept].shifts, (entry, effect.node, rows / rows.sum()))
                found[intercept] = replace(found[intercept], shifts=shifts)
                found[group] = replace(
                    found[group], mirror=_mirror(rows, group), basis=_helmert(rows, group)
                )
    return sorted((found.get(site.random, site) for site in sites), key=lambda s: bool(s.shifts))


def _sums(terms: Sequence[Term]) -> Iterator[list[Piece]]:
    nodes = ancestors(term.node for term in terms)
    if any(isinstance(node, Take) and node.ndim and node.source.ndim for node in nodes):
        inner = {parent for node in nodes for parent in summands(node)}
        yield from (pieces_of(node) for node in nodes if summands(node) and node not in inner)


def _group_of(effect: Piece, sites: dict[Random, Site]) -> Random | None:
    """The variable of independent, equal Normals with a fixed mean that a piece picks from."""
    node = effect.node if effect.index is not None else None
    node = node.source if isinstance(node, Take) and node.first == 1 and node.ndim == 1 else node
    if not isinstance(node, Random) or node not in sites or sites[node].centring != "adaptive":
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
            rows = slice(0, min(len(piece.matrix), 1000))
            same = piece.columns(rows) == replace(effect, node=None).columns(rows)
            yield from ((node, int(column)) for column in np.flatnonzero(same.all(axis=0)))
        elif not piece.by_row and np.all(piece.weight == effect.weight):
            yield node, entry


def _mirror(rows: np.ndarray, group: Random) -> np.ndarray:
    """The unit normal of the reflection that swaps the mean's direction with one level's.

    That level becomes a sum of all the contrasts, so it is the one with the fewest rows.
    """
    count = group.shape[0]
    normal = np.full(count, count**-0.5)
    normal[np.argmin(rows)] += 1
    return (normal / np.linalg.norm(normal)).reshape((count,) + (1,) * (group.ndim - 1))


def _helmert(rows: np.ndarray, group: Random) -> np.ndarray | None:
    """Columns for the mean, and for each level against the mean of those with more rows.

    Among a few levels, a reflection would mix one that is barely observed into every contrast.
    """
    count = group.shape[0]
    if count > _FEW_LEVELS or group.ndim > 2:
        return None
    contrasts = np.diag(np.arange(count)) - np.triu(np.ones((count, count)), 1)
    contrasts[:, 0] = 1
    places = np.argsort(np.argsort(-rows, kind="stable"))
    return (contrasts / np.linalg.norm(contrasts, axis=0))[places]
