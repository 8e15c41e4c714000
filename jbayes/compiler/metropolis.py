"""The step between NUTS transitions: any Gibbs sweep, the discrete unknowns, and any jumps."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.compiler.density import Density
from jbayes.compiler.elimination import Latent, sum_by
from jbayes.compiler.plan import moves_bounds
from jbayes.compiler.proposals import UNIFORMS, Jump, Origin
from jbayes.compiler.terms import depends_on
from jbayes.compiler.tracing import trace
from jbayes.graph.evaluate import before_sampling
from jbayes.library.xp import Array
from jbayes.target import Program

_FEW_STATES = 32
"""Among up to this many states, a proposal from all of them is accepted often enough."""
_REPEATS = 6
"""Steps of a latent before each transition. Together they cost about as much as a short one."""
_JUMP_TRIES = 3
"""Of each jump, before each transition. One costs about half a leapfrog step."""
_LEAST_REACH, _RELATIVE_REACH = 4, 0.5
"""The longest step from a count is the first plus the second times the count: its sd can grow as
fast as the count itself."""


def _bounds(latent: Latent) -> np.ndarray:
    """The (2, size) least and greatest values of the entries; infinite where they are unknown."""
    bounds, shape = before_sampling(latent.random).bounds(), latent.random.shape
    ends = np.stack([np.broadcast_to(end, shape)[latent.entries] for end in bounds])
    return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)


def _reach(z: Array) -> Array:
    return jnp.floor(_LEAST_REACH + _RELATIVE_REACH * jnp.abs(z))


def _propose(noise: Array, z: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Proposals, and the rise in log density that each must beat.

    Of a few states it picks another, and accepts by Barker's rule, which for two is Gibbs
    sampling. Of many it takes a step whose length is log-uniform, so no scale needs tuning.
    """
    few = upper - lower < _FEW_STATES
    width, base = jnp.where(few, upper - lower, 1.0), jnp.where(few, lower, 0.0)
    other = base + (z - base + 1 + jnp.floor(noise[0] * width)) % (width + 1)
    length = jnp.floor((_reach(z) + 1) ** noise[0])
    far = z + jnp.where(noise[1] < 0.5, length, -length)
    hastings = jnp.log(jnp.log1p(_reach(z)) / jnp.log1p(_reach(far)))
    returns = (far >= lower) & (far <= upper) & (length <= _reach(far))
    needs = jnp.log(noise[2]) - jnp.where(few, jnp.log1p(-noise[2]), hastings)
    return jnp.where(few, other, jnp.where(returns, far, z)), needs


def _separately(density: Density, latent: Latent, shapes: list[Any], salt: str) -> Program | None:
    """Each entry's own log density, if the entries are independent given all else."""
    terms = [term for term in density.terms if depends_on(term.node, [latent.random])]
    blocks, owned = latent.blocks(terms)
    tied = moves_bounds(latent, [site.random for site in density.plan.sites])
    if tied or blocks[-1] + 1 < latent.size or not set(terms) <= set(density.loose):
        return None

    def each(x: Array, z: Array, centring: Array) -> Array:
        state = density.state(x, z, centring)
        return sum(sum_by(state(term.node), groups, latent.size) for term, groups in owned.items())

    return trace(each, *shapes, salt=salt)


