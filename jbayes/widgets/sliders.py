"""`ppc`, `explore` and `priors`: their arguments are checked, and say where the controls start."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from jbayes.errors import ModelError
from jbayes.prediction import planned
from jbayes.widgets.charts.statistic import CENSORED
from jbayes.widgets.controls.arguments import checks_keywords, number, one_of
from jbayes.widgets.controls.parameters import pinnable
from jbayes.widgets.controls.point import preset_of
from jbayes.widgets.controls.predictive import MASS
from jbayes.widgets.controls.sources import Names, as_list
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.conditional import responses
from jbayes.widgets.exploring.predictors import predictors
from jbayes.widgets.exploring.replication import require_held_out
from jbayes.widgets.exploring.series import MOST_TIMES
from jbayes.widgets.exploring.timeline import timeline
from jbayes.widgets.live.panel import Panel
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.views.explore import Explore
from jbayes.widgets.views.ppc import Checks, checkable
from jbayes.widgets.views.priors import Priors


@checks_keywords
def ppc(
    fit: ViewedFit,
    new: Any = None,
    var_names: Names = None,
    *,
    prior: bool = False,
    statistic: str = "",
    mass: float = 0.9,
    series: Any = None,
    horizon: int | None = None,
) -> Panel:
    """The observed data, or the held-out data `new`, against replicates from the model."""
    preset = {"source": "prior" if prior else "posterior", "mass": _percent(mass)}
    if statistic:
        known = [*checks.STATISTICS, "quantile", CENSORED]
        preset["statistic"] = one_of(statistic, known, "a statistic")
    names = _names(var_names, checkable(fit.graph, new is not None), "an outcome")
    preset |= _over_time(fit, names or checkable(fit.graph, False), series, horizon)
    if new is not None:
        # A mistake in the new data is refused now, and not when the page is drawn.
        for name in names or checkable(fit.graph, True)[:1]:
            require_held_out(planned(fit.graph, new, name), name)
    # The view reads it later and on another thread, by when the user's table may have changed.
    return Panel([Checks(fit, copy.deepcopy(new), names, preset)], fit)


@checks_keywords
def explore(
    fit: ViewedFit,
    var_names: Names = None,
    *,
    along: str = "",
    at: Any = None,
    pin: Mapping[str, float] | None = None,
    mass: float = 0.9,
    series: Any = None,
    horizon: int | None = None,
) -> Panel:
    """Predictions along a predictor. `at` sets predictors (None is unknown), `pin` parameters."""
    offered = responses(fit.graph)
    names = _names(var_names, list(offered), "a quantity with a value for each row")
    shown = {offered[label].variable.name for label in names or offered}
    inputs = {each.name: each for name in shown for each in predictors(fit.graph, name)}
    preset: dict[str, Any] = {"mass": _percent(mass), "pins": list(pin or {})}
    preset |= _over_time(fit, shown, series, horizon)
    if along:
        varied = [name for name, each in inputs.items() if len(each.distinct) > 1]
        varied += [line.name for name in shown if (line := timeline(fit.graph, name))]
        preset["along"] = one_of(along, varied, "a predictor that varies")
    preset |= preset_of(at, inputs)
    levels = {name: preset[f"at:{name}"] for name in inputs if f"at:{name}" in preset}
    for line in (line for name in shown if (line := timeline(fit.graph, name))):
        if along in ("", line.name) and (one := preset.get("series", line.longest)) in line.series:
            levels |= line.levels(one)
    movable = [label for name in shown for label in pinnable(fit.graph, name, levels)]
    for label, value in (pin or {}).items():
        preset[f"pin:{one_of(label, movable, 'a parameter to pin')}"] = number(label, value)
    return Panel([Explore(fit, names, preset)], fit)


@checks_keywords
def priors(fit: ViewedFit, var_names: Names = None) -> Panel:
    """A slider for each constant in a prior, and the posteriors of `var_names` before and after."""
    return Panel([Priors(fit, var_names)], fit)


def _names(var_names: Names, options: list[str], what: str) -> list[str]:
    """The options that are asked for. A matrix's name asks for all of its columns."""
    names = []
    for name in as_list(var_names):
        columns = [option for option in options if option.startswith(f"{name}[")]
        names += columns or [one_of(name, options, what)]
    return names


def _over_time(fit: ViewedFit, names: Iterable[str], series: Any, horizon: Any) -> dict[str, Any]:
    preset: dict[str, Any] = {}
    if series is None and horizon is None:
        return preset
    lines = [line for name in names if (line := timeline(fit.graph, name))]
    if not lines:
        raise ModelError("`series` and `horizon` are for a series, and this is none.")
    if series is not None:
        text = ", ".join(map(str, series)) if isinstance(series, tuple) else series
        options = [name for line in lines for name in line.series if name]
        preset["series"] = one_of(text, list(dict.fromkeys(options)), "a series")
    if horizon is not None:
        if not (isinstance(horizon, numbers.Integral) and 0 <= int(horizon) <= MOST_TIMES):
            raise ModelError(f"`horizon` must be from 0 to {MOST_TIMES:,} steps, not {horizon!r}.")
        preset["horizon"] = int(horizon)
    return preset


def _percent(mass: Any) -> int:
    if not (isinstance(mass, numbers.Real) and MASS.low <= 100 * float(mass) <= MASS.high):
        raise ModelError(f"`mass` must be from 0.5 to 0.99, not {mass!r}.")
    return round(100 * float(mass))
