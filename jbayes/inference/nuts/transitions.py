"""The one compiled function of NUTS: many transitions of a chain, with all tuning as arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbayes.inference.nuts import trajectory as trees
from jbayes.inference.nuts.trajectory import (
    MOST_DEPTH,
    Array,
    Point,
    Subtree,
    Tree,
    dot,
    get,
    pick,
    put,
)

STATS = "lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size"
AXIS = "chain"


class Setting(NamedTuple):
    """The scalars of a call. They travel as one array."""

    count: Any
    log_step: Any
    target_accept: Any
    depth: Any
    """The deepest tree. At 0 nothing is sampled: `noise` holds positions to evaluate."""
    rank: Any


class _Chain(NamedTuple):
    tree: Tree
    z: Array
    log_step: Array
    stale: Array
    """Whether the density and force at `tree.chosen` have yet to be evaluated."""
    done: Array
    rows: Array


def transitions(
    density: Callable[..., Array],
    metropolis_step: Callable[..., Array] | None,
    setting: Array,
    start: Array,
    noise: Array,
    centring: Array,
    metric: Array,
    *,
    vectorised: bool,
) -> Array:
    """Rows of (x, z, *STATS, next log step) for `count` transitions from `start`, which is (x, z).

    A row of `noise` is (momentum, z's worth of padding, seed, gain): the log step moves by `gain`
    times the acceptance rate's miss. `metric`'s rows are the scales, then directions
    `w`, each of which multiplies by 1 + w w' or 1 - w w', as its last entry is 1 or -1.
    """
    count, log_step, target_accept, depth, rank = Setting(*jnp.unstack(setting))
    count, depth, rank = (lax.convert_element_type(n, np.int32) for n in (count, depth, rank))
    size = metric.shape[1] - 1
    scale, directions = metric[0, :size], metric[1:]
    replay = depth == 0

    def stretch(v: Array) -> Array:
        if vectorised:
            w, sign = directions[:, :size], directions[:, size]
            return v + (sign * (w * v).sum(1)) @ w

        def add(k: Array, total: Array) -> Array:
            w = get(directions, k)
            return total + w[:size] * (w[size] * dot(w[:size], v))

        return lax.fori_loop(np.int32(0), rank, add, v)

    def begin(chain: _Chain) -> _Chain:
        row, point, z = get(noise, chain.done), chain.tree.chosen, chain.z
        random = lax.convert_element_type(row[-2], np.uint64)
        point = point._replace(
            x=lax.select(replay, row[:size], point.x),
            force=lax.select(chain.stale, np.zeros(size), point.force),
        )
        if metropolis_step:
            key = jax.random.key(random, impl="threefry2x32")
            moved = lax.cond(
                chain.stale & ~replay,
                lambda: metropolis_step(key, point.x, chain.z, centring),
                lambda: jnp.concatenate([point.x, lax.select(replay, row[size:-2], chain.z)]),
            )
            point, z = point._replace(x=moved[:size]), moved[size:]
        step = lax.select(chain.stale, 0.0, lax.exp(chain.log_step))
        tree = trees.plant(point, row[:size], step, random, chain.tree.stack)
        return chain._replace(tree=tree, z=z)

    def grow(tree: Tree, z: Array) -> Tree:
        def evaluate(x: Array) -> tuple[Array, Array]:
            lp, gradient = jax.value_and_grad(density)(x, z, centring)
            return lp, stretch(scale * gradient)

        merge = trees.merge_at_once if vectorised else trees.merge_in_turn
        return trees.grow(tree, evaluate, lambda p: scale * stretch(p), merge)

    def ended(tree: Tree, stale: Array) -> Array:
        return tree.failed | (tree.level >= lax.select(stale, np.int32(1), depth))

    def finish(chain: _Chain) -> _Chain:
        tree, counts = chain.tree, replay | ~chain.stale
        steps = lax.convert_element_type(tree.leaves - 1, np.float64)
        accepted = tree.accepted / steps
        gain = lax.select(chain.stale, 0.0, get(noise, chain.done)[-1])
        log_step = lax.clamp(-200.0, chain.log_step + gain * (accepted - target_accept), 20.0)
        x, force, lp, energy = tree.chosen
        stats = [lp, energy, accepted, steps, tree.diverged, abs(tree.step), log_step]
        row = jnp.concatenate([lax.select(replay, force, x), chain.z, jnp.stack(stats)])
        return chain._replace(
            log_step=log_step,
            stale=replay | (counts if metropolis_step else False),
            done=lax.min(chain.done + counts, count),
            rows=put(chain.rows, chain.done, row),
        )

    def transition(chain: _Chain) -> _Chain:
        def double(tree: Tree) -> Tree:
            def leaf(state: tuple[Tree, Array]) -> tuple[Tree, Array]:
                tree = grow(state[0], chain.z)
                return tree, ~(tree.whole | tree.failed)

            return trees.join(lax.while_loop(lambda s: s[1], leaf, (trees.aim(tree), np.True_))[0])

        chain = begin(chain)
        tree = lax.while_loop(lambda tree: ~ended(tree, chain.stale), double, chain.tree)
        return finish(chain._replace(tree=tree))

    def any_leaf(chain: _Chain) -> _Chain:
        """One leaf and whatever follows it, so that chains side by side never wait."""
        tree = grow(chain.tree, chain.z)
        closed = tree.whole | tree.failed
        chain = chain._replace(tree=pick(closed, trees.join(tree), tree))
        following = begin(finish(chain))
        chain = pick(closed & ended(tree, chain.stale), following, chain)
        tree = pick(closed, trees.aim(chain.tree), chain.tree)
        return chain._replace(tree=tree, rows=following.rows)

    x, empty = start[:size], lax.full((MOST_DEPTH + 1, size), 0.0)
    point = Point(x, x, np.float64(0), np.float64(0))
    tree = trees.plant(point, x, np.float64(0), np.uint64(0), Subtree(empty, empty, empty))
    rows = lax.full((len(noise) + 1, len(start) + len(STATS) + 1), 0.0)
    chain = _Chain(tree, start[size:], log_step, np.True_, np.int32(0), rows)
    if vectorised and not metropolis_step:
        chain = begin(chain)
        chain = chain._replace(tree=trees.aim(chain.tree))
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
