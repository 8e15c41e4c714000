"""Centring a group effect on the rest of its predictor (Gelfand, Sahu and Carlin 1995).

In `b * x + v[region] + u[town]` the data fix each town's whole sum, so `u` must undo every move of
`b` and `v`. Here that sum is what gets partly centred. The coarser terms then move as if `u` had
been integrated out, and each coarser factor in turn is treated likewise.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import in_placing_order
from jbayes.compiler.rewrites.linear import Piece, Product, pieces_of, summands
from jbayes.compiler.rewrites.recentring import FEW_LEVELS
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import HierarchicalCentring, PartialCentring
from jbayes.errors import Span
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Op, Random, Take, ancestors, causes, is_op, randoms_in
from jbayes.graph.ops import constant, gufunc, take
from jbayes.library import primitives as prim
from jbayes.library.primitives import Primitive

_MOST_DEPTH = 4
"""Of sums within multiples. BYM2's `(s * (a * u + b * v))[area]` has 2; each can double the pieces."""
_DENSE_A_ROW = 4
"""A product with so many entries for each row of data costs less than a gather of those rows."""


class _Scaled(NamedTuple):
    """A piece of a predictor, times some unknown numbers."""

    piece: Piece
    factors: tuple[Node, ...] = ()


def centre_hierarchies(plan: Plan) -> Plan:
    """Centres the finest effect of each predictor, and those in which it is nested."""
    sites = {site.random: site for site in plan.sites}
    # Nothing that is placed before an effect may read it.
    read = set(randoms_in(cause for random in sites for cause in causes(random)))
    effects = [random for random, site in sites.items() if _is_effect(site)]
    effects.sort(key=lambda random: (-random.size, bool(random.dist.event)))
    for predictor in _predictors(plan) if effects else ():
        pieces = list(_pieces(predictor))
        if all(_is_sound(each, sites) for each in pieces):
            read.update(randoms_in(factor for each in pieces for factor in each.factors))
            sites |= _hierarchy([sites[r] for r in effects if r not in read], pieces)
            read.update(randoms_in([predictor]))
    return in_placing_order(plan, sites)


def _hierarchy(effects: list[Site], pieces: list[_Scaled]) -> dict[Random, Site]:
    """The new sites of those effects, from fine to coarse, that are nested intercepts."""
    found, finer, nests = {}, None, False
    for site in effects:
        own = [each for each in pieces if site.random in ancestors(_nodes(each))]
        if len(own) != 1 or own[0].piece.node is not site.random:
            continue
        piece, factors = own[0]
        if not (_is_intercepts(piece, finer) and all(map(_is_positive, factors))):
            continue
        finer, pieces = _levels(piece), [each for each in pieces if each is not own[0]]
        nests = nests or any(_is_intercepts(other, finer) for other, _ in pieces)
        # `recentre` serves a lone factor for less. A series's entries are not its coordinates.
        rest = pieces if (nests or factors) and not site.random.dist.event else []
        if rest or factors:
            found[site.random] = _centred(site, own[0], rest)
    return found


def _is_effect(site: Site) -> bool:
    """Whether it is a long vector with a location and a scale. Few levels are left to `recentre`."""
    if site.random.ndim != 1 or site.size <= FEW_LEVELS or site.in_terms:
        return False
    known = before_sampling(site.random)
    linear = known.coordinates in ("real", "cosines", "wavelets") and not known.matrix_scale
    plain = site.transforms in ((), (PartialCentring(),))
    return plain and linear and known.location_scale() is not None


def _predictors(plan: Plan) -> list[Node]:
    """The vectors that are sums or multiples, and are no part of a larger one."""
    nodes = [node for node in ancestors(term.node for term in plan.terms) if _parts(node)]
    inner = {part for node in nodes for part in _parts(node)}
    # The last first: a sum whose entries another one picks tells less of their data.
    return [node for node in reversed(nodes) if node not in inner]


def _parts(node: Node) -> Sequence[Node]:
    """The vectors and numbers of which a vector is a sum, or the vector of which it is a multiple."""
    if is_op(node, prim.MULTIPLY) and node.size > 1 and sorted(a.ndim for a in node.args) == [0, 1]:
        return summands(node) or [arg for arg in node.args if arg.ndim]
    return summands(node)


def _pieces(vector: Node, depth: int = _MOST_DEPTH) -> Iterator[_Scaled]:
    """Its unknown pieces, also those within a multiple, or within a sum whose entries it picks."""
    for outer in pieces_of(vector):
        if (node := outer.node) is None:
            continue
        if outer.matrix is not None or not (depth and _parts(node)):
            yield _Scaled(outer)
            continue
        factors = () if summands(node) else tuple(arg for arg in node.parents if not arg.ndim)
        for inner, more in _pieces(_parts(node)[0] if factors else node, depth - 1):
            inner = inner if outer.index is None else _picked(inner, _levels(outer))
            yield _Scaled(inner.times(outer.weight), factors + more)


def _picked(piece: Piece, rows: np.ndarray) -> Piece:
    piece = replace(piece, weight=piece.weight[rows] if piece.weight.size > 1 else piece.weight)
    if piece.matrix is not None:
        return replace(piece, matrix=piece.matrix[rows])
    return replace(piece, index=_levels(piece)[rows]) if _size(piece) > 1 else piece


