"""NumPyro's own NUTS on the printed program, as a second opinion.

It shares only its starting points with the default method. Its draws are handed over by name.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, infer
from numpyro.infer.util import constrain_fn

from jbayes.backend.handlers import use_own_handlers
from jbayes.errors import ModelError
from jbayes.inference.length import DRAWS, draws_needed
from jbayes.inference.mcmc import nothing_to_sample
from jbayes.inference.method import PACE, Job, Report
from jbayes.snapshot import Draws, Progress, Snapshot

_WARMUP, _TARGET_ACCEPT, _MAX_TREE_DEPTH = 1000, 0.8, 10
"""NumPyro's usual settings."""
_LONGEST_SEGMENT = 128
"""Iterations between two reports, for which the compiled loop has room."""


def numpyro_nuts(job: Job) -> Iterator[Report]:
    """Sample `job.target.numpyro`."""
    options = job.options
    if not job.target.size + job.target.discrete_size:
        yield nothing_to_sample(job)
        return
    use_own_handlers()
    chains, saved = _Chains(job), job.state or {}
    states = chains.restored(saved) if saved else chains.started()
    done, draws = int(saved.get("done", 0)), job.draws
    wanted = options.draws or int(saved.get("wanted", max(DRAWS, _count(draws))))
    count, end = 1, chains.warmup + options.thin * (wanted - _count(draws))
    end += max(0, done - chains.warmup) // options.thin * options.thin
    while True:
        began, shown = time.perf_counter(), None
        count = min(
            count, _LONGEST_SEGMENT, (chains.warmup if done < chains.warmup else end) - done
        )
        if count > 0:
            states, found = chains.advanced(states, count)
            numbers = np.arange(done, done + count) + 1 - chains.warmup
            if done < chains.warmup:
                shown = found
            elif (kept := numbers % options.thin == 0).any():
                draws = _joined(draws, found, kept)
            done += count
        rate = count / (time.perf_counter() - began)
        if done >= end and draws and options.draws is None:
            with job.one_thread():
                more = draws_needed(job.target, draws) - wanted
            wanted, end = wanted + more, end + more * options.thin
        if draws:
            diverged = draws.stats["diverging"].sum(1)
            bars = [Progress("sampling", _count(draws), wanted, rate, int(n)) for n in diverged]
        else:
            bars = [Progress("warm-up", min(done, chains.warmup), chains.warmup, rate)] * len(
                states
            )
        figures = {"max_tree_depth": _MAX_TREE_DEPTH, "target_accept": chains.target_accept}
        figures |= {"warmup": chains.warmup}
        snapshot = Snapshot("running", "CPU: NumPyro's NUTS", tuple(bars), draws, figures=figures)
        leaves = {f"leaf{k}": np.asarray(x) for k, x in enumerate(jax.tree.leaves(states))}
        state = {"done": done, "wanted": wanted, **leaves}
        yield Report(replace(snapshot, warmup=None if draws else shown), state)
        if done >= end:
            return
        count = max(1, int(rate * PACE))


def _count(draws: Draws | None) -> int:
    return draws.x.shape[1] if draws else 0


def _joined(draws: Draws | None, new: Draws, kept: np.ndarray) -> Draws:
    """The draws, and after them the new ones in a mask."""

    def parts(each: Draws) -> Any:
        return each.x, each.z, dict(each.stats)

    found = jax.tree.map(lambda values: values[:, kept], parts(new))
    if draws:
        found = jax.tree.map(lambda *both: np.concatenate(both, axis=1), parts(draws), found)
    return Draws(found[0], found[1], new.centring, found[2])


