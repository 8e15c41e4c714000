"""Functions of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def log_sticks(logits: Any) -> Any:
    """The log weights of stick-breaking, from the logits of the fractions."""
    zero = jnp.zeros((*logits.shape[:-1], 1))
    left = jnp.concatenate([zero, jnp.cumsum(jax.nn.log_sigmoid(-logits), -1)], -1)
    return left + jnp.concatenate([jax.nn.log_sigmoid(logits), zero], -1)


def transition(numbers: Any, start: Any, matrix: Any) -> Any:
    """The row of the matrix for the state before, counted from 1; or `start` where that is 0."""
    start, matrix = as_shares(start), as_shares(matrix)
    before = jax.nn.one_hot(jnp.asarray(numbers, int) - 1, matrix.shape[-1])
    return jnp.where(jnp.expand_dims(numbers, -1) == 0, start, (before[..., None] * matrix).sum(-2))


def matern(squares: Any, length: Any, nu: float) -> Any:
    """The correlation at squared distances along each input. `nu` is 1/2, 3/2, 5/2 or inf."""
    length = jnp.expand_dims(length, tuple(range(-squares.ndim, -1)))
    scaled = (squares / length**2).sum(-1)
    if nu == np.inf:
        return jnp.exp(-scaled / 2)
    r = jnp.sqrt(2 * nu * scaled + 1e-36)
    return (1 + (nu > 1) * r + (nu > 2) * r**2 / 3) * jnp.exp(-r)


def wave_variances(frequencies: Any, log_steps: Any, length: Any, nu: float) -> Any:
    """The shares of a Matérn process's variance that waves of these frequencies have."""
    scaled = ((frequencies * length[..., None, :]) ** 2).sum(-1)
    power = nu + frequencies.shape[-1] / 2
    spectrum = -scaled / 2 if nu == np.inf else -power * jnp.log1p(scaled / (2 * nu))
    return jax.nn.softmax(spectrum + log_steps)


def solve_ode(rates: Callable[..., Any], ranks: Sequence[int], *values: Any) -> Any:
    """Each row's states, from its time, `t0`, start and arguments, which have `ranks` own axes."""
    import diffrax

    def solve(time: Any, t0: Any, start: Any, *args: Any) -> Any:
        term = diffrax.ODETerm(lambda t, y, _: jnp.hstack(jax.tree.leaves(rates(t, y, *args))))
        tolerance = max(1e-9, 10 * float(jnp.finfo(start.dtype).eps))
        steps = diffrax.PIDController(rtol=tolerance, atol=tolerance)
        found = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), t0, time, None, start, stepsize_controller=steps, throw=False
        )
        return jnp.where(found.result == diffrax.RESULTS.successful, found.ys[0], jnp.nan)

    cores = [f"({','.join(f'n{i}_{k}' for k in range(n))})" for i, n in enumerate(ranks)]
    solve = jnp.vectorize(solve, signature=f"{','.join(cores)}->{cores[2]}")
    return solve(*(jnp.asarray(value, float) for value in values))


def up_to(upper: float, x: Any) -> Any:
    """`x` where it lies from 0 to `upper`. Elsewhere NaN, since NumPyro would give it a density."""
    return jnp.where((x >= 0) & (x <= upper), x, jnp.nan)


def as_shares(p: Any) -> Any:
    """`p` where it is shares that sum to 1. Elsewhere NaN, as NumPyro would give it a density."""
    sound = (p >= 0).all(-1, keepdims=True) & (abs(p.sum(-1, keepdims=True) - 1) < 1e-5)
    return jnp.where(sound, p, jnp.nan)


def node_factor(squares: Any, from_nodes: Any, length: Any, nu: float, jitter: float) -> Any:
    """The Cholesky factor of the coefficients that give a Matérn process its values at nodes."""
    correlation = matern(squares, length, nu)
    jitter = max(jitter, len(squares) * 10 * float(jnp.finfo(correlation.dtype).eps))
    correlation = correlation + jitter * jnp.eye(len(squares))
    return jnp.linalg.cholesky(from_nodes @ correlation @ from_nodes.T)
