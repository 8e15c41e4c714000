"""A graph as a NumPyro model function, for NumPyro's own tools."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import ImproperUniform, constraints

from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.elimination import Latent
from jbayes.compiler.numpyro_adapter import Adapter
from jbayes.compiler.plan import Plan, make_plan
from jbayes.compiler.sites import Site
from jbayes.compiler.terms import filled
from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.graph.evaluate import Evaluator
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Random
from jbayes.graph.recurrence import Recurrence, Schedule
from jbayes.library.xp import Array


def numpyro_model(graph: Graph) -> Callable[..., None]:
    """The model as written, bound to its data, in the precision that its caller's JAX is set to."""
    density = Density(make_plan(graph, mode=True))

    def model(*, predict: bool = False, prior: bool = graph.prior) -> None:
        """Parameters and observations are sample sites, and derived quantities deterministic.

        So that NUTS accepts the model, discrete parameters are summed out where they can be.
        Their draws are deterministic sites, as are variables with gaps, which come back imputed.
        For `Predictive`, `predict=True` draws the outcomes anew and `prior=True` observes nothing.
        """
        if prior:
            values = Evaluator(0)
            for random in graph.randoms:
                if random.name in graph.recurrent or random.unscored is not None:
                    cause = f"`{random.name}` reads earlier rows, which NumPyro cannot simulate."
                    raise ModelError(cause, "Use `fit.prior()`.", random.span)
            for random in graph.randoms:
                values.values[random] = _sample(random.name, random, Adapter(random, values))
        else:
            outcomes = [v.node for v in graph.variables.values() if predict and v.is_outcome]
            values = _conditioned(graph, density, outcomes)
        for name, variable in graph.variables.items():
            drawn = isinstance(variable.node, Random) and variable.node.name == name
            if variable.role != "data" and not drawn:
                numpyro.deterministic(name, jnp.asarray(values.full(variable.node)))

    return model


def _conditioned(graph: Graph, density: Density, redrawn: list[Any]) -> Evaluator:
    """States the log density, and gives an evaluator that knows every random variable."""
    plan, state = density.plan, Evaluation(density, 0)
    loose = {term.name: term for term in density.loose}
    unknowns: dict[Random, Site | Latent] = {x.random: x for x in plan.sites}
    unknowns |= {x.random: x for x in plan.metropolis}
    tabled = {term.name for table in density.tables for term in table.terms}
    sites, stated = set(), set()
    for random in graph.randoms:
        name, whole = random.name, random in unknowns and plan.needed[random].all()
        recurrence = graph.recurrences.get(random)
        line = recurrence.opened(random) if recurrence else random
        if whole:
            counted = name not in tabled and not recurrence and random.intervals is None
            own = Adapter(replace(line, dist=of_gaps(line)), state)
            state.values[random] = _sample(name, random, own, counted)
            sites.add(random)
        elif random in unknowns:
            _sample_gaps(unknowns[random], line, state)
        elif (random.scored & random.known).all() and not (
            recurrence or name in tabled or random in redrawn
        ):
            weights = random.weights
            with nullcontext() if weights is None else numpyro.handlers.scale(scale=weights):
                numpyro.sample(name, Adapter(random, state), obs=jnp.asarray(np.array(random.data)))
            sites.add(random)
        if random in sites and name in loose and not recurrence and random.intervals is None:
            stated.add(loose[name])
    for number, term in enumerate(term for term in density.loose if term not in stated):
        name = f"{term.name}_log_density" if term.name in graph.variables else f"target_{number}"
        numpyro.factor(name, jnp.asarray(state.full(term.node)))
    for table in density.tables:
        with np.errstate(all="ignore"):
            total = jnp.asarray(table.log_density(state))
        numpyro.factor(f"{table.latents[0].random.name}_summed_out", total)

    values = Evaluator(0)
    values.values.update((random, state(random)) for random in [*sites, *unknowns])
    if later := [random for random in graph.randoms if random not in sites]:
        keys = _keys([state(random) for random in unknowns])
        values.values.update(_summed_draws(density, state, keys))
        for random in later:
            recurrence = graph.recurrences.get(random)
            if recurrence and random is next(x for x in recurrence.lines if x in later):
                _forecast(recurrence, plan, values, keys)
            known = random.known | plan.needed.get(random, False) | bool(recurrence)
            if random in redrawn:
                known = random.known & (False if random.unscored is None else random.unscored)
            value = values.values.get(random, filled(random))
            if (shared := graph.shared_gaps(random)) and random not in redrawn:
                value, known = (
                    jnp.where(shared[1], values.full(shared[0]), value),
                    known | shared[1],
                )
            if not known.all():
                value = jnp.broadcast_to(value, random.shape)
                line = random if random in redrawn else replace(random, dist=of_gaps(random))
                value = Adapter(line, values).completed(next(keys), value, np.asarray(known))
            # The replicates of a series are one step ahead, so its past stays as observed.
            if not recurrence:
                values.values[random] = value
            if random in redrawn or not random.known.all():
                numpyro.deterministic(random.name, jnp.broadcast_to(value, random.shape))
    return values


