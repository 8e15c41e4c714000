"""Bayesian modelling that lives in a Jupyter notebook.

In a notebook, `%load_ext jbayes` and write a `%%model` cell. In a script, call `jbayes.fit`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jbayes.errors import ModelError
from jbayes.fit import Fit, fit, load
from jbayes.formulas import formula
from jbayes.version import __version__

if TYPE_CHECKING:
    from jbayes.assessment.comparison import average, bayes_factor, compare
    from jbayes.assessment.summary import summary

__all__ = [
    "Fit",
    "ModelError",
    "__version__",
    "average",
    "bayes_factor",
    "compare",
    "fit",
    "formula",
    "load",
    "summary",
]


def __getattr__(name: str) -> Any:
    # Only the summary and the comparisons are not imported above, since they need pandas.
    if name not in __all__:
        raise AttributeError(f"module 'jbayes' has no attribute {name!r}")
    module = "summary" if name == "summary" else "comparison"
    return getattr(import_module(f"jbayes.assessment.{module}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext jbayes` calls."""
    import_module("jbayes.notebook.magics").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """What `%unload_ext jbayes` and `%reload_ext jbayes` call."""
    import_module("jbayes.notebook.magics").unload(shell)
