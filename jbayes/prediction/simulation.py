"""The draws of a prediction's quantities by name, made on demand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.data import Column
from jbayes.graph import Axis, Input, Node, Random
from jbayes.graph.axes import same_rows
from jbayes.graph.nodes import causes
from jbayes.graph.ops import constant
from jbayes.graph.rebuilding import rebuilt
from jbayes.graph.rows import picked, row_index, select_dist
from jbayes.posterior.draws import Quantities, check_result, labelled
from jbayes.prediction.expectation import read_by_lines, with_expectations
from jbayes.prediction.lines import uncensored
from jbayes.prediction.outcomes import Outcomes
from jbayes.prediction.refusals import require_inputs
from jbayes.prediction.sampler import SampledBlock, Sampler

if TYPE_CHECKING:
    import xarray as xr


class Simulation(Quantities[SampledBlock]):
    """The quantities of a prediction. A name stands for the new rows alone."""

    def __init__(self, sampler: Sampler, expected: bool = False) -> None:
        self.sampler, self.extension = sampler, sampler.extension
        super().__init__(self.extension.graph, sampler.shape, sampler.seed)
        self.expected = expected
        """Whether a name stands for its mean over the noise of the outcomes."""
        self.notes: list[str] = []
        """What was done that the user may not expect, in words."""
        self.warnings: list[str] = []
        """Those of the notes that may point to a slip."""
        self.wanted: list[str] = []
        """The names that were asked for and checked."""
        new, rows = self.extension.new, self.extension.new_rows.items()
        own = {t: next(a for a, r in [*rows, (t.rows, t.rows)] if r is t.rows) for t in new.tables}
        self.reader = Outcomes(self.extension.fitted, self.graph, new, own)
        self.totals: set[str] = set()
        """The quantities that sum over rows, and from which the context has been taken out."""
        self._expressions: dict[str, Node] = {}

    @property
    def outcomes(self) -> list[str]:
        """The outcomes that are drawn: a supplied measurement is not one."""
        variables, line = self.graph.variables.values(), self.sampler.line
        return [v.name for v in variables if v.is_outcome and not line(v.node).measures]

    @property
    def continues(self) -> bool:
        """Whether the new rows are read as following all the fitted ones."""
        return self.extension.continues

    def block(self, chain: int, draws: slice) -> SampledBlock:
        return SampledBlock(self.sampler, chain, draws)

    def places(
        self, nodes: Sequence[Node] | None = None, width: int = 0
    ) -> list[tuple[int, slice]]:
        # What a forecast computes on its way does not need the whole past in the block.
        own = nodes and [
            Node(axes=n.axes, span=n.span) if self.sampler.stepped(n) else n for n in nodes
        ]
        return super().places(own, width)

    def expression(self, what: str | Node) -> Node:
        """A quantity for the context's rows and the new ones."""
        if not isinstance(what, str):
            return what
        if what not in self._expressions:
            node = self.reader.expression(what)
            if (total := self.extension.over_new_rows(node)) is not None:
                self.totals.add(what)
            self._expressions[what] = total or node
        return self._expressions[what]

    def node(self, what: str | Node) -> Node:
        if not isinstance(what, str):
            return what
        return self.extension.new_part(
            self._mean(what) if self.expected else self._replicated(what)
        )

    def columns(self, rows: Axis) -> dict[str, Column]:
        """The data on some rows: that of the new table, read or not, or else the fitted columns."""
        new = self.extension.new
        for table in (table for table in new.tables if same_rows(table.rows, rows)):
            read = {column.split(name)[1]: column for name, column in table.supplied.items()}
            unread = {
                name: replace(c, values=np.full(rows.size, c.values)) if not c.values.ndim else c
                for name, c in new.unread().items()
            }
            return {**read, **table.supplied, **unread}
        return self.graph.inputs

    def _mean(self, text: str) -> Node:
        """A quantity of the outcomes' means. One whose line is centred is its own."""
        names, variables = self.outcomes, self.graph.variables
        if text not in names and self.graph.recurrent and self.reader.uses_new_values(text):
            names = [name for name in names if name not in self.graph.recurrent]
        nodes = [variables[name].node for name in names]
        outcomes = [node for node in nodes if not self.sampler.line(node).centred]
        return with_expectations(self.graph, self.expression(text), outcomes, text)

    def _replicated(self, text: str) -> Node:
        """A quantity of the outcomes' `replicates`, where no `~` line rests on it."""
        node, made = self.expression(text), self.sampler.replicates
        if not made or (node not in made and self.reader.uses_new_values(text)):
            return node
        return rebuilt([node], made, keep=read_by_lines(self.graph).__contains__)[0]

    def values(self, what: str | Node, entries: Any = None) -> np.ndarray:
        node = self.node(what)
        require_inputs(self.sampler, node)
        return super().values(node, entries)

    def label(self, values: np.ndarray, what: str | Node, name: str) -> xr.DataArray:
        """The values of a quantity, with their coordinates."""
        whole = (
            self._mean(what) if self.expected and isinstance(what, str) else self.expression(what)
        )
        counts = whole.boolean or (isinstance(whole, Random) and whole.dist.discrete)
        axes = tuple(self.extension.new_rows.get(axis, axis) for axis in whole.axes)
        like = Node(axes=axes, span=whole.span, levels=whole.levels, boolean=counts)
        return labelled(values, like, name, self.graph.dims(whole, name))

    def data(self, name: str) -> np.ndarray:
        """An observed variable's values in the data, as numbers with NaN at the gaps."""
        return self._new_part(name, self.graph.variables[name].data)

    def observed(self, name: str) -> np.ndarray:
        """The same with NaN for the first values of a series too, which are not predicted."""
        random = self.graph.variables[name].node
        unscored = random.unscored if isinstance(random, Random) else None
        data = self.data(name)
        return data if unscored is None else np.where(self._new_part(name, unscored), np.nan, data)

    def intervals(self, name: str) -> np.ndarray:
        """The lower and upper bounds of its gaps, on a first axis. An open end is infinite."""
        random = self.graph.variables[name].node
        ends = random.recorded_intervals if isinstance(random, Random) else None
        ends = np.multiply.outer([-np.inf, np.inf], np.ones(random.shape)) if ends is None else ends
        return np.stack([self._new_part(name, end) for end in ends])

    def weights(self, name: str) -> np.ndarray | None:
        """How many times each of its rows counts, if the data say so."""
        random = self.graph.expression(name)
        if not isinstance(random, Random) or random.weights is None or random.weights.ndim != 1:
            return None
        values = random.weights[-self.extension.new_part(random).shape[0] :]
        return None if np.isnan(values).all() else values

    def _new_part(self, name: str, values: Any) -> np.ndarray:
        variable = self.graph.variables[name]
        part = self.extension.new_part(constant(values, variable.span, variable.axes))
        assert isinstance(part, Input)
        return part.value

    def rows(self, name: str, positions: Any = None, paths: bool = True) -> Node:
        """A node for some rows alone. An observed variable is replicated from its `~` line.

        With `paths`, the rows of a series that is simulated are those that were fed back in.
        """
        variable = self.graph.variables[name]
        random = self.expression(name)
        if not random.ndim:
            return random
        axis = random.axes[0]
        size = self.extension.new_rows.get(axis, axis).size
        chosen = np.arange(axis.size - size, axis.size)[... if positions is None else positions]
        if not isinstance(random, Random) or variable.role != "observed":
            return picked(self._replicated(name), 0, chosen)
        line = self.sampler.line(random)
        if paths and random in self.graph.recurrences and line.fresh[chosen].all():
            return picked(random, 0, chosen)
        if not line.by_row:
            return picked(random if variable.is_outcome else replace(random, data=None), 0, chosen)
        rows = row_index(chosen, random.span)
        dist = select_dist(uncensored(random.dist), random.events, rows)
        axes = (*rows.axes, *random.axes[1:])
        return replace(random, dist=dist, axes=axes, data=None, unscored=None)

    def mean(self, what: str | Node) -> np.ndarray:
        """The (chain, draw, *shape) expected values of a `~` line, NaN where none is known."""
        node = self.expression(what)
        node = (
            self.rows(what, paths=False)
            if isinstance(what, str) and self.extension.appends
            else node
        )
        check_result(node, self.shape + node.shape)
        found = np.full(self.shape + node.shape, np.nan)
        if isinstance(node, Random):
            node = replace(node, dist=uncensored(node.dist), data=None)
            require_inputs(self.sampler, node)
            del self.sampler.lines[node]
            for block in self.blocks(causes(node), node.size):
                with np.errstate(all="ignore"):
                    found[block.chain, block.draws] = block.distribution(node).mean()
            if node.unscored is not None:
                found[:, :, node.unscored] = np.nan
        return found