def _sweep(score: Any, key: Array, z: Array, part: slice, bounds: Array, together: bool) -> Array:
    """Moves a latent's entries: all at once, several times, or else one after another."""
    size = part.stop - part.start
    steps = _REPEATS if together else max(size, _REPEATS // 2)
    # `jax.random.uniform` gives these numbers by a 64-bit bit cast, which a TPU lacks.
    bits = jax.random.bits(key, (steps + 1, 3, size if together else 1), np.uint64)
    noise = (bits >> 12).astype(np.float64) * 2.0**-52

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        z, current = carry
        at = np.arange(size) if together else jnp.reshape(i % size, 1)
        own = z[part.start + at]
        proposal, needs = _propose(noise[i], own, *bounds[:, at])
        # Step 0 proposes nothing, so that the density is compiled once.
        proposal = jnp.where(i == 0, own, proposal)
        new = jnp.reshape(score(z.at[part.start + at].set(proposal)), -1)
        accept = (i == 0) | (new - current > needs)
        z = z.at[part.start + at].set(jnp.where(accept, proposal, own))
        return z, jnp.where(accept, new, current)

    return jax.lax.fori_loop(0, steps + 1, step, (z, jnp.zeros(noise.shape[-1])))[0]


def _proposal(
    density: Density, jump: Jump, x: Array, z: Array, centring: Array, uniforms: Array
) -> Array:
    """The `x` and `z` that a jump proposes and then the log of its Hastings ratio, end to end."""
    old = density.state(x, z, centring)
    free = {site: placed.free for site, placed in old.placed.items()}
    z, change = jump.propose(Origin(old, free, z), uniforms)
    new, log_ratio = density.begin(z), 0.0
    for site, before in old.placed.items():
        moved, log_jacobian = change(site, new)
        x = x.at[site.part].set(site.locate(new, moved, centring, len(x)))
        after = site.place(new, x, centring)
        log_ratio += log_jacobian + before.transform_jacobian - after.transform_jacobian
    return jnp.hstack([x, z, log_ratio])


def _jump(score: Any, propose: Any, key: Array, point: Array) -> Array:
    """Tries a jump a few times. `propose` gives a point and then the log of its Hastings ratio."""
    noise = jax.random.uniform(key, (_JUMP_TRIES + 1, UNIFORMS + 1))

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        point, current = carry
        proposed = propose(point, noise[i, 1:])
        # As in `_sweep`, step 0 only evaluates.
        proposal = jnp.where(i == 0, point, proposed[:-1])
        new = score(proposal)
        accept = (i == 0) | ((new - current + proposed[-1] > jnp.log(noise[i, 0])) & (new < np.inf))
        return jnp.where(accept, proposal, point), jnp.where(accept, new, current)

    return jax.lax.fori_loop(0, _JUMP_TRIES + 1, step, (point, jnp.zeros(())))[0]


def metropolis_step(density: Density, whole: Program, shapes: list[Any], salt: str) -> Program:
    """`(key, x, z, centring)` to the next `x` and `z`, end to end."""
    constants: list[np.ndarray] = []
    keys: list[Any] = []

    def included(program: Program) -> Callable[..., Array]:
        # The closure outlives the fit in the cache of executables, so it holds no data.
        run, own = program.run, slice(len(constants), len(constants) + len(program.constants))
        constants.extend(program.constants)
        keys.append(program.key)
        return lambda every, *inputs: run(every[own], *inputs)

    joint, sweeps = included(whole), []
    for latent, part in density.plan.discrete_parts():
        separate = _separately(density, latent, shapes, salt)
        score = included(separate) if separate else joint
        sweeps.append((score, part, len(constants), separate is not None))
        constants.append(_bounds(latent))
    proposals = [
        included(trace(partial(_proposal, density, jump), *shapes, (UNIFORMS,), salt=salt))
        for jump in density.plan.jumps
    ]

    sweep = density.plan.gibbs
    normals = sweep.normals if sweep else 0
    gibbs = sweep and included(trace(partial(sweep.step, density), *shapes, (normals,), salt=salt))

    def run(every: list[Array], key: Array, x: Array, z: Array, centring: Array) -> Array:
        if gibbs:
            noise = jax.random.normal(jax.random.fold_in(key, 2**31), (normals,), np.float64)
            x, z = jnp.split(gibbs(every, x, z, centring, noise), [len(x)])
        for number, (score, part, bounds, together) in enumerate(sweeps):

            def at(z: Array, score: Any = score) -> Array:
                return score(every, x, z, centring)

            z = _sweep(at, jax.random.fold_in(key, number), z, part, every[bounds], together)

        def on_points(program: Any) -> Callable[..., Array]:
            return lambda point, *rest: program(
                every, point[: len(x)], point[len(x) :], centring, *rest
            )

        point = jnp.concatenate([x, z])
        for number, propose in enumerate(proposals, len(sweeps)):
            own = jax.random.fold_in(key, number)
            point = _jump(on_points(joint), on_points(propose), own, point)
        return point

    words = str([keys, [rest for _, *rest in sweeps]])
    return Program(hashlib.sha256(words.encode()).hexdigest(), run, constants)
