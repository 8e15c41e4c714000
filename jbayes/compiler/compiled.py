"""A graph as a `Target`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from jbayes.compiler.chains import Chain
from jbayes.compiler.conflict import conflicting
from jbayes.compiler.density import Density, Evaluation
from jbayes.compiler.faults import no_finite_gradient
from jbayes.compiler.multimodality import multimodal_sites
from jbayes.compiler.plan import Plan, make_plan
from jbayes.compiler.rewrites import OF_COMPUTATION, OF_COORDINATES, REMOVING, REWRITES, rewritten
from jbayes.compiler.scan import Scanner
from jbayes.compiler.sites import Site
from jbayes.compiler.spikes import Spikes
from jbayes.compiler.start import Starter
from jbayes.compiler.transforms import Rotation
from jbayes.data.frozen import digest
from jbayes.errors import ModelError, Span, did_you_mean, listing
from jbayes.graph import Graph
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import Node, Random, is_op
from jbayes.library import primitives as prim
from jbayes.library import xp
from jbayes.library.distributions.bounded import VonMises
from jbayes.library.xp import Array
from jbayes.options import Options
from jbayes.progress import in_parallel
from jbayes.target import Centred, Centring, LogDensity, Program

_BATCH_ENTRIES = 30_000
"""In the largest array of a batch of states, which then stays in the cache."""
_WORTH_THREADS = 1_000_000
"""Values whose arithmetic outweighs the waits for the interpreter."""
_MOST_IN_NUMPY = 3000, 8000
"""Array entries, without an integral and with one, which takes several times as long to compile.
Past these, a first fit and one refit are done sooner with a compile."""
_PASSES = 4
"""Over an integral's largest array, in one evaluation."""
_LARGEST_COORDINATE = 700
"""It stands for a value on an end of its support: its exponential is still finite."""


def compile_model(graph: Graph, without: Collection[str] = (), mode: bool = False) -> Compiled:
    """Plan a model's density. `without` names rewrites to leave out; `mode` is for optimising."""
    for name in without:
        if name not in REWRITES:
            remedy = did_you_mean(name, REWRITES, f"They are {listing(REWRITES, 9)}.")
            raise ModelError(f"There is no rewrite `{name}`.", remedy)
    plan = make_plan(graph, mode)
    plan = replace(plan, conflict=conflicting(plan))
    return Compiled(rewritten(plan, OF_COORDINATES, without), without)


def compile_for(graph: Graph, options: Options) -> Compiled:
    """`compile_model` for a fit's method. An approximate one is of the whole posterior."""
    without = set(REWRITES if options.traits.printed else options.without)
    if not options.traits.chains:
        without.update(REMOVING)
    elif isinstance(options.init, str):
        without.add("gibbs")
    if options.asks_for_nuts or not options.traits.chains:
        without.add("independence")
    if (options.warmup, options.target_accept) != (None, None) or not options.traits.chains:
        without.add("hmc")
    return compile_model(graph, sorted(without), options.traits.mode)


