"""Coordinates for a smooth in which neither many rows nor an unknown scale make a narrow ridge.

The plain coefficients beside a smooth, such as an intercept, take over the part of it that they
could fit themselves. A QR decomposition of what is left, with the columns in order of their prior
size, then gives the sums of coefficients that the data inform one by one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from jbayes.compiler.plan import Plan
from jbayes.compiler.rewrites.centring import PARTLY_CENTRED, in_placing_order
from jbayes.compiler.rewrites.linear import Piece, pieces_of, sums_in
from jbayes.compiler.sites import Site
from jbayes.compiler.transforms import Transform
from jbayes.compiler.transforms.whitening import (
    Absorption,
    FactorWhitening,
    Information,
    ShearedWhitening,
)
from jbayes.graph.dependence import behind
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Random, ancestors, causes, randoms_in
from jbayes.graph.rows import any_in_row
from jbayes.graph.smooths import Smooth

_SAMPLED_ROWS, _ROWS_A_COEFFICIENT = 4000, 3
"""Enough to show how the functions overlap. A mistake only costs speed."""
_MOST_ABSORBING = 50
"""Entries of a parameter beside the smooth. With more, the sample says little about each."""
_RESOLUTION = 1e-3
"""In the smooth's sd: finer than most data resolve. A function that adds less is left unsheared."""
_LEVEL_FIRST = 1e6
"""A factor that makes the constant function the first pivot, if anything is left of it."""
_MANY_ROWS = 200
"""Of one curve. With more, its level and an intercept make a ridge that must be kept straight."""


def whiten_smooths(plan: Plan) -> Plan:
    """Gives each smooth's standard Normals coordinates that follow its data."""
    for smooth in plan.graph.smooths.values():
        sites = {site.random: site for site in plan.sites}
        scales = randoms_in([smooth.scale])
        continuous = all(random.known.all() or random in sites for random in scales)
        if smooth.white in sites and continuous and smooth.complete_rows.any():
            plan = _whitened(plan, smooth, sites)
    return plan


def _whitened(plan: Plan, smooth: Smooth, sites: dict[Random, Site]) -> Plan:
    basis, (pieces, rows) = smooth.basis, _predictor(plan, smooth)
    count = min(len(rows), max(_SAMPLED_ROWS, _ROWS_A_COEFFICIENT * basis.size))
    # By the golden ratio, since even steps could keep to one phase of a season.
    some = rows[(np.arange(count) * (5**0.5 - 1) / 2 % 1 * len(rows)).astype(int)]
    some = rows if count == len(rows) else some
    value = plan.graph.variables[smooth.name].node
    own = sum(Piece(piece.weight).columns(some) for piece in pieces if piece.node is value)
    design = own * (basis.design(smooth.points[some]) @ basis.matrix)
    beside = dict(_absorbing(plan, pieces, some)) if smooth.by is None else {}
    if beside:
        others = np.hstack(list(beside.values()))
        norms = np.linalg.norm(others, axis=0) + np.finfo(float).tiny
        slopes = np.linalg.lstsq(others / norms, design)[0] / norms[:, None]
        design = design - others @ slopes
        for random, columns in beside.items():
            moved = Absorption(smooth.coefficients, slopes[: columns.shape[1]])
            sites[random] = replace(sites[random], transforms=(*sites[random].transforms, moved))
            slopes = slopes[columns.shape[1] :]
    many = len(rows) > _MANY_ROWS * (smooth.by.size if smooth.by else 1)
    transform = _whitening(smooth, design / (np.sqrt(np.sum(own**2)) or 1), many)
    sites[smooth.white] = replace(sites[smooth.white], transforms=(transform,), note=PARTLY_CENTRED)
    return in_placing_order(plan, sites)


def _predictor(plan: Plan, smooth: Smooth) -> tuple[list[Piece], np.ndarray]:
    """The pieces of the longest sum that holds the smooth, and the rows on which there is data."""
    value = plan.graph.variables[smooth.name].node
    pieces, rows = [Piece(np.ones(()), value)], smooth.complete_rows
    for line in plan.lines:
        nodes = ancestors(causes(line))
        if value not in nodes:
            continue
        if line.shape[:1] == rows.shape and (rows & any_in_row(line.known)).any():
            rows = rows & any_in_row(line.known)
        for node in sums_in(nodes):
            found = pieces_of(node, [value])
            if node.shape == rows.shape and any(piece.node is value for piece in found):
                pieces = max(pieces, found, key=len)
    return pieces, np.flatnonzero(rows)


def _absorbing(
    plan: Plan, pieces: list[Piece], rows: np.ndarray
) -> Iterator[tuple[Random, np.ndarray]]:
    """The real parameters with a fixed prior among the pieces, and their columns in some rows."""
    smooths = plan.graph.smooths.values()
    taken = {*behind(each.scale for each in smooths), *(each.white for each in smooths)}
    for site in plan.sites:
        random = site.random
        own = [piece for piece in pieces if piece.node is random and not piece.by_row]
        plain = site.centred and site.sampled is None and not (site.in_terms or random.dist.event)
        small = random.ndim < 2 and random.size <= _MOST_ABSORBING and random not in taken
        if own and plain and small and before_sampling(random).coordinates == "real":
            yield random, np.sum([piece.columns(rows) for piece in own], axis=0)


def _whitening(smooth: Smooth, design: np.ndarray, many_rows: bool) -> Transform:
    basis, size = smooth.basis, smooth.basis.size
    level, order, shear = np.arange(size) < basis.has_level, np.arange(size), np.zeros((size, size))
    if not basis.triangular:
        scales = basis.typical_scales * np.where(level, _LEVEL_FIRST, 1)
        stacked = np.vstack([design * scales, _RESOLUTION * np.eye(size)])
        upper, order = scipy.linalg.qr(stacked, mode="r", pivoting=True)
        ratios = np.triu(upper[:size] / np.diag(upper)[:, None], 1)
        shear[np.ix_(order, order)] = ratios * scales[order, None] / scales[order]
    precisions = np.sum(np.linalg.solve(np.eye(size) + shear.T, design.T) ** 2, axis=1)
    # The level may be shared with something that cannot take it over, such as a group's effect.
    held = level & (precisions > _RESOLUTION) & many_rows
    precisions[level] = 0
    leads = order[precisions[order] >= _RESOLUTION * precisions.max()]
    information = Information(held, precisions, np.resize(leads, 3))
    if basis.triangular:
        return FactorWhitening(scale=smooth.scale, information=information)
    return ShearedWhitening(
        scale=smooth.scale, information=information, order=order[::-1], shear=shear
    )
