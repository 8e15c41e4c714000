"""A prediction's draws as labelled arrays: row by row, or averaged over groups of rows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes import limits
from jbayes.backend.threads import one_blas_thread
from jbayes.data import Column
from jbayes.errors import ModelError
from jbayes.graph import Axis, Node, Random, ops
from jbayes.graph.axes import same_axis, same_rows
from jbayes.graph.row_groups import Cells, RowValues
from jbayes.graph.rows import any_in_row
from jbayes.library import primitives as prim
from jbayes.posterior.draws import labelled
from jbayes.prediction import averaging
from jbayes.prediction.expectation import label_axis, unwrapped
from jbayes.prediction.simulation import Simulation
from jbayes.progress import in_parallel, stages, walk

if TYPE_CHECKING:
    import xarray as xr


def _rows_of(node: Node) -> int | None:
    return next((place for place, axis in enumerate(node.axes) if axis.kind == "rows"), None)


def rows_first(node: Node) -> Node:
    """The node with its rows on its first axis. A single value is one row."""
    return ops.moved(node, _rows_of(node) or 0, 0) if node.ndim else ops.expanded(node, 0)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True, eq=False)
class Averages:
    """The groups and the weights in which the rows of a prediction are averaged."""

    simulation: Simulation
    rows: Axis
    cells: Cells
    weights: np.ndarray

    @classmethod
    def of(cls, simulation: Simulation, rows: Axis, by: Any, weights: Any) -> Averages:
        """From the options `by=` and `weights=`."""
        read = RowValues(rows, simulation.columns(rows), simulation.node)
        return cls(simulation, rows, read.cells(by), read.weights(weights))

    def shares(self, name: str) -> np.ndarray:
        """Each row's share of its cell. The given start of a series has none."""
        variable, weights = self.simulation.graph.variables.get(name), self.weights
        if variable and isinstance(variable.node, Random) and variable.node.unscored is not None:
            weights = weights * ~any_in_row(variable.node.unscored)[-len(weights) :]
        return averaging.shares(self.cells, weights)

    def mean(self, node: Node, name: str) -> np.ndarray:
        """The (chain, draw, *cells, ...) means of a node that has these rows first."""
        return averaging.totals(self.simulation, node, self.cells, self.shares(name)[None])[0]

    def filled(self, node: Node, name: str) -> np.ndarray:
        """A mask of the cells that have weight, which broadcasts against the node's means."""
        shape = [*(axis.size for axis in self.cells.axes), *[1] * (node.ndim - 1)]
        return np.bincount(self.cells.codes, self.shares(name), self.cells.size).reshape(shape) > 0

    def label(
        self,
        values: np.ndarray,
        node: Node,
        name: str,
        before: Sequence[Axis] = (),
        taken: Collection[str] = (),
    ) -> xr.DataArray:
        """A node's means with their coordinates. Further axes may stand `before` the cells."""
        inner = self.simulation.graph.dims(node, name)[1:]
        own, dims = (*before, *self.cells.axes), list[str]()
        for axis in own:
            dims.append(_unused(str(axis.name), ["chain", "draw", *taken, *inner, *dims]))
        like = Node(axes=(*own, *node.axes[1:]), span=node.span)
        return labelled(values, like, name, [*dims, *inner])


def dataset(
    simulation: Simulation,
    by: Any = None,
    weights: Any = None,
    nodes: Mapping[str, Node] | None = None,
) -> xr.Dataset:
    """The quantities that were asked for, or some `nodes` in place of those names."""
    import xarray as xr

    named = {name: simulation.extension.new_part(node) for name, node in (nodes or {}).items()}
    named = named or {name: simulation.node(name) for name in simulation.wanted}
    if not named:
        raise ModelError(
            "The model has no outcome or derived quantity to predict.",
            "An outcome is a column with a `~` line; `target +=` cannot be drawn from.",
        )
    averages, by_row = _averaged(simulation, named, by, weights)
    plain = {name: node for name, node in named.items() if name not in by_row}
    arrays, undefined = {}, list[str]()
    with stages([bool(plain), len(by_row)]) as then:
        values = _draws(simulation, plain) if plain else {}
        undefined += _undefined(simulation, values)
        for name in plain:
            arrays[name] = simulation.label(values.pop(name), (nodes or {}).get(name, name), name)
        taken = [*named, *(str(dim) for array in arrays.values() for dim in array.dims)]
        then()
        for name, node in walk(by_row.items()):
            assert averages is not None
            means = averages.mean(node, name)
            filled = np.broadcast_to(averages.filled(node, name), means.shape[2:])
            undefined += _undefined(simulation, {name: means[:, :, filled]})
            arrays[name] = averages.label(means, node, name, taken=taken)
    for problem in simulation.warnings + undefined:
        warnings.warn(problem, stacklevel=4)
    notes = "\n".join(simulation.notes + undefined)
    found = xr.Dataset({name: arrays[name] for name in named}, attrs={"notes": notes})
    return found.assign_coords(_coordinates(simulation, plain, found))


