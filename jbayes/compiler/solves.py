"""Errors for a differential equation that cannot be solved where the chains need it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.compiler.density import Density, Evaluation
from jbayes.errors import ModelError
from jbayes.graph.evaluate import arguments_of
from jbayes.graph.nodes import Op, is_op, randoms_in
from jbayes.library import primitives as prim

REMEDY = (
    "A solve fails where a rate is undefined, where the states grow without limit, or where the"
    " equation is stiff: where some state settles in under 1/30,000 of the data's span. Try priors"
    " that keep away from such values, or put a fast state at its equilibrium."
)
_STRAINED = 0.7
"""The share of the limit on steps past which the limit, and not the model, shapes a posterior."""


def _solves(density: Density) -> list[Op]:
    """Those that have one value at a position, as they read nothing that is summed out."""
    summed = {latent.random for latent in density.plan.marginalised}
    return [n for n in density.nodes if is_op(n, prim.ODE) and summed.isdisjoint(randoms_in([n]))]


def unsolved(density: Density, state: Evaluation) -> ModelError | None:
    """The error if an equation fails at the best position that was found."""
    for node in _solves(density):
        if np.isnan(state(node)).any():
            cause = "No values of the parameters were found at which this equation can be solved."
            return ModelError(cause, REMEDY, node.span)
    return None


def require_steps_to_spare(density: Density, state: Evaluation) -> None:
    """Refuse a mode that lies against the limit on steps. Chains would crawl along it for hours."""
    for node in _solves(density):
        equation: Any = node.primitive.run
        arguments = arguments_of(node, [state(parent) for parent in node.parents])
        hurried = replace(equation, steps=_STRAINED * equation.steps)
        if np.isnan(hurried(*arguments)).any():
            raise ModelError(
                "This equation is too stiff for `ode`: at the best values found, a solve needs"
                f" nearly all of its {equation.steps:,} steps.",
                "Put a fast state at its equilibrium, check that the priors suit the unit of time,"
                " or call an implicit solver in a notebook function.",
                node.span,
            )
