"""A checked model: its variables, and the data that it read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.data.frozen import digest
from jbayes.data.neighbours import PAIRS
from jbayes.errors import ModelError, Span
from jbayes.graph.axes import Axes, Axis, same_rows
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.nodes import Input, Node, Random, causes, in_order
from jbayes.graph.process import Process, find_processes
from jbayes.graph.recurrence import Recurrence, find_recurrences
from jbayes.graph.series import Previous
from jbayes.graph.smooths import Smooth
from jbayes.graph.ties import Tied
from jbayes.library.distributions.correlation import LKJ


@dataclass(frozen=True, eq=False)
class Variable:
    """A named quantity of the model."""

    name: str
    role: Literal["parameter", "observed", "derived", "data"]
    node: Node
    span: Span
    definition: str
    is_outcome: bool = False
    """Whether it is observed and feeds no other `~` line."""
    data: np.ndarray | None = None
    """The observations, with NaN at the gaps. Held-out entries are still here."""
    internal: bool = False
    """Whether only the sampler needs it: another line's gaps, weights or non-zero entries."""
    owner: str | None = None
    """The variable with a baseline whose other entries it holds."""

    @property
    def axes(self) -> Axes:
        return self.node.axes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def labels(self) -> pd.Index | None:
        """What its values are positions in, if they stand for labels."""
        return self.node.levels

    @property
    def discrete(self) -> bool:
        drawn = isinstance(self.node, Random) and self.node.dist.discrete
        return drawn or self.node.boolean or self.labels is not None

    @cached_property
    def gaps(self) -> np.ndarray | None:
        mask = None if self.data is None else np.isnan(self.data)
        return mask if mask is not None and mask.any() else None


@dataclass(frozen=True)
class PriorConstant:
    """A number written in a prior. Replacing the text at `span` changes no shape."""

    variable: str
    argument: str
    value: float
    span: Span


