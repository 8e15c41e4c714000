"""The solution of a differential equation at each row, by Diffrax's Tsitouras 5(4) steps.

`diffrax.diffeqsolve` checks its input by calling back into Python, which would keep the sampler
from being compiled as one function, cached or sent to a cluster. So the loop over steps is here.
It never shortens a step to meet a row's time, but interpolates, and so a row's value does not
depend on which other rows are asked for. It does stop wherever the rates' inputs switch or turn.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jbayes import limits
from jbayes.backend.kernel import Kernel
from jbayes.backend.threads import own_settings
from jbayes.library import forcing, xp
from jbayes.library.xp import Array
from jbayes.target import Program

_TOLERANCE = 1e-6
"""A step's error in each state, relative to that state. No tolerance has a unit."""
_NEGLIGIBLE = 1e-10
"""The share of its greatest size so far below which a state's own digits no longer matter."""
_INSTANT, _FORCED_INSTANT = 1e-11, 1e-13
"""A share of the span. What a state moves in this time may be lost too: no relative tolerance can
be met where a state leaves 0. The second is for rates that may hold a brief pulse."""
_FIRST_STEP, _LEAST_STEP = 1e-3, 1e-14
"""Shares of the span. A step shorter than the second is lost in rounding."""
_LOOK_AHEAD = 1 / 200
"""The share of the span that is searched at once for a switch. Two in one value would cancel."""
_ROUNDING = 8 * np.finfo(float).eps
"""The share of a time by which the rates are read clear of a switch."""
_FORCED_COST = 0.1
"""What a step counts for if the rates read the time and are not stiff. A year of daily doses takes
thousands, and so does a smooth pulse's tail where it lifts a state from 0."""
_STABLE_STEP, _STABLE_FOR = 3.0, 8
"""The longest step times the fastest rate, which is unstable from 3.5; and for how many steps one
estimate of that rate is kept."""
_JUST_ABOVE_ZERO = 1e-150
"""Where a power's slope is taken for a state of 0, at which it may be infinite."""
_SAFETY, _STEP_CHANGE = 0.9, (0.1, 10)
"""The usual margin on the next step, and the ends of its ratio to the last (Hairer et al. 1993)."""
_STEPS_IN_HAND, _MOST_SPANS = 0.1, 10
"""A solve earns its `steps` for each span that it covers, up to so many. It has only this
share of them to begin with, so that a hopeless one ends early."""
_IN_HAND_A_STATE = 0.01
"""The share for each state, if that is more: a chain of empty ones takes 30 steps each to fill."""
_MOST_FAILURES = 3
"""After so many groups in a row have failed, the rest of that draw's are not tried."""
_ROWS_A_CALL = 2048
"""On the host, so that one executable serves any number of draws and rows."""
_SAME_GROUP, _NEW_GROUP, _NEW_DRAW = range(3)


class _Row(NamedTuple):
    """What a row is solved from. Rows come sorted by group, and then by time."""

    time: Array
    t0: Array
    start: Array
    args: tuple[Array, ...]


class _Progress(NamedTuple):
    """A group's solve, in time since `t0`."""

    elapsed: Array
    state: Array
    memory: Any
    """The solver's own."""
    step: Array
    stable: Array
    peak: Array
    """Each state where it was furthest from 0."""
    count: Array
    spent: Array
    stretch: Array
    """Two times between which the rates' inputs do not switch, or None if they have none."""
    before: Array
    dense: Any
    """What interpolates the last step, which began at `before`."""


