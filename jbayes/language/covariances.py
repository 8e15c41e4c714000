"""`sd=` and `corr=` as the one matrix, `chol` or `cov`, that a distribution takes."""

from __future__ import annotations

import numpy as np

from jbayes.errors import ModelError, Span
from jbayes.graph.nodes import Input, Node, Random, Take
from jbayes.graph.ops import gufunc, take
from jbayes.library import linalg, xp
from jbayes.library import primitives as prim
from jbayes.library.distributions.correlation import LKJ, no_correlation
from jbayes.library.distributions.domains import not_positive
from jbayes.library.numerics import masked, trailing
from jbayes.library.xp import Array


def _covariance(sd: Array, corr: Array) -> Array:
    """It is 0, which has no density, if the arguments are not what they should be."""
    wrong = xp.any(sd <= 0, axis=-1) | no_correlation(corr)
    return masked(trailing(wrong, 2), sd[..., None] * corr * sd[..., None, :], 0.0)


_COVARIANCE = prim.Primitive("covariance", _covariance)
_SCALED_FACTOR = prim.Primitive("scaled factor", lambda sd, lower: sd[..., None] * lower)


def as_one_matrix(sd: Node | None, corr: Node | None, span: Span) -> tuple[str, Node]:
    """The spelling and the matrix. An `LKJ` gives its factor, which its coordinates hold."""
    if sd is None or corr is None:
        remedy = "Write `sd=s, corr=R` with `R[2, 2] ~ LKJ(2)`, or give `cov=` or `chol=` alone."
        raise ModelError("`sd` and `corr` go together.", remedy, span)
    if isinstance(sd, Input) and not_positive(sd.value).any():
        raise ModelError(
            "`sd` must be positive and finite.",
            "Give a standard deviation for each entry.",
            sd.span,
        )
    if isinstance(corr, Input) and np.any(
        no_correlation(corr.filled) | linalg.factor(corr.filled)[1]
    ):
        cause = "`corr` must be symmetric and positive definite, with ones on its diagonal."
        raise ModelError(cause, "For a covariance matrix, write `cov=` alone.", corr.span)
    out = sd.axes[-1:] * 2
    if (lower := _factor(corr)) is not None:
        return "chol", gufunc(_SCALED_FACTOR, [sd, lower], span, [1, 2], out)
    return "cov", gufunc(_COVARIANCE, [sd, corr], span, [1, 2], out)


def _factor(corr: Node) -> Node | None:
    """The Cholesky factor of an `LKJ` variable, or of whole matrices that are picked from one."""
    if isinstance(corr, Take) and corr.after >= 2 and (lower := _factor(corr.source)):
        return take(lower, corr.indices, corr.first, corr.span)
    if isinstance(corr, Random) and corr.dist.family is LKJ:
        return gufunc(prim.CHOLESKY, [corr], corr.span, [2], corr.axes[-2:])
    return None
