"""Each observation beside what the model predicted for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jbayes.data import as_text
from jbayes.posterior.selection import Selection
from jbayes.widgets.charts.marginal import value_axis
from jbayes.widgets.charts.scales import Scale
from jbayes.widgets.controls.lookup import Lookup
from jbayes.widgets.controls.predictive import (
    MASS,
    MASSES,
    PERCENTS,
    SINGLE,
    SINGLE_LEGEND,
    interval_mark,
    single,
)
from jbayes.widgets.estimates import finite_range, intervals, subsample
from jbayes.widgets.exploring import checks
from jbayes.widgets.exploring.predictors import Predictor
from jbayes.widgets.exploring.replication import Replication
from jbayes.widgets.formatting import axis_label
from jbayes.widgets.page import Chart, ChartAxis, Mark, Table, mark
from jbayes.widgets.times import dates_at, time_axis

MOST_ROWS = 1000
NAMED_ROWS, FEW_ROWS, MANY_ROWS = 30, 40, 250
"""Up to these, rows have their names on the axis, large marks, and intervals of their own."""
MOST_TIPS = 5
AT_90, AT_95 = np.searchsorted(PERCENTS, [90, 95])
_SINGLE_STYLE = {"marker": "ring", "colour": "contrast"}
BY_PREDICTION, BY_ROW = "prediction", "row"

Clock = Callable[[np.ndarray], tuple[np.ndarray, list[str], ChartAxis]]
"""From flat entries of a series to their places, their times in words, and the axis."""


@dataclass(frozen=True)
class PredictiveCoverage:
    """Each value's (mass, value) predictive intervals as drawn, and which of them hold it."""

    observed: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray
    coverage: checks.Coverage
    by_sets: bool
    """Whether the prediction is a set of labels, and not an interval."""

    @classmethod
    def of(cls, data: Replication) -> PredictiveCoverage:
        if data.ordered and data.kind != "binary":
            low, high = intervals(data.replicates, np.r_[0, MASSES])
            median, low, high = low[0], low[1:], high[1:]
            coverage = checks.Coverage.of_intervals(data.observed, data.replicates, low, high)
            return cls(data.observed, median, low, high, coverage, False)
        coverage = checks.Coverage.of_labels(data.observed, data.chances, MASSES)
        if data.expected is not None:
            low, high = intervals(data.expected, MASSES)
            return cls(data.observed, data.chances[:, 1], low, high, coverage, True)
        own = data.chances[np.arange(len(data.observed)), data.observed.astype(int)]
        nothing = np.full(coverage.inside.shape, np.nan)
        return cls(own, data.chances.max(axis=1), nothing, nothing, coverage, True)

    @property
    def region(self) -> str:
        return "set of labels" if self.by_sets else "interval"

    def subtitles(self) -> list[str]:
        """The coverage in words, for each mass."""
        inside, text = self.coverage.inside, []
        for mass, hits, expected in zip(PERCENTS, inside, self.coverage.expected, strict=True):
            aside = f" (replicates: {expected:.0%})" if abs(100 * expected - mass) > 1.5 else ""
            share = f"{hits.sum():,} of {len(hits):,} ({hits.mean():.0%})"
            text.append(f"{share} inside their {mass}% {self.region}{aside}")
        return text

    def table(self) -> Table:
        at = np.searchsorted(PERCENTS, [50, 80, 90, 95])
        shares = {
            "held-out values inside": self.coverage.inside[at].mean(axis=1),
            "replicates inside": self.coverage.expected[at],
        }
        rows = [[label, *(f"{share:.1%}" for share in row)] for label, row in shares.items()]
        return Table(["Coverage", *(f"{mass}% {self.region}" for mass in PERCENTS[at])], rows)


