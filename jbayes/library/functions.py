"""The functions of the language. Each runs in NumPy and in JAX, under any leading axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jbayes.library import xp
from jbayes.library.numerics import log_sigmoids, logsumexp
from jbayes.library.xp import Array


@dataclass(frozen=True)
class Function:
    """A built-in. One that reduces or runs along an axis is written for the last axis."""

    call: str
    doc: str
    run: Callable[..., Array] | None = None
    kind: Literal["each", "reduce", "along", "special"] = "each"
    """The graph builds the special ones from others, since they read shapes or labels."""


def softplus(x: Array) -> Array:
    return -log_sigmoids(x)[1]


def log_softmax(x: Array) -> Array:
    return x - logsumexp(x)[..., None]


def log_sticks(logits: Array) -> Array:
    """The log weights of stick-breaking, from the logits of the fractions."""
    zero = np.zeros((*logits.shape[:-1], 1))
    taken, kept = log_sigmoids(logits)
    left = xp.concatenate([zero, xp.cumsum(kept, axis=-1)], axis=-1)
    return left + xp.concatenate([taken, zero], axis=-1)


def _last(name: str, **options: int) -> Callable[[Array], Array]:
    return lambda x: getattr(xp, name)(x, axis=-1, **options)


def _special(call: str, doc: str) -> Function:
    return Function(call, doc, kind="special")


_ALL = (
    Function("exp(x)", "e to the power of x.", xp.exp),
    Function("log(x)", "The natural logarithm.", xp.log),
    Function("log1p(x)", "log(1 + x), exact for small x.", xp.log1p),
    Function("expm1(x)", "exp(x) - 1, exact for small x.", xp.expm1),
    Function("log10(x)", "The logarithm to base 10.", xp.log10),
    Function("sqrt(x)", "The square root.", xp.sqrt),
    Function("abs(x)", "The absolute value.", xp.abs),
    Function("sin(x)", "The sine, of radians.", xp.sin),
    Function("cos(x)", "The cosine, of radians.", xp.cos),
    Function("tanh(x)", "The hyperbolic tangent.", xp.tanh),
    Function("invlogit(x)", "1 / (1 + exp(-x)).", xp.expit),
    Function("logit(p)", "log(p / (1 - p)).", xp.logit),
    Function("probit(p)", "The standard normal quantile.", xp.ndtri),
    Function("invprobit(x)", "The standard normal distribution function.", xp.ndtr),
    Function("softplus(x)", "log(1 + exp(x)), without overflow.", softplus),
    Function(
        "clip(x, lower, upper)",
        "x, held within the bounds.",
        lambda x, lower, upper: xp.minimum(xp.maximum(x, lower), upper),
    ),
    Function("sum(x, *, axis)", "The sum, of all entries by default.", _last("sum"), "reduce"),
    Function("mean(x, *, axis)", "The mean, of all entries by default.", _last("mean"), "reduce"),
    Function("std(x, *, axis)", "The sd, dividing by n - 1.", _last("std", ddof=1), "reduce"),
    Function("min(x, *, axis)", "The least; `min(a, b)` is elementwise.", _last("min"), "reduce"),
    Function("max(x, *, axis)", "The most; `max(a, b)` is elementwise.", _last("max"), "reduce"),
    Function("logsumexp(x, *, axis)", "log(sum(exp(x))), without overflow.", logsumexp, "reduce"),
    Function(
        "cumsum(x, *, axis)", "Running sums. A matrix needs `axis`.", _last("cumsum"), "along"
    ),
    _special("softmax(x, *, axis)", "exp(x), scaled to sum to 1 along the last axis."),
    _special("stick_breaking(v)", "K weights from K - 1 fractions, along the last axis."),
    _special("diff(x, *, axis)", "Differences of neighbours, along the last axis."),
    _special("where(condition, yes, no)", "`yes if condition else no`."),
    _special("dot(a, b)", "`a @ b`."),
    _special("stack([a, b], *, axis)", "Joins along a new axis, the first by default."),
    _special("concat([a, b], *, axis)", "Joins end to end. A number counts as one entry."),
    _special("len(x)", "The length of the first axis. In a declaration, that axis itself."),
    _special("levels(a, b)", "The labels found in any of these columns."),
    _special("arange(start, stop, step)", "Counts from `start`, or 0, to just below `stop`."),
    _special("eye(n)", "The identity matrix."),
    _special("diag(x)", "A diagonal matrix from a vector, or the diagonal of a matrix."),
    _special("cholesky(a)", "The lower Cholesky factor."),
    _special("center(x)", "Each column less its mean."),
    _special("standardize(x)", "Each column less its mean, over its sd."),
    _special("isnan(x)", "1 where the data has a gap, imputed or not."),
    _special("logpdf(d, x)", "The log density or log probability of x under distribution d."),
    _special("logcdf(d, x)", "The log probability of at most x under distribution d."),
)

FUNCTIONS = {function.call.partition("(")[0]: function for function in _ALL}
