"""Centring a group effect on the rest of its predictor: hierarchical centring.

In `b * x + v[region] + u[town]` the data fix each town's whole sum, so `u` must undo every move of
`b` and `v`. Here that sum is what gets partly centred. The coarser terms then move as if `u` had
been integrated out, and each coarser factor in turn is treated likewise. The sums are handed down
from level to level, so the rows gather only the last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import PARTLY_CENTRED, in_placing_order
from jbayes.compiler.rewrites.linear import Piece, Product, pieces_of, summands
from jbayes.compiler.rewrites.recentring import FEW_LEVELS, without_mean_of
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import with_nodes
from jbayes.compiler.transforms import HierarchicalCentring, PartialCentring
from jbayes.errors import Span
from jbayes.graph.axes import Axis
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Input, Node, Op, Random, ancestors, causes, is_op, randoms_in
from jbayes.graph.ops import combined, constant, gufunc, repeated, take
from jbayes.graph.signs import is_positive
from jbayes.library import primitives as prim

_MOST_DEPTH = 4
"""Of sums within multiples. BYM2's `(s * (a * u + b * v))[area]` has 3. Each adds work."""
_DENSE_A_ROW = 4
"""A product with so many entries for each row of data costs less than a gather of those rows."""


class _Scaled(NamedTuple):
    """A piece of a predictor, times some unknown numbers."""

    piece: Piece
    factors: tuple[Node, ...] = ()

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.piece.node, *self.factors) if node]


def centre_hierarchies(plan: Plan) -> Plan:
    """Centres the finest effect of each predictor, and those in which it is nested."""
    sites = {site.random: site for site in plan.sites}
    effects = [random for random, site in sites.items() if _is_effect(site)]
    if not effects or plan.integrals or plan.gibbs:
        return plan
    effects.sort(key=lambda random: (-random.size, bool(random.dist.event)))
    # Nothing that is placed before an effect may read it.
    read = set(randoms_in(cause for random in sites for cause in causes(random)))
    read.update(smooth.white for smooth in plan.graph.smooths.values())
    nodes = ancestors(term.node for term in plan.terms)
    inner, new = {part for node in nodes for part in _parts(node)}, dict[Node, Node]()
    # The last first: a sum whose entries another one picks tells less of their data.
    for predictor in (node for node in reversed(nodes) if _parts(node) and node not in inner):
        pieces = list(_pieces(predictor))
        if all(_is_sound(each, sites) for each in pieces):
            read.update(randoms_in(factor for each in pieces for factor in each.factors))
            if hierarchy := _hierarchy([r for r in effects if r not in read], pieces):
                new[predictor] = _centre(hierarchy, pieces, sites, predictor)
                read.update(randoms_in([predictor]))
    return in_placing_order(replace(plan, terms=with_nodes(plan.terms, new)), sites)


def _is_effect(site: Site) -> bool:
    """Whether it is a long vector with a location and a scale. `recentre` serves few levels."""
    if site.random.ndim != 1 or site.size <= FEW_LEVELS or site.in_terms:
        return False
    known = before_sampling(site.random)
    linear = known.coordinates in ("real", "cosines", "wavelets") and not known.matrix_scale
    plain = type(site.tuned) is PartialCentring or not site.transforms
    return plain and linear and known.location_scale() is not None


def _parts(node: Node) -> Sequence[Node]:
    """The nodes of which a vector is a sum, or the vector of which it is a multiple."""
    if is_op(node, prim.MULTIPLY) and node.size > 1 and sorted(a.ndim for a in node.args) == [0, 1]:
        return summands(node) or [arg for arg in node.args if arg.ndim]
    return summands(node)


def _pieces(vector: Node, depth: int = _MOST_DEPTH) -> Iterator[_Scaled]:
    """Its pieces, also those within a multiple, or within a sum whose entries it picks."""
    for outer in pieces_of(vector):
        node = outer.node
        if node is None or outer.matrix is not None or not (depth and _parts(node)):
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
    return replace(piece, index=_levels(piece)[rows] if _size(piece) > 1 else None)


def _size(piece: Piece) -> int:
    return piece.node.size if piece.node else 1


def _levels(piece: Piece) -> np.ndarray:
    """The entry of its node that each row reads."""
    return np.arange(_size(piece)) if piece.index is None else piece.index.astype(int)


def _is_sound(scaled: _Scaled, sites: dict[Random, Site]) -> bool:
    """Whether every position gives it a finite value, even in rows that the model passes over."""
    arrays = scaled.piece.weight, 0 if scaled.piece.matrix is None else scaled.piece.matrix
    # A smooth has coordinates of its own, which the intercept follows.
    if any(isinstance(array, Product) or not np.isfinite(array).all() for array in arrays):
        return False
    return all(r in sites or r.known.all() for r in randoms_in(scaled.nodes)) and all(
        node.primitive.linear or node.primitive.bilinear
        if isinstance(node, Op)
        else not isinstance(node, Input) or np.isfinite(node.value).all()
        for node in ancestors(node for node in scaled.nodes if not is_positive(node))
    )