def orders(data: Replication, inputs: Sequence[Predictor]) -> list[str]:
    """What the rows can be laid out by, the most telling first."""
    numeric = [p for p in inputs if len(p.distinct) > 2]
    numeric = [p for p in numeric if p.levels is None or p.calendar is not None]
    names = [p.name for p in numeric]
    varied = [p for p in inputs if len(p.distinct) > 1]
    alone = len(varied) == len(names) == 1 and not np.isnan(numeric[0].values).any()
    if alone and (numeric[0].smooth or 2 * len(numeric[0].distinct) > len(numeric[0].values)):
        return [*names, BY_PREDICTION, BY_ROW]
    if varied and len(data.rows) > NAMED_ROWS:
        return [BY_PREDICTION, BY_ROW, *names]
    return [BY_ROW, BY_PREDICTION, *names]


def is_narrow(data: Replication, predicted: PredictiveCoverage) -> bool:
    """Whether the intervals would be too thin to read beside the spread of the predictions."""
    ends = predicted.low[AT_90], predicted.middle, predicted.high[AT_90]
    low, middle, high = map(Scale(data.log).places, ends)
    return not predicted.by_sets and bool(4 * np.median(high - low) < np.ptp(middle))


def row_chart(
    data: Replication,
    predicted: PredictiveCoverage,
    whole: Selection,
    inputs: Sequence[Predictor],
    order: str,
    centred: bool,
    clock: Clock | None = None,
    log: bool = True,
) -> Chart:
    """If `centred`, each row's values are relative to its median. A `clock` places the rows.

    Without `log`, even a skewed predictor has a linear axis.
    """
    scale = Scale(data.log and clock is None)
    shown = subsample(np.arange(len(data.rows)), MOST_ROWS)
    names = whole.subscripts(data.entries[shown]) if whole.axes else [data.name]
    if clock is None:
        x, across = _x_axis(order, predicted.middle[shown], data.rows[shown], names, inputs, log)
    else:
        x, names, across = clock(data.entries[shown])
    drawn = (data.replicates if data.expected is None else data.expected)[: int(SINGLE.high)]
    shift = scale.places(predicted.middle[shown]) if centred else 0
    y, middle, low, high, drawn = (
        scale.values(scale.places(values[..., shown]) - shift)
        for values in (predicted.observed, predicted.middle, predicted.low, predicted.high, drawn)
    )
    if data.expected is not None and len(y) > 50:
        y = y + np.random.default_rng(0).uniform(-0.035, 0.035, len(y))
    dot, _ = _sizes(x)
    reach = np.quantile(low[AT_95], 0.02), np.quantile(high[AT_95], 0.98)
    centre, up = _y_axis(data, predicted, np.r_[y, reach], centred, scale)
    tips = {"row": names, data.name: _observed_text(data, shown), centre: predicted.middle[shown]}
    tips |= {each.name: _as_tip(each, data.rows[shown]) for each in inputs[:MOST_TIPS]}
    # Along the one input of a smooth, the predictions are a curve.
    curve = [each.name for each in inputs if each.smooth or len(each.distinct) > 1] == [order]
    joined = (order == BY_PREDICTION and len(x) > MANY_ROWS) or (curve and inputs[0].smooth)
    marks = [
        *_predictions(x, low, middle, high, centre, joined),
        mark("points", tips, x=x, y=y, colour="ink", size=dot, alpha=0.8, legend=data.legend),
        _misses(x, y, predicted.coverage.inside[:, shown], dot),
        _imputed(x, y, [each.values[data.rows[shown]] for each in inputs], dot),
        mark("points", x=x, y=single(drawn), size=dot + 2, legend=SINGLE_LEGEND, **_SINGLE_STYLE),
    ]
    marks = marks[1:-1] if predicted.by_sets and data.expected is None else marks
    subtitle = Lookup(MASS, predicted.subtitles())
    return Chart(marks, across, up, "Row by row", subtitle, 220, wide=True)


def _sizes(x: np.ndarray) -> tuple[float, float]:
    """The width of a point and of an interval, in pixels."""
    return (9, 14) if len(x) <= FEW_ROWS else (5, 4) if len(x) <= MANY_ROWS else (3.5, 1.2)


