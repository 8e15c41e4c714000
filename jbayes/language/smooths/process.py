"""`GP(x, length, sigma, kernel, period=, by=)`."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any

import numpy as np

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.graph.axes import Axis, join, where_in
from jbayes.graph.nodes import Input, Node, Random
from jbayes.graph.ops import constant, expanded, gufunc, take
from jbayes.language.smooths.curves import Curve
from jbayes.language.smooths.inputs import read_period, read_points
from jbayes.language.syntax import span_of, text_of
from jbayes.library import primitives as prim
from jbayes.library.primitives import Primitive
from jbayes.library.smooths import processes
from jbayes.library.smooths.kernels import SMOOTHNESS, Kernel
from jbayes.library.smooths.kriging import Kriging
from jbayes.library.smooths.processes import Approximation, ExactProcess, Process

_KRIGING = Primitive("kriging")
_PRODUCT = Primitive("matrix product", operator.matmul)


class ProcessCurve(Curve[Process]):
    """At inputs that the fit does not cover, it is drawn given its values at those that it does."""

    @cached_property
    def length(self) -> Node:
        inputs = self.data.axes[1]
        node = self.of_curves("length", inputs.size)
        if inputs.kind == node.axes[-1].kind == "levels":
            join(inputs, node.axes[-1], node.span)
        return self.applied(lambda x: x * np.ones(inputs.size), node, Axis(inputs.size))

    def _kernel(self) -> Kernel:
        tree = self.given.get("kernel")
        name = "expquad" if tree is None else getattr(tree, "value", None)
        if not (isinstance(name, str) and name in SMOOTHNESS):
            assert tree is not None
            options = listing((f'"{each}"' for each in SMOOTHNESS), len(SMOOTHNESS))
            hint = did_you_mean(text_of(tree).strip("\"'"), SMOOTHNESS)
            remedy = f"{hint} They are {options}, in quotes.".strip()
            raise ModelError(f"There is no kernel {text_of(tree)}.", remedy, span_of(tree))
        period = read_period(self.read, self.given.get("period"), self.data.shape[1])
        if name == "periodic" and period is None:
            remedy = "Add it in the unit of the input: `period=12`."
            raise ModelError("A periodic kernel needs its period.", remedy, self.span)
        return Kernel(SMOOTHNESS[name], period)

    def learn(self, present: np.ndarray) -> Process:
        kernel, points, tree = self._kernel(), self.data.value, self.given["x"]
        if not present.all():
            raise self._unknown(f"has no value{where_in(self.data.axes[:1], ~present)}")
        if not np.ptp(points, axis=0).all():
            raise self.does_not_vary()
        length, inputs = self.length, points.shape[1]
        if isinstance(length, Input):
            lengths = np.quantile(length.value.reshape(-1, inputs), [0, 0.5, 1], axis=0)
        elif (lengths := self.learned.lengths.get(self.name, np.empty(0))).shape != (3, inputs):
            shared = self.of_curves("length", inputs).shape[-1] == 1
            lengths = processes.first_lengths(kernel, points, shared)
        found = processes.process_for(kernel, points, lengths, isinstance(length, Input))
        if found is None:
            raise ModelError(
                f"A process in {inputs} inputs can have up to {processes.MOST_EXACT:,} distinct"
                f" points, and this has {len(processes.distinct(points)):,}.",
                f"Add up processes of at most {processes.MOST_GRID_INPUTS} inputs each.",
                span_of(tree),
            )
        return found

    def _unknown(self, fault: str) -> ModelError:
        tree = self.given["x"]
        return ModelError(
            f"`{text_of(tree)}` {fault}, and a `GP` needs all its inputs.",
            "Fill them in or drop those rows. A `Spline` can take inputs that are drawn.",
            span_of(tree),
        )

    @cached_property
    def uncovered(self) -> np.ndarray:
        """The distinct points at which the fit's coefficients do not settle it."""
        points = self.learned.points.get(self.name, self.data.value)
        points = points[~np.isnan(points).any(axis=1)]
        return processes.distinct(self.basis.kernel.wrapped(points[~self.basis.covers(points)]))

    @property
    def size(self) -> int:
        return self.basis.size + len(self.uncovered)

    def value(self, white: Random) -> Node:
        basis, span, sigma = self.basis, self.span, self.of_curves("sigma")
        points = read_points(self.read, self.given["x"])
        if not isinstance(points, Input):
            raise self._unknown("is unknown in some rows")
        own = self._part(white, np.arange(basis.size)) if len(self.uncovered) else white
        axis = own.axes[-1]
        if basis.triangular:
            factor = self.applied(basis.scale, self.length, axis, axis)
            scale = gufunc(prim.MULTIPLY, [expanded(sigma, sigma.ndim), factor], span)
            coefficients = self.times(scale, own)
        else:
            sds = self.applied(basis.scale, self.length, axis)
            scale = gufunc(prim.MULTIPLY, [sigma, sds], span)
            coefficients = gufunc(prim.MULTIPLY, [scale, own], span)
        table = self.times(constant(basis.matrix, span), coefficients)
        if isinstance(basis, Approximation):
            node = self.interpolated(table, basis.grid, points)
        else:
            node = self._looked_up(table, basis.anchors(points.value).points, points)
        if len(self.uncovered):
            noise = self._part(white, np.arange(basis.size, self.size))
            further = self._kriged(coefficients, gufunc(prim.MULTIPLY, [sigma, noise], span))
            others = self._looked_up(further, self.uncovered, points)
            node = gufunc(prim.WHERE, [self.applied(basis.covers, points), node, others], span)
        parts: dict[str, Any] = {"white": white, "scale": scale, "coefficients": coefficients}
        alone = not (self.grouping or len(self.uncovered) or isinstance(self.length, Input))
        if isinstance(basis, ExactProcess) and alone:
            variance = gufunc(prim.integer_power(2), [sigma], span)
            correlation = self.applied(basis.correlation, self.length, axis, axis)
            covariance = gufunc(prim.MULTIPLY, [variance, correlation], span)
            factor = gufunc(
                _PRODUCT, [constant(basis.matrix, span), scale], span, [2, 2], (axis, axis)
            )
            parts["exact"] = table, covariance, factor
        self.record(length=self.length, lengths=self.learned.lengths.get(self.name), **parts)
        return node

    def _part(self, white: Node, places: np.ndarray) -> Node:
        return take(white, [constant(places, self.span)], white.ndim - 1, self.span)

    def _looked_up(self, values: Node, known: np.ndarray, points: Node) -> Node:
        """Each row's value among those at `known` points. A row at no such point gets the first."""
        wrapped = self.basis.kernel.wrapped
        places = self.applied(lambda x: processes.places_among(known, wrapped(x)).clip(0), points)
        return take(values, [*self.group_index(), places], 0, self.span)

    def _kriged(self, coefficients: Node, noise: Node) -> Node:
        basis, points, known = self.basis, self.uncovered, isinstance(self.length, Input)
        run = _KRIGING.bound(Kriging(basis.kernel, basis.anchors(points), points, known))
        args = [coefficients, noise, self.length]
        return gufunc(run, args, self.span, [1, 1, 1], (Axis(len(points)),))
