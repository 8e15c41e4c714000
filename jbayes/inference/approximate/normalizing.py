"""A normalizing flow, trained in the whitened coordinates of the best Gaussian.

Each layer applies a sinh-arcsinh transform to every coordinate, for skew and tails (Jones and
Pewsey 2009), and then an affine coupling to half of them (RealNVP, Dinh et al. 2017). It starts as
the identity, so it can only improve on the Gaussian. Training follows the path derivative of the
ELBO, whose noise vanishes as the fit becomes exact (Roeder et al. 2017).

The layers take NumPy or JAX arrays. Drawing uses NumPy, so only the training step is compiled. That
step is given the model's gradients, so all models of one size share its executable. It is also
given each layer's input, and differentiates a layer at a time, which keeps it quick to compile.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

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


def _parts(weights: Any, size: int) -> list[Any]:
    """From a layer's flat weights: the skew and log tail, then two dense layers with biases."""
    shapes = [(2, size), (size + 1, _HIDDEN), (_HIDDEN + 1, 2 * size)]
    ends = np.cumsum([0, *map(np.prod, shapes)])
    return [weights[ends[k] : ends[k + 1]].reshape(shape) for k, shape in enumerate(shapes)]


def _coupling(network: list[Any], mask: Any, y: Any) -> tuple[Any, Any]:
    """The log scale and the shift of the masked coordinates, from a network of the others."""
    xp, size, (first, second) = y.__array_namespace__(), y.shape[-1], network
    hidden = xp.tanh(y * ~mask / (1 + size / 2) ** 0.5 @ first[:-1] + first[-1])
    output = hidden @ second[:-1] / _HIDDEN**0.5 + second[-1]
    return output[:, :size] * mask, output[:, size:] * mask


def _sinh_arcsinh(y: Any, log_tail: Any, skew: Any) -> tuple[Any, Any]:
    """The transformed values, and the log of the slope at each."""
    xp = y.__array_namespace__()
    # By exp and log, which XLA compiles and runs in two thirds of the time of sinh and asinh.
    root, sign = xp.sqrt(1 + y * y), xp.where(y < 0, -1.0, 1.0)
    grown = xp.exp(xp.exp(log_tail) * sign * xp.log(root + sign * y) + skew)
    return (grown - 1 / grown) / 2, log_tail + xp.log((grown + 1 / grown) / (2 * root))


def _forward(weights: Any, mask: Any, y: Any) -> tuple[Any, Any]:
    """A layer's output, and its log Jacobian."""
    xp, ((skew, log_tail), *network) = y.__array_namespace__(), _parts(weights, len(mask))
    y, log_slope = _sinh_arcsinh(y, log_tail, skew)
    log_scale, shift = _coupling(network, mask, y)
    return y * xp.exp(log_scale) + shift, xp.sum(log_slope + log_scale, axis=-1)


def score(weights: Any, masks: Any, path: Any) -> Any:
    """The gradient of the flow's log density at the end of a `Flow.path`."""

    def through(before: Any, layer: Any) -> tuple[Any, None]:
        (skew, log_tail), *network = _parts(layer[0], len(layer[1]))

        def log_density(y: Any) -> Any:
            """To first order, by the layer's inverse and the score `before` it."""
            log_scale, shift = _coupling(network, layer[1], y)
            y = (y - shift) * jnp.exp(-log_scale)
            y, log_slope = _sinh_arcsinh(y, -log_tail, -skew * jnp.exp(-log_tail))
            return jnp.sum(before * y + log_slope - log_scale)

        return jax.grad(log_density)(layer[2]), None

    return jax.lax.scan(through, -path[0], (weights, masks, path[1:]))[0]


def path_derivative(weights: Any, masks: Any, path: Any, gradients: Any, inside: Any) -> Any:
    """The ELBO's gradient through the draws alone, given the model's `gradients` at them."""

    def back(by_output: Any, layer: Any) -> Any:
        weights, mask, y = layer
        return jax.vjp(lambda y, w: _forward(w, mask, y)[0], y, weights)[1](by_output)

    by_draw = jnp.where(inside[:, None], gradients - score(weights, masks, path), 0.0)
    return jax.lax.scan(back, by_draw / len(inside), (weights, masks, path[:-1]), reverse=True)[1]