def _size(piece: Piece) -> int:
    return piece.node.size if piece.node else 1


def _levels(piece: Piece) -> np.ndarray:
    """The entry of its node that each row reads."""
    return np.arange(_size(piece)) if piece.index is None else piece.index.astype(int)


def _nodes(scaled: _Scaled) -> list[Node]:
    return [node for node in (scaled.piece.node, *scaled.factors) if node]


def _is_sound(scaled: _Scaled, sites: dict[Random, Site]) -> bool:
    """Whether every position gives it a finite value, even in rows that the model passes over."""
    piece, nodes = scaled.piece, _nodes(scaled)
    arrays = piece.weight, 0 if piece.matrix is None else piece.matrix
    # A smooth has coordinates of its own, which the intercept follows.
    if any(isinstance(array, Product) or not np.isfinite(array).all() for array in arrays):
        return False
    return all(random in sites for random in randoms_in(nodes)) and all(
        node.primitive.linear or node.primitive.bilinear
        if isinstance(node, Op)
        else not isinstance(node, Input) or np.isfinite(node.value).all()
        for node in ancestors(node for node in nodes if not _is_positive(node))
    )


def _is_positive(factor: Node) -> bool:
    """Whether it is never 0 or below, where it has a value at all."""
    positive: set[Node] = set()
    for node in ancestors([factor]):
        if isinstance(node, Random):
            known = before_sampling(node)
            found = node.data is None and not known.discrete and np.all(known.bounds()[0] >= 0)
        elif isinstance(node, Input):
            found = np.all((node.value > 0) & (node.value < np.inf))
        elif isinstance(node, Take):
            found = node.source in positive
        elif is_op(node, prim.SQRT) and is_op(node.args[0], prim.SUBTRACT):
            found = positive.issuperset(node.args[0].args)  # As in `sqrt(1 - rho)`.
        else:
            keeps = is_op(node, prim.ADD, prim.MULTIPLY, prim.DIVIDE, prim.SQRT, prim.POWER)
            found = is_op(node, prim.EXP, prim.INVLOGIT) or (keeps and positive >= {*node.parents})
        positive.update([node] if found else [])
    return factor in positive


def _is_intercepts(piece: Piece, finer: np.ndarray | None) -> bool:
    """Whether it has a number for each level, which all the rows of a `finer` level share."""
    if piece.matrix is not None or _size(piece) == 1 or np.ptp(piece.weight):
        return False
    if finer is None or not piece.weight.any():
        return bool(piece.weight.any())
    levels, of_finer = _levels(piece), np.zeros(finer.max() + 1, int)
    of_finer[finer] = levels
    return np.array_equal(of_finer[finer], levels)


def _centred(site: Site, own: _Scaled, rest: list[_Scaled]) -> Site:
    random, span, levels = site.random, site.random.span, _levels(own.piece)
    shares = 1 / (np.bincount(levels)[levels] * own.piece.weight.flat[0])
    rows = np.arange(len(levels))
    means = scipy.sparse.csr_array((shares, (levels, rows)), (random.size, len(rows)))
    offsets = [
        _joined(prim.MULTIPLY, [*factors, _averaged(means, piece, span)], span)
        for piece, factors in rest
    ]
    transform = HierarchicalCentring(
        offset=_joined(prim.ADD, offsets or [constant(0, span)], span),
        factor=_joined(prim.MULTIPLY, own.factors or [constant(1, span)], span),
    )
    note = "centred as far as its data call for"
    note = f"{note}, on the rest of its predictor" if rest else note
    return replace(site, transforms=(transform,), note=note)


def _joined(primitive: Primitive, nodes: Sequence[Node], span: Span) -> Node:
    return functools.reduce(lambda a, b: gufunc(primitive, [a, b], span), nodes)


def _averaged(means: scipy.sparse.csr_array, piece: Piece, span: Span) -> Node:
    """The piece's mean at each level. Where that is dear, all levels get the mean of those."""
    node, (count, rows) = piece.node, means.shape
    assert node is not None
    table = means @ scipy.sparse.diags_array(np.broadcast_to(piece.weight, rows))
    if piece.matrix is not None:
        return _product(table @ piece.matrix, node, span)
    if node.size == 1:
        return gufunc(prim.MULTIPLY, [constant(table.sum(axis=1), span), node], span)
    ones = np.ones(rows), (np.arange(rows), _levels(piece))
    table = table @ scipy.sparse.csr_array(ones, (rows, node.size))
    if np.diff(table.indptr).max() <= 1:
        picked = take(node, [constant(abs(table).argmax(axis=1), span)], 0, span)
        return gufunc(prim.MULTIPLY, [constant(table.sum(axis=1), span), picked], span)
    cheap = count * node.size <= _DENSE_A_ROW * rows
    return _product(table.toarray() if cheap else table.mean(axis=0), node, span)


def _product(matrix: np.ndarray, vector: Node, span: Span) -> Node:
    return gufunc(prim.DOT, [constant(matrix, span), vector], span, [1, 1])
