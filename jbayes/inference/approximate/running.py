"""Runs a search as an inference method: its start, its reports, and the verdict on its result."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.inference import devices
from jbayes.inference.approximate.climb import Search, Step, advance
from jbayes.inference.approximate.density import BatchedDensity, Batches
from jbayes.inference.approximate.gaussian import Gaussian
from jbayes.inference.method import PACE, Job, MethodState, Report
from jbayes.snapshot import Draws, Progress, Snapshot
from jbayes.statistics import pareto

MOST_STEPS = 10_000
"""Unless `steps` says otherwise."""
MOST_PARTICLES = 5000
_FIGURES = (
    "converged",
    "steps",
    "optima",
    "elbo",
    "elbo_se",
    "pareto_k",
    "efficiency",
    "log_density",
)


@dataclass(frozen=True)
class Recipe:
    """What tells one method from another."""

    search: Callable[[BatchedDensity, np.ndarray, np.random.Generator], Search[Any]]
    draws: int
    as_written: bool = False
    variational: bool = False
    particles: bool = False
    largest: float = math.inf
    """The most parameters for which its matrices are affordable."""


def reports(job: Job, recipe: Recipe) -> Iterator[Report]:
    """A search's reports. The seed decides it, so to go on from a state is to replay it."""
    _check(job, recipe)
    earlier = _report(job.state, job.draws.x[0]) if job.state and job.draws else None
    if earlier and earlier.state["finished"] and job.draws and job.draws.x.shape[1] == recipe.draws:
        yield earlier
        return
    choice = devices.choose(job.target, job.options)
    density, search = _begin(job, recipe, choice.devices[0])
    history: list[float] = []
    began, ended = time.perf_counter(), False
    while not ended:
        with np.errstate(all="ignore"), job.one_thread():
            step, ended = _stride(search, history, job.options.steps or MOST_STEPS)
            if ended or not earlier or len(history) > earlier.state["steps"]:
                x, state = _outcome(
                    job, recipe, replace(density, centring=step.centring), step, ended
                )
                state |= {
                    "objective": np.array(history),
                    "steps": len(history),
                    "device": choice.words,
                }
                earlier = _report(
                    state, x, len(history) / (time.perf_counter() - began), job.options.steps
                )
        yield earlier


def _stride(search: Search[Any], history: list[float], most: int) -> tuple[Step[Any], bool]:
    """The step reached in `PACE` seconds, and whether it is the last."""
    until = time.perf_counter() + PACE
    while True:
        step, ended = advance(search)
        history.append(step.value)
        ended |= len(history) >= most
        if ended or time.perf_counter() > until:
            return step, ended


def _check(job: Job, recipe: Recipe) -> None:
    target, method = job.target, job.options.method
    if target.discrete_size:
        raise ModelError(
            f"The method {method} follows gradients, and this model has discrete parameters that "
            "cannot be summed out.",
            "Use the method nuts, which samples them. `fit.model` shows which they are.",
        )
    if target.size > recipe.largest:
        raise ModelError(
            f"The method {method} keeps a whole covariance matrix, for at most {recipe.largest:,} "
            f"parameters. This model has {target.size:,}.",
            "Use the method advi, flow or nuts.",
        )
    if recipe.particles and not 10 <= recipe.draws <= MOST_PARTICLES:
        raise ModelError(
            f"The draws of svgd are its particles, of which it takes 10 to {MOST_PARTICLES:,}.",
            "Ask for a number in that range, or use the method flow.",
        )
    if job.options.batch and not recipe.variational:
        raise ModelError(
            f"`batch` is for variational methods; {method} needs every row at each step.",
            "Choose the method advi, or leave `batch` out.",
        )
    if job.options.batch and target.size and not target.rows:
        raise ModelError(
            "This model's rows cannot be split into batches: they depend on one another, belong "
            "to several tables, or have parameters of their own.",
            "Leave `batch` out.",
        )


