"""Lines that read the gaps that they impute, as an autoregression on a patchy series does.

A graph has no cycles, so such a line cannot read itself. Its gaps become a variable of their own,
a `Lagged`, which the line reads in their place and whose values the line's own gaps then take.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbayes.errors import ModelError
from jbayes.graph.axes import where_in
from jbayes.graph.dependence import reach
from jbayes.graph.evaluate import instantiate
from jbayes.graph.nodes import Input, Node, Op, Random, ancestors, randoms_in
from jbayes.graph.ops import density


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Lagged(Random):
    """The data of a line that reads its own gaps.

    Its `dist` is the line's with those gaps left open, which gives the support and a place to
    start. The density of its gaps is that of the line itself, `line.dist`.
    """

    recurrence: Recurrence

    @property
    def line(self) -> Random:
        """The line whose gaps it holds."""
        return self.recurrence.lines[self]


class Recurrence:
    """All the lines of a model that read their own gaps, directly or through each other."""

    def __init__(self) -> None:
        self.lines: dict[Lagged, Random] = {}

    def log_density(self, lagged: Lagged) -> Node:
        """The log density of each event of the line, whatever its value: to see what it reads."""
        blank = Node(axes=lagged.axes, span=lagged.span)
        return density(self.lines[lagged].dist, blank)

    @cached_property
    def steps(self) -> list[dict[Lagged, np.ndarray]]:
        """The flat positions of the gaps, in batches that each read only those of earlier ones."""
        nodes = {lagged: self.log_density(lagged) for lagged in self.lines}
        waiting = {lagged: ~lagged.known for lagged in self.lines}
        steps = []
        while any(gaps.any() for gaps in waiting.values()):
            marks = reach(nodes.values(), dict(waiting.items()))
            step = {}
            for lagged, node in nodes.items():
                blocked = np.asarray(marks.get(node, False))[
                    (..., *[None] * len(lagged.dist.event))
                ]
                if len(ready := np.flatnonzero(waiting[lagged] & ~blocked)):
                    step[lagged] = ready
                waiting[lagged] = waiting[lagged] & blocked
            if not step:
                raise self._circular(waiting)
            steps.append(step)
        return steps

    def _circular(self, waiting: dict[Lagged, np.ndarray]) -> ModelError:
        lagged = next(lagged for lagged, gaps in waiting.items() if gaps.any())
        line = self.lines[lagged]
        behind = ancestors([self.log_density(lagged)])
        for node in (n for n in behind if isinstance(n, Op) and n.ndim == n.core > 0):
            if not node.primitive.moves and any(
                random in self.lines for random in randoms_in([node])
            ):
                return ModelError(
                    f"`{line.name}` reads its own gaps through this, which takes the series as a"
                    " whole, so it is not known that each entry depends on earlier ones alone.",
                    "Write it with operators and built-in functions that work entry by entry, or"
                    " fill the gaps in.",
                    node.span,
                )
        return ModelError(
            f"The gaps of `{line.name}`{where_in(line.axes, waiting[lagged])} are among the"
            " arguments of their own distribution, so the line does not define them.",
            "Let each entry depend on earlier ones alone, as in `later = y[1:]` with `later ~"
            " Normal(rho * y[:-1], s)`; or observe them jointly, with `MvNormal`.",
            line.span,
        )

    def check(self) -> None:
        """Refuse lines that do not define their gaps one after another, on a fixed support."""
        for lagged, line in self.lines.items():
            if len(self.lines) > 1 and not lagged.known.any():
                raise ModelError(
                    f"`{line.name}` is missing throughout, and another series reads it.",
                    "Build a latent series with `cumsum`, `GaussianRandomWalk` or a notebook"
                    " function.",
                    line.span,
                )
            if not line.dist.discrete and self._bounds_move(line):
                raise ModelError(
                    f"The bounds of `{line.name}` depend on the gaps that it imputes.",
                    "Use fixed bounds, or fill those gaps in.",
                    line.span,
                )
        _ = self.steps

    def _bounds_move(self, line: Random) -> bool:
        def value(node: Node) -> np.ndarray:
            if isinstance(node, Input):
                return node.filled
            moves = any(random in self.lines for random in randoms_in([node]))
            return np.full((1,) * node.ndim, np.nan if moves else 1.0)

        with np.errstate(all="ignore"):
            bounds = instantiate(line.dist, len(line.events), value).bounds()
        return any(np.isnan(end).any() for end in bounds)
