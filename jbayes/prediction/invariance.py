"""Whether new rows and levels change what was fitted.

The new entries are marked, and the marks are pushed through the graph. A node is changed if a mark
reaches an entry that the fit had, as in `x / sum(x)` and `a - mean(a)`, but not in `cumsum(x)` or
a Gaussian process. Where the graph does not say how a value was made, it is compared with the
fitted one from the same place in the source: data as it is, and a notebook function at a few draws.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jbayes.errors import Span
from jbayes.graph import Axis, Input, Node, Random
from jbayes.graph.dependence import propagate_exactly, reads_by_level, unfolded
from jbayes.graph.nodes import causes, in_order, is_op, tail
from jbayes.language.new_data import notebook_calls
from jbayes.library import primitives as prim
from jbayes.prediction.sampler import SampledBlock

_ROUNDING = 1e-7


class Invariance:
    """What a prediction's graph changes. Notebook functions are tried in its `block` of draws.

    `wanted` has the fitted nodes of expressions that are no part of the model.
    """

    def __init__(self, block: SampledBlock, wanted: Iterable[Node]) -> None:
        self.block, self.extension = block, block.sampler.extension
        self._marks: dict[Node, np.ndarray] = {}
        self._changed: set[Node] = set()
        self._same: dict[Input, Input | None] = {}
        self._fitted: dict[tuple[Span, int], list[Input]] = defaultdict(list)
        self._calls = notebook_calls(self.extension.fitted)
        args = [x for call in self._calls.values() for x in call.args if isinstance(x, Node)]
        for node in unfolded([*self.extension.fitted.nodes, *wanted, *args]):
            if isinstance(node, Input):
                self._fitted[node.span, node.ndim].append(node)

    def changes_line(self, random: Random) -> bool:
        """Whether the entries that the fit had now have another distribution."""
        dist, sizes = random.dist, self._sizes(random.axes)
        if any(map(self._grew, dist.event)):
            # The first entries of these have the same distribution however many follow.
            kinds = (part.traits for part in dist.parts() if part.event)
            whole = not all(kind.sequential or kind.gaussian or kind.mixture for kind in kinds)
        else:
            cores = (axis for leaf, core in dist.leaves() for axis in tail(leaf.axes, core))
            whole = not dist.opaque and any(map(self._grew, cores))
        if whole or any(np.greater(sizes, random.shape)):
            return True
        own = dict(zip(random.shape, sizes, strict=True))
        return any(
            self.changes(leaf)
            or (self._marks[leaf] & ~_beyond(leaf, self._sizes(leaf.axes, own))).any()
            for leaf in causes(random)
        )

    def changes(self, root: Node) -> bool:
        """Whether the node, or any that it is computed from, is changed."""
        nodes = in_order([root], self._parents)
        for node in nodes:
            if node not in self._marks:
                self._marks[node] = self._marked(node)
        return not self._changed.isdisjoint(nodes)

    def _sizes(self, axes: Sequence[Axis], by_length: dict[int, int] | None = None) -> list[int]:
        """How many entries the fit had. An axis of no variable is taken `by_length`, or whole."""
        pairs = ((self.extension.fitted_size(axis), axis.size) for axis in axes)
        return [(by_length or {}).get(now, now) if then is None else then for then, now in pairs]

    def _grew(self, axis: Axis) -> bool:
        return self._sizes([axis])[0] < axis.size

    def _is_placed(self, node: Node) -> bool:
        """Whether it is known which entries the fit had. It is not for a slice or a loop."""
        return all(self.extension.fitted_size(axis) is not None for axis in node.axes)

    def _unfolded(self, node: Node) -> Node:
        """The recipe of data, unless its values show that it is as it was."""
        if not isinstance(node, Input) or (self._is_placed(node) and self._as_fitted(node)):
            return node
        return node.recipe or node

    def _parents(self, node: Node) -> Sequence[Node]:
        node, merger = self._unfolded(node), self.extension.merger
        unchecked = isinstance(node, Input) and not self._is_comparable(node.axes)
        if merger and (unchecked or node.span in merger.merges):
            return merger.arguments.get(node.span, ())
        return node.parents[:1] if reads_by_level(node) else node.parents

    def _marked(self, node: Node) -> np.ndarray:
        """The entries that are new or read new ones. The node is recorded if it is changed."""
        new, step = _beyond(node, self._sizes(node.axes)), self._unfolded(node)
        merger, fitted, changed = self.extension.merger, None, False
        if merger and node.span in merger.merges:
            # Rows that are sorted in among the fitted ones have a check of their own.
            fitted = merger.merges[node.span].call.result
        elif isinstance(step, Input):
            fitted = self._as_fitted(step)
            changed = fitted is None and self._should_be_as_fitted(step)
            fitted = fitted if step.mixes_rows else None
        elif is_op(step, prim.NOTEBOOK):
            if fitted := self._to_probe(step):
                changed = not _agree(self.block.value(step), self.block.fitted.value(fitted))
        elif not reads_by_level(step):
            given = [self._marks[parent] for parent in step.parents]
            if (read := propagate_exactly(step, given)) is not None:
                # The first entry is always a fitted one. Those after a longer part have moved.
                reached = (read & ~new).any() if self._is_placed(node) else (read & ~new).flat[0]
                moved = is_op(step, prim.CONCAT) and any(map(np.any, given[:-1]))
                changed = bool(reached or moved)
                new |= read
        if changed:
            self._changed.add(node)
        return new | _beyond(node, fitted.shape[: node.ndim]) if fitted else new

    def _is_comparable(self, axes: Iterable[Axis]) -> bool:
        return self.extension.context.whole or not self.extension.on_new_rows(axes)

    def _as_fitted(self, node: Input) -> Input | None:
        """The fitted data from the same place, if the node begins with its values."""
        if node not in self._same:
            same = self._fitted[node.span, node.ndim] if self._is_comparable(node.axes) else ()
            self._same[node] = next((old for old in same if _agree(node.value, old.value)), None)
        return self._same[node]

    def _should_be_as_fitted(self, node: Input) -> bool:
        """Whether data with no recipe comes from the source, as `len(x)` and the index `-3` do.

        The builder's own masks and positions are laid out anew for the new rows.
        """
        same = self._fitted[node.span, node.ndim]
        same = [old for old in same if old.recipe is None and old.columns == node.columns]
        if not (same and self._is_comparable(node.axes)):
            return False
        if node.columns and not node.mixes_rows:
            return self.extension.context.whole and not node.ndim
        on_levels = any(map(self.extension.grown, node.axes))
        return node.mixes_rows or on_levels or any(old.shape == node.shape for old in same)

    def _to_probe(self, call: Node) -> Node | None:
        """The fitted result of a notebook function that gets new entries beside the fitted ones."""
        grew = any(self._marks[arg].any() for arg in call.parents)
        if grew and self._is_comparable(axis for arg in call.parents for axis in arg.axes):
            return self._calls[call.span].result
        return None


def _beyond(node: Node, sizes: Sequence[int]) -> np.ndarray:
    """A mask of the entries that lie past these sizes along some axis."""
    mask = np.ones(node.shape, bool)
    mask[tuple(map(slice, sizes))] = False
    return mask


def _agree(now: np.ndarray, then: np.ndarray) -> bool:
    """Whether one array begins with another. What was a gap may now be drawn."""
    now = now[tuple(map(slice, then.shape))] if now.ndim == then.ndim else now
    if now.shape != then.shape:
        return False
    return bool(np.all(np.isclose(now, then, _ROUNDING, _ROUNDING) | np.isnan(then)))
