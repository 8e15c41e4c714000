"""Distributions of single numbers."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special
from numpyro.distributions import constraints, transforms

from jbayes.compiler.printer.helpers.tails import Custom, by_inversion, certain


class SkewNormal(Custom):
    """A Normal that leans right if `alpha` is positive."""

    def __init__(self, mu: Any, sigma: Any, alpha: Any) -> None:
        self.mu, self.sigma, self.alpha = mu, sigma, alpha
        super().__init__(mu, sigma, alpha)

    def log_prob(self, x: Any) -> Any:
        lean = special.log_ndtr(self.alpha * (x - self.mu) / self.sigma)
        return jnp.log(2) + dist.Normal(self.mu, self.sigma).log_prob(x) + lean

    def cdf(self, x: Any) -> Any:
        """With Owen's T function by quadrature."""
        nodes, weights = np.polynomial.legendre.leggauss(64)
        z, end = (x - self.mu) / self.sigma, jnp.arctan(self.alpha)
        angles = jnp.expand_dims(end, -1) * (nodes + 1) / 2
        area = jnp.exp(-0.5 * (jnp.expand_dims(z, -1) / jnp.cos(angles)) ** 2) @ weights
        return special.ndtr(z) - end * area / (2 * jnp.pi)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        u, v = jax.random.normal(key, (2, *self.shape(sample_shape)))
        return self.mu + self.sigma * (self.alpha * abs(u) + v) / jnp.hypot(1, self.alpha)


class ExGaussian(Custom):
    """A Normal plus an exponential whose mean is `nu`."""

    def __init__(self, mu: Any, sigma: Any, nu: Any) -> None:
        self.mu, self.sigma, self.nu = mu, sigma, nu
        super().__init__(mu, sigma, nu)

    def log_prob(self, x: Any) -> Any:
        z, ratio = (x - self.mu) / self.sigma, self.sigma / self.nu
        return ratio * (ratio / 2 - z) + special.log_ndtr(z - ratio) - jnp.log(self.nu)

    def cdf(self, x: Any) -> Any:
        return special.ndtr((x - self.mu) / self.sigma) - self.nu * jnp.exp(self.log_prob(x))

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        (one, other), shape = jax.random.split(key), self.shape(sample_shape)
        wait = self.nu * jax.random.exponential(one, shape)
        return self.mu + self.sigma * jax.random.normal(other, shape) + wait


class GenExtreme(Custom):
    """The generalised law of a maximum. It is Gumbel's where `xi` is 0."""

    def __init__(self, mu: Any, sigma: Any, xi: Any) -> None:
        self.mu, self.sigma, self.xi = mu, sigma, jnp.where(xi == 0, 1e-12, xi)
        super().__init__(mu, sigma, xi)

    def _gumbel(self, x: Any) -> Any:
        w = self.xi * (x - self.mu) / self.sigma
        inside = (w > -1) & jnp.isfinite(w)
        return jnp.log1p(jnp.where(inside, w, 0.0)) / self.xi, inside

    def log_prob(self, x: Any) -> Any:
        u, inside = self._gumbel(x)
        return jnp.where(inside, -(1 + self.xi) * u - jnp.exp(-u) - jnp.log(self.sigma), -jnp.inf)

    def tails(self, x: Any, strict: bool) -> Any:
        u, inside = self._gumbel(jnp.clip(x, -1e30, 1e30))
        left = -jnp.exp(-jnp.maximum(u, -80))
        right = jnp.log(-jnp.expm1(jnp.minimum(left, -1e-30)))
        return certain(left, right, ~inside & (x < self.mu), ~inside & (x > self.mu))

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        u = jax.random.gumbel(key, self.shape(sample_shape))
        return self.mu + self.sigma * jnp.expm1(self.xi * u) / self.xi


class Wald(Custom):
    """The inverse Gaussian, with mean `mu` and variance `mu**3 / lam`."""

    support = constraints.positive

    def __init__(self, mu: Any, lam: Any) -> None:
        self.mu, self.lam = mu, lam
        super().__init__(mu, lam)

    def log_prob(self, x: Any) -> Any:
        positive, x = x > 0, jnp.where(x > 0, x, 1.0)
        found = jnp.log(self.lam / (2 * jnp.pi * x**3)) - self.lam / x * (x / self.mu - 1) ** 2
        return jnp.where(positive, found / 2, -jnp.inf)

    def tails(self, x: Any, strict: bool) -> Any:
        inside = jnp.where((x > 0) & (x < jnp.inf), x, 1.0)
        root, ratio = jnp.sqrt(self.lam / inside), inside / self.mu
        mirrored = 2 * self.lam / self.mu + special.log_ndtr(-root * (ratio + 1))
        below, above = special.log_ndtr(root * (ratio - 1)), special.log_ndtr(root * (1 - ratio))
        right = above + jnp.log(-jnp.expm1(mirrored - above))
        return certain(jnp.logaddexp(below, mirrored), right, x <= 0, x == jnp.inf)

    def sample(self, key: Any, sample_shape: Any = ()) -> Any:
        return by_inversion(self, key, self.shape(sample_shape))


def log_logistic(shape: Any, scale: Any) -> Any:
    """The distribution with survival `1 / (1 + (x / scale) ** shape)`."""
    logistic = dist.Logistic(jnp.log(scale), 1 / shape)
    return dist.TransformedDistribution(logistic, transforms.ExpTransform())


def ordered_probit(eta: Any, cutpoints: Any, sigma: Any = 1.0) -> Any:
    """How many of the cutpoints lie below `eta` plus Normal noise."""
    z = (cutpoints - jnp.expand_dims(eta, -1)) / jnp.expand_dims(sigma, -1)
    end = jnp.full((*z.shape[:-1], 1), 1e4)
    low, high = jnp.concatenate([-end, z], -1), jnp.concatenate([z, end], -1)
    low, high = jnp.where(low + high > 0, jnp.stack([-high, -low]), jnp.stack([low, high]))
    more, less = special.log_ndtr(high), special.log_ndtr(low)
    return dist.Categorical(logits=more + jnp.log(-jnp.expm1(less - more)))