class _Chains:
    """NumPyro's kernel, compiled once for all the chains."""

    def __init__(self, job: Job) -> None:
        self.job, options = job, job.options
        self.warmup = _WARMUP if options.warmup is None else options.warmup
        self.target_accept = options.target_accept or _TARGET_ACCEPT
        self.model, self.names = job.target.numpyro()
        x, z = job.target.start(np.random.default_rng(options.seed), options.chains)
        if job.draws:
            x, z = job.draws.x[:, -1], job.draws.z[:, -1]
        elif options.init:
            x, z = job.target.locate(dict(options.init), x, z)
        self.origin = x, z
        self.keys = np.random.default_rng([options.seed or 0, 1]).integers(
            2**32, size=(options.chains, 2), dtype=np.uint32
        )
        self._advance = jax.jit(self._segment)

    def _start(self, key: Any, values: dict[str, Any]) -> Any:
        """Makes the kernel, and gives its first state."""
        strategy = infer.init_to_value(values=values)
        settings = {"target_accept_prob": self.target_accept, "init_strategy": strategy}
        self.kernel: Any = infer.NUTS(self.model, max_tree_depth=_MAX_TREE_DEPTH, **settings)
        if self.job.target.discrete_size:
            self.kernel = _with_gibbs(self.kernel, self.model, values)
        state = self.kernel.init(key, self.warmup, None, (), {})
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    def _inputs(self, chain: int) -> tuple[Any, dict[str, Any]]:
        return self.keys[chain], self.job.target.site_values(*(v[chain] for v in self.origin))

    def started(self) -> list[Any]:
        start = jax.jit(self._start)
        states = [start(*self._inputs(chain)) for chain in range(len(self.keys))]
        if not all(np.isfinite(_hmc(state).potential_energy) for state in states):
            raise ModelError(
                "NumPyro finds no finite density and slope where the chains would start.",
                "Give `init` other values, or use the default method.",
            )
        return states

    def restored(self, saved: Any) -> list[Any]:
        like = [jax.eval_shape(self._start, *self._inputs(0))] * len(self.keys)
        leaves, tree = jax.tree.flatten(like)
        return jax.tree.unflatten(tree, [saved[f"leaf{k}"] for k in range(len(leaves))])

    def _row(self, state: Any) -> Any:
        """The model's values, and the sampler's statistics."""
        hmc = _hmc(state)
        discrete = {name: value for name, value in state.z.items() if name not in hmc.z}
        given = handlers.substitute(self.model, discrete)
        values = constrain_fn(given, (), {}, hmc.z, True) | discrete
        stats = {
            "diverging": hmc.diverging,
            "energy": hmc.energy,
            "lp": -hmc.potential_energy,
            "n_steps": hmc.num_steps,
            "tree_depth": jnp.ceil(jnp.log2(hmc.num_steps + 1)).astype(int),
            "step_size": hmc.adapt_state.step_size,
            "acceptance_rate": hmc.accept_prob,
        }
        return {name: values[name] for name in self.names}, stats

    def _segment(self, state: Any, count: Any) -> Any:
        def iterate(i: Any, carried: Any) -> Any:
            state = self.kernel.sample(carried[0], (), {})
            rows = jax.tree.map(lambda all_, x: all_.at[i].set(x), carried[1], self._row(state))
            return state, rows

        shapes = jax.eval_shape(self._row, state)
        rows = jax.tree.map(lambda x: jnp.zeros((_LONGEST_SEGMENT, *x.shape), x.dtype), shapes)
        return jax.lax.fori_loop(0, count, iterate, (state, rows))

    def advanced(self, states: list[Any], count: int) -> tuple[list[Any], Draws]:
        """The states so many iterations on, and the draws on the way."""

        def advance(state: Any) -> Any:
            return jax.tree.map(np.asarray, self._advance(state, count))

        # The first call compiles, which one thread does for all.
        states = jax.tree.map(np.asarray, states)
        found = [*(self.job.each if count > 1 else map)(advance, states)]
        rows = (rows for _, rows in found)
        values, stats = jax.tree.map(lambda *each: np.stack(each)[:, :count], *rows)
        target = self.job.target
        x, z = target.locate(values, *(np.repeat(v[:, None], count, 1) for v in self.origin))
        return [state for state, _ in found], Draws(x, z, target.initial_centring, stats)


def _hmc(state: Any) -> Any:
    return getattr(state, "hmc_state", state)


def _with_gibbs(inner: Any, model: Callable[[], None], values: dict[str, Any]) -> Any:
    """Gibbs steps for the discrete unknowns that are not summed out."""
    sites = handlers.trace(handlers.substitute(handlers.seed(model, 0), values)).get_trace()
    for name, site in sites.items():
        unknown = site["type"] == "sample" and not site["is_observed"]
        if unknown and site["fn"].is_discrete and not site["fn"].has_enumerate_support:
            cause = f"NumPyro cannot sample `{name}`, which is discrete and has no upper bound."
            raise ModelError(cause, "Truncate it, or use the default method.")
    return infer.DiscreteHMCGibbs(inner)