def _predictions(
    x: np.ndarray, low: np.ndarray, middle: np.ndarray, high: np.ndarray, centre: str, joined: bool
) -> list[Mark]:
    """Intervals and their centres. If `joined` they are one band, which is far quicker to paint."""
    (dot, bar), draw = _sizes(x), partial(interval_mark, legend="{}% interval", alpha=0.33)
    if joined:
        order = np.argsort(x)[: np.sum(~np.isnan(x))]
        band = draw("band", (low[:, order], high[:, order]), x=x[order])
        return [band, mark("line", x=x[order], y=middle[order], size=2, legend=centre)]
    bars = draw("segments", (low, high), x0=x, x1=x, size=bar)
    return [bars, mark("points", x=x, y=middle, size=dot * 0.65, legend=centre)]


def _as_tip(predictor: Predictor, rows: np.ndarray) -> Any:
    values = predictor.values[rows]
    plain = predictor.numeric and not np.isnan(values).any()
    return values if plain else predictor.describe(values)


def _imputed(x: np.ndarray, y: np.ndarray, inputs: list[np.ndarray], size: float) -> Mark:
    gappy = np.isnan([np.zeros(len(x)), *inputs]).any(axis=0)
    style = {"marker": "ring", "colour": "teal", "size": size + 8}
    legend = "imputed predictor" if gappy.any() else ""
    return mark("points", x=x[gappy], y=y[gappy], legend=legend, **style)


def _observed_text(data: Replication, shown: np.ndarray) -> Any:
    values = data.observed[shown]
    return values if data.labels is None else list(as_text(data.labels[values.astype(int)]))


def _misses(x: np.ndarray, y: np.ndarray, inside: np.ndarray, size: float) -> Mark:
    """Whatever a wide interval misses, a narrower one misses too, so one order serves them all."""
    worst, counts = np.argsort(inside.sum(axis=0), kind="stable"), np.sum(~inside, axis=1)
    x, y = (Lookup(MASS, each[worst], counts) for each in (x, y))
    return mark("points", x=x, y=y, colour="alert", size=size + 0.6, legend="outside")


def _y_axis(
    data: Replication, predicted: PredictiveCoverage, y: np.ndarray, centred: bool, scale: Scale
) -> tuple[str, ChartAxis]:
    """What the prediction is called, and a y axis that holds the values `y`."""
    if predicted.by_sets and data.expected is None:
        return "likeliest label", ChartAxis("chance of the label", 0, 1.03)
    if predicted.by_sets:
        return "predicted chance", ChartAxis(data.event, -0.07, 1.07)
    name = axis_label(data.name)
    if scale.log:
        label = f"{name} / median" if centred else name
        return "median", scale.axis(label, *finite_range(scale.places(y)), margin=0.06)
    margin = 0.06 * np.ptp(y) or 0.5
    ends = y.min() - margin, y.max() + margin, data.kind != "continuous"
    if centred:
        return "median", value_axis(f"{name} − median", *ends, None)
    return "median", value_axis(name, *ends, data.labels)


def _x_axis(
    order: str,
    middle: np.ndarray,
    rows: np.ndarray,
    names: list[str],
    inputs: Sequence[Predictor],
    log: bool,
) -> tuple[np.ndarray, ChartAxis]:
    if order not in (BY_PREDICTION, BY_ROW):
        along = next(each for each in inputs if each.name == order)
        x = along.placed(along.values[rows])
        if along.calendar is not None:
            return x, time_axis(order, dates_at(np.array(finite_range(x)), along.calendar))
        axis = ChartAxis(axis_label(order), whole=along.whole)
        return x, replace(axis, scale="log") if along.log and log else axis
    ranks = np.argsort(np.argsort(middle if order == BY_PREDICTION else rows, kind="stable"))
    label = "rows, in order of their prediction" if order == BY_PREDICTION else "rows, in order"
    if len(rows) > NAMED_ROWS:
        axis = ChartAxis(label, -0.01 * len(rows), 1.01 * len(rows), whole=True)
        return ranks.astype(float), axis
    naming = (p for p in inputs if p.levels is not None and len(p.distinct) == len(p.values))
    text = next((each.describe(each.values[rows]) for each in naming), names)
    ticks = sorted((float(at), word) for at, word in zip(ranks, text, strict=True))
    return ranks.astype(float), ChartAxis(label, -0.6, len(rows) - 0.4, ticks)
