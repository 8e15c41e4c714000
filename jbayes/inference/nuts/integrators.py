"""One step of a trajectory: a leapfrog step, or several steps of a two-stage integrator.

The second is the splitting of least error (McLachlan 1995). It differs from two leapfrog steps
only in how the kicks are shared out, and in many dimensions it allows steps a third longer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

Array = Any
"""A traced array, or the NumPy scalar that it starts as."""

_OUTER_KICK = 2 * 0.1932
"""In drifts: the kick at each end of a two-stage step. That of a leapfrog step is a half."""


class IntegratorState(NamedTuple):
    """One end of the trajectory."""

    x: Array
    gradient: Array
    momentum: Array


def integrate(
    value_and_gradient: Callable[[Array], tuple[Array, Array]],
    apply_metric: Callable[[Array], Array],
    drifts: Array | None,
    state: IntegratorState,
    step: Array,
) -> tuple[IntegratorState, Array]:
    """The state and log density after so many drifts of length `step`: one, or an even number.

    None is one drift, for which no loop is compiled.
    """
    outer = 0.5 if drifts is None else lax.select(drifts == 1, 0.5, _OUTER_KICK)

    def advance(state: IntegratorState, kick: Array) -> tuple[IntegratorState, Array]:
        momentum = state.momentum + kick * step * state.gradient
        x = state.x + step * apply_metric(momentum)
        logdensity, gradient = value_and_gradient(x)
        return IntegratorState(x, gradient, momentum), logdensity

    def in_turn(number: Array, last: tuple[IntegratorState, Array]) -> Any:
        inner = lax.select(number & 1 == 1, 2 - 2 * outer, 2 * outer)
        return advance(last[0], lax.select(number == 0, outer, inner))

    if drifts is None:
        state, logdensity = advance(state, outer)
    else:
        state, logdensity = lax.fori_loop(np.int32(0), drifts, in_turn, (state, np.float64(0)))
    return state._replace(momentum=state.momentum + outer * step * state.gradient), logdensity
