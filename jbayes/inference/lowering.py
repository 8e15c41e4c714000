"""Logarithms that the CPU can take eight at a time.

Before JAX 0.11, XLA calls the C library for each logarithm of a double, which is most of the time
of a logistic or mixture likelihood. These are plain arithmetic, and good to a few ulps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.interpreters import mlir

_FEW = 32
_ROOT_HALF = np.float64(np.sqrt(0.5)).view(np.int64)


def log(x: Array) -> Array:
    exponent, mantissa = _split(x)
    return _finish(x, exponent, mantissa - 1)


def log1p(x: Array) -> Array:
    exponent, mantissa = _split(1 + x)
    return _finish(1 + x, exponent, lax.select(exponent == 0, x, mantissa - 1))


def _split(x: Array) -> tuple[Array, Array]:
    """`x` as a power of two times a number between √½ and √2."""
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = lax.shift_right_arithmetic(bits - _ROOT_HALF, np.int64(52))
    mantissa = lax.bitcast_convert_type(bits - lax.shift_left(exponent, np.int64(52)), np.float64)
    return exponent.astype(np.int32).astype(np.float64), mantissa


def _finish(x: Array, exponent: Array, excess: Array) -> Array:
    """By the series of log(1 + f) = 2 atanh(f / (2 + f))."""
    s = lax.div(excess, 2 + excess)
    square, series = lax.mul(s, s), 2 / 21
    for power in range(19, 1, -2):
        series = lax.add(lax.mul(series, square), 2 / power)
    value = exponent * np.log(2) + (excess - s * (excess - square * series))
    edge = lax.select(
        x == 0, lax.full_like(x, -np.inf), lax.select(x > 0, x, lax.full_like(x, np.nan))
    )
    return lax.select((x > 0) & (x < np.inf), value, edge)


def _rule(function: Callable[[Array], Array], usual: Callable[[Any], Any]) -> Callable[..., Any]:
    def rule(context: Any, x: Any, **parameters: Any) -> Any:
        (kind,) = context.avals_in
        if kind.dtype != np.float64 or kind.size < _FEW:
            return [usual(x)]
        return mlir.lower_fun(function, multiple_results=False)(context, x)

    return rule


RULES: Any = None
if jax.__version_info__ < (0, 11):
    from jax.extend.mlir.dialects import stablehlo

    RULES = (
        (lax.log_p, _rule(log, stablehlo.log)),
        (lax.log1p_p, _rule(log1p, stablehlo.log_plus_one)),
    )


def for_cpu(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """The program, lowered with these logarithms where JAX lacks its own."""
    if not RULES:
        return traced.lower()
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=RULES))
