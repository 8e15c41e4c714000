"""Adapts a saved run to the model as this release compiles it, and checks that they agree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from jbayes.compiler import Compiled
from jbayes.compiler.rewrites import REMOVING, REWRITES
from jbayes.errors import ModelError
from jbayes.graph import Random
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.nodes import is_op
from jbayes.inference import saved
from jbayes.inference.method import Report
from jbayes.library import primitives as prim
from jbayes.posterior.draws import Posterior
from jbayes.posterior.selection import evenly_spaced, stored
from jbayes.snapshot import Draws, Progress, Snapshot
from jbayes.storage.results import Kept, Named
from jbayes.storage.saving import terms

_CHECKED_DRAWS = 64
"""A change of coordinates shows in nearly every draw, so a sample of them is enough."""
_LOCATED_VALUES = 4_000_000
"""Values that are turned into positions at once, which bounds the memory."""
_ROUNDING, _SOLVER_ERROR = 1e-7, 1e-3
"""The share by which a line may differ from its saved values. Another release's `ode` takes other
steps, and precise data magnify their error."""


def snapshot_of(run: Mapping[str, Any]) -> Snapshot:
    """The snapshot that the record's `run` describes."""
    draws = Draws(**run["draws"])
    chains, count = draws.x.shape[:2]
    about = {key: run[key] for key in ("status", "device", "seconds", "objective", "figures")}
    return Snapshot(**about, draws=draws, progress=(Progress("saved", count, count),) * chains)


def switched_off(record: Mapping[str, Any]) -> list[str]:
    """The rewrites that the saved run did without. Older ones kept all effects in the position."""
    names = record.get("without", [*record["options"]["without"], *REMOVING])
    # A release that did not list its rewrites had no other sampler, and so kept a few effects too.
    names = [*names, *({"independence"} - {*names, *record.get("rewrites", ())})]
    return [name for name in names if name in REWRITES]


def restore(
    record: Mapping[str, Any], tree: xr.DataTree, compiled: Compiled
) -> tuple[Mapping[str, Any] | None, Kept | None]:
    """The state for a `Run`, and the saved values. A model with another density is refused."""
    run = record["run"]
    state = record["state"] if record["sampler"] == saved.STATE_VERSION else None
    if run is None:
        return state if record["sizes"] == [compiled.size, compiled.discrete_size] else None, None
    check_density(compiled, run)
    snapshot, draws = snapshot_of(run), Draws(**run["draws"])
    named = {
        array.attrs["variable"]: array.values.reshape(*array.shape[:2], -1)
        for array in tree["posterior"].data_vars.values()
        if array.attrs["variable"] in compiled.treatment
    }
    if not _reproduces(compiled, draws, named):
        state, draws = None, _located(compiled, named, draws)
    if state is None:
        report = Report(replace(snapshot, draws=draws), {})
        state = saved.flatten(report, record["options"]["draws"])
    return state, Kept(draws.x, {k: v for k, v in named.items() if k not in stored(compiled)})


def check_density(compiled: Compiled, run: Mapping[str, Any]) -> None:
    """Refuse a model of which some line does not give its saved values at the saved draws."""
    graph, witnesses = compiled.graph, run["witnesses"]
    shapes = {r.name: r.shape for r in graph.randoms if not r.known.all()}
    if shapes != {name: values.shape[1:] for name, values in witnesses.items()}:
        raise ModelError("The model's unknowns do not have the shapes that were saved.")
    found = terms(graph, witnesses)
    share = _SOLVER_ERROR if any(is_op(node, prim.ODE) for node in graph.nodes) else _ROUNDING
    for name, (total, size) in run["terms"].items():
        if name not in found or not np.all(np.abs(found[name][0] - total) <= share * size + 1e-12):
            span = graph.variables[name].span if name in graph.variables else None
            raise ModelError(f"`{name}` no longer gives the values that were saved.", span=span)


def _reproduces(compiled: Compiled, draws: Draws, named: Named) -> bool:
    """Whether the positions mean, to this release, the values that were saved with them."""
    sizes = draws.x.shape[-1], draws.z.shape[-1]
    if sizes != (compiled.size, compiled.discrete_size) or stored(compiled) - set(named):
        return False
    picks, chosen = evenly_spaced(draws, _CHECKED_DRAWS)
    few = Posterior(compiled, chosen, 0)
    masks = [(site.random, site.sampled) for site in compiled.plan.sites]
    masks += [(latent.random, latent.entries) for latent in compiled.plan.metropolis]
    masks += [(random, None) for random in compiled.plan.by_gibbs]
    for held, mask in masks:
        name, sampled = held.name, slice(None) if mask is None else mask[~held.known]
        random = compiled.graph.variables[name].node
        assert isinstance(random, Random)
        unknown = np.flatnonzero(~random.known)
        try:
            found = few.values(random, unknown)[0][:, sampled]
        except (ValueError, IndexError):  # The layout of `centring` is the release's own.
            return False
        expected = named[name][picks][:, sampled]
        slack = 1e-6 * np.ptp(expected, axis=0) + 1e-9 * np.abs(expected) + 1e-300
        if not np.all(np.abs(found - expected) <= slack):
            return False
    return True


def _located(compiled: Compiled, named: Named, earlier: Draws) -> Draws:
    """Positions in this release's coordinates at which the unknowns have the saved values."""
    chains, count = earlier.x.shape[:2]
    x, z = (np.zeros((chains, count, size)) for size in (compiled.size, compiled.discrete_size))
    randoms = [r for r in compiled.graph.randoms if r.name in named and r.name in stored(compiled)]
    step = max(1, _LOCATED_VALUES // (chains * max((r.size for r in randoms), default=1)))
    for start in range(0, count, step):
        some = np.s_[:, start : start + step]
        values = {random.name: _whole(random, named[random.name][some]) for random in randoms}
        x[some], z[some] = compiled.locate(values, x[some], z[some])
    draws = Draws(x, z, compiled.initial_centring, earlier.stats)
    if not _reproduces(compiled, draws, named):
        raise ModelError("The saved draws could not be placed in this release's sampler.")
    return _in_new_coordinates(compiled, draws) if "lp" in draws.stats else draws


def _in_new_coordinates(compiled: Compiled, draws: Draws) -> Draws:
    """The draws with the log density of their positions, and their former kinetic energy."""
    lp = compiled.log_density(draws.x, draws.z, draws.centring)
    energy = draws.stats["energy"] + draws.stats["lp"] - lp
    return replace(draws, stats={**draws.stats, "lp": lp, "energy": energy})


def _whole(random: Random, unknown: np.ndarray) -> np.ndarray:
    whole = np.empty((*unknown.shape[:2], *random.shape))
    whole[...] = np.nan if random.data is None else random.data
    whole.reshape(*unknown.shape[:2], -1)[..., np.flatnonzero(~random.known)] = unknown
    if random.dist.discrete:
        return whole
    # A value that was rounded onto an end of its support has no unconstrained position.
    low, high = before_sampling(random).bounds()
    whole = np.where(whole == low, np.nextafter(low, np.inf) + 1e-305, whole)
    return np.where(whole == high, np.nextafter(high, -np.inf), whole)
