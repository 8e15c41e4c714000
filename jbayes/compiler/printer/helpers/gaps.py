"""Missing values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from jax.scipy import special
from numpyro.distributions import constraints

from jbayes.compiler.printer.helpers.tails import ends


def keys_for(*values: Any) -> Iterator[Any]:
    """Random keys that change with the values, since MCMC offers the same key at every draw."""
    key = numpyro.prng_key()
    key = jax.random.key(0) if key is None else key
    for value in values:
        words = lax.stop_gradient(jnp.asarray(value, float)).ravel().view(np.uint32)
        key = jax.random.fold_in(key, words.sum(dtype=np.uint32))
    while True:
        key, given = jax.random.split(key)
        yield given


def gaps_within(name: str, d: Any, gaps: Any) -> Any:
    """Values for the gaps, within the ends of `d`. The site holds them unconstrained."""
    lower, upper = (jnp.broadcast_to(end, gaps.shape)[gaps] for end in ends(d))
    u = numpyro.sample(name, dist.ImproperUniform(constraints.real, (), lower.shape))
    below, above = jnp.isfinite(lower), jnp.isfinite(upper)
    lower, upper = jnp.where(below, lower, 0.0), jnp.where(above, upper, 0.0)
    width = jnp.where(below & above, upper - lower, 1.0)
    cases, away = [below & above, below, above], jnp.exp(jnp.where(below ^ above, u, 0.0))
    stretch = jnp.log(width) + jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)
    numpyro.factor(f"{name}_jacobian", jnp.select(cases, [stretch, u, u], 0.0))
    return jnp.select(cases, [lower + width * special.expit(u), lower + away, upper - away], u)


def elliptical(d: Any, x: Any, known: Any) -> Any:
    """A scale matrix, that of the known entries, and the residuals under the latter's inverse."""
    scale = d.scale_tril @ d.scale_tril.mT
    among = jnp.where(known[..., None] & known[..., None, :], scale, jnp.eye(x.shape[-1]))
    residual = jnp.where(known, x - d.loc, 0.0)
    solved = jnp.linalg.solve(among, residual[..., None])[..., 0]
    return scale, among, (residual * solved).sum(-1)


def elliptical_marginal(d: Any, x: Any, known: Any) -> Any:
    """The log density of the known entries of a multivariate Normal or t."""
    _, among, squares = elliptical(d, x, known)
    count, volume = known.sum(-1), jnp.linalg.slogdet(among)[1]
    if not hasattr(d, "df"):
        return -(squares + volume + count * jnp.log(2 * jnp.pi)) / 2
    constant = special.gammaln((d.df + count) / 2) - special.gammaln(d.df / 2)
    kernel = (d.df + count) * jnp.log1p(squares / d.df)
    return constant - (kernel + volume + count * jnp.log(jnp.pi * d.df)) / 2


def elliptical_gaps(d: Any, x: Any, known: Any, key: Any) -> Any:
    """Draws of a multivariate Normal or t, given its known entries."""
    (scale, among, squares), (one, other) = elliptical(d, x, known), jax.random.split(key)
    noise = d.scale_tril @ jax.random.normal(one, (*x.shape, 1))
    if hasattr(d, "df"):
        chi2 = jax.random.chisquare(other, d.df + known.sum(-1), squares.shape)
        noise = noise * jnp.sqrt((d.df + squares) / chi2)[..., None, None]
    wrong = jnp.where(known, x - d.loc - noise[..., 0], 0.0)[..., None]
    return d.loc + (noise + scale @ jnp.linalg.solve(among, wrong))[..., 0]


def shares_marginal(d: Any, x: Any, known: Any) -> Any:
    """The log density of the known shares or counts, with the others merged into one."""
    whole, seen = known.all(-1, keepdims=True), jnp.where(known, x, 0)
    total = jnp.expand_dims(getattr(d, "total_count", 1), -1)
    x = jnp.concatenate([seen, total - seen.sum(-1, keepdims=True)], -1)
    used = jnp.concatenate([known, ~whole], -1)
    a = (d.concentration if hasattr(d, "concentration") else d.probs) * jnp.ones(seen.shape)
    a = jnp.concatenate([a, jnp.where(known, 0, a).sum(-1, keepdims=True)], -1)
    size = a[..., :-1].sum(-1)
    a, x, lgamma = jnp.where(used, a, 1.0), jnp.where(used, x, 1.0), special.gammaln
    if isinstance(d, dist.Dirichlet):
        return jnp.where(used, (a - 1) * jnp.log(x) - lgamma(a), 0).sum(-1) + lgamma(size)
    each, rest = special.xlogy(x, a), jnp.zeros(())
    if isinstance(d, dist.DirichletMultinomial):
        each, rest = lgamma(a + x) - lgamma(a), lgamma(size) - lgamma(size + total[..., 0])
    return jnp.where(used, each - lgamma(x + 1), 0).sum(-1) + lgamma(total[..., 0] + 1.0) + rest


def shares_gaps(d: Any, x: Any, known: Any, key: Any) -> Any:
    """What the known shares or counts leave, divided among the others."""
    one, other = jax.random.split(key)
    left = getattr(d, "total_count", 1) - jnp.where(known, x, 0).sum(-1)
    if hasattr(d, "concentration"):
        logs = jax.random.loggamma(one, 1.0 * d.concentration, x.shape)
    else:
        logs = jnp.log(d.probs)
    shares = jax.nn.softmax(jnp.where(known, -1e30, logs))
    if isinstance(d, dist.Dirichlet):
        return left[..., None] * shares
    return jax.random.multinomial(other, left, shares, shape=x.shape)
