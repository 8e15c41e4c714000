"""One namespace for NumPy, SciPy's special functions and JAX.

`xp.log(x)` runs in JAX if an argument is a JAX value, and in NumPy otherwise. So each density and
function is written once, and serves the sampler as well as checks, results and predictions, which
then need no compile. While a model is traced, whatever depends on data alone folds on the host.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a number or a JAX value."""


def traced(*values: Any) -> bool:
    """Whether any of the values, or of the lists among them, is JAX's."""
    kind = getattr(sys.modules.get("jax"), "Array", ())
    # Once it has been used, `any` in this module is `xp.any`.
    return builtins.any(
        traced(*v) if isinstance(v, list | tuple) else isinstance(v, kind) for v in values
    )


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


def __getattr__(name: str) -> Callable[..., Array]:
    if name.startswith("_"):
        raise AttributeError(name)

    def call(*args: Any, **options: Any) -> Array:
        return _find(name, traced(*args))(*args, **options)

    globals()[name] = call
    return call


def where(condition: Array, yes: Array, no: Array) -> Array:
    """`numpy.where`, which adds nothing to a trace when the host knows the condition's answer."""
    if traced(yes, no) and not traced(condition):
        for chosen, always in ((yes, np.all(condition)), (no, not np.any(condition))):
            if always:
                shape = np.broadcast_shapes(np.shape(condition), np.shape(yes), np.shape(no))
                return _find("broadcast_to", traced(chosen))(chosen, shape)
    return _find("where", traced(condition, yes, no))(condition, yes, no)
