"""Rank plots (Vehtari and others, 2021): each chain's share of the ranks among all the draws."""

from __future__ import annotations

import numpy as np

from jbayes.widgets.controls.picker import Entry, PickerView
from jbayes.widgets.page import MOST_CHAINS, Chart, ChartAxis, Omission, Page, chain_style, mark
from jbayes.widgets.view import NothingToShow, Request

BINS = 20


class Ranks(PickerView):
    title = "Ranks"
    default_size = 6

    def applies(self) -> bool:
        return self.fit.options.traits.chains and self.fit.options.chains > 1

    def page(self, request: Request) -> Page:
        if not self.applies():
            raise NothingToShow("A rank plot compares chains, and this fit has no two of them.")
        posterior = self.posterior()
        picked = self.pick(posterior, request)
        charts = [_ranks(entry) for entry in picked.entries()]
        notes = picked.notes or ["Chains that agree have flat histograms, level with the lines."]
        if posterior.shape[0] > MOST_CHAINS:
            notes.append(Omission(f"Showing {MOST_CHAINS} of {posterior.shape[0]} chains."))
        return Page(charts, notes=notes, controls=picked.controls, layout="cards")


def rank_counts(values: np.ndarray, bins: int) -> np.ndarray:
    """From (chain, draw) values, how many of each chain's ranks fall in each bin."""
    # Ties are broken at random, or a discrete parameter could never look flat.
    order = np.lexsort([np.random.default_rng(0).random(values.size), values.ravel()])
    places = (np.argsort(order) * bins // values.size).reshape(values.shape)
    return np.array([np.bincount(chain, minlength=bins) for chain in places])


def _ranks(entry: Entry) -> Chart:
    counts = rank_counts(entry.values, BINS)[:MOST_CHAINS]
    unit = 0.9 / max(counts.max(), 1.5 * counts.mean())
    edges = np.linspace(0, entry.values.size, BINS + 1)
    floors = -np.arange(len(counts), dtype=float)
    sides = {"left": edges[:-1] + edges[1] / 20, "right": edges[1:] - edges[1] / 20}
    tips = {"from rank": np.ceil(edges[:-1]), "draws": "count"}
    style = {"alpha": 0.8, "tips": tips, **sides}
    marks = [
        mark("bars", bottom=floor, top=floor + unit * count, count=count, **style, **chain_style(n))
        for n, (floor, count) in enumerate(zip(floors, counts, strict=True))
    ]
    level = floors + unit * counts.mean()
    marks.append(mark("hline", y=level, colour="ink", dashed=True, size=1, legend="expected"))
    x, y = ChartAxis("rank", 0, edges[-1], whole=True), ChartAxis("", floors[-1], 1, hidden=True)
    return Chart(marks, x, y, entry.name, height=55 + 30 * len(counts))