@dataclass(frozen=True)
class Flow:
    """The law of `base.place(layers(noise))`."""

    base: Gaussian
    masks: np.ndarray
    """For each layer, the coordinates that its coupling changes."""
    weights: np.ndarray
    """A row for each layer."""

    @classmethod
    def identity(cls, base: Gaussian, rng: np.random.Generator) -> Flow:
        size = base.mean.size
        halves = [rng.permutation(size) % 2 == 0 for _ in range(_LAYERS // 2)]
        first = rng.standard_normal((_LAYERS, (size + 1) * _HIDDEN))
        weights = np.pad(first, [(0, 0), (2 * size, (_HIDDEN + 1) * 2 * size)])
        return cls(base, np.array([side for half in halves for side in (half, ~half)]), weights)

    def path(self, noise: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The noise and each layer's output, ending in whitened draws; and their log density."""
        path, log_q = [noise], standard_log_density(noise)
        for weights, mask in zip(self.weights, self.masks, strict=True):
            y, log_jacobian = _forward(weights, mask, path[-1])
            path, log_q = [*path, y], log_q - log_jacobian
        return path, log_q

    def elbo(self, density: ValueAndGrad, noise: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """The ELBO on these draws, less the base's log volume, and what `path_derivative` needs.

        Draws outside the posterior's support are dropped, as they are from the result.
        """
        path, log_q = self.path(noise)
        values, gradients = density(self.base.place(path[-1]))
        inside = np.isfinite(values - log_q)
        kept = inside.mean()
        value = np.mean((values - log_q)[inside]) + np.log(kept) if kept > 0.5 else -np.inf
        return value, [np.array(path), self.base.pull(gradients), inside]

    def draw_with_density(
        self, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal((count, self.base.mean.size))
        blocks = np.array_split(noise, min(count, 1 + noise.size // _BLOCK_VALUES))
        ends = ((path[-1], log_q) for path, log_q in map(self.path, blocks))
        y, log_q = map(np.concatenate, zip(*ends, strict=True))
        return self.base.place(y), log_q - self.base.log_volume()

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.draw_with_density(rng, count)[0]


def fit_flow(density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator) -> Search[Flow]:
    """Adam, whose rate falls whenever a window of steps fails to raise the ELBO."""
    gaussian = yield from fit_gaussian(density, starts, rng)
    base, size = gaussian.q, starts.shape[1]
    estimate = gaussian.density.near(base.mean, rng)
    affordable = min(density.afford(_STEP_BUDGET, *_PAIRS), _PAIRS[0] + _FLOW_VALUES // size)
    pairs = _BATCHED_PAIRS if density.batches else affordable
    # The same draws judge every window, so that their own noise cancels.
    validation = rng.standard_normal((_VALIDATION * pairs, size))
    q = best = Flow.identity(base, rng)
    last = record = q.elbo(estimate, validation)[0]
    volume, rate, drops = base.log_volume(), _RATE / (1 + size) ** 0.25, 0
    update = Kernel(_update)
    adam = fresh = optax.ScaleByAdamState(np.int32(0), *[0 * q.weights] * 2), np.float64(np.inf)
    for count in itertools.count(1):
        half = rng.standard_normal((pairs, size))
        value, draws = q.elbo(estimate, np.concatenate([half, -half]))
        weights, after, norm = update(adam, rate, q.weights, q.masks, *draws)
        if 0 < norm < np.inf:
            q, adam = replace(q, weights=weights), after
        yield Step(best, value + volume, gaussian.density)
        if count % _WINDOW == 0:
            value = q.elbo(estimate, validation)[0]
            if not value > last + _LEAST_GAIN + _LEAST_GAIN_EACH * size:
                rate, drops = rate / _RATE_DROP, drops + 1
            if not value > record - _COLLAPSE - _COLLAPSE_EACH * size:
                q, value, adam = best, record, fresh
            last = value
            if value > record:
                best, record = q, value
            if drops == _MOST_DROPS:
                break
    return Step(best, record + volume, gaussian.density, True, gaussian.optima)


flow = functools.partial(reports, optimiser=fit_flow)


def _update(state: Any, rate: Any, weights: Any, *draws: Any) -> Any:
    """Adam for ascent, with a short warm-up. The state is Adam's and the gradient's recent norm."""
    adam, recent = state
    gradient = path_derivative(weights, *draws)
    norm = optax.tree.norm(gradient)
    clipped = jnp.minimum(norm, _CLIPPING * recent)
    recent = jnp.where(adam.count, _MOMENTUM * recent + (1 - _MOMENTUM) * clipped, norm)
    optimiser = optax.scale_by_adam(_MOMENTUM, _SQUARES_MOMENTUM)
    step, adam = optimiser.update(gradient * (clipped / norm), adam)
    return weights + rate * (1 - _MOMENTUM**adam.count) * step, (adam, recent), norm
