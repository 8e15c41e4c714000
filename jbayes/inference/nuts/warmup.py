"""Window adaptation: tunes the sampler from each window's draws, and chooses the next window."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jbayes.inference.centring import improved
from jbayes.inference.nuts import duration, metric
from jbayes.inference.nuts.chains import Chains, ChainState, columns
from jbayes.inference.nuts.windows import (
    INITIAL,
    INITIAL_LENGTHS,
    LEAST_METRIC_WINDOWS,
    METRIC,
    METRIC_LENGTHS,
    SAMPLING,
    STEP_SIZE,
    STEP_SIZE_LENGTH,
    Window,
)
from jbayes.snapshot import Draws
from jbayes.target import Target

Columns = dict[str, np.ndarray]
"""A window's (chain, draw, ...) positions and statistics, by name."""


class Margin(NamedTuple):
    """A difference in log density, which must grow with the dimension as its noise and bias do."""

    constant: float
    by_root: float
    by_size: float = 0

    def at(self, size: int) -> float:
        return self.constant + self.by_root * size**0.5 + self.by_size * size


# Chains that are far from the posterior.
NEGLIGIBLE_MASS = Margin(20, 2.5, 0.05)
"""A difference in log mass that is far beyond the noise of an estimate from ten draws."""
_MINOR_MODE = Margin(6, 0.5, 0.05)
"""A mode whose log mass is this far below the best one's loses its chains."""
_CLIMB = Margin(6, 3)
"""A rise past this is a climb: in the posterior, the log density's variance is half the size."""
_MOST_INITIAL = 400
"""Iterations. A chain that still climbs after these needs the pooled metric, or never arrives."""
_DRAWS_A_DIMENSION = 4
"""With fewer, a chain's covariance is too noisy for its determinant, and the diagonal is used."""

# The metric.
_SKIPPED_PARTS = 10
"""The first of so many parts of a window is left out, since the step was still adapting."""
_MOST_DRAWS = 1000
"""Of all chains together, to learn from. More would cost time and change little."""
_NARROW_SEARCH, _WIDE_SEARCH = 32, 256
"""The directions that are looked at for the metric, where trajectories are short and long."""
_LONG_TRAJECTORY = 24
"""Leapfrog steps a draw, on average. A good metric seldom needs more than 15."""
_MOST_DRIFT = 0.6
"""The variance between a window's quarters over that within: about 1 / their effective draws."""

# The step size.
TARGET_ACCEPTS = 0.8, 0.9, 0.95, 0.99
"""Stan's default, and then the values that its users try against divergences."""
_FIRST_STEP = 0.7
"""A little below what suits a standard Normal, since too long a step wastes a whole window."""
_STEP_SPREAD = 0.3
"""Chains' log steps differ by about this much through noise alone."""
_SHORT_TRAJECTORY, _MOST_LENGTHENING = 40, 0.2
"""Under so many steps, the log step may rise this much to save a doubling, at little cost."""
_PAST_U_TURN = 1.03
"""A standard Normal turns after a time of π, and a trajectory must just pass that."""
_FEW_STEPS, _WELL_PAST_U_TURN = 20, 1.07
"""Longer trajectories mean more dimensions, and so a rougher metric and a later turn."""

# Divergences.
_IMPROVEMENT, _FEW_DIVERGENT = 0.7, 0.01
"""Smaller steps helped if they cut divergences by this factor, or to a share too small to judge."""
_TOLERATED_DIVERGENT = 0.001
"""The share of divergent draws that is not worth running a costly model again for."""
_CHEAP_DRAW = 1e5
"""Array entries a draw. Under this, running again takes about a second."""


def initial_log_step(size: int) -> float:
    """For a standard Normal, the step falls as the fourth root of the size (Beskos et al. 2013)."""
    return float(np.log(_FIRST_STEP * max(size, 1) ** -0.25))


def adapt(
    target: Target, chains: Chains, window: Window, state: ChainState, rows: np.ndarray, fixed: bool
) -> tuple[Window, ChainState]:
    """The next window and its tuning, from the rows of this one. `fixed` keeps the centring."""
    draws = columns(rows, target.size)
    with np.errstate(all="ignore"):
        if window.stage == INITIAL:
            return _after_initial(chains, window, state, draws)
        if window.stage == METRIC:
            return _after_metric(target, chains, window, state, draws, fixed)
        return _after_step_size(window, state, draws)


def adapt_scales(
    chains: Chains, state: ChainState, draws: Columns
) -> tuple[ChainState, np.ndarray, bool]:
    """Each chain's own scales; roughly the log mass around it; and whether any still climbs."""
    x, lp, size = draws["x"], draws["lp"], state.size
    gradient = chains.evaluate(state, x, draws["z"])["gradient"]
    scale = metric.scales(x, gradient, state.scale)
    stuck = (x == x[:, :1]).all((1, 2)) & (size > 0)
    log_step = np.where(stuck, state.log_step - 1, initial_log_step(size))
    climbing = lp[:, -1] - lp[:, 0] > _CLIMB.at(size + state.z.shape[1])
    log_mass = lp[:, -INITIAL_LENGTHS[0] :].mean(1) + np.log(scale).sum(1)
    return replace(state, scale=scale, log_step=log_step), log_mass, (climbing | stuck).any()


