"""The library functions that only compute, and so may be called by the text of any file."""

from __future__ import annotations

import sys
import types
from typing import Any

import numpy as np

MODULES = (
    "math",
    "numpy", "numpy.fft", "numpy.linalg", "numpy.lib.scimath", "numpy.lib.stride_tricks",
    "numpy.polynomial.chebyshev", "numpy.polynomial.hermite", "numpy.polynomial.hermite_e",
    "numpy.polynomial.laguerre", "numpy.polynomial.legendre", "numpy.polynomial.polynomial",
    "scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.ndimage", "scipy.signal",
    "scipy.spatial.distance", "scipy.special", "scipy.stats",
    "jax.experimental.ode", "jax.lax", "jax.lax.linalg", "jax.nn",
    "jax.numpy", "jax.numpy.fft", "jax.numpy.linalg", "jax.ops",
    "numpyro.distributions",
)  # fmt: skip
"""Their public functions compute, bar those that `_EFFECTS` and `_is_function` leave out."""
_PACKAGES = ("jax.scipy.",)
"""The same holds for every module under these."""

_EFFECTS = frozenset({
    "load", "save", "savetxt", "savez", "savez_compressed", "fromfile",  # Files.
    "printoptions", "set_printoptions", "seterr", "test",  # The state of the process.
    "as_strided", "frombuffer", "from_dlpack",  # Raw memory.
})  # fmt: skip
_NUMPY_MAKERS = frozenset({
    "arange", "array", "asanyarray", "asarray", "asarray_chkfinite", "ascontiguousarray",
    "asfortranarray", "bartlett", "blackman", "diag_indices", "eye", "fromfunction", "full",
    "hamming", "hanning", "identity", "indices", "kaiser", "ones", "row_stack", "tri",
    "tril_indices", "triu_indices", "zeros",
})  # fmt: skip
"""NumPy's functions that make arrays, which it does not mark as array functions."""

_CURVES = ("numpy.poly1d", "numpy.polynomial.", "scipy.interpolate.", "scipy.special.")
_DISTRIBUTIONS = ("scipy.stats.", "numpyro.distributions.")
_METHODS = frozenset({
    "pdf", "logpdf", "pmf", "logpmf", "log_prob", "cdf", "logcdf", "ccdf", "logccdf", "sf",
    "logsf", "ppf", "isf", "icdf", "iccdf", "evaluate", "entropy", "mean", "median", "moment",
    "std", "var", "variance",
})  # fmt: skip
_UFUNC_METHODS = frozenset({"accumulate", "outer", "reduce", "reduceat"})


def is_module(name: str) -> bool:
    """Whether this is a module of pure functions, or a package on the way to one."""
    return name.startswith(_PACKAGES) or any(
        f"{each}.".startswith(f"{name}.") for each in (*MODULES, *_PACKAGES)
    )


def is_pure(function: Any) -> bool:
    """Whether it is an array function, a distribution or a fitted curve of a known library."""
    if _is_listed(function) or _is_from(function, (*_CURVES, *_DISTRIBUTIONS)):
        return True
    if not isinstance(function, types.MethodType | types.BuiltinMethodType):
        return False
    owner, name = function.__self__, function.__name__
    if _is_from(owner, _DISTRIBUTIONS):
        return name in _METHODS
    return name in _UFUNC_METHODS and _is_listed(owner)


def _is_from(instance: Any, packages: tuple[str, ...]) -> bool:
    kind = type(instance)
    name = f"{kind.__module__}.{kind.__name__}"
    return not isinstance(instance, type) and name.startswith(packages)


def _is_listed(function: Any) -> bool:
    """By identity, since a function's own name and module say what its author liked."""
    modules = [m for m in list(sys.modules) if m in MODULES or m.startswith(_PACKAGES)]
    return any(
        member is function and _is_function(module, name, member)
        for module in modules
        for name, member in list(vars(sys.modules[module]).items())
    )


def _is_function(module: str, name: str, member: Any) -> bool:
    exported = getattr(sys.modules[module], "__all__", None)
    if name in _EFFECTS or name.startswith("_") or (exported and name not in exported):
        return False
    if isinstance(member, type):
        # Other classes open files or compile text, as `np.memmap` and `stats.rv_continuous` do.
        number = issubclass(member, np.number | np.bool_) or type(member).__name__ == "_ScalarMeta"
        return number or module == "numpyro.distributions"
    if module == "numpy":
        marked = isinstance(member, np.ufunc) or hasattr(member, "_implementation")
        return marked or name in _NUMPY_MAKERS
    # A module that lists no exports also holds what it imported for its own use.
    home = getattr(member, "__module__", None) or module
    return home.partition(".")[0] in (module.partition(".")[0], "numpy")
