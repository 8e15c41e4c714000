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

_DENSE_A_ROW = 4
"""A product with so many entries for each row of data costs less than a gather of those rows."""


class _Scaled(NamedTuple):
    """A piece of a predictor, times some unknown numbers."""

    piece: Piece
    factors: tuple[Node, ...] = ()


def centre_hierarchies(plan: Plan) -> Plan:
    """Centres the finest effect of each predictor, and those in which it is nested."""
    sites = {site.random: site for site in plan.sites}
    parents = set(randoms_in(cause for random in sites for cause in causes(random)))
    # From coarse to fine. An effect reads only those before it, so that none can read itself.
    effects = [r for r, site in sites.items() if r not in parents and _is_effect(site)]
    effects.sort(key=lambda random: (random.size, not random.dist.event))
    for predictor in _predictors(plan) if effects else ():
        pieces = [each for each in _pieces(predictor) if _is_placed(each, sites)]
        finer, nests = None, False
        for place, random in reversed(list(enumerate(effects))):
            own = [each for each in pieces if each.piece.node is random]
            if len(own) != 1 or sites[random].has(HierarchicalCentring):
                continue
            piece, factors = own[0]
            if piece.matrix is not None or np.ptp(piece.weight) or not piece.weight.any():
                continue
            levels = _levels(piece)
            if not all(map(_is_positive, factors)) or not _is_nested(finer, levels):
                continue
            finer, later = levels, set(effects[place:])
            if not later.isdisjoint(randoms_in(factors)):
                continue
            # The entries of a series or a map are not its coordinates.
            rest = [] if random.dist.event else pieces
            rest = [each for each in rest if later.isdisjoint(randoms_in(_nodes(each)))]
            nests = nests or any(_is_grouping(other, levels) for other, _ in rest)
            rest = rest if nests or factors else []
            if rest or factors:
                sites[random] = _centred(sites[random], own[0], rest)
    return in_placing_order(plan, sites)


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
    return [node for node in nodes if node not in inner]


def _parts(node: Node) -> Sequence[Node]:
    """The vectors and numbers in which a vector is linear, given any unknown numbers."""
    if node.ndim != 1 or node.size == 1:
        return ()
    if isinstance(node, Take) and isinstance(node.indices[0], Input) and _parts(node.source):
        return [node.source]
    if not summands(node) and is_op(node, prim.MULTIPLY) and not all(a.ndim for a in node.args):
        return [arg for arg in node.args if arg.ndim]
    return summands(node)


def _pieces(vector: Node) -> Iterator[_Scaled]:
    """Its unknown pieces, also those within a multiple, or within a sum whose entries it picks."""
    for outer in pieces_of(vector):
        node = outer.node
        if node is None:
            continue
        if outer.matrix is not None or not _parts(node) or (node is vector and summands(node)):
            yield _Scaled(outer)
            continue
        multiple = isinstance(node, Op) and not summands(node)
        factors = tuple(arg for arg in node.parents if multiple and not arg.ndim)
        for inner, more in _pieces(_parts(node)[0] if multiple else node):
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


def _is_placed(scaled: _Scaled, sites: dict[Random, Site]) -> bool:
    """Whether a position fixes its value."""
    return all(r in sites or r.known.all() for r in randoms_in(_nodes(scaled)))


def _is_positive(node: Node) -> bool:
    if isinstance(node, Random):
        return not node.dist.discrete and bool(np.all(before_sampling(node).bounds()[0] >= 0))
    if is_op(node, prim.MULTIPLY, prim.DIVIDE):
        return all(map(_is_positive, node.args))
    if isinstance(node, Take):
        return _is_positive(node.source)
    if is_op(node, prim.SQRT):
        return not any(isinstance(n, Input) and not n.value.all() for n in ancestors([node]))
    return is_op(node, prim.EXP) or (isinstance(node, Input) and bool(np.all(node.value > 0)))


def _is_nested(finer: np.ndarray | None, levels: np.ndarray) -> bool:
    """Whether all the rows of each finer level share a level."""
    if finer is None:
        return True
    of_finer = np.zeros(finer.max() + 1, int)
    of_finer[finer] = levels
    return np.array_equal(of_finer[finer], levels)


def _is_grouping(piece: Piece, finer: np.ndarray) -> bool:
    """Whether the piece is an intercept for each group of these levels."""
    indexed = piece.matrix is None and _size(piece) > 1 and not np.ptp(piece.weight)
    return indexed and _is_nested(finer, _levels(piece))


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
    if isinstance(piece.matrix, Product):
        table = table @ piece.matrix.left
        right = piece.matrix.right
        node = node if right is None else _product(right, node, span)
    elif piece.matrix is not None:
        return _product(table @ piece.matrix, node, span)
    elif node.size == 1:
        return gufunc(prim.MULTIPLY, [constant(table.sum(axis=1), span), node], span)
    else:
        ones = np.ones(rows), (np.arange(rows), _levels(piece))
        table = table @ scipy.sparse.csr_array(ones, (rows, node.size))
    if np.diff(table.indptr).max() <= 1:
        picked = take(node, [constant(abs(table).argmax(axis=1), span)], 0, span)
        return gufunc(prim.MULTIPLY, [constant(table.sum(axis=1), span), picked], span)
    cheap = count * node.size <= _DENSE_A_ROW * rows
    return _product(table.toarray() if cheap else table.mean(axis=0), node, span)


def _product(matrix: np.ndarray, vector: Node, span: Span) -> Node:
    return gufunc(prim.DOT, [constant(matrix, span), vector], span, [1, 1])