def _after_initial(
    chains: Chains, window: Window, state: ChainState, draws: Columns
) -> tuple[Window, ChainState]:
    state, log_mass, climbing = adapt_scales(chains, state, draws)
    if window.index + 1 < len(INITIAL_LENGTHS) or (climbing and window.spent < _MOST_INITIAL):
        return window.next_initial(), state
    window, state = _rescue(window, state, _lagging(state, log_mass))
    return window.then(METRIC, METRIC_LENGTHS[0]), state


def _lagging(state: ChainState, log_mass: np.ndarray) -> np.ndarray:
    return log_mass < log_mass.max() - NEGLIGIBLE_MASS.at(state.size + state.z.shape[1])


def replacements(lost: np.ndarray) -> np.ndarray:
    """The chain that each chain continues from: itself, or if it is `lost`, one that is not."""
    sources = np.arange(len(lost))
    sources[lost] = np.resize(sources[~lost], lost.sum())
    return sources


def _rescue(window: Window, state: ChainState, lost: np.ndarray) -> tuple[Window, ChainState]:
    """Moves the chains whose surroundings hold next to none of the posterior to the others."""
    return replace(window, moved=max(window.moved, int(lost.sum()))), state.of(replacements(lost))


def _in_minor_modes(x: np.ndarray, gradient: np.ndarray, lp: np.ndarray) -> np.ndarray:
    """The chains that keep apart from the best one, in modes of under a thousandth of its mass.

    A mode's log mass is its mean log density plus its entropy. That is taken as a Gaussian's, whose
    covariance the draws and their gradients give exactly, however poorly they have mixed.
    """
    size = x.shape[2]
    if _DRAWS_A_DIMENSION * size < x.shape[1]:
        wide, steep = (
            np.linalg.slogdet(a.mT @ a)[1]
            for a in (b - b.mean(1, keepdims=True) for b in (x, gradient))
        )
        log_mass = lp.mean(1) + (wide - steep) / 4
    else:
        log_mass = lp.mean(1) + np.log(x.std(1) / gradient.std(1)).sum(1) / 2
    best = np.argmax(np.where(np.isfinite(log_mass), log_mass, -np.inf))
    apart = ((x.min(1) > x[best].max(0)) | (x.max(1) < x[best].min(0))).any(axis=1)
    return apart & (log_mass < log_mass[best] - _MINOR_MODE.at(size))


