"""The operations of a graph, each with the traits that later passes ask about.

A primitive runs in NumPy and in JAX, under any leading axes. One that reduces an axis, or runs
along one, is written for the last. A trait that is left out is taken to be absent, which is always
safe: the model only misses a rewrite, or is searched for modes that it does not have.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jbayes.library import xp
from jbayes.library.linalg import cholesky
from jbayes.library.numerics import exp, log_sigmoids, logsumexp, reshaped
from jbayes.library.xp import Array

Run = Callable[..., Array]


def _unbound(*values: Array) -> Array:
    raise NotImplementedError("This primitive needs `bound` first.")


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation. Two are equal if they have one name, whatever they are `bound` to."""

    name: str
    run: Run = _unbound
    moves: bool = False
    """It only rearranges entries."""
    masks: bool = False
    """It can ignore an argument's entry, which must then not spoil the gradient."""
    signs: tuple[int, ...] = ()
    """It is the elementwise sum of its arguments with these signs."""
    linear: bool = False
    """It is linear in all its arguments together."""
    bilinear: bool = False
    """It is linear in each argument while the other is fixed."""
    monotone: bool = False
    """It can serve as the link between a linear predictor and a distribution."""
    positive: bool = False
    period: float | None = None
    inverses: tuple[Run, ...] = ()
    """For each argument, its value from the result and any other argument. Every result that a
    distribution could give must have one, which is why `sqrt` has none."""
    singular: int | None = None
    """The argument at whose 0 the result or its derivative is infinite."""
    sequential: bool = False
    """Each entry depends on those before it, and on no later one."""
    opaque: bool = False
    """It is somebody else's code, so nothing is known of which entries it reads."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Primitive) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def bound(self, run: Run) -> Primitive:
        """The primitive with its settings filled in, such as the order of a transposition."""
        return replace(self, run=run)


def _sum(name: str, run: Run, signs: tuple[int, ...], *inverses: Run) -> Primitive:
    return Primitive(name, run, signs=signs, linear=True, inverses=inverses)


def _link(name: str, run: Run, inverse: Run, singular: int | None = None) -> Primitive:
    return Primitive(name, run, monotone=True, inverses=(inverse,), singular=singular)


def _test(name: str, test: Run) -> Primitive:
    return Primitive(name, lambda *values: test(*values).astype(float))


def _over_last_axis(name: str, **options: float) -> Run:
    return lambda x: getattr(xp, name)(x, axis=-1, **options)


def _where(condition: Array, yes: Array, no: Array) -> Array:
    return xp.where(condition != 0, yes, no)


def _log_sticks(logits: Array) -> Array:
    """The log weights of stick-breaking, from the logits of the fractions."""
    zero = np.zeros((*logits.shape[:-1], 1))
    taken, kept = log_sigmoids(logits)
    left = xp.concatenate([zero, xp.cumsum(kept, axis=-1)], axis=-1)
    return left + xp.concatenate([taken, zero], axis=-1)


def _stack(*values: Array) -> Array:
    return xp.stack(xp.broadcast_arrays(*values), axis=-1)


def _concat(*values: Array) -> Array:
    loops = np.broadcast_shapes(*(value.shape[:-1] for value in values))
    return xp.concatenate([xp.broadcast_to(v, loops + v.shape[-1:]) for v in values], axis=-1)


def _dot(a: Array, b: Array) -> Array:
    """The sum of products along the last axis, as a matrix product wherever it is one."""
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    used = [[i for i, n in enumerate(s) if n > 1] for s in (a.shape[:-1], b.shape[:-1], shape)]
    a, b = (reshaped(v, (*(n for n in v.shape[:-1] if n > 1), v.shape[-1])) for v in (a, b))
    if b.ndim == 1 and a.ndim == 2 and xp.traced(b) and not xp.traced(a):
        # XLA multiplies about twice as fast with the long axis last.
        return reshaped(b @ np.ascontiguousarray(a.T), shape)
    left, right, out = ("".join(chr(ord("a") + i) for i in axes) for axes in used)
    return reshaped(xp.einsum(f"{left}z,{right}z->{out}", a, b, optimize=True), shape)


def integer_power(exponent: int) -> Primitive:
    """`x ** exponent`, which unlike `POWER` is exact and smooth for a negative `x`."""
    return Primitive(f"**{exponent}", lambda x: x**exponent, singular=0 if exponent < 0 else None)


def quantile(share: float) -> Primitive:
    """The value below which this share of the entries lie, interpolated between two of them."""
    return Primitive(f"quantile {share!r}", _over_last_axis("quantile", q=share))


def _cloglog(p: Array) -> Array:
    return xp.log(-xp.log1p(-p))


def _invcloglog(x: Array) -> Array:
    return -xp.expm1(-exp(x))


ADD = _sum("+", operator.add, (1, 1), operator.sub, operator.sub)
SUBTRACT = _sum("-", operator.sub, (1, -1), operator.add, lambda result, left: left - result)
NEGATE = _sum("negate", operator.neg, (-1,), operator.neg)
REPEAT = _sum("repeat", lambda x: x, (1,))
"""Broadcasts to the axes of its node."""
MULTIPLY = Primitive("*", operator.mul, bilinear=True, inverses=(operator.truediv,) * 2)
DIVIDE = Primitive(
    "/", operator.truediv, inverses=(operator.mul, lambda result, left: left / result), singular=1
)
FLOOR_DIVIDE = Primitive("//", operator.floordiv)
MODULO = Primitive("%", operator.mod)
POWER = Primitive("**", operator.pow, singular=0)
DOT = Primitive("dot", _dot, bilinear=True)

EQUAL, UNEQUAL = _test("==", operator.eq), _test("!=", operator.ne)
LESS, AT_MOST = _test("<", operator.lt), _test("<=", operator.le)
GREATER, AT_LEAST = _test(">", operator.gt), _test(">=", operator.ge)
AND = _test("and", lambda a, b: (a != 0) & (b != 0))
OR = _test("or", lambda a, b: (a != 0) | (b != 0))
NOT = _test("not", lambda a: a == 0)
WHERE = Primitive("where", _where, masks=True)
SELECT = replace(WHERE, masks=False)
"""The same, where the side that is not taken is sound too."""

EXP = replace(_link("exp", xp.exp, xp.log), positive=True)
EXPM1 = _link("expm1", xp.expm1, xp.log1p)
LOG = _link("log", xp.log, xp.exp, singular=0)
LOG1P = _link("log1p", xp.log1p, xp.expm1)
LOG10 = _link("log10", xp.log10, lambda result: 10.0**result, singular=0)
LOGIT = _link("logit", xp.logit, xp.expit, singular=0)
INVLOGIT = _link("invlogit", xp.expit, xp.logit)
PROBIT = _link("probit", xp.ndtri, xp.ndtr, singular=0)
INVPROBIT = _link("invprobit", xp.ndtr, xp.ndtri)
PROBIT_ODDS = Primitive("probit odds", lambda x: xp.log_ndtr(x) - xp.log_ndtr(-x), monotone=True)
"""`logit(invprobit(x))`, exact in the tails."""
CLOGLOG = _link("cloglog", _cloglog, _invcloglog, singular=0)
INVCLOGLOG = _link("invcloglog", _invcloglog, _cloglog)
SQRT = Primitive("sqrt", xp.sqrt, monotone=True, singular=0)
SOFTPLUS = Primitive("softplus", lambda x: -log_sigmoids(x)[1], monotone=True)
TANH = Primitive("tanh", xp.tanh, monotone=True)
SIN = Primitive("sin", xp.sin, period=2 * math.pi)
COS = Primitive("cos", xp.cos, period=2 * math.pi)
ABS = Primitive("abs", xp.abs)
MINIMUM, MAXIMUM = Primitive("minimum", xp.minimum), Primitive("maximum", xp.maximum)
CLIP = Primitive("clip", lambda x, lower, upper: xp.minimum(xp.maximum(x, lower), upper))

SUM = Primitive("sum", _over_last_axis("sum"), linear=True)
MEAN = Primitive("mean", _over_last_axis("mean"), linear=True)
STD = Primitive("std", _over_last_axis("std", ddof=1))
VAR = Primitive("var", _over_last_axis("var", ddof=1))
MIN, MAX = Primitive("min", _over_last_axis("min")), Primitive("max", _over_last_axis("max"))
LOGSUMEXP = Primitive("logsumexp", logsumexp)
CUMSUM = Primitive("cumsum", _over_last_axis("cumsum"), linear=True, sequential=True)
LOG_SOFTMAX = Primitive("log softmax", lambda x: x - logsumexp(x)[..., None], monotone=True)
LOG_STICKS = Primitive("log sticks", _log_sticks, monotone=True)
CHOLESKY = Primitive("cholesky", cholesky)

TRANSPOSE = Primitive("transpose", moves=True, linear=True)
EXPAND = Primitive("expand", moves=True, linear=True)
STACK = Primitive("stack", _stack, moves=True, linear=True)
CONCAT = Primitive("concat", _concat, moves=True, linear=True)

DENSITY = Primitive("density")
"""A method of a distribution, such as `logpdf`, or a rewritten form of one."""
FOREIGN_DENSITY = Primitive("foreign density", opaque=True)
"""The same of a NumPyro class."""
INVERSE = Primitive("inverse")
"""One of another primitive's `inverses`."""
ODE = Primitive("ode")
"""The solution of a differential equation, row by row. It is bound to a `library.ode.Equation`."""
LOOP = Primitive("loop", sequential=True)
"""A cycle of `=` lines."""
NOTEBOOK = Primitive("notebook", opaque=True)
"""A call of one of the user's own functions."""
