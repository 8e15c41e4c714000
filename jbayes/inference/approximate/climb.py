"""L-BFGS, restarted now and then with a preconditioner for the point that it has reached.

SciPy's cannot be paused between steps, and gives up where a density is -inf.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian

Q = TypeVar("Q")
_Point = tuple[np.ndarray, float, np.ndarray]
"""Coordinates, and the objective's value and gradient there."""

_MEMORY = 16
"""The pairs of steps and changes of gradient that stand for the Hessian."""
_FIRST_STEPS = 8
"""Before the first restart, when the preconditioner is at its worst. Each restart doubles them."""
_DENSE, _DIAGONAL = (32, 10), (400, 1000)
"""For each kind of preconditioner, the most steps between restarts, and how much finer than the
tolerance a step's gain must be to stop. A diagonal one leaves L-BFGS to learn the correlations."""
_ARMIJO, _CURVATURE = 1e-4, 0.9
"""The usual constants of the Wolfe conditions for a quasi-Newton method."""
_MOST_TRIALS = 40
"""Of a line search, which by then has shrunk its step past rounding error."""


@dataclass(frozen=True)
class Step(Generic[Q]):
    """The state of an optimiser: its approximation `q`, and the `value` of its objective.

    `q` has `draw(rng, count)`, as a `Gaussian` does.
    """

    q: Q
    value: float
    density: BatchedDensity
    """Under the centring that `q` is for."""
    converged: bool = False
    optima: int = 1
    """How many different optima the starting points led to."""
    warm_start: bool = False
    """Whether it belongs to a variational fit that comes first, so that `value` is an ELBO."""


Search = Generator[Step[Any], None, Step[Q]]
"""Yields each step, and returns its result."""


def warm_start(search: Search[Q]) -> Search[Q]:
    """The steps of a variational fit, marked as the start of a method with another objective."""
    while True:
        step, ended = advance(search)
        if ended:
            return step
        yield replace(step, warm_start=True)


@dataclass(frozen=True)
class Preconditioned:
    """Coordinates about a point, in which the objective's curvature is near 1."""

    frame: Gaussian
    """Maps the first of them to positions."""
    size: int
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]]
    point: Callable[[np.ndarray], Gaussian]
    origin: tuple[float, np.ndarray] | None = None
    """The objective at 0, if it is known already."""

    def safe_length(self, y: np.ndarray, direction: np.ndarray) -> float:
        """Short enough that no entry moves far, since one on a log scale may never return."""
        size = self.frame.mean.size
        move, here = self.frame.stretch(direction[:size]), self.frame.place(y[:size])
        leap = np.abs(move) / (2 + np.abs(here))
        return 1 / max(1.0, leap.max(), np.abs(direction[size:]).max(initial=0) / 2)


Preconditioner = Callable[[Gaussian], Preconditioned]


def climb(
    density: BatchedDensity, q: Gaussian, precondition: Preconditioner, tolerance: float
) -> Search[Gaussian]:
    """Maximise until a restart gains less than `tolerance`.

    The result has not `converged` if it stopped on a slope: at a kink, or where the density ends.
    """
    for restart in itertools.count():
        problem = precondition(q)
        longest, finer = _DENSE if problem.frame.dense else _DIAGONAL
        steps = _ascend(problem, tolerance / finer)
        y, value, gradient = next(steps)
        first, q = value, problem.point(y)
        count = min(_FIRST_STEPS << restart, longest)
        for y, value, gradient in itertools.islice(steps, count):  # noqa: B007
            q = problem.point(y)
            yield Step(q, value, density)
        if not value - first > tolerance + 1e-14 * abs(value):
            break
    level = np.isfinite(value) and gradient @ gradient < 1e3 * tolerance + 1e-12 * abs(value)
    return Step(q, value, density, bool(level))


def _ascend(problem: Preconditioned, tolerance: float) -> Iterator[_Point]:
    """The origin and each better point, until the next step promises less than `tolerance`."""
    y = np.zeros(problem.size)
    value, gradient = problem.origin or problem.objective(y)
    memory: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    while True:
        yield y, value, gradient
        direction = _direction(gradient, memory)
        slope = gradient @ direction
        found = slope > 2 * tolerance and _line_search(problem, y, value, direction, slope)
        if not found:
            return
        step, change = found[0] - y, gradient - found[2]
        if step @ change > 1e-12 * (step @ step):
            memory.append((step, change))
        y, value, gradient = found


def _direction(gradient: np.ndarray, memory: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The two-loop recursion of L-BFGS."""
    direction, alphas = gradient.copy(), []
    for step, change in reversed(memory):
        alphas.append(step @ direction / (step @ change))
        direction -= alphas[-1] * change
    if memory:
        step, change = memory[-1]
        direction *= (step @ change) / (change @ change)
    for (step, change), alpha in zip(memory, reversed(alphas), strict=True):
        direction += (alpha - change @ direction / (step @ change)) * step
    return direction


def _line_search(
    problem: Preconditioned, y: np.ndarray, value: float, direction: np.ndarray, slope: float
) -> _Point | None:
    """A point that meets the weak Wolfe conditions, or else the best found, or else None."""
    short, long, length, best = 0.0, np.inf, problem.safe_length(y, direction), None
    rounding = 1e-15 * abs(value)
    for _ in range(_MOST_TRIALS):
        trial = y + length * direction
        reached, gradient = problem.objective(trial)
        sufficient = value + _ARMIJO * length * slope
        if not reached > max(sufficient, best[1] if best else value) - rounding:
            long = length
        else:
            short, best = length, (trial, reached, gradient)
            if gradient @ direction < _CURVATURE * slope or length > 1e3:
                break
        if long < 1.2 * short or long * slope < rounding:
            break
        length = 4 * short if long == np.inf else (short + long) / 2 if short else long / 5
    return best


def advance(search: Search[Q]) -> tuple[Step[Any], bool]:
    """The next step, or the result, and whether it is the result."""
    try:
        return next(search), False
    except StopIteration as end:
        return end.value, True


def finish(search: Search[Q]) -> Step[Q]:
    """A search's result."""
    ended = False
    while not ended:
        step, ended = advance(search)
    return step


def race(
    searches: list[Search[Q]], grace: float = np.inf
) -> Generator[Step[Any], None, list[Step[Q]]]:
    """Advance the searches together, yielding the leader. Returns their results, best first.

    One that still trails `grace` steps after twice those of the best result is dropped.
    """
    running: dict[Search[Q], Step[Q] | None] = dict.fromkeys(searches)
    ends: list[Step[Q]] = []
    best, patience = -np.inf, np.inf
    for turn in itertools.count():
        for search in list(running):
            step, ended = advance(search)
            running[search] = step
            if ended:
                ends.append(step)
                if step.value > best + 1:
                    best, patience = step.value, 2 * turn + grace
            if ended or (turn > patience and step.value < best):
                del running[search]
        standing = [*ends, *filter(None, running.values())]
        yield replace(max(standing, key=lambda step: step.value), converged=False)
        if not running:
            break
    return sorted(ends, key=lambda step: -step.value)
