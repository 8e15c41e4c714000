"""Each observation beside what the model predicted for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.analysis.exploring import checks
from jbayes.analysis.exploring.replication import Replication, subsample
from jbayes.widgets.dials import Dial
from jbayes.widgets.marginal import cut, value_axis
from jbayes.widgets.page import Axis, Chart, Mark, Table, mark
from jbayes.widgets.replicates import MASS, MASSES, PERCENTS, SINGLE_LEGEND, single

if TYPE_CHECKING:
    from jbayes.analysis.exploring.predictors import Predictor
    from jbayes.analysis.selection import Selection

MOST_ROWS = 1000
BY_PREDICTION, BY_ROW = "prediction", "row"


@dataclass(frozen=True)
class Foresight:
    """What was predicted for each value, on the scale that it is drawn on, and how that went."""

    seen: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray
    coverage: checks.Coverage
    by_sets: bool
    """Whether the prediction is a set of labels, and not an interval."""

    @classmethod
    def of(cls, data: Replication) -> Foresight:
        if data.ordered and data.kind != "binary":
            low, high = checks.intervals(data.replicates, np.r_[0, MASSES])
            coverage = checks.Coverage.of_intervals(
                data.observed, data.replicates, low[1:], high[1:]
            )
            return cls(data.observed, low[0], low[1:], high[1:], coverage, False)
        coverage = checks.Coverage.of_labels(data.observed, data.chances, MASSES)
        if data.expected is not None:
            low, high = checks.intervals(data.expected, MASSES)
            return cls(data.observed, data.chances[:, 1], low, high, coverage, True)
        own = data.chances[np.arange(len(data.observed)), data.observed.astype(int)]
        nothing = np.full(coverage.inside.shape, np.nan)
        return cls(own, data.chances.max(axis=1), nothing, nothing, coverage, True)

    @property
    def region(self) -> str:
        return "set of labels" if self.by_sets else "interval"

    def verdicts(self) -> list[str]:
        """The coverage in words, for each mass."""
        inside, words = self.coverage.inside, []
        for mass, hits, expected in zip(PERCENTS, inside, self.coverage.expected, strict=True):
            rider = f" (replicates: {expected:.0%})" if abs(100 * expected - mass) > 1.5 else ""
            share = f"{hits.sum():,} of {len(hits):,} ({hits.mean():.0%})"
            words.append(f"{share} inside their {mass}% {self.region}{rider}")
        return words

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
    numeric = [p for p in inputs if p.levels is None and len(p.distinct) > 2]
    names = [p.name for p in numeric if not np.isnan(p.values).any()]
    varied = [p for p in inputs if len(p.distinct) > 1]
    if len(varied) == len(names) == 1 and 2 * len(numeric[0].distinct) > len(numeric[0].values):
        return [*names, BY_PREDICTION, BY_ROW]
    plain = [BY_PREDICTION, BY_ROW] if varied and len(data.rows) > 30 else [BY_ROW, BY_PREDICTION]
    return [*plain, *names]


def row_chart(
    data: Replication, seen: Foresight, whole: Selection, inputs: Sequence[Predictor], order: str
) -> Chart:
    shown = subsample(np.arange(len(data.rows)), MOST_ROWS)
    rows = data.rows[shown]
    names = whole.subscripts(data.entries[shown]) if whole.axes else [data.name]
    x, across = _places(order, seen.middle[shown], data.entries[shown], rows, names, inputs)
    y, middle = seen.seen[shown], seen.middle[shown]
    if data.kind == "binary" and data.expected is not None:
        y = y + np.random.default_rng(0).uniform(-0.035, 0.035, len(y)) * (len(y) > 50)
    told: dict[str, Any] = {"row": names, "value": _words(data, shown), "middle": middle}
    tips = {"row": "row", data.name: "value"}
    for place, each in enumerate(inputs[:5]):
        told[f"input{place}"], tips[each.name] = each.words(each.values[rows]), f"input{place}"
    imputed = np.zeros(len(rows), bool)
    for each in inputs:
        imputed |= np.isnan(each.values[rows])
    dot, bar = (8, 9) if len(x) <= 40 else (5, 4) if len(x) <= 250 else (3.5, 1.2)
    centre, region, up = _scale(data, seen, shown)
    ends = {"y0": Dial(MASS, seen.low[:, shown]), "y1": Dial(MASS, seen.high[:, shown])}
    ends |= {"x0": x, "x1": x, "row": names, "tips": {"row": "row", "from": "y0", "to": "y1"}}
    half = np.ptp(x) / 200 if len(x) <= 40 and np.ptp(x) else 0.0
    drawn = data.replicates if data.expected is None else data.expected
    marks = [
        mark("segments", size=bar, alpha=0.33, legend=region, **ends),
        mark("segments", x0=x - 2 * half, x1=x + 2 * half, y0=middle, y1=middle, size=2.5)
        if half
        else mark("points", x=x, y=middle, size=dot * 0.6),
        mark("points", x=x, y=y, colour="ink", size=dot, alpha=0.8, legend=data.legend, **told),
        _misses(x, y, seen.coverage.inside[:, shown], dot),
        mark("points", x=x[imputed], y=y[imputed], marker="ring", colour="teal", size=dot + 7),
        mark("points", x=x, y=single(drawn[:, shown]), colour="contrast", size=dot),
    ]
    extras: dict[int, dict[str, Any]] = {
        1: {"legend": centre},
        2: {"tips": tips | {centre: "middle"}},
        4: {"legend": "imputed predictor" * bool(imputed.any())},
        5: {"legend": SINGLE_LEGEND},
    }
    marks = [Mark(**vars(each) | extras.get(place, {})) for place, each in enumerate(marks)]
    marks = marks if region else marks[1:-1]
    verdict = Dial(MASS, seen.verdicts())
    return Chart(marks, across, up, "Row by row", verdict, height=230, wide=True)


def _words(data: Replication, shown: np.ndarray) -> Any:
    values = data.observed[shown]
    return values if data.labels is None else list(data.labels[values.astype(int)].astype(str))


def _misses(x: np.ndarray, y: np.ndarray, inside: np.ndarray, size: float) -> Mark:
    """Whatever a wide interval misses, a narrower one misses too, so one order serves them all."""
    worst, counts = np.argsort(inside.sum(axis=0), kind="stable"), np.sum(~inside, axis=1)
    x, y = (Dial(MASS, each[worst], counts) for each in (x, y))
    return mark("points", x=x, y=y, colour="alert", size=size + 0.6, legend="outside")


def _scale(data: Replication, seen: Foresight, shown: np.ndarray) -> tuple[str, Any, Axis]:
    """The legends of the prediction and of its interval, and the upright axis."""
    if seen.by_sets and data.expected is None:
        return "likeliest label", "", Axis("predicted chance of the label", 0, 1.03)
    region = Dial(MASS, [f"{mass}% interval" for mass in PERCENTS])
    if seen.by_sets:
        return "predicted chance", region, Axis(cut(data.event), -0.07, 1.07)
    low, high = checks.stretch(seen.seen[shown], data.replicates[:50, shown])
    low, high = min(low, np.median(seen.low[-2])), max(high, np.median(seen.high[-2]))
    margin = 0.05 * (high - low)
    discrete = data.kind != "continuous"
    up = value_axis(cut(data.name), low - margin, high + margin, discrete, data.labels)
    return "median", region, up


def _places(
    order: str,
    middle: np.ndarray,
    entries: np.ndarray,
    rows: np.ndarray,
    names: list[str],
    inputs: Sequence[Predictor],
) -> tuple[np.ndarray, Axis]:
    if order not in (BY_PREDICTION, BY_ROW):
        along = next(each for each in inputs if each.name == order)
        return along.values[rows], Axis(cut(order, 40), whole=along.whole)
    ranks = np.argsort(np.argsort(middle if order == BY_PREDICTION else entries, kind="stable"))
    label = "rows, in order of their prediction" if order == BY_PREDICTION else "rows, in order"
    if len(rows) > 30:
        return ranks.astype(float), Axis(label, -0.01 * len(rows), 1.01 * len(rows), whole=True)
    naming = (p for p in inputs if p.levels is not None and len(p.distinct) == len(p.values))
    words = next((each.words(each.values[rows]) for each in naming), names)
    ticks = sorted((float(at), cut(word, 16)) for at, word in zip(ranks, words, strict=True))
    return ranks.astype(float), Axis(label, -0.6, len(rows) - 0.4, ticks)
