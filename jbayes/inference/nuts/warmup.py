"""Plans warm-up window by window, and tunes the sampler between windows.

It goes through three stages, each of which lasts until the draws show that it is done:

1. Seeking. Each chain climbs from its own start, under its own diagonal metric.
2. Shaping. The chains pool their draws for the centring and the metric. Only the spread within a
   chain counts, so chains in different modes stay there for R-hat to see.
3. Checking. Only the step size adapts, and divergences raise the acceptance target.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jbayes.inference.centring import improved
from jbayes.inference.nuts import metric
from jbayes.inference.nuts.chains import Chains, Position, columns
from jbayes.inference.nuts.trajectory import MOST_DEPTH
from jbayes.snapshot import Draws
from jbayes.target import Target

SEEKING, SHAPING, CHECKING, SAMPLING = range(4)
TARGETS = 0.8, 0.9, 0.95, 0.99
_MOST_SEEKING = 400
_SHAPING = 20, 40, 100, 150, 250, 400
_LEAST_SHAPING = 3
_CHECKING = 75
_MOST_DRAWS = 1000
_MINOR = 6
"""A mode whose log mass is this far below the best one's loses its chains."""


@dataclass(frozen=True)
class Window:
    """The window of warm-up that the chains are in."""

    budget: int
    """The iterations that warm-up must take in all, or 0 for as many as it needs."""
    repair: bool
    """Whether the acceptance target may be raised."""
    stage: int = SEEKING
    window: int = 0
    turn: int = 0
    """Windows of this stage before this one."""
    length: int = 5
    spent: int = 0
    """Iterations before this window."""
    divergent: float = 1.0
    """The share of transitions that diverged before the target was last raised."""
    moved: int = 0
    """Chains that were taken out of a mode of no weight."""

    @property
    def depth(self) -> int:
        """Long trajectories are wasted until the metric is roughly right."""
        if self.stage == SEEKING:
            return min(4 + self.turn // 2, 8)
        return min(6 + 2 * self.turn, MOST_DEPTH) if self.stage == SHAPING else MOST_DEPTH

    @property
    def patience(self) -> float:
        return (1, 2 + 2 * self.turn, 12, np.inf)[self.stage]

    @property
    def total(self) -> int:
        """How long warm-up will be if nothing more goes wrong."""
        if self.budget or self.stage >= CHECKING:
            return self.budget or self.spent + self.length
        shaping = _SHAPING[self.turn + 1 if self.stage == SHAPING else 0 : _LEAST_SHAPING]
        return max(self.spent + self.length, 20) + sum(shaping) + _CHECKING

    def seek_on(self) -> Window:
        """The next window of seeking."""
        return self.then(SEEKING, 5 if self.turn < 1 else 10)

    def then(self, stage: int, length: int) -> Window:
        """The next window, cut to the budget, whose last fifth is for the step size."""
        spent = self.spent + self.length
        if self.budget:
            left = self.budget - spent
            room = left - max(10, self.budget // 5)
            if room < 5:
                stage, length = CHECKING if left else SAMPLING, left
            elif stage != SEEKING or spent > self.budget // 2:
                stage, length = SHAPING, room if room < 2 * length else length
            else:
                length = min(length, room)
        turn = self.turn + 1 if stage == self.stage else 0
        return replace(
            self, stage=stage, window=self.window + 1, turn=turn, length=length, spent=spent
        )


def first_plan(budget: int, repair: bool) -> Window:
    return Window(budget, repair, length=min(5, budget or 5))


def first_step(size: int) -> float:
    """A log step a little below what suits a standard Normal."""
    return float(np.log(0.7 * max(size, 1) ** -0.25))


def adapt(
    target: Target, chains: Chains, plan: Window, position: Position, rows: np.ndarray, fixed: bool
) -> tuple[Window, Position]:
    """The next window and its tuning, from the rows of this one. `fixed` keeps the centring."""
    window = columns(rows, target.size)
    with np.errstate(all="ignore"):
        if plan.stage == SEEKING:
            plan, position = _seek(chains, plan, position, window)
        elif plan.stage == SHAPING:
            plan, position = _shape(target, chains, plan, position, window, fixed)
        else:
            plan, position = _check(plan, position, window)
    return plan, position


def seek(
    chains: Chains, position: Position, window: dict[str, np.ndarray]
) -> tuple[Position, np.ndarray, bool]:
    """Each chain's own scales; roughly the log mass around it; and whether any still climbs."""
    x, lp, size = window["x"], window["lp"], position.size
    gradient = chains.evaluate(position, x, window["z"])["gradient"]
    scale = metric.scales(x, gradient, position.scale)
    stuck = (x == x[:, :1]).all((1, 2)) & (size > 0)
    log_step = np.where(stuck, position.log_step - 1, first_step(size))
    # In the posterior the log density wanders with a variance of about half the dimension.
    climbing = lp[:, -1] - lp[:, 0] > 6 + 3 * np.sqrt(size + position.z.shape[1])
    log_mass = lp[:, -5:].mean(1) + np.log(scale).sum(1)
    return replace(position, scale=scale, log_step=log_step), log_mass, (climbing | stuck).any()


def _seek(
    chains: Chains, plan: Window, position: Position, window: dict[str, np.ndarray]
) -> tuple[Window, Position]:
    position, log_mass, climbing = seek(chains, position, window)
    if plan.turn < 2 or (climbing and plan.spent < _MOST_SEEKING):
        return plan.seek_on(), position
    lost = log_mass < log_mass.max() - rough_margin(position.size + position.z.shape[1])
    plan, position = _rescue(plan, position, lost)
    return plan.then(SHAPING, _SHAPING[0]), position


def rough_margin(size: int) -> float:
    """A difference in log mass that is far beyond the noise of an estimate from ten draws."""
    return 20 + 2.5 * size**0.5 + 0.05 * size


def stand_ins(lost: np.ndarray) -> np.ndarray:
    """For each chain its own number, or if it is lost, that of one which is not."""
    sources = np.arange(len(lost))
    sources[lost] = np.resize(sources[~lost], lost.sum())
    return sources


def _rescue(plan: Window, position: Position, lost: np.ndarray) -> tuple[Window, Position]:
    """Moves the chains whose surroundings hold next to none of the posterior to the others."""
    return replace(plan, moved=max(plan.moved, int(lost.sum()))), position.of(stand_ins(lost))


def _in_minor_modes(x: np.ndarray, gradient: np.ndarray, lp: np.ndarray) -> np.ndarray:
    """The chains that keep apart from the best one, in modes of under a thousandth of its mass.

    A mode's log mass is its mean log density plus its entropy. That is taken as a Gaussian's, whose
    covariance the draws and their gradients give exactly, however poorly they have mixed.
    """
    size = x.shape[2]
    if 4 * size < x.shape[1]:
        wide, steep = (
            np.linalg.slogdet(a.mT @ a)[1]
            for a in (b - b.mean(1, keepdims=True) for b in (x, gradient))
        )
        log_mass = lp.mean(1) + (wide - steep) / 4
    else:
        log_mass = lp.mean(1) + np.log(x.std(1) / gradient.std(1)).sum(1) / 2
    best = np.argmax(np.where(np.isfinite(log_mass), log_mass, -np.inf))
    apart = ((x.min(1) > x[best].max(0)) | (x.max(1) < x[best].min(0))).any(axis=1)
    # The error of the Gaussian's entropy grows with the dimension.
    return apart & (log_mass < log_mass[best] - (_MINOR + 0.5 * size**0.5 + 0.05 * size))


def _shape(
    target: Target,
    chains: Chains,
    plan: Window,
    position: Position,
    window: dict[str, np.ndarray],
    fixed: bool,
) -> tuple[Window, Position]:
    count, length = window["lp"].shape
    every = -(-count * length // _MOST_DRAWS)
    # The last draw is among them, since that is where the chains stand.
    x, z = (window[name][:, : length // 10 : -every][:, ::-1] for name in "xz")
    if target.recentrable.any() and not fixed:
        centred = target.to_centred(x, z, position.centring)
        centring = improved(target, centred)
        x = target.from_centred(centred, centring)
        position = replace(position, centring=centring, x=x[:, -1].copy())
    there = chains.evaluate(position, x, z)
    gradient = there["gradient"]
    lost = np.zeros(count, bool)
    if plan.turn < 2:
        log_mass = there["lp"].mean(1) + np.log(metric.scales(x, gradient, position.scale)).sum(1)
        lost = log_mass < log_mass.max() - rough_margin(position.size + position.z.shape[1])
        plan, position = _rescue(plan, position, lost)
    elif target.may_be_multimodal and plan.turn < len(_SHAPING) - 1:
        lost = _in_minor_modes(x, gradient, there["lp"])
        position = position.of(stand_ins(lost))
    position = _fit(position, x[~lost], gradient[~lost], slow=window["n_steps"].mean() > 24)
    if plan.turn == 0:
        position = replace(position, log_step=np.full(count, first_step(target.size)))
    turn = plan.turn + 1
    settled = turn >= _LEAST_SHAPING and _mixed(window) and not lost.any()
    if not plan.budget and (settled or turn == len(_SHAPING)):
        return plan.then(CHECKING, _CHECKING), position
    return plan.then(SHAPING, _SHAPING[min(turn, len(_SHAPING) - 1)]), position


def _fit(position: Position, x: np.ndarray, gradient: np.ndarray, slow: bool) -> Position:
    """The pooled metric. Where trajectories are long, a wider search pays for itself."""
    x, gradient = (np.concatenate(a - a.mean(1, keepdims=True)) for a in (x, gradient))
    if not (x.size and np.isfinite(x).all() and np.isfinite(gradient).all()):
        return position
    scale = metric.scales(x, gradient, np.median(position.scale, 0))
    directions = metric.directions(x / scale, gradient * scale, 128 if slow else 16)
    return replace(position, scale=np.tile(scale, (len(position.x), 1)), directions=directions)


def _mixed(window: dict[str, np.ndarray]) -> bool:
    """Whether the window held enough independent draws to trust what was learnt from it."""
    series = np.concatenate([window["x"], window["lp"][..., None]], axis=2)
    length = series.shape[1] // 4
    quarters = series[:, -4 * length :].reshape(len(series), 4, length, -1)
    between, within = quarters.mean(2).var(1, ddof=1).mean(0), quarters.var(2).mean((0, 1))
    return not (between > 0.6 * within).any()


def _check(
    plan: Window, position: Position, window: dict[str, np.ndarray]
) -> tuple[Window, Position]:
    # The chains share one step, but one that needs a far smaller step keeps it.
    shared = np.median(position.log_step)
    position = replace(position, log_step=np.minimum(shared, position.log_step + 0.3))
    divergent = window["diverging"][:, plan.length // 10 :].mean()
    if divergent and (raised := _raise_target(plan, position, divergent)):
        return raised[0].then(CHECKING, 2 * _CHECKING), raised[1]
    if plan.repair and position.target_accept == TARGETS[0] and not divergent:
        position = _reach_turn(position, np.median(window["n_steps"]))
    return replace(plan, repair=plan.repair and not divergent).then(SAMPLING, 0), position


def _reach_turn(position: Position, steps: float) -> Position:
    """Lengthens the step a little, if half as many steps then just reach a Normal's U-turn."""
    needed = np.log(1.03 * np.pi / max(steps // 2, 1))
    near = (steps < 20) & (position.log_step < needed) & (needed < position.log_step + 0.2)
    return replace(position, log_step=np.where(near, needed, position.log_step))


def _raise_target(
    plan: Window, position: Position, divergent: float
) -> tuple[Window, Position] | None:
    """Smaller steps, unless the last ones did not help, as they do not at a wall of the density."""
    higher = [target for target in TARGETS if target > position.target_accept]
    if plan.budget or not (plan.repair and higher) or divergent > max(0.01, 0.7 * plan.divergent):
        return None
    shrink = np.log((1 - higher[0]) / (1 - position.target_accept)) / 3
    position = replace(position, target_accept=higher[0], log_step=position.log_step + shrink)
    return replace(plan, divergent=divergent), position


def retune(
    target: Target, chains: Chains, plan: Window, position: Position, draws: Draws
) -> tuple[Window, Position] | None:
    """Back to warm-up, with these draws as its latest window, if they diverged too often.

    A cheap model goes back for any divergence.
    """
    window = {"x": draws.x, "z": draws.z, **draws.stats}
    divergent = window["diverging"].mean()
    cheap = target.cost * window["n_steps"].mean() < 1e5
    if divergent <= (0 if cheap else 0.001) or not (
        raised := _raise_target(plan, position, divergent)
    ):
        return None
    plan = replace(raised[0], stage=SHAPING, turn=len(_SHAPING) - 1, length=draws.x.shape[1])
    with np.errstate(all="ignore"):
        return _shape(target, chains, plan, raised[1], window, fixed=False)
