"""Weighted sums over rows, a few hundred rows and draws at a time, so that they stay in cache."""

from __future__ import annotations

import numpy as np

from jbayes.backend.threads import one_blas_thread
from jbayes.errors import ModelError
from jbayes.graph import Input, Node
from jbayes.graph.evaluate import compute
from jbayes.graph.nodes import in_order
from jbayes.graph.row_groups import Cells
from jbayes.graph.rows import Along, parent_axes, row_kinds, row_parents, row_sources
from jbayes.posterior.block import BaseBlock, width_of
from jbayes.posterior.draws import Quantities, check_result
from jbayes.prediction.products import with_products
from jbayes.progress import in_parallel

_TILE = 2**18
"""Draws times entries that are computed at once. Fewer would be slowed by the interpreter."""
_FEW_DRAWS_FROM = 16_000
"""Blocks are cut as for this many entries at most, which leaves them 125 draws."""
_BUFFER = 256
"""NumPy copies what it broadcasts along an axis that is shorter than its buffer."""


def shares(cells: Cells, weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to sum to 1 in each cell that has any."""
    if not weights.any():
        raise ModelError("The weights are all 0, so the rows have no mean.", "Give some a weight.")
    sums = np.bincount(cells.codes, weights)[cells.codes]
    return weights / np.where(sums > 0, sums, 1)


def totals(draws: Quantities, node: Node, cells: Cells, weights: np.ndarray) -> np.ndarray:
    """The (k, chain, draw, *cells, ...) sums along a node's first axis, for (k, row) weights.

    A cell with no rows, or no weight, is NaN.
    """
    shape = (len(weights), *draws.shape, cells.size, *node.shape[1:])
    check_result(node, shape)
    rows, weights = _distinct_rows(node, cells, weights)
    codes, tiles = cells.codes[rows], _Tiles(with_products(node), rows)
    found = np.zeros(shape)

    def fill(place: tuple[int, slice]) -> None:
        block, sums = draws.block(*place), found[:, *place]
        length, sources = max(1, _TILE // (block.count * tiles.width)), tiles.sources(block)
        for part in (slice(start, start + length) for start in range(0, len(rows), length)):
            own = codes[part]
            with np.errstate(all="ignore"):
                np.setbufsize(_BUFFER)  # Until the end of this block.
                values = tiles.value(block, sources, part)
                values = np.broadcast_to(values, (len(values), len(own), *node.shape[1:]))
                _add(sums, np.moveaxis(values, 1, -1), own, weights[:, part])

    width = max(tiles.shared_width, min(len(rows) * tiles.width, _FEW_DRAWS_FROM))
    with one_blas_thread():
        in_parallel(fill, draws.places([], width))
    found[:, :, :, np.bincount(codes, minlength=cells.size) == 0] = np.nan
    return found.reshape(*shape[:3], *(axis.size for axis in cells.axes), *shape[4:])


def _add(sums: np.ndarray, values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
    """Adds (draw, ..., row) values to (k, draw, cell, ...) sums. The rows are in order of cell."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1)) if codes[0] != codes[-1] else None
    for own, weight in zip(sums, weights, strict=True):
        if starts is None:
            own[:, codes[0]] += values @ weight
        else:
            own[:, codes[starts]] += np.moveaxis(
                np.add.reduceat(values * weight, starts, -1), -1, 1
            )


def _distinct_rows(node: Node, cells: Cells, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that count, in order of cell. One of those with equal data has all their weight."""
    size, rows = node.shape[0], np.flatnonzero(weights.any(axis=0))
    kinds = row_kinds(row_sources([(node, -node.ndim)]), size, size // 2)
    keys = cells.codes[rows] * size + (rows if kinds is None else kinds[rows])
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], np.array([np.bincount(places, each[rows]) for each in weights])


class _Tiles:
    """Computes some of a node's `rows` at a time. What is not row by row is left to the block."""

    def __init__(self, node: Node, rows: np.ndarray) -> None:
        self.root, self.rows = (node, -node.ndim), rows
        every = {along: parent_axes(*along) for along in in_order([self.root], row_parents)}
        self.steps = {along: places for along, places in every.items() if places is not None}
        sources = [along for along in every if along not in self.steps]
        self.data = {
            (each, axis): np.take(each.filled, rows, axis)[None]
            for each, axis in sources
            if isinstance(each, Input)
        }
        self.drawn = [along for along in sources if along not in self.data]
        whole = [
            parent
            for (each, _), places in self.steps.items()
            for parent, place in zip(each.parents, places, strict=True)
            if not place
        ]
        self.shared_width = width_of([*whole, *(each for each, _ in self.drawn)])
        self.width = max(each.size for each, _ in (self.root, *self.steps)) // node.shape[0]
        """The entries of one row in the widest step."""

    def sources(self, block: BaseBlock) -> dict[Along, np.ndarray]:
        return self.data | {(n, a): np.take(block.full(n), self.rows, a) for n, a in self.drawn}

    def value(self, block: BaseBlock, sources: dict[Along, np.ndarray], part: slice) -> np.ndarray:
        values = {
            (n, at): v.swapaxes(0, at)[part].swapaxes(0, at) for (n, at), v in sources.items()
        }
        for along, places in self.steps.items():
            pairs = zip(along[0].parents, places, strict=True)
            values[along] = compute(
                along[0], [values[p, at] if at else block(p) for p, at in pairs]
            )
        return values[self.root]
