"""The nodes of a smooth, from its standard Normals to its value in each row."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import Axes, Axis, describe, join, same_axis
from jbayes.graph.nodes import Input, Node, Random
from jbayes.graph.ops import constant, expanded, gufunc, rearranged
from jbayes.graph.smooths import Smooth
from jbayes.language.grouping import Grouping, per_level
from jbayes.language.positions import positions
from jbayes.language.protocols import Reads
from jbayes.language.smooths.inputs import data_points
from jbayes.language.syntax import Statement, span_of, text_of
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.primitives import Primitive
from jbayes.library.smooths.banded import BANDED_DOT
from jbayes.library.smooths.basis import Basis
from jbayes.library.smooths.bsplines import Grid
from jbayes.library.xp import Array

B = TypeVar("B", bound=Basis)
_OF_BASIS = Primitive("of a basis")
_SIZE = Primitive("size", lambda x: xp.where(x >= 0, x, np.nan))
"""A negative sd or length has no density, as in any distribution."""
_FLATTEN = Primitive("flatten", lambda x: x.reshape(*x.shape[:-2], -1), moves=True, linear=True)


class Curve(ABC, Generic[B]):
    """Reads one `Spline` or `GP` line. A node has an axis of groups first, if there is a `by`."""

    def __init__(self, read: Reads, line: Statement, given: Mapping[str, ast.expr]) -> None:
        self.read, self.name, self.given = read, line.name, given
        self.span, self.learned = span_of(line.value), read.builder.learned
        self.data = data_points(read, given["x"])
        self.grouping: Grouping | None = None
        self.groups = np.zeros(self.data.shape[0], int)
        if "by" in given:
            self.grouping = read.builder.levels([given["by"]])
            join(self.data.axes[0], self.grouping.column.axes[0], span_of(given["by"]))
            self.groups = np.broadcast_to(self.grouping.codes(), self.groups.shape)

    @abstractmethod
    def learn(self, present: np.ndarray) -> B:
        """The basis for the fitted rows, of which those in a mask have inputs."""

    @abstractmethod
    def value(self, white: Random) -> Node:
        """The smooth in each row."""

    @cached_property
    def basis(self) -> B:
        if self.name not in self.learned.bases:
            self.learned.bases[self.name] = self.learn(~np.isnan(self.data.value).any(axis=1))
        return self.learned.bases[self.name]  # type: ignore[return-value]

    @property
    def size(self) -> int:
        """How many standard Normals each curve takes."""
        return self.basis.size

    def does_not_vary(self) -> ModelError:
        tree = self.given["x"]
        cause = f"An input in `{text_of(tree)}` does not vary, so no curve can be fitted along it."
        return ModelError(cause, "Leave it out; an intercept covers it.", span_of(tree))

    def of_curves(self, spelling: str, entries: int = 1) -> Node:
        """An argument that has one value or so many on its last axis, for all or for each group."""
        read, tree, by = self.read, self.given[spelling], self.grouping
        if by is None:
            node = read.number(tree)
        else:
            read = replace(read, axes=(by.axis,), groupings=(by,))  # type: ignore[type-var]
            node = per_level(read.number(tree), [by])
        grouped = by is not None and node.ndim > 0 and same_axis(node.axes[0], by.axis)
        if (own := node.shape[int(grouped) :]) not in ((), (1,), (entries,)):
            wanted = "one number, or one for each input" if entries > 1 else "one number"
            raise ModelError(
                f"`{spelling}` must be {wanted}, but this is {describe(node.axes)}.",
                f"With `by=g` it may differ by group: `{spelling}[g]`.",
                span_of(tree),
            )
        if isinstance(node, Input) and not np.all((node.value > 0) & (node.value < np.inf)):
            raise ModelError(f"`{spelling}` must be positive.", "Check it.", span_of(tree))
        if (argument := (self.name, spelling, tree)) not in read.builder.arguments:
            read.builder.arguments.append(argument)
        return gufunc(_SIZE, [node if own else expanded(node, node.ndim)], node.span)

    def applied(self, run: Callable[..., Array], node: Node, *out: Axis) -> Node:
        """A function of the last axis of points or of lengths."""
        return gufunc(_OF_BASIS.bound(run, run), [node], self.span, [1], out)

    def times(self, matrix: Node, vectors: Node) -> Node:
        """Each vector under the matrix, or under its own group's."""
        vectors = expanded(vectors, 1) if vectors.ndim > 1 else vectors
        return gufunc(prim.DOT, [matrix, vectors], self.span, [1, 1])

    def group_index(self) -> list[Node]:
        """Each row's group, if there are groups."""
        if self.grouping is None:
            return []
        return [positions(self.read(self.given["by"]), self.grouping.axis, self.name)]

    def interpolated(self, table: Node, grid: Grid, points: Node) -> Node:
        """The splines with these coefficients, each row's at its own point."""
        start, span = self.applied(grid.start, points), self.span
        for group in self.group_index():
            before = gufunc(prim.MULTIPLY, [group, constant(grid.size, span)], span)
            start = gufunc(prim.ADD, [before, start], span)
            flat: Axes = (Axis(table.size),)
            table = rearranged(_FLATTEN, table, 2, flat)
        weights = self.applied(grid.weights, points, Axis(len(grid.offsets)))
        args = [table, start, constant(grid.offsets, span), weights]
        return gufunc(BANDED_DOT, args, span, [1, 0, 1, 1])

    def record(self, **parts: Any) -> None:
        """Has the graph list the smooth, with these of its parts."""
        if self.read.builder.path[-1].stage == "provisional":
            return
        self.learned.smooths[self.name] = Smooth(
            name=self.name,
            columns=tuple(sorted(self.data.columns)),
            by=self.grouping.axis if self.grouping else None,
            rows=self.data.axes[0],
            points=self.data.value,
            groups=self.groups,
            basis=self.basis,
            **parts,
        )