def _after_metric(
    target: Target,
    chains: Chains,
    window: Window,
    state: ChainState,
    draws: Columns,
    fixed: bool,
) -> tuple[Window, ChainState]:
    count, length = draws["lp"].shape
    every = -(-count * length // _MOST_DRAWS)
    # The last draw is among them, since that is where the chains stand.
    x, z = (draws[name][:, : length // _SKIPPED_PARTS : -every][:, ::-1] for name in "xz")
    if target.recentrable.any() and not fixed:
        centred = target.to_centred(x, z, state.centring)
        centring = improved(target, centred)
        x = target.from_centred(centred, centring)
        state = replace(state, centring=centring, x=x[:, -1].copy())
    found = chains.evaluate(state, x, z)
    gradient = found["gradient"]
    lost = np.zeros(count, bool)
    if window.index + 1 < LEAST_METRIC_WINDOWS:
        log_mass = found["lp"].mean(1) + np.log(metric.scales(x, gradient, state.scale)).sum(1)
        lost = _lagging(state, log_mass)
        window, state = _rescue(window, state, lost)
    elif target.may_be_multimodal and window.index < len(METRIC_LENGTHS) - 1:
        lost = _in_minor_modes(x, gradient, found["lp"])
        state = state.of(replacements(lost))
    # A wider search pays where trajectories are long, and the last search found much.
    wide = draws["n_steps"].mean() > _LONG_TRAJECTORY and 4 * len(state.directions) > _NARROW_SEARCH
    width, scale = _WIDE_SEARCH if wide else _NARROW_SEARCH, state.scale
    state = _with_pooled_metric(state, x[~lost], gradient[~lost], width, target.cost)
    if window.index == 0:
        state = replace(state, log_step=np.full(count, initial_log_step(target.size)))
    index = window.index + 1
    settled = index >= LEAST_METRIC_WINDOWS and _mixed(draws) and not lost.any()
    if state.duration and not (duration.is_sound(_adapted(draws)) and index < len(METRIC_LENGTHS)):
        state, settled = duration.ended(state, TARGET_ACCEPTS[0]), False
    elif state.duration:
        state = duration.tuned(state, scale, draws["x"], gradient)
    elif index == LEAST_METRIC_WINDOWS - 1 and window.repair and target.many_dimensions:
        state = state if window.budget else duration.begun(state)
    if not window.budget and (settled or index == len(METRIC_LENGTHS)):
        return window.then(STEP_SIZE, STEP_SIZE_LENGTH), state
    return window.then(METRIC, METRIC_LENGTHS[min(index, len(METRIC_LENGTHS) - 1)]), state


def _adapted(draws: Columns) -> Columns:
    return {name: each[:, each.shape[1] // _SKIPPED_PARTS :] for name, each in draws.items()}


def _with_pooled_metric(
    state: ChainState, x: np.ndarray, gradient: np.ndarray, width: int, cost: int
) -> ChainState:
    x, gradient = (np.concatenate(a - a.mean(1, keepdims=True)) for a in (x, gradient))
    if not (x.size and np.isfinite(x).all() and np.isfinite(gradient).all()):
        return state
    scale = metric.scales(x, gradient, np.median(state.scale, 0))
    directions = metric.directions(x / scale, gradient * scale, width, cost)
    return replace(state, scale=np.tile(scale, (len(state.x), 1)), directions=directions)


def _mixed(draws: Columns) -> bool:
    """Whether the window held enough independent draws to trust what was learnt from it."""
    series = np.concatenate([draws["x"], draws["lp"][..., None]], axis=2)
    length = series.shape[1] // 4
    quarters = series[:, -4 * length :].reshape(len(series), 4, length, -1)
    between, within = quarters.mean(2).var(1, ddof=1).mean(0), quarters.var(2).mean((0, 1))
    return not (between > _MOST_DRIFT * within).any()


def _after_step_size(
    window: Window, state: ChainState, draws: Columns
) -> tuple[Window, ChainState]:
    # The chains share one step, but one that needs a far smaller step keeps it.
    shared = np.median(state.log_step)
    state = replace(state, log_step=np.minimum(shared, state.log_step + _STEP_SPREAD))
    divergent = _adapted(draws)["diverging"].mean()
    if state.duration and (divergent or not duration.is_sound(_adapted(draws))):
        return window.then(STEP_SIZE, STEP_SIZE_LENGTH), duration.ended(state, TARGET_ACCEPTS[0])
    if state.duration:
        return window.then(SAMPLING, 0), duration.lengthened(state, duration.jumps(draws["x"]))
    if divergent and (raised := _raise_target(window, state, divergent)):
        return raised[0].then(STEP_SIZE, 2 * STEP_SIZE_LENGTH), raised[1]
    if window.repair and state.target_accept == TARGET_ACCEPTS[0] and not divergent:
        state = _reach_u_turn(state, np.median(draws["n_steps"]))
    return replace(window, repair=window.repair and not divergent).then(SAMPLING, 0), state


def _reach_u_turn(state: ChainState, steps: float) -> ChainState:
    """Lengthens the step a little, if half as many steps then just reach a Normal's U-turn."""
    past = _PAST_U_TURN if steps < _FEW_STEPS else _WELL_PAST_U_TURN
    needed = np.log(past * np.pi / max(steps // 2, 1))
    near = (
        (steps < _SHORT_TRAJECTORY)
        & (state.log_step < needed)
        & (needed < state.log_step + _MOST_LENGTHENING)
    )
    return replace(state, log_step=np.where(near, needed, state.log_step))


def _raise_target(
    window: Window, state: ChainState, divergent: float
) -> tuple[Window, ChainState] | None:
    """Smaller steps, unless the last ones did not help, as they do not at a wall of the density."""
    higher = [target for target in TARGET_ACCEPTS if target > state.target_accept]
    helped = divergent <= max(_FEW_DIVERGENT, _IMPROVEMENT * window.divergent)
    if window.budget or not (window.repair and higher and helped):
        return None
    # The rate of rejection goes about as the cube of the step.
    shrink = np.log((1 - higher[0]) / (1 - state.target_accept)) / 3
    state = replace(state, target_accept=higher[0], log_step=state.log_step + shrink)
    return replace(window, divergent=divergent), state


def retune(
    target: Target, chains: Chains, window: Window, state: ChainState, kept: Draws
) -> tuple[Window, ChainState] | None:
    """Back to warm-up, with these draws as its latest window, if they diverged too often.

    A cheap model goes back for any divergence. So does one whose trajectories have a set duration,
    or if those have not mixed, and NUTS then takes over.
    """
    draws = {"x": kept.x, "z": kept.z, **kept.stats}
    divergent = draws["diverging"].mean()
    cheap = target.cost * draws["n_steps"].mean() < _CHEAP_DRAW
    with np.errstate(all="ignore"):
        if state.duration:
            if not divergent and duration.is_sound(draws) and duration.has_mixed(kept.x):
                return None
            state = duration.ended(state, TARGET_ACCEPTS[0])
        elif divergent <= (0 if cheap else _TOLERATED_DIVERGENT):
            return None
        elif raised := _raise_target(window, state, divergent):
            window, state = raised
        else:
            return None
        window = replace(
            window, stage=METRIC, index=len(METRIC_LENGTHS) - 1, length=kept.x.shape[1]
        )
        return _after_metric(target, chains, window, state, draws, fixed=False)