@dataclass(frozen=True, eq=False)
class Equation:
    """A gufunc of each row's group, time, `t0`, start and arguments. A failed solve gives NaN.

    The rows of one group must differ in their time alone.
    """

    rates: Callable[..., Array]
    """Of a time, a vector of states and arguments of these `shapes`."""
    states: int
    shapes: Sequence[tuple[int, ...]]
    span: float
    """The length of time that the fitted rows cover, which is the unit of the steps."""
    salt: str = ""
    """Stands for whatever the rates do that their trace does not show."""
    steps: float = limits.ODE_STEPS

    def __call__(self, group: Array, time: Array, *values: Array) -> Array:
        values, shapes = (time, *values), [(), (), (self.states,), *self.shapes]
        pairs = list(zip(values, shapes, strict=True))
        loops = np.broadcast_shapes(*(v.shape[: v.ndim - len(shape)] for v, shape in pairs))
        order, breaks = _sorted(group, time, loops)
        flat = [xp.broadcast_to(v, loops + shape).reshape(-1, *shape)[order] for v, shape in pairs]
        rows = _Row(flat[0], flat[1], flat[2], tuple(flat[3:]))
        found = self._differentiable(breaks, rows) if xp.traced(flat) else self._host(breaks, rows)
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        return found[place].reshape(*loops, self.states)

    @functools.cached_property
    def _traced(self) -> Any:
        shapes = [(), (self.states,), *self.shapes]
        with own_settings():
            return jax.jit(self.rates).trace(*(jax.ShapeDtypeStruct(s, np.float64) for s in shapes))

    @functools.cached_property
    def _text(self) -> str:
        with own_settings():
            return self._traced.lower().as_text()

    @functools.cached_property
    def key(self) -> str:
        """Equal for two equations only if they compute the same."""
        return hashlib.sha256(repr((self._text, self.span, self.salt)).encode()).hexdigest()

    def _field(self, elapsed: Array, state: Array, row: _Row) -> Array:
        """The rates, with a gradient where an empty state has a root taken, as in Hill's law."""
        found = self.rates(row.t0 + elapsed, state, *row.args)
        if not any(f"stablehlo.{name}" in self._text for name in ("power", "sqrt", "cbrt")):
            return found
        above = jnp.where(state == 0, _JUST_ABOVE_ZERO, state)
        near = self.rates(row.t0 + elapsed, above, *row.args)
        return lax.stop_gradient(found) + (near - lax.stop_gradient(near))

    def _stable_step(self, elapsed: Array, state: Array, row: _Row) -> Array:
        """The longest step that damps the fastest mode.

        The error alone would let that mode hover at the tolerance, or let a state at rest take any
        step. Either way the states are right, but their derivatives are not.
        """
        slopes = self.span * jax.jacfwd(self.rates, 1)(row.t0 + elapsed, state, *row.args)
        fourth = jnp.linalg.matrix_power(jnp.where(jnp.isfinite(slopes), slopes, 0), 4)
        # About the sum of the eigenvalues' eighth powers, whatever the units of the states.
        return _STABLE_STEP * self.span / jnp.nansum(abs(fourth * fourth.T)) ** (1 / 8)

    def _margin(self, elapsed: Array, row: _Row) -> Array:
        return lax.stop_gradient(_ROUNDING * (abs(row.t0) + elapsed + _LOOK_AHEAD * self.span))

    def _next_stretch(self, row: _Row, now: _Progress) -> _Progress:
        """Crosses a switch, and finds the next. The later a jump, the longer the old rates act."""

        def facts_at(elapsed: Array, row: _Row = row) -> forcing.Facts:
            return forcing.facts(self._traced.jaxpr, row.t0 + elapsed, fixed.start, row.args)

        fixed, state = lax.stop_gradient((row, now.state))
        margin = self._margin(now.elapsed, row)
        sides = now.elapsed + np.array([-1, 1]) * margin
        old, new = jax.vmap(lambda t: self.rates(fixed.t0 + t, state, *fixed.args))(sides)
        jump = jnp.where(now.elapsed > 0, old - new, 0)
        ends = sides[1] + np.array([0, _LOOK_AHEAD]) * jnp.maximum(self.span, now.elapsed)
        stop = forcing.switch_between(lambda t: facts_at(t, fixed), ends, self.span, margin / 2)
        return now._replace(
            state=now.state + jump * forcing.delay(facts_at, sides),
            stretch=jnp.array([now.elapsed, stop]),
        )

    @functools.cached_property
    def _kernel(self) -> Kernel:
        return Kernel(
            _call, Program(self.key, lambda _, *rest: self._solve(*rest), []), native=True
        )

    def _host(self, breaks: np.ndarray, rows: _Row) -> np.ndarray:
        steps = np.float64(self.steps)

        def part(first: int) -> np.ndarray:
            # The last row pads the call, and costs nothing more.
            picks = np.minimum(first + np.arange(_ROWS_A_CALL), len(breaks) - 1)
            own = np.where(np.diff(picks, prepend=-1) > 0, breaks[picks], _SAME_GROUP)
            own[0] = _NEW_DRAW
            return self._kernel(own, jax.tree.map(lambda v: v[picks].astype(float), rows), steps)

        return np.concatenate([*map(part, range(0, len(breaks), _ROWS_A_CALL))])[: len(breaks)]

    def _differentiable(self, breaks: np.ndarray, rows: _Row) -> Array:
        """The solve with forward sensitivities, which need no record of the steps.

        A row reads only its own inputs, so one direction serves an input of all the groups.
        """
        closed = jax.make_jaxpr(lambda rows: self._solve(breaks, rows, self.steps))(rows)

        # Fits share an executable and pass their own constants, so the rule must close over none.
        def solve(constants: Sequence[Array], leaves: Sequence[Array]) -> Array:
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves)[0]

        def with_slopes(primals: Any, tangents: Any) -> tuple[Array, Array]:
            constants, leaves = primals
            moving = {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, SymbolicZero)}
            zero, shifts = ravel_pytree({i: np.zeros(t.shape[1:]) for i, t in moving.items()})

            def shifted(by: Array) -> tuple[Array, Array]:
                own = shifts(by)
                found = solve(constants, [v + own.get(i, 0) for i, v in enumerate(leaves)])
                return found, found

            slopes, found = jax.jacfwd(shifted, has_aux=True)(zero)
            # The sampler tells a failure from an impossible value by its gradient.
            slopes = jnp.where(jnp.isnan(found)[..., None], np.nan, slopes)
            moves = jnp.hstack([t.reshape(len(t), -1) for t in moving.values()])
            return found, (slopes * moves[:, None]).sum(axis=-1)

        custom = jax.custom_jvp(solve)
        custom.defjvp(with_slopes, symbolic_zeros=True)
        return custom(closed.consts, jax.tree.leaves(rows))

    def _solve(self, breaks: Array, rows: _Row, steps: Array) -> Array:
        import diffrax

        solver, jaxpr = diffrax.Tsit5(scan_kind="lax"), self._traced.jaxpr.jaxpr
        term = diffrax.ODETerm(lambda t, state, at: self._field(jnp.clip(t, *at[1:]), state, at[0]))
        read = [*jaxpr.outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars)]
        forced = any(atom is jaxpr.invars[0] for atom in read)
        instant = self.span * (_FORCED_INSTANT if forced else _INSTANT)

        def attempt(row: _Row, now: _Progress) -> _Progress:
            end, jumped = now.elapsed + now.step, False
            within: tuple[Array, ...] = ()
            if forced:
                reached = now.elapsed >= now.stretch[1]
                now = lax.cond(reached, self._next_stretch, lambda _, now: now, row, now)
                (since, stop), margin = now.stretch, self._margin(now.stretch[0], row)
                within, jumped = (since + margin, stop - margin), now.elapsed == since
                end = jnp.minimum(end, stop)
            state, error, dense, memory, _ = solver.step(
                term, now.elapsed, end, now.state, (row, *within), now.memory, jumped
            )
            old, new, error = lax.stop_gradient((now.state, state, error))
            size, length = jnp.maximum(abs(old), abs(new)), end - now.elapsed
            allowed = _TOLERANCE * (size + _NEGLIGIBLE * abs(now.peak)) + np.finfo(float).tiny
            # Far down a chain of empty states, a step has an error before it makes any move.
            allowed += jnp.maximum(abs(new - old), abs(error)) * (instant / length)
            ratio = jnp.where(jnp.isfinite(new + error), abs(error) / allowed, np.inf).max()
            step = length * jnp.clip(_SAFETY * ratio ** (-1 / solver.order(term)), *_STEP_CHANGE)
            cut_short = (ratio <= 1) & (end < now.elapsed + now.step)
            step = jnp.where(cut_short, jnp.maximum(step, now.step), step)
            here, due = lax.stop_gradient((now.elapsed, old, row)), now.count % _STABLE_FOR == 0
            stable = lax.cond(due, self._stable_step, lambda *_: now.stable, *here)
            spent = now.spent + jnp.where(forced & (length < stable / 2), _FORCED_COST, 1)
            step = jnp.minimum(step, stable)
            peak = jnp.where(abs(new) > abs(now.peak), new, now.peak)
            moved = now._replace(elapsed=end, state=state, memory=memory, peak=peak)
            kept = _pick(ratio <= 1, moved, now)._replace(stable=stable, spent=spent)
            return kept._replace(step=step, count=now.count + 1, before=now.elapsed, dense=dense)

        def begin(row: _Row, step: Array) -> _Progress:
            zero, stages = np.float64(0), np.zeros((solver.tableau.num_stages, self.states))
            start, peak = row.start, lax.stop_gradient(row.start)
            dense = {"y0": start, "y1": start, "k": stages}
            memory = solver.init(term, zero, step, start, (row,))
            stretch = np.zeros(2) if forced else None
            return _Progress(
                zero, start, memory, step, step, peak, zero, zero, stretch, zero, dense
            )

        def hopeful(now: _Progress) -> Array:
            in_hand = max(_STEPS_IN_HAND, _IN_HAND_A_STATE * self.states)
            earned = in_hand + jnp.minimum(now.elapsed / self.span, _MOST_SPANS)
            return (now.spent < steps * earned) & (now.step > _LEAST_STEP * self.span)

        def next_row(carry: tuple[_Progress, Array], given: tuple[Array, _Row]) -> Any:
            (now, failures), (kind, row) = carry, given
            counted = (failures + 1) * (~hopeful(now) & (kind == _NEW_GROUP))
            failures = jnp.where(kind == _SAME_GROUP, failures, counted)
            fresh = begin(row, _FIRST_STEP * self.span * (failures < _MOST_FAILURES))
            now = _pick(kind == _SAME_GROUP, now, fresh)
            wanted = row.time - row.t0

            def unfinished(now: _Progress) -> Array:
                return hopeful(now) & (now.elapsed < wanted)

            now = lax.while_loop(unfinished, functools.partial(attempt, row), now)
            curve = solver.interpolation_cls(t0=now.before, t1=now.elapsed, **now.dense)
            reached = (wanted >= 0) & (wanted <= now.elapsed)
            state = curve.evaluate(wanted)
            # An amount that has died away must not turn negative by its error alone.
            stray = (state * now.peak < 0) & (abs(state) < _NEGLIGIBLE * abs(now.peak))
            state -= lax.stop_gradient(2 * state * stray)
            return (now, failures), jnp.where(reached, state, np.nan)

        first = begin(jax.tree.map(lambda v: v[0], rows), np.float64(0)), np.int32(0)
        return lax.scan(next_row, first, (breaks, rows))[1]


def _pick(condition: Array, yes: _Progress, no: _Progress) -> _Progress:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)


def _call(solve: Callable[..., Array], *arguments: Any) -> Array:
    return solve(*arguments)


def _sorted(group: Array, time: Array, loops: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The flat order in which to solve the rows of all the draws, and what begins at each.

    Rows that cannot be sorted now, because their times are unknown, are solved one by one.
    """
    count = loops[-1]
    order, breaks = np.arange(count), np.full(count, _NEW_GROUP, np.int32)
    if not xp.traced(group, time) and group.size == time.size == time.shape[-1] == count:
        order = np.lexsort((time.ravel(), group.ravel()))
        breaks[1:][np.diff(group.ravel()[order]) == 0] = _SAME_GROUP
    breaks[0] = _NEW_DRAW
    firsts = np.arange(0, np.prod(loops), count)
    return (firsts[:, None] + order).ravel(), np.tile(breaks, len(firsts))
