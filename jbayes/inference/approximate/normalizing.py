"""A normalizing flow, trained in the whitened coordinates of the best Gaussian.

Each layer applies a sinh-arcsinh transform to every coordinate, for skew and tails (Jones and
Pewsey 2009), and then an affine coupling to half of them (RealNVP, Dinh et al. 2017). It starts as
the identity, so it can only improve on the Gaussian. Training follows the path derivative of the
ELBO, whose noise vanishes as the fit becomes exact (Roeder et al. 2017).

The layers take NumPy or JAX arrays. Drawing uses NumPy, so only the training step is compiled. That
step is given the model's gradients, so all models of one size share its executable.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jbayes.backend.kernel import Kernel
from jbayes.inference.approximate.climb import Search, Step
from jbayes.inference.approximate.density import BatchedDensity, ValueAndGrad
from jbayes.inference.approximate.elbo import fit_gaussian
from jbayes.inference.approximate.gaussian import Gaussian, standard_log_density
from jbayes.inference.approximate.running import reports
from jbayes.inference.method import Job, Report

_LAYERS, _HIDDEN = 4, 16
"""A small flow suffices, since the Gaussian has taken out the scales and the correlations."""
_BLOCK_VALUES = 2**16
"""Draws are transformed in blocks that fit the processor's cache."""
_STEP_BUDGET, _PAIRS, _BATCHED_PAIRS = 2**17, (4, 32), 16
"""Array entries for the model's gradients in one step, and the antithetic pairs that they buy."""
_FLOW_VALUES = 2048
"""Pairs times parameters beyond the fewest pairs, since the flow's own cost grows with both."""
_RATE = 0.03
"""Adam's first learning rate for one parameter. It falls as the fourth root of their number."""
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
"""Adam's decays. The second is short, since training takes only hundreds of steps."""
_CLIPPING = 3
"""A gradient is clipped to this many times the recent norm, since a draw in a tail can be steep."""
_WINDOW, _VALIDATION = 50, 16
"""The steps between two checks of the ELBO, and the steps' worth of draws that a check uses."""
_RATE_DROP, _MOST_DROPS = 3, 4
"""A window without a gain divides the rate by the first. Training ends after the second."""
_LEAST_GAIN, _LEAST_GAIN_EACH = 0.003, 3e-4
"""A window's gain in the ELBO is noise below this, in all and for each parameter."""
_COLLAPSE, _COLLAPSE_EACH = 10, 0.1
"""After losing this much ELBO, in all and for each parameter, training resumes at the best flow."""
_MOST_NATIVE = 50
"""Parameters. As one machine function the step compiles faster, but a large one runs slower."""


class Weights(NamedTuple):
    """One layer's weights or, along a leading axis, those of all the layers."""

    skew: Any
    log_tail: Any
    hidden: Any
    hidden_bias: Any
    output: Any
    output_bias: Any


def _coupling(weights: Weights, mask: Any, y: Any) -> Any:
    """The log scale and the shift of the masked coordinates, from a network of the others."""
    xp = y.__array_namespace__()
    inputs = y * ~mask * (1 + xp.sum(~mask)) ** -0.5
    hidden = xp.tanh(inputs @ weights.hidden + weights.hidden_bias)
    return (hidden @ weights.output / _HIDDEN**0.5 + weights.output_bias[:, None]) * mask


def _sinh_arcsinh(y: Any, log_tail: Any, skew: Any) -> tuple[Any, Any]:
    """The transformed values, and the log of the slope at each."""
    xp = y.__array_namespace__()
    out = xp.sinh(xp.exp(log_tail) * xp.asinh(y) + skew)
    return out, log_tail + xp.log((1 + out**2) / (1 + y**2)) / 2


def _forward(y: Any, layer: tuple[Weights, Any]) -> tuple[Any, Any]:
    """A layer's output, and its log Jacobian."""
    xp, (weights, mask) = y.__array_namespace__(), layer
    y, log_slope = _sinh_arcsinh(y, weights.log_tail, weights.skew)
    log_scale, shift = _coupling(weights, mask, y)
    return y * xp.exp(log_scale) + shift, xp.sum(log_slope + log_scale, axis=-1)


def _inverse(y: Any, layer: tuple[Weights, Any]) -> tuple[Any, Any]:
    """A layer's input, and the inverse's log Jacobian."""
    weights, mask = layer
    log_scale, shift = _coupling(weights, mask, y)
    skew = -weights.skew * jnp.exp(-weights.log_tail)
    y, log_slope = _sinh_arcsinh((y - shift) * jnp.exp(-log_scale), -weights.log_tail, skew)
    return y, jnp.sum(log_slope - log_scale, axis=-1)


def score(weights: Weights, masks: Any, y: Any) -> Any:
    """The gradient of the flow's log density at rows of whitened points."""

    def log_density(y: Any) -> Any:
        noise, log_jacobians = jax.lax.scan(_inverse, y, (weights, masks), reverse=True)
        return jnp.sum(log_jacobians) - jnp.sum(noise**2) / 2

    return jax.grad(log_density)(y)


def path_derivative(
    weights: Weights, masks: Any, noise: Any, gradients: Any, inside: Any
) -> Weights:
    """The ELBO's gradient through the draws alone, given the model's `gradients` at them."""
    y, pull_back = jax.vjp(lambda w: jax.lax.scan(_forward, noise, (w, masks))[0], weights)
    by_draw = jnp.where(inside[:, None], gradients - score(weights, masks, y), 0.0)
    return pull_back(by_draw / len(noise))[0]


