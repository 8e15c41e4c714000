"""The mode, whether there is one, and Laplace's approximation about it."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError
from jbayes.inference.approximate.climb import (
    Preconditioned,
    Search,
    Step,
    advance,
    climb,
    warm_start,
)
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.elbo import rough_fit
from jbayes.inference.approximate.gaussian import Gaussian, curved, dense_is_cheap, hessian_products
from jbayes.inference.approximate.optima import count_optima, optima
from jbayes.inference.approximate.running import reports

_TOLERANCE = 1e-9
"""Of the log density. It places the mode to about 1e-4 standard deviations."""
_LAPLACE_STEPS_DENSE, _LAPLACE_STEPS_DIAGONAL = 200, 2000
"""From the bulk of the posterior, a peak that stands for it is no more steps away than this."""
_MOST_UNBOUNDED = 5
"""A scale that is merely tiny looks like one on its way to 0, but only for this many restarts."""


def find_map(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The highest mode that any of the starts leads to, as the mean of its preconditioner."""
    # Centred effects keep to a local mode where there is one; non-centred ones leap over it.
    density, starts = density.centred(starts)
    return _best_mode(density, starts, np.ones(starts.shape[1]), rng)


def fit_laplace(
    density: BatchedDensity, starts: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    """The Gaussian that matches the curvature at the mode, in unconstrained coordinates.

    A variational fit first standardises the group effects. That gives a hierarchical model a mode,
    and one near that of its scales' marginal posterior.
    """
    rough = yield from warm_start(rough_fit(density, starts, rng))
    density = replace(rough.density, explores=False)
    search = _best_mode(density, rough.q.mean[None], rough.q.root, rng)
    for _ in range(_LAPLACE_STEPS_DENSE if dense_is_cheap(density) else _LAPLACE_STEPS_DIAGONAL):
        mode, ended = advance(search)
        if ended:
            break
        yield mode
    if mode.converged:
        frame = mode.q.as_dense()
        hessian = np.nan_to_num(hessian_products(density, frame, np.eye(starts.shape[1])))
        with contextlib.suppress(np.linalg.LinAlgError):
            root = frame.root @ np.linalg.inv(np.linalg.cholesky((hessian + hessian.T) / 2)).T
            return replace(mode, q=replace(frame, root=root), optima=rough.optima)
    raise ModelError(
        "Laplace's approximation needs a smooth peak near the bulk of the posterior. This density "
        "has a corner or an edge there, or goes on rising along a narrow ridge.",
        "Use the method fullrank or nuts.",
    )


map_ = functools.partial(reports, optimiser=find_map)
laplace = functools.partial(reports, optimiser=fit_laplace)


def _best_mode(
    density: BatchedDensity, starts: np.ndarray, sd: np.ndarray, rng: np.random.Generator
) -> Search[Gaussian]:
    ends = yield from optima(density, lambda x: _find_mode(density, Gaussian(x, sd)), starts, rng)
    faults = [_why_no_mode(density, end) for end in ends]
    sound = [end for end, fault in zip(ends, faults, strict=True) if fault is None]
    # A search that stopped on a slope has found a corner only if another stopped there too.
    modes = [
        a for a in sound if a.converged or sum(abs(a.value - b.value) < 0.01 for b in sound) > 1
    ]
    if modes:
        return replace(modes[0], converged=True, optima=count_optima(modes))
    if any(faults):
        raise next(filter(None, faults))
    return ends[0]


def _find_mode(density: BatchedDensity, frame: Gaussian) -> Search[Gaussian]:
    warnings = 0

    def precondition(frame: Gaussian) -> Preconditioned:
        nonlocal warnings
        frame = curved(density, frame)
        warnings += _unbounded(density, frame, beyond=16, sloping=True) is not None
        given_up = warnings > _MOST_UNBOUNDED

        def objective(y: np.ndarray) -> tuple[float, np.ndarray]:
            values, gradients = density(frame.place(np.zeros_like(y) if given_up else y)[None])
            return values[0], frame.pull(gradients[0])

        def point(y: np.ndarray) -> Gaussian:
            return replace(frame, mean=frame.place(y))

        return Preconditioned(frame, frame.mean.size, objective, point)

    first = frame.as_dense() if dense_is_cheap(density) else frame
    return climb(density, first, precondition, _TOLERANCE)


def _why_no_mode(density: BatchedDensity, end: Step[Gaussian]) -> ModelError | None:
    """Why the point where a search ended is no mode, if it is none."""
    entry = _unbounded(density, end.q, beyond=8, sloping=not end.converged)
    if entry is not None:
        name, span = density.target.owner(entry)
        return ModelError(
            f"This model has no mode: its density grows without limit as `{name}` runs to the "
            "edge of its range, as it does when the scale of a set of group effects shrinks to 0.",
            f"The posterior itself may be sound: use the method nuts or advi. Or give `{name}` a "
            "prior that vanishes fast enough there, such as LogNormal or InverseGamma.",
            span,
        )
    entry = _flat_direction(density, end)
    if entry is not None:
        name, span = density.target.owner(entry)
        return ModelError(
            f"This model has no single mode: its density does not fall as `{name}` moves on, "
            "because the data do not limit it or limit only a combination of parameters.",
            f"Give `{name}` a proper prior, such as a wide Normal.",
            span,
        )
    return None


def _unbounded(
    density: BatchedDensity, frame: Gaussian, beyond: float, sloping: bool
) -> int | None:
    """The entry that drives the density to infinity, if one does.

    A corner or an edge stops a search on a slope too. What marks this case is an entry far out on
    a log scale: moving it back costs density though it hardly moves a parameter, or it is overflow
    that keeps it from going further.
    """
    x = frame.mean
    far = np.flatnonzero(np.abs(x) > beyond)
    far = far[np.lexsort([-frame.sd[far], np.abs(x[far]) > 750])][:16]
    if not far.size:
        return None
    out = (far[:, None] == np.arange(x.size)) * np.sign(x) * (1 + np.abs(x) / 100)
    points = np.concatenate([[x], x - out, x + out])
    values, parameters = density(points)[0], _parameters(density, points[: 1 + far.size])
    if np.abs(parameters[0]).max(initial=0) > 1e100:
        return int(far[np.argmax(np.where(np.abs(x[far]) < 750, x[far], 0))])
    back, on = np.split(values[1:] - values[0], 2)
    still = np.isclose(parameters[1:], parameters[0], rtol=1e-9, atol=1e-4).all(axis=1)
    stopped = sloping & (still | np.isinf(on) & (np.abs(x[far]) > 100))
    diverging = (back < -0.01) & (stopped | (on > 0.01))
    return int(far[np.argmax(diverging)]) if diverging.any() else None


def _parameters(density: BatchedDensity, x: np.ndarray) -> np.ndarray:
    return density.target.monitor(x[None], np.zeros((1, len(x), 0)), density.centring)[0]


def _flat_direction(density: BatchedDensity, end: Step[Gaussian]) -> int | None:
    """An entry along which the parameters can go on for ever at no loss."""
    frame, size = end.q, end.q.mean.size
    if frame.dense:
        axes = frame.root.T
    else:
        widest = np.argsort(-frame.root)[: density.afford(1e8, 8, 100)]
        axes = (widest[:, None] == np.arange(size)) * frame.root
    axes = np.concatenate([axes, -axes])
    for axis in axes[density(frame.mean + axes)[0] > end.value - 1e-6 - 1e-12 * abs(end.value)]:
        x = frame.mean + np.array([[1], [2]]) * axis
        # Towards a mode at the end of a parameter's range, the parameter itself stops moving.
        near, far = _parameters(density, x)
        if not np.allclose(near, far, rtol=1e-3, atol=1e-6):
            return int(np.argmax(np.abs(axis)))
    return None
