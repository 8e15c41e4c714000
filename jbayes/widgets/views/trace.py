"""Each chain's draws in order, with their marginal distributions and the divergences."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jbayes.widgets.marginal import Bins, value_axis
from jbayes.widgets.numbers import density, spaced
from jbayes.widgets.page import SERIES, Axis, Chart, Mark, Page, mark
from jbayes.widgets.picker import Entry, Names, PickerView, value_for
from jbayes.widgets.view import Request

if TYPE_CHECKING:
    from jbayes.fit import Fit

MOST_POINTS = 350
MOST_CHAINS = 8
HEIGHT = 92


class Traces(PickerView):
    title = "Traces"
    eager = True
    default_size = 5

    def __init__(
        self, fit: Fit, var_names: Names = None, size: int | None = None, ref: Any = None
    ) -> None:
        super().__init__(fit, var_names, size)
        self.ref = ref

    def applies(self) -> bool:
        return self.fit.options.method == "nuts"

    def page(self, request: Request) -> Page:
        from jbayes.analysis.posterior import Posterior

        snapshot = self.fit.snapshot
        warmup = (
            snapshot.warmup if snapshot.draws is None and snapshot.status == "running" else None
        )
        posterior = (
            Posterior(self.fit.compiled, warmup, self.fit.seed) if warmup else self.posterior()
        )
        picked = self.pick(posterior, request)
        chains, count = posterior.shape
        stats = posterior.draws.stats
        divergent = np.nonzero(stats["diverging"])[1] if "diverging" in stats else np.empty(0)
        first = max(snapshot.progress[0].done - count, 0) if warmup else 0
        # Doubling the stride keeps the points already drawn, so the lines do not shimmer.
        stride = 2 ** max(math.ceil(math.log2(max(count, 1) / MOST_POINTS)), 0)
        shown = list(picked.entries(posterior))
        charts = []
        for entry in shown:
            label = ("warm-up iteration" if warmup else "draw") * (entry is shown[-1])
            x = Axis(label, first, first + max(count, 2), whole=True)
            ref = value_for(self.ref, entry)
            charts += [_trace(entry, x, stride, first + divergent, ref), _marginal(entry, x, ref)]
        notes = [
            *picked.notes,
            *["Warm-up: the chains are still adapting, and these are not results."] * bool(warmup),
            *[f"The lines join one draw in {stride}; the densities use all."] * (stride > 1),
            *[f"Showing {MOST_CHAINS} of {chains} chains."] * (chains > MOST_CHAINS),
        ]
        return Page(charts, notes=notes, controls=picked.controls, layout="traces")


def _trace(entry: Entry, x: Axis, stride: int, divergent: np.ndarray, ref: float | None) -> Chart:
    values = entry.values[:MOST_CHAINS]
    at = (x.low or 0) + np.arange(0, values.shape[1], stride)
    tips = {"draw": "x", entry.name: "y"}
    marks = [
        mark("line", x=at, y=chain[::stride], size=1, alpha=0.75, tips=tips, **_chain(n))
        for n, chain in enumerate(values)
    ]
    # The ends are those of the points drawn: one stray draw between them would flatten the lines.
    known = np.append(values[:, ::stride], [] if ref is None else ref)
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
    room = high - low or abs(low) / 10 or 1.0
    y = value_axis("", low - 0.14 * room, high + 0.06 * room, entry.of.discrete, entry.of.labels)
    marks.append(
        mark(
            "points",
            x=divergent[spaced(len(divergent), 500)],
            y=low - 0.08 * room,
            marker="tick",
            size=9,
            colour="alert",
            legend="divergence" * bool(len(divergent)),
            tips={"draw": "x"},
        )
    )
    if ref is not None:
        marks.append(mark("hline", y=ref, colour="ink", dashed=True, size=1, legend="reference"))
    return Chart(marks, x, y, entry.name, height=HEIGHT + 20 * bool(x.label))


def _marginal(entry: Entry, trace: Axis, ref: float | None) -> Chart:
    bins = Bins.of(entry.values, entry.of.discrete, entry.of.labels)
    low, high = bins.edges[[0, -1]]
    chains = entry.values[:MOST_CHAINS]
    marks: list[Mark] = []
    for n, chain in enumerate(chains):
        if bins.discrete:
            left, right = bins.sides()
            step = (right - left) / len(chains)
            sides = {"left": left + n * step, "right": left + (n + 1) * step}
            bars = {"bottom": 0, "top": bins.shares(chain), "value": bins.words(entry.of.labels)}
            tips = {entry.name: "value", "probability": "top"}
            marks.append(mark("bars", tips=tips, **sides, **bars, **_chain(n)))
        else:
            grid, height = density(chain, low, high, 64)
            tips = {entry.name: "x", "density": "y"}
            marks.append(mark("line", x=grid, y=height, size=1.3, tips=tips, **_chain(n)))
    if ref is not None:
        marks.append(mark("vline", x=ref, colour="ink", dashed=True, size=1))
    x = value_axis("value" * bool(trace.label), low, high, bins.discrete, entry.of.labels)
    kind = "probability" if bins.discrete else "density"
    return Chart(marks, x, Axis(low=0, hidden=True), "", kind, HEIGHT + 20 * bool(x.label))


def _chain(number: int) -> dict[str, Any]:
    return {"colour": SERIES[number % len(SERIES)], "legend": f"chain {number}"}
