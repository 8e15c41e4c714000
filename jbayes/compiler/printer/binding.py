"""The printed program as a function that holds its data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes.compiler.plan import Plan
from jbayes.compiler.printer.program import Program, print_program
from jbayes.graph import Graph
from jbayes.graph.evaluate import Evaluator


def bound(program: Program) -> Callable[[], None]:
    """Runs the program, and gives its `model` with the arguments filled in."""
    namespace: dict[str, Any] = {"__name__": "numpyro_program"}
    exec(compile(program.code, "<fit.model.code>", "exec"), namespace)
    return lambda: namespace["model"](**_viewed(program.data))


def _viewed(value: Any) -> Any:
    """New views of the arrays: JAX remembers the precision in which it last traced each object."""
    if type(value) is dict:
        return {key: _viewed(item) for key, item in value.items()}
    if type(value) is list:
        return [*map(_viewed, value)]
    return value.view() if isinstance(value, np.ndarray) else value


def numpyro_model(graph: Graph) -> Callable[..., None]:
    """The model as written, bound to its data, in the precision that its caller's JAX is set to."""

    @functools.cache
    def form(predict: bool, prior: bool) -> Callable[[], None]:
        return bound(print_program(graph, predict, prior))

    def model(*, predict: bool = False, prior: bool = graph.prior) -> None:
        """For `Predictive`, `predict=True` draws the outcomes anew and `prior=True` every line."""
        form(predict, prior)()

    form(False, graph.prior)
    return model


def site_values(plan: Plan, state: Evaluator) -> dict[str, np.ndarray]:
    """The values of the sample sites of the variables that are unknown throughout."""
    return {
        random.name: np.array(state.full(random), int if random.dist.discrete else float)
        for random in plan.sampled
        if plan.needed[random].all()
    }
