"""The one compiled function of NUTS: many transitions of a chain, with all tuning as arguments.

It has a second mode, which only evaluates the density and its gradient at given points, as warm-up
needs. A function of its own for that would be compiled apart, which was measured to add 27 to 30%
to the CPU time of a small model's first fit, and would have to be sent to a cluster as well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbayes.inference.nuts import trajectory as trees
from jbayes.inference.nuts.integrators import Array, integrate
from jbayes.inference.nuts.trajectory import (
    MAX_TREE_DEPTH,
    Proposal,
    Subtree,
    Tree,
    dot,
    get,
    pick,
    put,
)
from jbayes.target import LEAST_FOR_DURATION

STATS = "lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size"
AXIS = "chain"
_LOG_STEP_RANGE = -200.0, 20.0
"""Far past any useful step. It keeps a chain that is stuck, or on a flat density, finite."""
SHORT, LONG = 1.65, 4.7
"""A set duration is the mean of a mixture of these: about one and three quarters of a standard
Normal's turn. Half a turn would only change a draw's sign, and leave its square as it was."""
_JITTER, _MOST_PAIRS = 0.5, 100
"""How far either varies, against resonance, and the most two-stage steps in a trajectory."""


class Setting(NamedTuple):
    """The scalars of a call. They travel as one array."""

    count: Any
    log_step: Any
    target_accept: Any
    depth: Any
    """Of the deepest tree."""
    rank: Any
    """How many of the metric's directions are in use."""
    duration: Any
    """If it is not 0, the tree is one leaf, on average so far off in time: plain HMC."""
    evaluating: Any
    """Whether to evaluate given points, and not to sample."""


class _Chain(NamedTuple):
    tree: Tree
    z: Array
    log_step: Array
    stale: Array
    """Whether the density and gradient at `tree.proposal` have yet to be evaluated."""
    done: Array
    rows: Array


