"""A test statistic of the data among those of its replicates, with its predictive p-value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from jbayes.widgets.charts.marginal import Bins
from jbayes.widgets.charts.replicates import HEIGHT
from jbayes.widgets.controls.form import Form
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.estimates import extent, padded, quantiles
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.replication import Replication
from jbayes.widgets.formatting import axis_label, format_number
from jbayes.widgets.page import Chart, ChartAxis, Control, mark

QUANTILE = Control("slider", "quantile", "at", 50, low=5, high=95, step=5, unit="%", local=True)
MOST_SHARES = 30
FEW_ROWS = 20
"""Among so few counts, the share of zeros says too little to be the default."""
CENSORED = "share censored"
_SHARE = "share of replicates"
TITLES = {"sd": "Standard deviation", "min": "Minimum", "max": "Maximum"}


def statistic_chart(data: Replication, form: Form) -> Chart:
    """The chart of whichever statistic the user chooses among those that suit the data."""
    offered = _statistics(data)
    if data.labels is not None:
        form.left_out(len(data.labels), "labels", len(offered), "are under Statistic: the first")
    names = [*offered, "quantile"] if data.labels is None else list(offered)
    zeros = data.kind == "counts" and len(data.observed) > FEW_ROWS and np.any(data.observed == 0)
    usual = "share of zeros" if zeros else "sd" if "sd" in names else names[0]
    values = data.observed, data.replicates
    if data.follow_up is not None:
        names, usual = [CENSORED, *names], CENSORED
        values = data.follow_up.times, data.replicated_follow_up.times
    name = form.choose("statistic", "Statistic", names, value=usual)
    if name == CENSORED and data.follow_up is not None:
        flags = data.follow_up.censored, data.replicated_follow_up.censored
        return histogram(data, name, *(each.mean(axis=-1) for each in flags))
    if name != "quantile":
        return histogram(data, name, *map(offered[name], values))
    form(QUANTILE)
    levels = np.arange(QUANTILE.low, QUANTILE.high + 1, QUANTILE.step)
    own, others = (quantiles(y, levels / 100) for y in values)
    each = zip(levels, own, others, strict=True)
    return Lookup(QUANTILE, [histogram(data, f"{at:g}% quantile", *both) for at, *both in each])


def _statistics(data: Replication) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    if data.labels is None:
        return {k: f for k, f in checks.STATISTICS.items() if k != "sd" or len(data.observed) > 1}
    places = [1, 0] if data.kind == "binary" else range(len(data.labels))[:MOST_SHARES]
    return {f"share of {data.labels[at]}": partial(_share, at) for at in places}


def _share(position: int, values: np.ndarray) -> np.ndarray:
    return (values == position).mean(axis=-1)


def histogram(data: Replication, name: str, observed: np.ndarray, values: np.ndarray) -> Chart:
    own = float(observed)
    count = len(data.observed) if name.startswith(("share", "mean")) else 1
    bins = _bins(values, count, data.kind != "continuous" or name == CENSORED)
    shares, above = bins.shares(values), bins.shares(np.where(values > own, values, np.inf))
    low, high = min(bins.edges[0], own), max(bins.edges[-1], own)
    top, tips = 1.06 * (shares.max() or 1), {name: bins.centres, _SHARE: shares}
    line = {"x0": own, "x1": own, "y0": 0, "y1": top}
    marks = [
        bins.bars(shares, bottom=above, alpha=0.35, tips=tips, name="replicates"),
        bins.bars(above, alpha=0.85, legend="replicates above", tips=tips | {_SHARE: above}),
        mark("segments", {name: own}, colour="ink", size=2.2, name=data.legend, **line),
    ]
    chance, value = checks.p_value(own, values), format_number(own, min(abs(own), high - low))
    subtitle = f"{data.legend} {value}, p = {chance:.{2 + (min(chance, 1 - chance) < 0.01)}f}"
    label = f"share in {data.name}" if name.startswith("share") else f"{name} of {data.name}"
    label = CENSORED if name == CENSORED else label
    x = ChartAxis(axis_label(label), *padded(low, high, 0.04))
    y = ChartAxis(_SHARE, 0, top)
    title = TITLES.get(name, name[0].upper() + name[1:])
    return Chart(marks, x, y, title, subtitle, height=HEIGHT)


def _bins(values: np.ndarray, count: int, discrete: bool) -> Bins:
    """A share or a mean of counts moves in steps of 1 / `count`, which the bins must not split."""
    steps = values * count
    whole = np.abs(steps).max() < 1e9 and np.allclose(steps, steps.round(), rtol=0, atol=1e-6)
    if not (whole and discrete):
        return Bins.of(values, False)
    low, high = np.round(extent(steps))
    size = np.ceil((high - low + 1) / min(1.5 * len(values) ** 0.5, 40))
    return Bins(np.arange(low - 0.5, high + size, size) / count, True)
