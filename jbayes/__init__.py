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
    from jbayes.widgets import plot_curves, plot_forest, plot_posterior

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
    "plot_curves",
    "plot_forest",
    "plot_posterior",
    "summary",
]
_LATER = {"summary": "assessment.summary"}
_LATER |= dict.fromkeys(["plot_curves", "plot_forest", "plot_posterior"], "widgets")


def __getattr__(name: str) -> Any:
    # The summary, the plots and the comparisons are not imported above, since they need pandas.
    if name not in __all__:
        raise AttributeError(f"module 'jbayes' has no attribute {name!r}")
    return getattr(import_module(f"jbayes.{_LATER.get(name, 'assessment.comparison')}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext jbayes` calls."""
    import_module("jbayes.notebook.magics").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """What `%unload_ext jbayes` and `%reload_ext jbayes` call."""
    import_module("jbayes.notebook.magics").unload(shell)
