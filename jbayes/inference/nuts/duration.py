"""Tunes trajectories of a set duration, and tells when NUTS must take over again.

The draw of NUTS lies on average half way along its trajectory, so half of the gradients only find
the U-turn. Where the metric has made the posterior nearly a standard Normal, plain Hamiltonian
Monte Carlo goes as far without them. It has no guard against uneven curvature, so any sign of that
ends it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jbayes.inference.nuts.chains import ChainState
from jbayes.inference.nuts.transitions import LONG, SHORT

_LEAST_LONG, _MOST_LONG = 0.1, 0.4
"""The share of the trajectories that are long."""
_TARGET_ACCEPT = 0.85
"""Above that of NUTS, since a rejection loses the whole trajectory."""
_STEP_GAIN = 1.2
"""About how much longer a step of the two-stage integrator can be."""
_WIDENED_JUMP, _WANTED_JUMP, _LEAST_JUMP = 0.7, 0.33, 0.08
"""1 minus the slowest coordinate's autocorrelation. Its scale is widened towards the first. The
second makes one draw in five effective. Below the last, NUTS's long trajectories are needed."""
_UNSTABLE_ERROR, _MOST_UNSTABLE = 20, 0.01
"""An error in energy that a longer trajectory might have made a divergence, and its share."""
_MOST_BETWEEN = 0.1
"""The share of a coordinate's variance that is between quarters of the chains. Past it, the draws
are worth about 150."""
_MOST_WIDENED, _MOST_WIDENING, _FREQUENCY = 8, 2.0, 0.5
"""Coordinates that are widened, and by what factor. The last, times the fourth root of the size,
is a frequency that one coordinate can have at little cost to the step."""


def begun(state: ChainState) -> ChainState:
    """The state with trajectories of a first duration."""
    log_step = state.log_step + np.log(_STEP_GAIN)
    return replace(
        state, duration=_mean(_LEAST_LONG), target_accept=_TARGET_ACCEPT, log_step=log_step
    )


def ended(state: ChainState, target_accept: float) -> ChainState:
    """The state of NUTS again."""
    log_step = state.log_step - np.log(_STEP_GAIN)
    return replace(state, duration=0.0, target_accept=target_accept, log_step=log_step)


def is_sound(draws: Mapping[str, np.ndarray]) -> bool:
    """Whether the integrator was stable and every coordinate moved, in (chain, draw, ...) draws."""
    unstable = np.mean(draws["acceptance_rate"] < np.exp(-_UNSTABLE_ERROR))
    return bool(unstable <= _MOST_UNSTABLE and jumps(draws["x"]).min() > _LEAST_JUMP)


def has_mixed(x: np.ndarray) -> bool:
    """Whether a whole run's draws are worth enough to go on with."""
    quarters = np.stack([part.mean(1) for part in np.array_split(x, 4, axis=1)])
    return bool(np.all(quarters.var((0, 1)) < _MOST_BETWEEN * _variance(x)))


def jumps(x: np.ndarray) -> np.ndarray:
    """1 minus each coordinate's autocorrelation at lag 1, from (chain, draw, size) positions."""
    moves = np.diff(x[:, -250:], axis=1)
    return np.einsum("cdm,cdm->m", moves, moves) / (2 * moves[..., 0].size * _variance(x[:, -250:]))


def _variance(x: np.ndarray) -> np.ndarray:
    return x[:, :: -(-x.shape[1] // 250)].var((0, 1))


def _mean(share: float) -> float:
    return float(SHORT + share * (LONG - SHORT))


def lengthened(state: ChainState, jump: np.ndarray) -> ChainState:
    """With the duration that the slowest coordinate needs, whose jump goes as the mean square."""
    square = SHORT**2 + (state.duration - SHORT) * (LONG + SHORT)
    share = (square * _WANTED_JUMP / jump.min() - SHORT**2) / (LONG**2 - SHORT**2)
    return replace(state, duration=_mean(np.clip(share, _LEAST_LONG, _MOST_LONG)))


def tuned(state: ChainState, scale: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> ChainState:
    """A new metric's state, given the draws `x` that were taken under the last `scale`.

    The few slowest coordinates, which are mostly the scales of effects, get larger scales, since
    that costs less than a longer duration does.
    """
    jump = jumps(x)
    slow = np.argsort(jump / scale[0] ** 2 * np.minimum(scale, state.scale)[0] ** 2)[:_MOST_WIDENED]
    own, (w, sign) = state.scale[0, slow], np.split(state.directions, [-1], axis=1)
    jump[slow] *= np.clip(own / scale[0, slow], 1 / _MOST_WIDENING, 1) ** 2
    stretch = 1 + np.sum((2 * sign + np.sum(w * w, 1, keepdims=True)) * w[:, slow] ** 2, axis=0)
    frequency = own * gradient[..., slow].std((0, 1)) * np.sqrt(stretch.clip(1))
    room = np.minimum(_MOST_WIDENING, _FREQUENCY * state.size**0.25 / frequency)
    factor = np.ones(state.size)
    factor[slow] = np.fmax(1, np.minimum(room, np.sqrt(_WIDENED_JUMP / jump[slow])))
    return lengthened(replace(state, scale=state.scale * factor), jump * factor**2)