def _forecast(recurrence: Recurrence, plan: Plan, values: Evaluator, keys: Iterator[Any]) -> None:
    """Draws the entries that were not sampled, each after those that it reads."""
    whole = {x: values.values.get(x, filled(x)) for x in recurrence.lines}
    wanted = {x: ~(x.known | plan.needed.get(x, False)) for x in recurrence.lines}
    for stage, events in Schedule(recurrence, wanted).steps:
        if isinstance(line := stage.state, Random):
            kept = np.ones(line.shape, bool)
            kept.flat[stage.flat[events]] = ~stage.wanted[events]
            now = Evaluator(0, lambda x: whole[x] if x in whole else values(x))
            value = jnp.broadcast_to(whole[line], line.shape)
            own = Adapter(replace(line, dist=of_gaps(line)), now)
            whole[line] = own.completed(next(keys), value, kept)
    values.values.update(whole.items())


def _sample(name: str, random: Random, adapter: Adapter, counted: bool = True) -> Array:
    """A latent site. If it is not `counted`, a factor has its density."""
    value = jnp.asarray(numpyro.sample(name, adapter if counted else adapter.mask(False)), float)
    if value.ndim > random.ndim:
        raise ModelError(
            f"NumPyro cannot enumerate `{random.name}`, and it has too many states to sum out.",
            "Sample it with `DiscreteHMCGibbs(NUTS(model))`.",
            random.span,
        )
    return jnp.broadcast_to(value, random.shape)


def _sample_gaps(unknown: Site | Latent, line: Random, state: Evaluation) -> None:
    """A site for the gaps that other lines depend on. Continuous ones are unconstrained in it."""
    random, name = unknown.random, f"{unknown.random.name}_gaps"
    if isinstance(unknown, Latent):
        value = _sample(name, random, Adapter(replace(line, dist=of_gaps(line)), state), False)
        state.values[random] = jnp.where(unknown.entries, value, filled(random))
        return
    free = numpyro.sample(name, ImproperUniform(constraints.real, (), (unknown.size,)))
    with np.errstate(all="ignore"):
        placed = replace(unknown, start=0).place(state, jnp.asarray(free), None)
    numpyro.factor(f"{name}_jacobian", jnp.asarray(placed.jacobian))


def _keys(values: list[Array]) -> Iterator[Any]:
    """Keys that differ from draw to draw, though NumPyro's MCMC offers the same one each time."""
    key = numpyro.prng_key()
    key = jax.random.key(0) if key is None else key
    for value in values:
        words = jax.lax.stop_gradient(value).ravel().view(np.uint32)
        key = jax.random.fold_in(key, words.sum(dtype=np.uint32))
    while True:
        key, given = jax.random.split(key)
        yield given


def _summed_draws(density: Density, state: Evaluation, keys: Iterator[Any]) -> Iterator[Any]:
    """Each summed-out variable, with a draw from its conditional distribution."""
    for table in density.tables:
        with np.errstate(all="ignore"):
            drawn = table.draw(state, lambda shape: jax.random.uniform(next(keys), shape), ())
        for latent, own in zip(table.latents, drawn, strict=True):
            yield latent.random, latent.value(own)
