"""Distributions over series and maps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions import constraints, transforms

from jbayes.compiler.printer.helpers.composed import Image, draw
from jbayes.compiler.printer.helpers.tails import Custom, log_density


class Series(Custom):
    """Series side by side, in which `previous` has the position before each entry, or -1."""

    support = constraints.real_vector

    def __init__(self, previous: Any, *parts: Any) -> None:
        self.previous, self.first = np.maximum(previous, 0), np.asarray(previous) < 0
        super().__init__(*parts, event=(len(previous),))

    def settled(self, rule: Callable[[Any], Any], shape: tuple[int, ...]) -> Any:
        """The values that equal `rule` of themselves, which reads earlier entries alone."""
        x = jnp.zeros(shape)
        changing = lambda last: jnp.any(abs(last[0] - last[1]) > 0)  # noqa: E731
        return lax.while_loop(changing, lambda last: (last[1], rule(last[1])), (x, rule(x)))[1]


class RandomWalk(Series):
    """Starts from `init_dist`, and takes `Normal(mu, sigma)` steps."""

    def __init__(self, previous: Any, sigma: Any, init_dist: Any = None, mu: Any = 0.0) -> None:
        self.sigma, self.mu, self.start = sigma, mu, init_dist or dist.Normal(0, 100)
        super().__init__(previous, sigma, mu, self.start)

    def log_prob(self, x: Any) -> Any:
        steps = dist.Normal(x[..., self.previous] + self.mu, self.sigma).log_prob(x)
        return jnp.where(self.first, log_density(self.start, x), steps).sum(-1)

    def total(self, start: Any, steps: Any) -> Any:
        """Running sums along each series, by pointer jumping."""
        x, back = jnp.where(self.first, start, steps), np.where(self.first, -1, self.previous)
        while (back >= 0).any():
            x, back = x + jnp.where(back < 0, 0, x[..., back]), np.where(back < 0, -1, back[back])
        return x

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        (one, other), shape = jax.random.split(key), self.shape(sample_shape)
        steps = self.mu + self.sigma * jax.random.normal(other, shape)
        return self.total(draw(self.start, one, shape), steps)

    def as_normal(self) -> Any:
        """The same distribution, for a Normal `init_dist`."""
        reaches = self.total(*[jnp.eye(len(self.first))] * 2)
        variances = jnp.where(self.first, self.start.variance, self.sigma**2)
        covariance = reaches.T @ (variances[..., None] * reaches)
        return dist.MultivariateNormal(self.total(self.start.mean, self.mu), covariance)


def ar_step(phi: Any, past: Any, step: Any, mu: Any, sigma: Any) -> Any:
    """A step of a stationary series, given `past` deviations, of which it has `step` at most."""
    mean, precision, scale = (phi * past).sum(-1), jnp.ones(()), jnp.ones(())
    for k in reversed(range(phi.shape[-1])):  # Levinson's recursion, backwards.
        partial = phi[..., k : k + 1]
        phi = (phi[..., :k] + partial * phi[..., :k][..., ::-1]) / (1 - partial**2)
        precision = precision * jnp.where(abs(partial) < 1, 1 - partial**2, jnp.nan)[..., 0]
        mean = jnp.where(step == k, (phi * past[..., :k]).sum(-1), mean)
        scale = jnp.where(step == k, precision**-0.5, scale)
    return dist.Normal(mu + mean, sigma * scale, validate_args=False)


class AR(Series):
    """A stationary series about `mu`, with the coefficients of its lags on `phi`'s last axis."""

    def __init__(self, previous: Any, phi: Any, sigma: Any, mu: Any = 0.0) -> None:
        self.phi, self.sigma, self.mu = jnp.atleast_1d(phi), sigma, mu
        super().__init__(previous, self.phi[..., 0], sigma, mu)

    def given_past(self, x: Any) -> Any:
        back, lags = np.arange(len(self.first)), []
        for _ in range(self.phi.shape[-1]):
            back = np.where((back < 0) | self.first[back], -1, self.previous[back])
            lags.append(back)
        places = np.stack(lags, -1)
        past = jnp.where(places < 0, 0, (x - self.mu)[..., places])
        return ar_step(self.phi, past, (places >= 0).sum(-1), self.mu, self.sigma)

    def log_prob(self, x: Any) -> Any:
        return self.given_past(x).log_prob(x).sum(-1)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        noise = jax.random.normal(key, self.shape(sample_shape))
        return self.settled(lambda x: (d := self.given_past(x)).loc + d.scale * noise, noise.shape)


class ZeroSumParts(transforms.Transform):
    """An isometry onto the vectors that sum to 0 in each part that has several entries."""

    domain = codomain = constraints.real_vector

    def __init__(self, parts: Any) -> None:
        self.parts, sizes = parts, np.bincount(parts)
        self.roots = np.sqrt(sizes)[parts]
        self.pivots = np.unique(parts, return_index=True)[1][parts]
        self.joined = sizes[parts] > 1
        self.free = np.flatnonzero(~self.joined | (self.pivots != np.arange(len(parts))))

    def __call__(self, u: Any) -> Any:
        x = jnp.zeros(self.forward_shape(u.shape)).at[..., self.free].set(u)
        totals = jnp.zeros_like(x).at[..., self.parts].add(x)[..., self.parts] * self.joined
        is_pivot = self.pivots == np.arange(len(self.parts))
        return x - totals / self.roots / np.where(is_pivot, 1, self.roots + 1)

    def _inverse(self, x: Any) -> Any:
        return (x - self.joined * x[..., self.pivots] / (self.roots + 1))[..., self.free]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: Any) -> Any:
        return (*shape[:-1], len(self.parts))

    def inverse_shape(self, shape: Any) -> Any:
        return (*shape[:-1], len(self.free))

    def tree_flatten(self) -> Any:
        return (), ((), vars(self))


class ICAR(Custom):
    """Neighbouring areas are alike, and each connected part sums to 0. An island is Normal.

    `areas` has the `pairs` of neighbours, their `weights`, each area's `part`, and the `log_det`
    of the precision.
    """

    def __init__(self, areas: Any, sigma: Any) -> None:
        self.areas, self.sigma, self.basis = areas, sigma, ZeroSumParts(areas["part"])
        self.support = Image(self.basis)
        super().__init__(jnp.expand_dims(sigma, -1), event=(len(areas["part"]),))

    def _squares(self, x: Any) -> Any:
        one, other = self.areas["pairs"].T
        squares = (self.areas["weights"] * (x[..., one] - x[..., other]) ** 2).sum(-1)
        return squares + (~self.basis.joined * x**2).sum(-1)

    def log_prob(self, x: Any) -> Any:
        constant = len(self.basis.free) * jnp.log(2 * jnp.pi * self.sigma**2)
        return (self.areas["log_det"] - constant - self._squares(x) / self.sigma**2) / 2

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        origin = jnp.zeros(len(self.basis.free))
        precision = jax.hessian(lambda u: self._squares(self.basis(u)) / 2)(origin)
        u = dist.MultivariateNormal(origin, precision_matrix=precision, validate_args=False)
        field = self.basis(u.sample(key, sample_shape + self.batch_shape))
        return jnp.expand_dims(self.sigma, -1) * field