def _begin(job: Job, recipe: Recipe, device: Any) -> tuple[BatchedDensity, Search[Any]]:
    target, options = job.target, job.options
    rng = np.random.default_rng([options.seed or 0, 0])
    program = target.density_as_written() if recipe.as_written else target.density()
    density = BatchedDensity.of(target, program, device, job.each)
    if not target.size:
        return density, _nothing_to_fit(density)
    if isinstance(options.init, Mapping):
        x, _ = target.locate(dict(options.init), *target.start(rng, options.chains))
        density = replace(density, explores=False)
    else:
        x = density.starts(rng, options.chains)
        if np.isinf(density(x)[0]).all():
            raise target.no_finite_gradient(x[0], x[0, :0], density.centring)
    if options.batch and options.batch < target.rows:
        needed = target.size if options.method != "advi" and target.size <= 2000 else 1
        pairs = 2 ** math.ceil(math.log2(max(64, needed)))
        density = replace(
            density, batches=Batches.of(target, options.batch, pairs, rng, device, job.each)
        )
    return density, recipe.search(density, x[: density.afford(2**19, 1, len(x))], rng)


def _nothing_to_fit(density: BatchedDensity) -> Search[Gaussian]:
    yield from ()
    value = density(np.zeros((1, 0)))[0][0]
    return Step(Gaussian(np.zeros(0), np.zeros(0)), value, density.centring, converged=True)


def _outcome(
    job: Job, recipe: Recipe, density: BatchedDensity, step: Step[Any], ended: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """Draws and figures. Before the end, only enough draws for the views."""
    rng = np.random.default_rng([job.options.seed or 0, 1])
    state: dict[str, Any] = {}
    if ended and hasattr(step.q, "draw_with_density") and not recipe.particles:
        x, state = _judged(density, step.q, rng, recipe.draws)
        if not recipe.variational:
            del state["elbo"], state["elbo_se"]
    else:
        glimpse = int(np.clip(2**17 / max(job.target.size, 1), 100, 1000))
        x = step.q.draw(rng, recipe.draws if ended else min(recipe.draws, glimpse))
    if recipe.as_written:
        state = {"log_density": step.value}
    return x, state | {
        "centring": step.centring,
        "finished": int(ended),
        "converged": int(step.converged),
        "optima": step.optima,
    }


def _judged(
    density: BatchedDensity, q: Any, rng: np.random.Generator, draws: int
) -> tuple[np.ndarray, dict[str, float]]:
    """Draws of `q`, with its ELBO and Pareto k from as many as the density's cost allows.

    Where `q` spills past the end of the posterior, it is cut off there.
    """
    tested = density.afford(3e8, 32, 4000)
    x, log_q = q.draw_with_density(rng, max(draws, tested))
    weights = density(x[:tested])[0] - log_q[:tested]
    inside = np.isfinite(weights)
    if inside.mean() < 0.05:
        raise ModelError(
            "The approximation lies mostly where the model's density is zero.",
            "Use the method nuts, or give the parameters priors that keep them in range.",
        )
    if not inside.all():
        x = x[np.isfinite(density(x)[0])]
        while len(x) < draws:
            more = q.draw(rng, draws)
            x = np.concatenate([x, more[np.isfinite(density(more)[0])]])
    weights = weights[inside]
    figures = {
        "elbo": weights.mean() + math.log(inside.mean()),
        "elbo_se": weights.std() / math.sqrt(len(weights)),
    }
    if len(weights) >= 200:
        figures["pareto_k"] = pareto.smooth(weights[None])[1][0]
        ratios = np.exp(weights - weights.max())
        figures["efficiency"] = ratios.mean() ** 2 / np.mean(ratios**2)
    return x[:draws], figures


def _report(
    state: MethodState, x: np.ndarray, rate: float = 0.0, most: int | None = None
) -> Report:
    steps = int(state["steps"])
    total = steps if state["finished"] else most or max(100, steps * 3 // 2)
    snapshot = Snapshot(
        device=str(state["device"]),
        progress=(Progress("optimising", steps, total, rate),),
        draws=Draws(x[None], np.zeros((1, len(x), 0)), state["centring"]),
        objective=np.column_stack([np.arange(1, steps + 1), state["objective"]]),
        figures={name: float(state[name]) for name in _FIGURES if name in state},
    )
    return Report(snapshot, state)