@dataclass(frozen=True)
class Flow:
    """The law of `base.place(layers(noise))`."""

    base: Gaussian
    masks: np.ndarray
    """For each layer, the coordinates that its coupling changes."""
    weights: Weights

    @classmethod
    def identity(cls, base: Gaussian, rng: np.random.Generator) -> Flow:
        size = base.mean.size
        halves = [rng.permutation(size) % 2 == 0 for _ in range(_LAYERS // 2)]
        weights = Weights(
            skew=np.zeros((_LAYERS, size)),
            log_tail=np.zeros((_LAYERS, size)),
            hidden=rng.standard_normal((_LAYERS, size, _HIDDEN)),
            hidden_bias=rng.standard_normal((_LAYERS, _HIDDEN)),
            output=np.zeros((_LAYERS, 2, _HIDDEN, size)),
            output_bias=np.zeros((_LAYERS, 2, size)),
        )
        return cls(base, np.array([side for half in halves for side in (half, ~half)]), weights)

    def push(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened draws and their log density."""
        y, log_q = noise, standard_log_density(noise)
        for mask, *weights in zip(self.masks, *self.weights, strict=True):
            y, log_jacobian = _forward(y, (Weights(*weights), mask))
            log_q = log_q - log_jacobian
        return y, log_q

    def elbo(self, slopes: ValueAndGrad, noise: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The ELBO on these draws, less the base's log volume, and what its gradient needs.

        That is the model's whitened gradients, and which draws are in the posterior's support. The
        others are dropped, as they are from the result.
        """
        y, log_q = self.push(noise)
        values, gradients = slopes(self.base.place(y))
        inside = np.isfinite(values - log_q)
        kept = inside.mean()
        value = np.mean((values - log_q)[inside]) + np.log(kept) if kept > 0.5 else -np.inf
        return value, self.base.pull(gradients), inside

    def draw_with_density(
        self, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal((count, self.base.mean.size))
        blocks = np.array_split(noise, min(count, 1 + noise.size // _BLOCK_VALUES))
        y, log_q = map(np.concatenate, zip(*map(self.push, blocks), strict=True))
        return self.base.place(y), log_q - self.base.log_volume()

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.draw_with_density(rng, count)[0]


def flow(job: Job) -> Iterator[Report]:
    """A normalizing flow, which can also bend and skew."""
    return reports(job, fit_flow)


def fit_flow(density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator) -> Search[Flow]:
    """Adam, whose rate falls whenever a window of steps fails to raise the ELBO."""
    gaussian = yield from fit_gaussian(density, starts, rng)
    base, size = gaussian.q, starts.shape[1]
    slopes = replace(density, centring=gaussian.centring).near(base.mean, rng)
    affordable = min(density.afford(_STEP_BUDGET, *_PAIRS), _PAIRS[0] + _FLOW_VALUES // size)
    pairs = _BATCHED_PAIRS if density.batches else affordable
    # The same draws judge every window, so that their own noise cancels.
    validation = rng.standard_normal((_VALIDATION * pairs, size))
    q = best = Flow.identity(base, rng)
    last = record = q.elbo(slopes, validation)[0]
    volume, rate, drops = base.log_volume(), _RATE / (1 + size) ** 0.25, 0
    trainer = _Trainer(q.weights)
    for count in itertools.count(1):
        half = rng.standard_normal((pairs, size))
        noise = np.concatenate([half, -half])
        value, gradients, inside = q.elbo(slopes, noise)
        q = trainer.step(q, rate, noise, gradients, inside)
        yield Step(best, value + volume, gaussian.centring)
        if count % _WINDOW == 0:
            value = q.elbo(slopes, validation)[0]
            if not value > last + _LEAST_GAIN + _LEAST_GAIN_EACH * size:
                rate, drops = rate / _RATE_DROP, drops + 1
            if not value > record - _COLLAPSE - _COLLAPSE_EACH * size:
                q, value, trainer = best, record, _Trainer(best.weights)
            last = value
            if value > record:
                best, record = q, value
            if drops == _MOST_DROPS:
                break
    return Step(best, record + volume, gaussian.centring, True, gaussian.optima)


def _optimiser(rate: Any, most_norm: Any) -> optax.GradientTransformation:
    """Adam for ascent, with clipping and a short warm-up of the rate."""
    return optax.chain(
        optax.clip_by_global_norm(most_norm),
        optax.scale_by_adam(_MOMENTUM, _SQUARES_MOMENTUM),
        optax.scale_by_schedule(lambda count: rate * (1 - _MOMENTUM ** (count + 1.0))),
    )


def _update(state: Any, rate: Any, most_norm: Any, weights: Weights, *draws: Any) -> Any:
    gradient = path_derivative(weights, *draws)
    updates, state = _optimiser(rate, most_norm).update(gradient, state)
    return optax.apply_updates(weights, updates), state, optax.tree.norm(gradient)


class _Trainer:
    """The compiled training step, with the optimiser's state and the gradient's recent norm."""

    def __init__(self, weights: Weights) -> None:
        small = weights.skew.shape[-1] <= _MOST_NATIVE
        self._update, self._norm = Kernel(_update, native=small), np.inf
        # Calling `init` itself would compile a small program for each shape.
        shapes = jax.eval_shape(_optimiser(0.0, 0.0).init, weights)
        self._state = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)

    def step(self, q: Flow, rate: float, *draws: np.ndarray) -> Flow:
        """The flow after one step, or as it was if the gradient is zero or not finite."""
        most_norm = _CLIPPING * self._norm
        weights, state, norm = self._update(
            self._state, rate, most_norm, q.weights, q.masks, *draws
        )
        if not 0 < norm < np.inf:
            return q
        clipped = min(float(norm), most_norm)
        recent = clipped if self._norm == np.inf else self._norm
        self._state, self._norm = state, _MOMENTUM * recent + (1 - _MOMENTUM) * clipped
        return replace(q, weights=weights)