def _hierarchy(effects: list[Random], pieces: list[_Scaled]) -> list[_Scaled]:
    """The pieces of those effects that are intercepts, each nested in the next.

    `recentre` serves a lone factor for less, unless it is written non-centred.
    """
    found: list[_Scaled] = []
    for random in effects:
        own = [each for each in pieces if random in ancestors(each.nodes)]
        once = len(own) == 1 and own[0].piece.node is random
        if once and _is_intercepts(own[0].piece, found) and all(map(is_positive, own[0].factors)):
            found += own
    groupings = sum(_is_intercepts(piece, found[:1]) for piece, _ in pieces)
    return found if found and (groupings > 1 or found[0].factors) else []


def _is_intercepts(piece: Piece, finer: list[_Scaled]) -> bool:
    """Whether it has a number for each level, which all the rows of a `finer` level share."""
    if piece.matrix is not None or _size(piece) == 1 or np.ptp(piece.weight):
        return False
    return bool(piece.weight.any()) and all(_is_shared(piece, each.piece) for each in finer[-1:])


def _first_rows(effect: Piece) -> np.ndarray:
    """A row for each level; any, for a level with none."""
    rows, levels = np.zeros(_size(effect), int), _levels(effect)
    rows[levels] = np.arange(len(levels))
    return rows


def _is_shared(piece: Piece, effect: Piece) -> bool:
    """Whether it is the same in all the rows of each of the effect's levels."""
    like = _picked(piece, _first_rows(effect)[_levels(effect)])
    same = _levels(like) == _levels(piece) if piece.matrix is None else like.matrix == piece.matrix
    return bool(np.all(same) and np.all(like.weight == piece.weight))


def _centre(
    hierarchy: list[_Scaled], pieces: list[_Scaled], sites: dict[Random, Site], predictor: Node
) -> Node:
    """Changes the hierarchy's sites, and gives the predictor in terms of their sums."""
    rest, span = [each for each in pieces if each not in hierarchy], predictor.span
    for own in reversed(hierarchy):
        (piece, factors), effect = own, own.piece.node
        assert isinstance(effect, Random)
        note, offsets = PARTLY_CENTRED, []
        # The entries of a series or a map are not its coordinates.
        if not effect.dist.event:
            rows, weight = _first_rows(piece), piece.weight.flat[0]
            shared = [each for each in rest if _is_shared(each.piece, piece)]
            rest = [each for each in rest if each not in shared]
            by_level = (_Scaled(_picked(p, rows).times(1 / weight), more) for p, more in shared)
            exact = _sum([_node(each, span) for each in by_level], span)
            offsets = [exact, *(_averaged(each, piece, span) for each in rest)]
            whole = _sum([exact, combined(prim.MULTIPLY, [*factors, _plain(effect)], span)], span)
            own, note = _Scaled(replace(piece, node=whole)), f"{note}, on the rest of its predictor"
        if offsets or factors:
            factor = combined(prim.MULTIPLY, factors or [constant(1, span)], span)
            transform = HierarchicalCentring(offset=_sum(offsets, span), factor=factor)
            sites[effect] = replace(sites[effect], transforms=(transform,), note=note)
            sites |= without_mean_of(effect, sites)
        rest.append(own)
    return repeated(_sum([_node(each, span) for each in rest], span), predictor.axes)


def _sum(nodes: list[Node], span: Span) -> Node:
    return combined(prim.ADD, nodes, span) if nodes else constant(0, span)


def _plain(node: Node) -> Node:
    """The node on plain positions, which can stand beside those of any other grouping."""
    return repeated(node, tuple(map(Axis, node.shape)))


def _node(scaled: _Scaled, span: Span) -> Node:
    """The node that has its value."""
    piece, node = scaled.piece, scaled.piece.node
    if node and piece.matrix is not None:
        node = gufunc(prim.DOT, [constant(piece.matrix, span), node], span, [1, 1])
    elif node and piece.index is not None:
        node = take(node, [constant(piece.index, span)], 0, span)
    weights = [] if node and np.all(piece.weight == 1) else [constant(piece.weight, span)]
    factors = [*scaled.factors, *weights, *([_plain(node)] if node else [])]
    return combined(prim.MULTIPLY, factors, span)


def _averaged(scaled: _Scaled, effect: Piece, span: Span) -> Node:
    """Its mean at each of the effect's levels. Where that is dear, all get the mean of those."""
    piece, levels, count = scaled.piece, _levels(effect), _size(effect)
    shares = piece.weight / (np.bincount(levels)[levels] * effect.weight)
    size, rows = _size(piece), np.arange(len(levels))
    if piece.matrix is not None:
        table = scipy.sparse.csr_array((shares, (levels, rows)), (count, len(rows))) @ piece.matrix
    elif size == 1:
        mean = Piece(np.bincount(levels, shares, count), piece.node)
        return _node(_Scaled(mean, scaled.factors), span)
    elif count * size <= _DENSE_A_ROW * len(rows):
        table = np.bincount(levels * size + _levels(piece), shares, count * size).reshape(-1, size)
    else:
        table = np.bincount(_levels(piece), shares, size) / count
    return _node(_Scaled(Piece(np.ones(()), piece.node, matrix=table), scaled.factors), span)