class Compiled:
    """A model's density, as `jbayes.target.Target` describes it, and what was done to get it."""

    def __init__(self, plan: Plan, without: Collection[str]) -> None:
        self.graph, self.plan, self.without = plan.graph, plan, tuple(without)
        self.size = sum(site.size for site in plan.sites)
        self.discrete_size = plan.z_size
        self.recentrable = np.zeros(self.size, bool)
        self.circular = np.zeros(self.size, bool)
        self.initial_centring = np.ones(self.size)
        for site in plan.sites:
            self.recentrable[site.part] = site.tuned is not None
            self.circular[site.part] = site.has(Rotation)

    @property
    def target(self) -> Compiled:
        return self

    @cached_property
    def plain(self) -> Density:
        """The density with a term for each row, as the model wrote it."""
        return Density(self.plan)

    @cached_property
    def fast(self) -> Density:
        """The same density, rewritten."""
        return Density(rewritten(self.plan, OF_COMPUTATION, self.without))

    @property
    def notes(self) -> list[str]:
        """The rewrites that were made, in words."""
        return self.fast.plan.notes

    @cached_property
    def treatment(self) -> dict[str, str]:
        """How each variable with unknown entries gets its draws."""
        found = {r.name: "drawn afterwards" for r in self.graph.randoms if not r.known.all()}
        found |= {site.random.name: "sampled" for site in self.plan.sites}
        found |= {random.name: "integrated out" for random in self.plan.integrated}
        found |= {random.name: "Gibbs" for random in self.plan.by_gibbs}
        found |= {latent.random.name: "summed out" for latent in self.plan.marginalised}
        return found | {latent.random.name: "Metropolis" for latent in self.plan.metropolis}

    @cached_property
    def circles(self) -> dict[Node, tuple[float, float]]:
        """The variables that are angles, each with the two values at which its ends meet."""
        angles = [site.random for site in self.plan.sites if site.has(Rotation)]
        angles += [
            r for r in self.graph.randoms if before_sampling(r).coordinates == VonMises.coordinates
        ]
        ends = {random: before_sampling(random).bounds() for random in angles}
        return {random: (np.min(lower), np.max(upper)) for random, (lower, upper) in ends.items()}

    @property
    def cost(self) -> int:
        return self.fast.cost()

    @property
    def few_dimensions(self) -> bool:
        return self.plan.few_dimensions

    @property
    def many_dimensions(self) -> bool:
        return self.fast.plan.many_dimensions

    @cached_property
    def cost_in_numpy(self) -> int | None:
        fast, integrals = self.fast, self.plan.integrals
        if any(isinstance(table, Chain) for table in fast.tables) or any(
            is_op(node, prim.LOOP, prim.ODE) for node in fast.nodes
        ):
            return None
        cost = self.cost + sum(_PASSES * each.width - each.setup for each in integrals)
        return cost if cost < _MOST_IN_NUMPY[bool(integrals)] else None

    @property
    def rows(self) -> int:
        return max((term.node.shape[0] for term in self.plain.batchable()), default=0)

    def owner(self, entry: int) -> tuple[str, Span]:
        random = next(s.random for s in self.plan.sites if 0 <= entry - s.start < s.size)
        return self.graph.written(random.name), random.span

    @cached_property
    def _salt(self) -> str:
        return digest([value for value in self.graph.notebook.values() if callable(value)])

    @property
    def _shapes(self) -> list[Any]:
        return [(self.size,), (self.discrete_size,), (Centring.length(self.recentrable),)]

    def _trace(self, function: Callable[..., Array], *more: Any) -> Program:
        from jbayes.compiler.tracing import trace

        program = trace(
            function, *self._shapes, *more, salt=self._salt, batch=self.fast.plan.batched
        )
        run, (length,) = program.run, self._shapes[2]

        def padded(
            constants: list[Array], x: Array, z: Array, centring: Array, *rest: Array
        ) -> Array:
            short = length - len(centring)
            return run(constants, x, z, xp.pad(centring, (0, short)) if short else centring, *rest)

        return Program(program.key, padded, program.constants)

    @cached_property
    def _density(self) -> Program:
        return self._trace(lambda *position: self.fast(self.fast.state(*position)))

    def density(self) -> Program:
        return self._density

    def density_as_written(self) -> Program:
        def as_written(*position: Array) -> Array:
            state = self.fast.state(*position)
            return self.fast(state) - sum(placed.jacobian for placed in state.placed.values())

        return self._trace(as_written)

    def minibatch(self, size: int) -> Program:
        import jax

        def estimate(x: Array, z: Array, centring: Array, rows: Array) -> Array:
            return self.plain(self.plain.state(x, z, centring), rows)

        program = self._trace(estimate, jax.ShapeDtypeStruct((size,), np.int32))
        run = program.run
        return Program(
            program.key, lambda c, *a: run(c, *a[:3], a[3].astype(np.int32)), program.constants
        )

    def metropolis_step(self) -> Program | None:
        from jbayes.compiler.metropolis import metropolis_step

        if not (self.discrete_size or self.fast.plan.jumps):
            return None
        return metropolis_step(self.fast, self._density, self._shapes, self._salt)

    def start(self, rng: np.random.Generator, chains: int) -> tuple[np.ndarray, np.ndarray]:
        x, z = Starter(self.fast, self.plan, self.initial_centring, rng)(chains)
        return x, self.fast.with_sums(z)

    @cached_property
    def _suspects(self) -> dict[Site, bool]:
        # A Dirichlet process has spare components, so its chains leave a poor mode by themselves.
        return {} if self.graph.processes else multimodal_sites(self.plan)

    @property
    def may_be_multimodal(self) -> bool:
        return bool(self._suspects or self.plan.conflict)

    @property
    def may_hide_modes(self) -> bool:
        return bool(self._suspects)

    def scanner(self, rng: np.random.Generator, density: LogDensity) -> Scanner:
        return Scanner(self.plain, self._suspects, self.cost, rng, density)

    @cached_property
    def _spikes(self) -> Spikes:
        return Spikes(self.plain)

    def on_spike(self, x: np.ndarray, z: np.ndarray) -> bool:
        return self._spikes(x, z, self.initial_centring)

    def no_finite_gradient(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> ModelError:
        return no_finite_gradient(self.plain, x, z, centring)

    def locate(self, values: dict[str, Any], x: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
        lead = x.shape[:-1]
        flat_x, flat_z = (np.array(_rows(each)) for each in (x, z))

        def given(random: Any) -> np.ndarray:
            try:
                value = np.broadcast_to(np.asarray(values[random.name], float), lead + random.shape)
            except ValueError:
                name = self.graph.written(random.name)
                cause = f"The value given for `{name}` is not of its shape, {random.shape}."
                raise ModelError(cause, "Give numbers, one for each entry.", random.span) from None
            return value.reshape(len(flat_x), *random.shape)

        for latent, part in self.plan.discrete_parts():
            if latent.random.name in values:
                flat_z[:, part] = given(latent.random)[:, latent.entries]
        for node, part in self.plan.gibbs_parts():
            if isinstance(node, Random) and node.name in values:
                flat_z[:, part] = given(node).reshape(len(flat_z), -1)
        state = self.fast.begin(flat_z)
        with np.errstate(all="ignore"):
            for site in self.plan.sites:
                if site.random.name in values:
                    flat_x[:, site.part] = self._located(site, state, given(site.random))
                site.place(state, flat_x, self.initial_centring)
        parts = dict(self.plan.gibbs_parts())
        for each in (each for each in self.plan.stand_ins if each.written.name in values):
            state.values[each.written] = given(each.written)
            flat_z[:, parts[each.drawn]] = state.full(each.from_written).reshape(len(flat_z), -1)
        return flat_x.reshape(x.shape), self.fast.with_sums(flat_z).reshape(z.shape)

    def numpyro(self) -> tuple[Callable[[], None], list[str]]:
        from jbayes.compiler.printer import numpyro_model

        return numpyro_model(self.graph), [random.name for random in self.plan.sampled]

    def site_values(self, x: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        from jbayes.compiler.printer import site_values

        state = self.plain.state(x, z, self.initial_centring)
        return site_values(self.plan, state)

    def _located(self, site: Site, state: Evaluation, value: np.ndarray) -> np.ndarray:
        dist, random = site.distribution(state), site.random
        found = site.locate(state, dist.to_free(value), self.initial_centring, self.size)
        if np.isnan(found).any() or (site.sampled is None and np.any(dist.outside(value))):
            name = self.graph.written(random.name)
            cause = f"The value given for `{name}` must be {dist.support()}."
            raise ModelError(cause, "Choose another.", random.span)
        if np.isinf(found).any():
            return np.clip(found, -_LARGEST_COORDINATE, _LARGEST_COORDINATE)
        return found

    def log_density(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
        """At positions with any leading axes, in NumPy."""
        states = self.states(x, z, centring, self.fast.widest())
        return np.concatenate([*map(self.fast, states)]).reshape(x.shape[:-1])

    def states(
        self, x: np.ndarray, z: np.ndarray, centring: np.ndarray, width: int = 1
    ) -> Iterator[Evaluation]:
        """The states at such positions, in batches small enough for arrays of some `width`."""
        widest = self.fast.widest([node for site in self.plan.sites for node in site.reads])
        step = max(1, _BATCH_ENTRIES // max(widest, width))
        x, z = _rows(x), _rows(z)
        centring = _rows(np.broadcast_to(centring, x.shape)) if centring.ndim > 1 else centring
        for start in range(0, len(x), step):
            some = slice(start, start + step)
            yield self.fast.state(
                x[some], z[some], centring[some] if centring.ndim > 1 else centring
            )

    def to_centred(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> Centred:
        found = np.stack([_rows(x), *[np.zeros(_rows(x).shape)] * 2])
        start = 0
        for state in self.states(x, z, centring) if self.recentrable.any() else ():
            for site, placed in state.placed.items():
                rows = slice(start, start + len(placed.free))
                for each, part in zip(found, placed.centred or (), strict=False):
                    whole = np.broadcast_to(part, placed.free.shape)
                    each[rows, site.part] = site.entries.inverse(whole)
            start = rows.stop
        return Centred(*found.reshape(len(found), *x.shape))

    def from_centred(self, points: Centred, centring: np.ndarray) -> np.ndarray:
        x = points.u.copy()
        for site in self.plan.sites:
            if site.tuned:
                own = itemgetter((..., site.part))
                tuning = Centring(centring, self.size, own)
                x[..., site.part] = site.tuned.from_centred(Centred(*map(own, points)), tuning)
        return x

    def monitor(self, x: np.ndarray, z: np.ndarray, centring: np.ndarray) -> np.ndarray:
        names = self.graph.label_dependent
        sites = [site for site in self.plan.sites if site.random.name not in names]
        parts = [part for own, part in self.plan.discrete_parts() if own.random.name not in names]
        parts += [part for node, part in self.plan.gibbs_parts() if isinstance(node, Random)]
        width = sum(s.random.size if s.sampled is None else s.sampled.sum() for s in sites)
        found = np.empty((*x.shape[:-1], width + sum(part.stop - part.start for part in parts)))
        np.concatenate([z[..., :0], *(z[..., part] for part in parts)], -1, found[..., width:])

        def fill(chain: int) -> None:
            start = 0
            for state in self.states(x[chain], z[chain], centring):
                batch = np.hstack(_values(state, sites))
                found[chain, start : start + len(batch), :width] = batch
                start += len(batch)

        each = in_parallel if found.size > _WORTH_THREADS else map
        list(each(fill, range(len(x) if sites else 0)))
        return found


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])


def _values(state: Evaluation, sites: Sequence[Site]) -> list[np.ndarray]:
    whole = [(state.full(site.random), site.sampled) for site in sites]
    return [
        value.reshape(len(value), -1) if mask is None else value[:, mask] for value, mask in whole
    ]