class FrontEnd(Protocol):
    """What only the language that a graph was written in can answer. No answer changes a graph."""

    def expression(self, graph: Graph, text: str) -> Node:
        """The node of an expression of the graph's variables and data."""

    def holding_out(self, graph: Graph, masks: Mapping[str, Any]) -> Graph:
        """The same model, levels and statistics, with these observations treated as missing."""

    def remarks(self, graph: Graph) -> Iterable[str]:
        """What looks like a slip, though it may be meant."""

    def prior_constants(self, graph: Graph) -> Iterable[PriorConstant]:
        """The numbers in the parameters' distributions, in the order written."""


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model that has passed its checks. It never changes, and its mappings are read-only."""

    source: str
    variables: Mapping[str, Variable]
    potentials: tuple[Node, ...]
    """The `target +=` terms."""
    prior: bool
    columns: Mapping[str, Column]
    """The data that the model read, under the names that it used."""
    notebook: Mapping[str, Any]
    """The notebook's values (as columns) and functions that it used."""
    levels: Mapping[str, pd.Index]
    """The labels of each axis of levels, by the axis's name."""
    given: Mapping[str, Input]
    """For each observed variable, its data as the distribution reads it."""
    hidden: Mapping[str, Any]
    """For observed variables, masks (or True) of the entries that are treated as missing."""
    recurrent: frozenset[str]
    """The `~` lines that read their own past. One that has no unknown entry reads plain data."""
    series: tuple[Previous, ...]
    """The order that each `lag` goes by."""
    smooths: Mapping[str, Smooth]
    """The `Spline` and `GP` lines, by name."""
    front_end: FrontEnd

    def __post_init__(self) -> None:
        for name in ("variables", "columns", "notebook", "levels", "given", "hidden", "smooths"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @property
    def inputs(self) -> dict[str, Column]:
        """Every value that the model read, from the data or the notebook. A map has no rows."""
        own = {name: value for name, value in self.notebook.items() if isinstance(value, Column)}
        return {k: v for k, v in {**own, **self.columns}.items() if not k.endswith(PAIRS)}

    @property
    def lengths(self) -> dict[str, np.ndarray]:
        """For each `GP` whose basis was chosen by a fit, the lengths that it had to serve."""
        return {k: each.lengths for k, each in self.smooths.items() if each.lengths is not None}

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, causes first."""
        return in_order([*(v.node for v in self.variables.values()), *self.potentials], causes)

    @cached_property
    def randoms(self) -> list[Random]:
        """The `~` lines, each after those that it depends on. A recurrence's stand together."""
        found: list[Random] = []
        for random in (node for node in self.nodes if isinstance(node, Random)):
            lines = self.recurrences[random].lines if random in self.recurrences else (random,)
            found += lines if random is lines[-1] else ()
        return found

    @cached_property
    def recurrences(self) -> dict[Random, Recurrence]:
        """For each line whose distribution depends on its own unknown entries, its cycle."""
        randoms = [node for node in self.nodes if isinstance(node, Random)]
        return {r: each for each in find_recurrences(randoms, self.recurrent) for r in each.lines}

    @cached_property
    def processes(self) -> list[Process]:
        return list(find_processes(self.randoms, self.nodes))

    @cached_property
    def label_dependent(self) -> set[str]:
        """The variables whose values change when a process's components are relabelled."""
        nodes = {node for process in self.processes for node in process.label_dependent}
        return {name for name, variable in self.variables.items() if variable.node in nodes}

    @cached_property
    def remarks(self) -> list[str]:
        """What looks like a slip, though it may be meant."""
        return list(self.front_end.remarks(self))

    @cached_property
    def prior_constants(self) -> list[PriorConstant]:
        return list(self.front_end.prior_constants(self))

    @cached_property
    def fingerprint(self) -> str:
        """The same, in any process, for the same source, data and notebook values."""
        parts = map(dict, (self.columns, self.notebook, self.hidden))
        return digest([self.source, self.prior, *parts])

    def stand_in(self, random: Random) -> Random | None:
        """The internal variable that the sampler moves in place of a line's gaps, if it has one."""
        return random.free if isinstance(random, Tied) else None

    def free_part(self, name: str) -> Variable | None:
        """The parameter that holds a variable's entries but for those at its baseline, if any."""
        return next((each for each in self.variables.values() if each.owner == name), None)

    def written(self, name: str) -> str:
        """The name by which the model's text knows a `free_part`, or a smooth's coefficients."""
        for smooth in self.smooths.values():
            if smooth.white.name == name:
                return smooth.name
        return (name in self.variables and self.variables[name].owner) or name

    def varying(self, name: str) -> np.ndarray:
        """A variable's entries but for a baseline, or a correlation's diagonal and mirror image."""
        node = self.variables[name].node
        if self.free_part(name):
            return Evaluator(0, lambda random: np.ones(random.shape)).full(node) != 0
        if isinstance(node, Random) and node.dist.family is LKJ:
            return np.broadcast_to(~np.tri(node.shape[-1], dtype=bool), node.shape)
        return np.broadcast_to(True, node.shape)

    @cached_property
    def with_baseline(self) -> set[str | None]:
        """The names of the axes on which some parameter has a reference level."""
        pairs = ((v, self.variables[v.owner]) for v in self.variables.values() if v.owner)
        axes = (pair for free, whole in pairs for pair in zip(free.axes, whole.axes, strict=True))
        return {whole.name for free, whole in axes if free.size < whole.size}

    def without_baseline(self, name: str, values: np.ndarray) -> np.ndarray:
        """Values for a variable with a baseline, under any leading axes, as for its `free_part`."""
        whole, free, kept = self.variables[name], self.free_part(name), self.varying(name)
        assert free is not None
        if np.any(abs(values[..., ~kept]) > 0) and np.ptp(values) != 0:
            cause = f"`{name}` is 0 at its reference level."
            raise ModelError(
                cause, "Give 0 there, and the others' differences from it.", whole.span
            )
        return values[..., kept].reshape(values.shape[: values.ndim - kept.ndim] + free.shape)

    def shared_gaps(self, random: Random) -> tuple[Node, np.ndarray] | None:
        """For such a line, the node from which its gaps take their values, and a mask of those."""
        return (random.completed, random.tied) if isinstance(random, Tied) else None

    def expression(self, text: str) -> Node:
        """A variable by its name, or an expression of the variables and the model's data."""
        if text in self.variables:
            return self.variables[text].node
        return self.front_end.expression(self, text)

    def holding_out(self, masks: Mapping[str, Any]) -> Graph:
        """The same model, levels and statistics, with these observations treated as missing."""
        return self.front_end.holding_out(self, masks)

    def dims(self, node: Node, name: str) -> list[str]:
        """Names for a node's axes, the same wherever the same axis appears."""
        dims: list[str] = []
        for place, axis in enumerate(node.axes):
            dim = self._dim(axis) or f"{name}_dim_{place}"
            while dim in ("chain", "draw", name, *dims) or dim in self.variables:
                dim += "_"
            dims.append(dim)
        return dims

    def _dim(self, axis: Axis) -> str | None:
        if axis.name in self.levels and axis.size < len(self.levels[str(axis.name)]):
            return None  # It lacks a reference level, so it cannot share the labels.
        if axis.kind != "rows":
            return axis.name and axis.name.replace("/", "_")
        for number, other in enumerate(self._row_axes):
            if same_rows(axis, other) and axis.coordinates().equals(other.coordinates()):
                return f"row_{number + 1}" if number else "row"
        return None

    @cached_property
    def _row_axes(self) -> list[Axis]:
        ranked = sorted(self.variables.values(), key=lambda variable: not variable.is_outcome)
        return list(dict.fromkeys(a for v in ranked for a in v.axes if a.kind == "rows"))
