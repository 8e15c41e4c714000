"""A Dirichlet process: draws of its random measure, and how many clusters the data occupy."""

from __future__ import annotations

import math

import numpy as np

from jbayes.graph.process import Process
from jbayes.posterior.draws import Posterior
from jbayes.prediction import thinned
from jbayes.widgets.charts.marginal import Bins
from jbayes.widgets.estimates import spaced
from jbayes.widgets.page import Chart, ChartAxis, Control, Page, mark
from jbayes.widgets.view import NothingToShow, Request, View

MOST_VALUES = 5_000_000
"""Draws times memberships, past which the picture is made from fewer draws."""
CURVES, BAND_DRAWS, GRID = 25, 1000, 200
MASS = 0.99
"""Without memberships, the components that count are the fewest that hold this much weight."""
LEAST_WEIGHT = 1e-3
"""A lighter atom would be under a pixel high."""
HEIGHT = 230


class Clusters(View):
    title = "Clusters"

    def applies(self) -> bool:
        return bool(self.fit.graph.processes)

    def page(self, request: Request) -> Page:
        processes = {process.name: process for process in self.fit.graph.processes}
        if not processes:
            raise NothingToShow("This model has no `DP` line, and no `stick_breaking` weights.")
        which = Control("select", "process", "Process", next(iter(processes)), list(processes))
        process = processes[which.read(request)]
        posterior = self.posterior()
        width = math.prod(process.cluster.shape) if process.cluster else 1
        if math.prod(posterior.shape) * width > MOST_VALUES:
            posterior = thinned(posterior, max(MOST_VALUES // width, 1))
        count, size = math.prod(posterior.shape), process.weights.shape[-1]
        # Of several measures in one array, or of atoms that are vectors, the first is drawn.
        weights = posterior.values(process.weights).reshape(count, -1, size)[:, 0]
        step = Control("slider", "draw", "Draw", 1, low=1, high=count, step=1)
        draw = int(step.read(request)) - 1
        charts, notes = [], []
        if process.atoms is None:
            atoms, name = np.broadcast_to(np.arange(size), weights.shape), "component"
        else:
            values = np.moveaxis(posterior.values(process.atoms), process.component_axis, -1)
            every = values.reshape(count, -1, size)
            atoms, name = every[:, 0], _name(posterior, process)
            if every.shape[1] > 1:
                notes.append("The atoms are vectors, whose first entry is drawn.")
        x = _atom_axis(weights, atoms, name)
        charts += [_cumulative(weights, atoms, draw, x), _sticks(weights[draw], atoms[draw], x)]
        if process.cluster is None:
            used = (np.cumsum(np.sort(weights)[:, ::-1], axis=1) < MASS).sum(axis=1) + 1
            charts.append(_counts(used, f"components that hold {MASS:.0%} of the weight"))
        else:
            members = np.sort(posterior.values(process.cluster).reshape(count, -1))
            charts.append(_counts((np.diff(members) != 0).sum(axis=1) + 1, "occupied clusters"))
        return Page(charts, notes=notes, controls=[which, step] if len(processes) > 1 else [step])


def _name(posterior: Posterior, process: Process) -> str:
    variables = posterior.graph.variables.values()
    name = next((v.name for v in variables if v.node is process.atoms), "atom")
    return name.removesuffix("_atoms")


def _atom_axis(weights: np.ndarray, atoms: np.ndarray, name: str) -> ChartAxis:
    """Where the weight lies. Atoms that have next to none can be anywhere."""
    order = np.argsort(atoms, axis=None)
    held = np.cumsum(weights.ravel()[order]) / weights.sum()
    low, high = atoms.ravel()[order[np.searchsorted(held, [0.01, 0.99])]]
    margin = 0.15 * (high - low) or 0.5
    return ChartAxis(name, low - margin, high + margin)


def _cumulative(weights: np.ndarray, atoms: np.ndarray, draw: int, x: ChartAxis) -> Chart:
    grid = np.linspace(x.low or 0, x.high or 0, GRID)
    rows = np.append(spaced(len(weights), BAND_DRAWS), draw)
    masses, cells = np.zeros((len(rows), GRID + 1)), grid.searchsorted(atoms[rows])
    np.add.at(masses, (np.arange(len(rows))[:, None], cells), weights[rows])
    curves = masses.cumsum(axis=1)[:, :-1]
    curves, chosen = curves[:-1], curves[-1]
    some = curves[spaced(len(curves), CURVES)]
    low, high = np.quantile(curves, [0.025, 0.975], axis=0)
    tips = {x.label: "x", "mean share below": "y"}
    marks = [
        mark("band", x=grid, low=low, high=high, alpha=0.15, legend="95% band"),
        mark("lines", x=grid, y=some, alpha=0.3, size=1, legend="draws"),
        mark("line", x=grid, y=curves.mean(axis=0), colour="ink", size=2, legend="mean", tips=tips),
        mark("line", x=grid, y=chosen, colour="contrast", size=2, legend="this draw"),
    ]
    y = ChartAxis("cumulative weight", 0, 1.02)
    return Chart(marks, x, y, "The random measure", height=HEIGHT + 20, wide=True)


def _sticks(weights: np.ndarray, atoms: np.ndarray, x: ChartAxis) -> Chart:
    at, top = atoms[weights > LEAST_WEIGHT], weights[weights > LEAST_WEIGHT]
    tips = {x.label: "x", "weight": "y"}
    marks = [
        mark("segments", x0=at, x1=at, y0=0, y1=top, colour="contrast"),
        mark("points", tips, x=at, y=top, colour="contrast", size=6, name="atoms"),
    ]
    return Chart(marks, x, ChartAxis("weight", low=0), "This draw's atoms", height=HEIGHT)


def _counts(counts: np.ndarray, label: str) -> Chart:
    bins = Bins.of(counts, discrete=True)
    tips = {label: bins.centres, "probability": "top"}
    bars = bins.bars(bins.shares(counts), alpha=0.85, tips=tips, name="histogram")
    axes = ChartAxis(label, whole=True), ChartAxis("probability", low=0)
    return Chart([bars], *axes, "Number of clusters", f"mean {counts.mean():.1f}", HEIGHT)
