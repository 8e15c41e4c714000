"""The functions of the language. The checks, completion and the manual all read this table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

from jbayes.library import primitives as prim
from jbayes.library.primitives import Primitive


@dataclass(frozen=True)
class Function:
    """A built-in: how it is called, what it means, and the operation that computes it."""

    call: str
    doc: str
    primitive: Primitive | None = None
    kind: Literal["each", "reduce", "along", "special"] = "each"
    """The graph builds the special ones from others, since they read shapes or labels."""
    reads: Literal["values", "past", "axes"] = "values"
    """Of its argument `x`. A line may depend on its own past or axes, but not on its values."""
    yields: bool = False
    """Whether a notebook function of this name is used in its place, as older models expect."""

    @property
    def keywords(self) -> list[str]:
        """The arguments that are given by name: those after the `*` in `call`."""
        return self.call.partition("*")[2].removesuffix(")").split(", ")[1:]


_special = partial(Function, kind="special")
_yielding = partial(Function, yields=True)


_ALL = (
    Function("exp(x)", "e to the power of x.", prim.EXP),
    Function("log(x)", "The natural logarithm.", prim.LOG),
    Function("log1p(x)", "log(1 + x), exact for small x.", prim.LOG1P),
    Function("expm1(x)", "exp(x) - 1, exact for small x.", prim.EXPM1),
    Function("log10(x)", "The logarithm to base 10.", prim.LOG10),
    Function("sqrt(x)", "The square root.", prim.SQRT),
    Function("abs(x)", "The absolute value.", prim.ABS),
    Function("sin(x)", "The sine, of radians.", prim.SIN),
    Function("cos(x)", "The cosine, of radians.", prim.COS),
    Function("tanh(x)", "The hyperbolic tangent.", prim.TANH),
    Function("invlogit(x)", "1 / (1 + exp(-x)).", prim.INVLOGIT),
    Function("logit(p)", "log(p / (1 - p)).", prim.LOGIT),
    Function("probit(p)", "The standard normal quantile.", prim.PROBIT),
    Function("invprobit(x)", "The standard normal distribution function.", prim.INVPROBIT),
    _yielding("cloglog(p)", "log(-log(1 - p)).", prim.CLOGLOG),
    _yielding("invcloglog(x)", "1 - exp(-exp(x)).", prim.INVCLOGLOG),
    Function("softplus(x)", "log(1 + exp(x)), without overflow.", prim.SOFTPLUS),
    Function("clip(x, lower, upper)", "x, held within the bounds.", prim.CLIP),
    Function(
        "sum(x, *, axis, by)", "The sum of all entries, or of each row's group.", prim.SUM, "reduce"
    ),
    Function(
        "mean(x, *, axis, by)",
        "The mean of all entries, or of each row's group.",
        prim.MEAN,
        "reduce",
    ),
    Function("std(x, *, axis)", "The sd, dividing by n - 1.", prim.STD, "reduce"),
    _yielding("var(x, *, axis)", "The variance, dividing by n - 1.", prim.VAR, "reduce"),
    _yielding("median(x, *, axis)", "The middle value.", prim.quantile(0.5), "reduce"),
    _yielding(
        "quantile(x, q, *, axis)",
        "The value below which a share `q` of the entries lie, or one for each `q` in a list.",
        kind="special",
    ),
    Function("min(x, *, axis)", "The least; `min(a, b)` is elementwise.", prim.MIN, "reduce"),
    Function("max(x, *, axis)", "The most; `max(a, b)` is elementwise.", prim.MAX, "reduce"),
    Function(
        "logsumexp(x, *, axis)", "log(sum(exp(x))), without overflow.", prim.LOGSUMEXP, "reduce"
    ),
    Function("cumsum(x, *, axis)", "Running sums. A matrix needs `axis`.", prim.CUMSUM, "along"),
    _special("softmax(x, *, axis)", "exp(x), scaled to sum to 1 along the last axis."),
    _special("stick_breaking(v)", "K weights from K - 1 fractions, along the last axis."),
    _special("diff(x, *, axis)", "Differences of neighbours, along the last axis."),
    _special(
        "lag(x, k, *, init, by, along)", "x from k steps earlier, by default 1.", reads="past"
    ),
    _special("where(condition, yes, no)", "`yes if condition else no`."),
    _special("dot(a, b)", "`a @ b`."),
    _special("stack([a, b], *, axis)", "Joins along a new axis, the first by default."),
    _special("concat([a, b], *, axis)", "Joins end to end. A number counts as one entry."),
    _special(
        "len(x)", "The length of the first axis. In a declaration, that axis itself.", reads="axes"
    ),
    _special("levels(a, b)", "The labels found in any of these columns.", reads="axes"),
    _special("arange(start, stop, step)", "Counts from `start`, or 0, to just below `stop`."),
    _special("eye(n)", "The identity matrix."),
    _special("diag(x)", "A diagonal matrix from a vector, or the diagonal of a matrix."),
    _special("cholesky(a)", "The lower Cholesky factor."),
    _special("center(x)", "Each column less its mean."),
    _special("standardize(x)", "Each column less its mean, over its sd."),
    _special("isnan(x)", "1 where the data has a gap, imputed or not."),
    _special(
        "ode(rates, start, time, *args, t0, by)",
        "The states at each time, where `rates(t, state, *args)` gives their rates of change.",
    ),
    _special("logpdf(d, x)", "The log density or log probability of x under distribution d."),
    _special("logcdf(d, x)", "The log probability of at most x under distribution d."),
)

FUNCTIONS = {function.call.partition("(")[0]: function for function in _ALL}
