"""Live views of a fit, each a widget with a static result beside it. None waits for the run.

A view (`view`, `views/`) reads a fit (`protocol`) and returns a page of plain data (`page`), made
of `charts/` and `controls/`. `live/` sends pages to js/ in the browser, and `render/` draws them
for the saved notebook. This module and `sliders` check the arguments of `Fit`'s plotting methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from jbayes.errors import ModelError
from jbayes.widgets.controls.arguments import checks_keywords, is_number
from jbayes.widgets.controls.picker import plotted_name
from jbayes.widgets.controls.sources import ArraySource, FitSource, Names, Source
from jbayes.widgets.dashboard import show as show
from jbayes.widgets.live.panel import Panel
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.sliders import explore as explore
from jbayes.widgets.sliders import ppc as ppc
from jbayes.widgets.sliders import priors as priors
from jbayes.widgets.views.comparison import Comparison
from jbayes.widgets.views.curves import Curves
from jbayes.widgets.views.effects import Effects
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import POINTS, Kruschke
from jbayes.widgets.views.objective import Objective
from jbayes.widgets.views.pair import Pairs
from jbayes.widgets.views.process import Clusters
from jbayes.widgets.views.rank import Ranks
from jbayes.widgets.views.trace import Traces


@checks_keywords
def plot_trace(fit: ViewedFit, var_names: Names = None, ref: Any = None) -> Panel:
    """Traces and marginal densities; for an optimiser, which has no chains, its objective."""
    ref = _by_name(FitSource(fit, var_names), ref, _reference)
    traces = Traces(fit, var_names, size=8, ref=ref)
    return Panel([traces if traces.applies() else Objective(fit)], fit)


@checks_keywords
def plot_posterior(
    draws: Any,
    var_names: Names = None,
    ref: Any = None,
    rope: Any = None,
    hdi_prob: float = 0.95,
    point: str = "mean",
) -> Panel:
    """Histograms with their HDI, of a fit or of a `DataArray` or `Dataset` of (chain, draw, ...).

    `ref` is a number and `rope` a pair, or each a mapping from names to such.
    """
    if not (is_number(hdi_prob) and 0 < hdi_prob < 1):
        raise ModelError(f"`hdi_prob` must be between 0 and 1, not {hdi_prob}.")
    if point not in POINTS:
        raise ModelError(f"`point` must be mean, median or mode, not {point!r}.")
    source, fit = _source(draws, var_names)
    if fit is None and source.is_point:
        raise ModelError("There is one draw, and so no spread to draw.", "Use `plot_forest`.")
    ref, rope = _by_name(source, ref, _reference), _by_name(source, rope, _rope)
    view = Kruschke(source, None, 12, ref, rope, hdi_prob, point, with_table=False)
    return Panel([view], fit)


@checks_keywords
def plot_forest(draws: Any, var_names: Names = None) -> Panel:
    """Each entry's intervals, of a fit or of a `DataArray` or `Dataset` of (chain, draw, ...)."""
    source, fit = _source(draws, var_names, numbers_only=True)
    return Panel([Forest(source, size=100)], fit)


@checks_keywords
def plot_curves(draws: Any, along: str, var_names: Names = None, *, by: str | None = None) -> Panel:
    """Means and intervals of a `DataArray` or `Dataset` of (chain, draw, ...) along a coordinate.

    The coordinate `by`, or else the last, has a colour for each value. Others have a chart each.
    """
    return Panel([Curves(draws, along, var_names, by)], None)


@checks_keywords
def plot_effects(
    fit: ViewedFit,
    var_names: Names = None,
    *,
    var: str | None = None,
    steps: Mapping[str, Any] | None = None,
    draws: int | None = None,
) -> Panel:
    """The average effects of predictors on `var`. `steps` maps some to a step, or to values."""
    view = Effects(fit, var_names, var, steps, draws)
    view.check()
    return Panel([view], fit)


@checks_keywords
def plot_pair(fit: ViewedFit, var_names: Names = None) -> Panel:
    """Scatter plots of pairs, with divergences marked."""
    return Panel([Pairs(fit, var_names, size=4 if var_names is None else 6)], fit)


@checks_keywords
def plot_rank(fit: ViewedFit, var_names: Names = None) -> Panel:
    """Each chain's histogram of ranks."""
    return Panel([Ranks(fit, var_names, size=12)], fit)


@checks_keywords
def plot_process(fit: ViewedFit) -> Panel:
    """A Dirichlet process's random measure and its number of clusters."""
    return Panel([Clusters(fit)], fit)


def comparison(table: pd.DataFrame, notes: Sequence[str] = ()) -> Panel:
    """The table that `jbayes.compare` returns, as a picture above its verdict and any `notes`."""
    return Panel([Comparison(table, notes)], None)


def _source(
    draws: Any, var_names: Names, numbers_only: bool = False
) -> tuple[Source, ViewedFit | None]:
    """What a user gave to be plotted, and the fit if it is one."""
    if hasattr(type(draws), "posterior_so_far"):
        return FitSource(draws, var_names), draws
    return ArraySource(draws, var_names, numbers_only), None


def _by_name(source: Source, setting: Any, check: Callable[[Any], Any]) -> Any:
    """One checked value for every entry, or a dict of them by the name of a variable or entry."""
    if not isinstance(setting, Mapping):
        return None if setting is None else check(setting)
    return {plotted_name(source, key): check(each) for key, each in setting.items()}


def _reference(value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise ModelError(f"{value!r} is no reference value.", 'Write `ref=0`, or `ref={"b": 0}`.')


def _rope(value: Any) -> tuple[float, float]:
    try:
        low, high = map(_reference, value)
        if low <= high:
            return low, high
    except (TypeError, ValueError, ModelError):
        pass
    raise ModelError(f"{value!r} is no ROPE.", "Give its two ends in order: `rope=(-0.1, 0.1)`.")