def _averaged(
    simulation: Simulation, nodes: Mapping[str, Node], by: Any, weights: Any
) -> tuple[Averages | None, dict[str, Node]]:
    """If rows are to be averaged: how, and the quantities that have rows, with those first."""
    if by is None and weights is None:
        return None, {}
    by_row = {name: rows_first(node) for name, node in nodes.items() if _rows_of(node) is not None}
    if not by_row:
        cause = "Nothing that is predicted has rows to average."
        raise ModelError(
            cause, "Leave out `by=` and `weights=`, or ask for a quantity of each row."
        )
    (first, rows), *others = ((name, node.axes[0]) for name, node in by_row.items())
    for name in (name for name, axis in others if not same_rows(axis, rows)):
        cause = f"`{first}` and `{name}` have different rows, so one grouping cannot serve both."
        raise ModelError(cause, f'Ask for one at a time: `var_names="{first}"`.')
    shares = {name: _indicators(simulation, node, name) for name, node in by_row.items()}
    return Averages.of(simulation, rows, by, weights), shares


def _indicators(simulation: Simulation, node: Node, name: str) -> Node:
    """For labels, which have no mean, a 1 at each entry's own along an axis of them."""
    size, variable = (
        len(() if node.levels is None else node.levels),
        simulation.graph.variables.get(name),
    )
    drawn = variable and not (simulation.expected and variable.is_outcome)
    if variable and drawn and isinstance(variable.node, Random):
        categories = unwrapped(variable.node.dist).categories
        size = categories.size if categories else size
    if not size:
        return node
    axis = label_axis(node, name, size)
    codes = ops.constant(np.arange(size), node.span, (axis,))
    return ops.gufunc(prim.EQUAL, [ops.expanded(node, node.ndim), codes], node.span)


def _draws(simulation: Simulation, nodes: Mapping[str, Node]) -> dict[str, np.ndarray]:
    entries = math.prod(simulation.shape) * sum(node.size for node in nodes.values())
    if entries > limits.RESULT_ENTRIES:
        raise ModelError(
            f"These draws would take {8e-9 * entries:,.0f} GB; the limit is"
            f" {8e-9 * limits.RESULT_ENTRIES:,.0f} GB.",
            'Ask for fewer draws (`draws=200`), rows or names; `var_names="mean(y)"` summarises.',
        )
    values = {name: np.empty(simulation.shape + node.shape) for name, node in nodes.items()}

    def fill(place: tuple[int, slice]) -> None:
        block = simulation.block(*place)
        for name, node in nodes.items():
            values[name][block.chain, block.draws] = block.value(node)

    with one_blas_thread():
        in_parallel(fill, simulation.places(list(nodes.values())))
    return values


def _undefined(simulation: Simulation, values: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A note for each outcome that has NaN for some draws, the given start of a series aside."""
    for name in simulation.outcomes:
        variable = simulation.graph.variables[name]
        starts = simulation.expected and variable.node.unscored is not None  # type: ignore[attr-defined]
        if name in values and not starts and np.isnan(values[name].min()):
            no_mean = ", or it has no mean" if simulation.expected else ""
            yield (
                f"{np.isnan(values[name]).mean():.2%} of the draws of `{name}` are NaN: there, an"
                f" argument of `{variable.definition}` is out of range{no_mean}."
            )


def _coordinates(
    simulation: Simulation, nodes: Mapping[str, Node], found: xr.Dataset
) -> dict[str, tuple[Any, np.ndarray]]:
    """The new tables' columns, along their rows. One that is named like a dimension gains a `_`."""
    dims = {
        table: dim
        for name, node in nodes.items()
        for axis, dim in zip(node.axes, found[name].dims[2:], strict=True)
        for table in simulation.extension.new.tables
        if same_axis(axis, table.rows)
    }
    coordinates: dict[str, tuple[Any, np.ndarray]] = {}
    for table, dim in dims.items():
        for name, column in simulation.columns(table.rows).items():
            if name not in found.data_vars and column.values.shape == (table.rows.size,):
                taken = [*map(str, found.variables), *coordinates]
                coordinates[_unused(name, taken)] = dim, _as_given(column)
    return coordinates


def _as_given(column: Column) -> np.ndarray:
    """A column's values in their own type, if they have no gap that it lacks."""
    gaps = np.isnan(column.values)
    if column.levels is None:
        kind = bool if column.boolean else int if column.integer else float
        exact = not gaps.any() and np.array_equal(column.values.astype(kind), column.values)
        return column.values.astype(kind if exact else float)
    if gaps.any() and column.levels.dtype.kind not in "Mm":
        return column.labels()
    codes = np.nan_to_num(column.values, nan=-1).astype(int)
    return np.asarray(column.levels.array.take(codes, allow_fill=bool(gaps.any())))