def transitions(
    density: Callable[..., Array],
    metropolis_step: Callable[..., Array] | None,
    setting: Array,
    start: Array,
    inputs: Array,
    centring: Array,
    metric: Array,
    *,
    vectorised: bool,
) -> Array:
    """Rows of (x, z, *STATS, next log step) for `count` transitions from `start`, which is (x, z).

    A row of `inputs` is (momentum, z's worth of padding, seed, gain): the log step moves by `gain`
    times the acceptance rate's miss. `metric`'s rows are the scales, then directions
    `w`, each of which multiplies by 1 + w w' or 1 - w w', as its last entry is 1 or -1.

    When `evaluating`, a row of `inputs` is (x, z, 0, 0), and its result has the whitened gradient
    in place of x. Each is taken as a stale point, which one leapfrog step of length 0 evaluates.
    """
    given = Setting(*jnp.unstack(setting))
    count, log_step, target_accept, depth, rank, duration, evaluating = given
    count, depth, rank = (lax.convert_element_type(n, np.int32) for n in (count, depth, rank))
    evaluating, depth = evaluating != 0, lax.select(duration > 0, np.int32(1), depth)
    size = metric.shape[1] - 1
    scale = metric[0, :size]

    def apply_low_rank(v: Array) -> Array:
        if vectorised:
            w, sign = metric[1:, :size], metric[1:, size]
            return v + (sign * (w * v).sum(1)) @ w

        def add(k: Array, total: Array) -> Array:
            # A slice of all the directions would be a copy of megabytes at every call.
            w = get(metric, k + 1)
            return total + w[:size] * (w[size] * dot(w[:size], v))

        return lax.fori_loop(np.int32(0), rank, add, v)

    def begin(chain: _Chain) -> _Chain:
        row, point, z = get(inputs, chain.done), chain.tree.proposal, chain.z
        random = lax.convert_element_type(row[-2], np.uint64)
        point = point._replace(
            x=lax.select(evaluating, row[:size], point.x),
            gradient=lax.select(chain.stale, np.zeros(size), point.gradient),
        )
        if metropolis_step:
            key = jax.random.key(random, impl="threefry2x32")
            moved = lax.cond(
                chain.stale & ~evaluating,
                lambda: metropolis_step(key, point.x, chain.z, centring),
                lambda: jnp.concatenate([point.x, lax.select(evaluating, row[size:-2], chain.z)]),
            )
            point, z = point._replace(x=moved[:size]), moved[size:]
        step = lax.select(chain.stale, 0.0, lax.exp(chain.log_step))
        tree = trees.init_tree(point, row[:size], step, random, chain.tree.stack)
        return chain._replace(tree=tree, z=z)

    def drifts(chain: _Chain) -> Array | None:
        """From one leaf to the next. The last bits of the transition's seed vary them."""
        if size < LEAST_FOR_DURATION:
            return None
        seed = get(inputs, chain.done)[-2]
        one, other = (seed / unit - lax.floor(seed / unit) for unit in (2.0**10, 2.0**20))
        time = lax.select(SHORT + one * (LONG - SHORT) < duration, LONG, SHORT)
        time = time + _JITTER * (2 * other - 1)
        pairs = lax.clamp(1.0, lax.round(0.5 * time * lax.exp(-chain.log_step)), 1.0 * _MOST_PAIRS)
        return lax.select((duration > 0) & ~chain.stale, 2 * pairs, 1.0).astype(np.int32)

    def add_leaf(tree: Tree, chain: _Chain) -> Tree:
        def evaluate(x: Array) -> tuple[Array, Array]:
            lp, gradient = jax.value_and_grad(density)(x, chain.z, centring)
            return lp, apply_low_rank(scale * gradient)

        merge = trees.merge_at_once if vectorised else trees.merge_in_turn
        step = partial(integrate, evaluate, lambda p: scale * apply_low_rank(p), drifts(chain))
        return trees.add_leaf(tree, step, merge)

    def ended(tree: Tree, stale: Array) -> Array:
        return tree.failed | (tree.level >= lax.select(stale, np.int32(1), depth))

    def finish(chain: _Chain) -> _Chain:
        tree, counts = chain.tree, evaluating | ~chain.stale
        steps = lax.convert_element_type(tree.leaves - 1, np.float64)
        accepted = tree.acceptance_sum / steps
        steps = steps if (each := drifts(chain)) is None else steps * each
        gain = lax.select(chain.stale, 0.0, get(inputs, chain.done)[-1])
        least, most = _LOG_STEP_RANGE
        log_step = lax.clamp(least, chain.log_step + gain * (accepted - target_accept), most)
        x, gradient, lp, energy = tree.proposal
        # The step's sign says whether the trajectory ended where the gradient is undefined.
        undefined = jnp.isnan(dot(tree.near.gradient, tree.near.gradient))
        step = lax.select(undefined, -abs(tree.step), abs(tree.step))
        stats = [lp, energy, accepted, steps, tree.diverged, step, log_step]
        row = jnp.concatenate([lax.select(evaluating, gradient, x), chain.z, jnp.stack(stats)])
        return chain._replace(
            log_step=log_step,
            stale=evaluating | (counts if metropolis_step else False),
            done=lax.min(chain.done + counts, count),
            rows=put(chain.rows, chain.done, row),
        )

    def transition(chain: _Chain) -> _Chain:
        def double(tree: Tree) -> Tree:
            def leaf(state: tuple[Tree, Array]) -> tuple[Tree, Array]:
                tree = add_leaf(state[0], chain)
                return tree, ~(tree.whole | tree.failed)

            return trees.accept_subtree(
                lax.while_loop(lambda s: s[1], leaf, (trees.choose_direction(tree), np.True_))[0]
            )

        chain = begin(chain)
        tree = lax.while_loop(lambda tree: ~ended(tree, chain.stale), double, chain.tree)
        return finish(chain._replace(tree=tree))

    def any_leaf(chain: _Chain) -> _Chain:
        """One leaf and whatever follows it, so that chains side by side never wait."""
        tree = add_leaf(chain.tree, chain)
        closed = tree.whole | tree.failed
        chain = chain._replace(tree=pick(closed, trees.accept_subtree(tree), tree))
        following = begin(finish(chain))
        chain = pick(closed & ended(tree, chain.stale), following, chain)
        tree = pick(closed, trees.choose_direction(chain.tree), chain.tree)
        return chain._replace(tree=tree, rows=following.rows)

    x, empty = start[:size], lax.full((MAX_TREE_DEPTH + 1, size), 0.0)
    point = Proposal(x, x, np.float64(0), np.float64(0))
    tree = trees.init_tree(point, x, np.float64(0), np.uint64(0), Subtree(empty, empty, empty))
    rows = lax.full((len(inputs) + 1, len(start) + len(STATS) + 1), 0.0)
    chain = _Chain(tree, start[size:], log_step, np.True_, np.int32(0), rows)
    if vectorised and not metropolis_step:
        chain = begin(chain)
        chain = chain._replace(tree=trees.choose_direction(chain.tree))
        # A chain that has finished idles on the spare row until the others have.
        return lax.while_loop(lambda c: lax.pmax(count - c.done, AXIS) > 0, any_leaf, chain).rows
    return lax.while_loop(lambda chain: chain.done < count, transition, chain).rows


def one_chain(density: Callable[..., Array], *rest: Any) -> Array:
    """`transitions` with a leading axis of length 1, and the Metropolis step if there is one."""
    step, arrays = rest[:-5], [array[0] for array in rest[-5:]]
    return transitions(density, step[0] if step else None, *arrays, vectorised=False)[None]


def many_chains(density: Callable[..., Array], *rest: Any) -> Array:
    """The same for any number of chains, side by side."""
    step, arrays = rest[:-5], rest[-5:]
    chain = partial(transitions, density, step[0] if step else None, vectorised=True)
    return jax.vmap(chain, axis_name=AXIS)(*arrays)
