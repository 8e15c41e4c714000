"""One namespace for NumPy, SciPy's special functions and JAX.

`xp.log(x)` runs in JAX if an argument is a JAX value, and in NumPy otherwise. So each density and
function is written once, and serves the sampler as well as checks, results and predictions, which
then need no compile. While a model is traced, whatever depends on data alone folds on the host.

To add a function that both libraries have under one name, add its line below.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a number or a JAX value."""
_HOST = frozenset([np.ndarray, np.bool_, np.float64, float, int])


def traced(*values: Any) -> bool:
    """Whether any of the values, or of the lists among them, is JAX's."""
    kind = getattr(sys.modules.get("jax"), "Array", ())
    for value in values:
        # NumPy's own are passed over first, since a forecast asks this many times a step.
        if type(value) not in _HOST and (
            traced(*value) if isinstance(value, list | tuple) else isinstance(value, kind)
        ):
            return True
    return False


@functools.cache
def _find(name: str, in_jax: bool) -> Callable[..., Array]:
    if in_jax:
        import jax.numpy as jnp
        import jax.scipy.special as jax_special

        return getattr(jnp, name, None) or getattr(jax_special, name)
    if hasattr(np, name):
        return getattr(np, name)
    import scipy.special

    return getattr(scipy.special, name)


def _dispatching(name: str) -> Callable[..., Array]:
    def call(*args: Any, **options: Any) -> Array:
        return _find(name, traced(*args))(*args, **options)

    return call


# Elementwise.
abs = _dispatching("abs")
arcsinh = _dispatching("arcsinh")
arctan2 = _dispatching("arctan2")
ceil = _dispatching("ceil")
clip = _dispatching("clip")
cos = _dispatching("cos")
exp = _dispatching("exp")
expm1 = _dispatching("expm1")
floor = _dispatching("floor")
fmax = _dispatching("fmax")
fmin = _dispatching("fmin")
isfinite = _dispatching("isfinite")
isinf = _dispatching("isinf")
isnan = _dispatching("isnan")
log = _dispatching("log")
log10 = _dispatching("log10")
log1p = _dispatching("log1p")
maximum = _dispatching("maximum")
minimum = _dispatching("minimum")
sin = _dispatching("sin")
sqrt = _dispatching("sqrt")
square = _dispatching("square")
tanh = _dispatching("tanh")

# Special functions.
betainc = _dispatching("betainc")
betaincc = _dispatching("betaincc")
erfc = _dispatching("erfc")
erfcx = _dispatching("erfcx")
exp1 = _dispatching("exp1")
expit = _dispatching("expit")
gammainc = _dispatching("gammainc")
gammaincc = _dispatching("gammaincc")
gammaln = _dispatching("gammaln")
i0e = _dispatching("i0e")
log_ndtr = _dispatching("log_ndtr")
logit = _dispatching("logit")
ndtr = _dispatching("ndtr")
ndtri = _dispatching("ndtri")
softmax = _dispatching("softmax")

# Reductions.
all = _dispatching("all")
any = _dispatching("any")
cumsum = _dispatching("cumsum")
einsum = _dispatching("einsum")
max = _dispatching("max")
mean = _dispatching("mean")
min = _dispatching("min")
quantile = _dispatching("quantile")
std = _dispatching("std")
sum = _dispatching("sum")
var = _dispatching("var")

# Shapes and indexing.
atleast_1d = _dispatching("atleast_1d")
broadcast_arrays = _dispatching("broadcast_arrays")
broadcast_to = _dispatching("broadcast_to")
concatenate = _dispatching("concatenate")
expand_dims = _dispatching("expand_dims")
moveaxis = _dispatching("moveaxis")
pad = _dispatching("pad")
reshape = _dispatching("reshape")
searchsorted = _dispatching("searchsorted")
split = _dispatching("split")
stack = _dispatching("stack")
swapaxes = _dispatching("swapaxes")
take = _dispatching("take")
take_along_axis = _dispatching("take_along_axis")
triu = _dispatching("triu")
zeros_like = _dispatching("zeros_like")


def where(condition: Array, yes: Array, no: Array) -> Array:
    """`numpy.where`, which adds nothing to a trace when the host knows the condition's answer."""
    if traced(yes, no) and not traced(condition):
        for chosen, always in ((yes, np.all(condition)), (no, not np.any(condition))):
            if always:
                shape = np.broadcast_shapes(np.shape(condition), np.shape(yes), np.shape(no))
                return _find("broadcast_to", traced(chosen))(chosen, shape)
    return _find("where", traced(condition, yes, no))(condition, yes, no)
