"""A checked model: its variables, and the data that it read."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from jbayes.data import Column
from jbayes.data.frozen import digest
from jbayes.errors import Span
from jbayes.graph.axes import Axes, Axis, same_rows
from jbayes.graph.builder import Builder, Learned
from jbayes.graph.gaps import require_present
from jbayes.graph.nodes import Input, Node, Random, causes, in_order
from jbayes.graph.process import Process, find_processes
from jbayes.graph.reader import Reader
from jbayes.graph.recurrence import Recurrence
from jbayes.graph.remarks import PriorConstant, prior_constants, remarks
from jbayes.graph.ties import Tied
from jbayes.syntax import Statement, parse_expression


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
    """Whether it only holds, for the sampler, gaps that are shown under their own line's name."""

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


@dataclass(frozen=True, eq=False)
class Graph:
    """A model that has passed its checks."""

    source: str
    statements: tuple[Statement, ...]
    variables: dict[str, Variable]
    potentials: tuple[Node, ...]
    """The `target +=` terms."""
    prior: bool
    builder: Builder = field(repr=False)

    @property
    def columns(self) -> dict[str, Column]:
        """The data that the model read, under the names that it used."""
        return self.builder.names.columns

    data = columns

    @property
    def notebook(self) -> dict[str, Any]:
        """The notebook's values (as columns) and functions that it used."""
        return self.builder.names.notebook

    @property
    def learned(self) -> Learned:
        return self.builder.learned

    @property
    def recurrence(self) -> Recurrence:
        """The lines that read their own gaps."""
        return self.builder.imputation.recurrence

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, causes first."""
        return in_order([*(v.node for v in self.variables.values()), *self.potentials], causes)

    @cached_property
    def randoms(self) -> list[Random]:
        """The `~` lines, each after those that it depends on."""
        return [node for node in self.nodes if isinstance(node, Random)]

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
        return list(remarks(self))

    @cached_property
    def prior_constants(self) -> list[PriorConstant]:
        return list(prior_constants(self))

    @cached_property
    def fingerprint(self) -> str:
        """The same, in any process, for the same source, data and notebook values."""
        hidden = dict(self.builder.hidden)
        return digest([self.source, self.columns, self.notebook, self.prior, hidden])

    def stand_in(self, random: Random) -> Random | None:
        """The internal variable that the sampler moves in place of a line's gaps, if it has one."""
        return self.builder.imputation.stand_in(random)

    def shared_gaps(self, random: Random) -> tuple[Node, np.ndarray] | None:
        """For such a line, the node from which its gaps take their values, and a mask of those."""
        if isinstance(random, Tied):
            return random.completed, random.tied
        lagged = self.stand_in(random)
        return None if lagged is None else (lagged, ~lagged.known)

    def expression(self, text: str) -> Node:
        """A variable by its name, or an expression of the variables and the model's data."""
        if text in self.variables:
            return self.variables[text].node
        builder = copy.copy(self.builder)
        builder.path, builder.arguments, builder.finished = [], [], True
        if text in self.columns:
            return builder.value(text, Span(1, 0, len(text), text), raw=False)
        node = Reader(builder)(parse_expression(text))
        if not isinstance(node, Input):
            require_present(node, builder.names.copies())
        return node

    def holding_out(self, masks: Mapping[str, Any]) -> Graph:
        """The same model, levels and statistics, with these observations treated as missing."""
        from jbayes.graph.checking import build

        return build(self.source, self.columns, self.notebook, self.prior, self.learned, masks)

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
