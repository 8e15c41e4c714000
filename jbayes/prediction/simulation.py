"""The draws of a prediction's quantities by name, made on demand."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.graph import Input, Node, Random
from jbayes.graph.nodes import causes
from jbayes.graph.ops import constant
from jbayes.graph.rows import picked, row_index, select_dist
from jbayes.posterior.draws import Quantities, check_result, labelled
from jbayes.prediction.lines import uncensored
from jbayes.prediction.outcomes import Outcomes
from jbayes.prediction.refusals import require_inputs
from jbayes.prediction.sampler import SampledBlock, Sampler

if TYPE_CHECKING:
    import xarray as xr


class Simulation(Quantities[SampledBlock]):
    """The quantities of a prediction. A name stands for the new rows alone."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.extension = sampler, sampler.extension
        super().__init__(self.extension.graph, sampler.shape, sampler.seed)
        self.notes: list[str] = []
        """What was done that the user may not expect, in words."""
        self.warnings: list[str] = []
        """Those of the notes that may point to a slip."""
        self.wanted: list[str] = []
        """The names that were asked for and checked."""
        self.reader = Outcomes(self.extension.fitted, self.graph, self.extension.new)
        self.totals: set[str] = set()
        """The quantities that sum over rows, and from which the context has been taken out."""
        self._expressions: dict[str, Node] = {}

    @property
    def outcomes(self) -> list[str]:
        """The outcomes that are drawn: a supplied measurement is not one."""
        variables, line = self.graph.variables.values(), self.sampler.line
        return [v.name for v in variables if v.is_outcome and line(v.node).values is None]

    @property
    def continues(self) -> bool:
        """Whether the new rows are read as following all the fitted ones."""
        return self.extension.continues

    def block(self, chain: int, draws: slice) -> SampledBlock:
        return SampledBlock(self.sampler, chain, draws)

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
        return self.extension.new_part(self.expression(what)) if isinstance(what, str) else what

    def values(self, what: str | Node, entries: Any = None) -> np.ndarray:
        node = self.node(what)
        require_inputs(self.sampler, node)
        return super().values(node, entries)

    def label(self, values: np.ndarray, what: str | Node, name: str) -> xr.DataArray:
        """The values of a quantity, with their coordinates."""
        whole = self.expression(what)
        counts = whole.boolean or (isinstance(whole, Random) and whole.dist.discrete)
        axes = tuple(self.extension.new_rows.get(axis, axis) for axis in whole.axes)
        like = Node(axes=axes, span=whole.span, levels=whole.levels, boolean=counts)
        return labelled(values, like, name, self.graph.dims(whole, name))

    def observed(self, name: str) -> np.ndarray:
        """An observed variable's values in the data, as numbers with NaN at the gaps."""
        variable = self.graph.variables[name]
        part = self.extension.new_part(constant(variable.data, variable.span, variable.axes))
        assert isinstance(part, Input)
        return part.value

    def rows(self, name: str, positions: Any = None) -> Node:
        """A node for some rows alone. An observed variable is replicated from its `~` line."""
        variable = self.graph.variables[name]
        random = self.expression(name)
        if not random.ndim:
            return random
        axis = random.axes[0]
        size = self.extension.new_rows.get(axis, axis).size
        chosen = np.arange(axis.size - size, axis.size)[... if positions is None else positions]
        if not isinstance(random, Random) or variable.role != "observed":
            return picked(random, 0, chosen)
        if not self.sampler.line(random).by_row:
            return picked(random if variable.is_outcome else replace(random, data=None), 0, chosen)
        rows = row_index(chosen, random.span)
        dist = select_dist(uncensored(random.dist), random.events, rows)
        return replace(random, dist=dist, axes=(*rows.axes, *random.axes[1:]), data=None)

    def mean(self, what: str | Node) -> np.ndarray:
        """The (chain, draw, *shape) expected values of a `~` line, NaN where none is known."""
        node = self.expression(what)
        node = self.rows(what) if isinstance(what, str) and self.extension.appends else node
        check_result(node, self.shape + node.shape)
        found = np.full(self.shape + node.shape, np.nan)
        if isinstance(node, Random):
            node = replace(node, dist=uncensored(node.dist), data=None)
            require_inputs(self.sampler, node)
            del self.sampler.lines[node]
            for block in self.blocks(causes(node), node.size):
                with np.errstate(all="ignore"):
                    found[block.chain, block.draws] = block.distribution(node).mean()
        return found
