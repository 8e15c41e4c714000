"""Runs an optimiser as an inference method: starting points, reports and final diagnostics."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jbayes.errors import ModelError
from jbayes.inference import devices
from jbayes.inference.approximate.climb import Search, Step, advance
from jbayes.inference.approximate.density import BatchedDensity
from jbayes.inference.approximate.gaussian import Gaussian
from jbayes.inference.method import PACE, Job, MethodState, Report
from jbayes.snapshot import Draws, Progress, Snapshot
from jbayes.statistics import pareto

MOST_STEPS = 10_000
"""Unless `steps` says otherwise."""
FEWEST_PARTICLES, MOST_PARTICLES = 10, 5000
"""Each step works on a matrix with an entry for every pair of particles."""
_FEWEST_PAIRS, _MOST_PAIRS = 64, 2000
"""Of mirrored draws that share out the minibatches. A full covariance needs a pair for each
parameter, and no method fits one for more parameters than this."""
_STARTS_BUDGET = 2**19
"""Array entries for one evaluation at every start, so that a costly model gets fewer starts."""
_PREVIEW_VALUES, _PREVIEW_DRAWS = 2**17, (100, 1000)
"""A report before the end holds about this many numbers, which is enough for the plots."""
_JUDGING_BUDGET, _JUDGING_DRAWS = 3e8, (32, 4000)
"""Array entries to spend on the final ELBO and Pareto k, and the range of draws that they use."""
_FEWEST_FOR_PARETO_K = 200
"""Fewer draws leave too short a tail to fit."""
_LEAST_INSIDE = 0.05
"""With a smaller share of its draws in the posterior's support, an approximation is refused."""
_NOT_FIGURES = ("objective", "device", "centring", "finished")
"""The rest of a state is shown as the fit's figures."""

Optimiser = Callable[[BatchedDensity, np.ndarray, np.random.Generator], Search[Any]]
"""Starts a search from rows of starting points."""


def reports(job: Job, optimiser: Optimiser) -> Iterator[Report]:
    """Run an optimiser and yield its reports. To resume, it is replayed from the same seed."""
    _check(job)
    draws = job.options.result_draws
    earlier = _report(job.state, job.draws.x[0]) if job.state and job.draws else None
    if earlier and earlier.state["finished"] and job.draws and job.draws.x.shape[1] == draws:
        yield earlier
        return
    choice = devices.choose(job.target, job.options)
    search = _begin(job, optimiser, choice.devices[0])
    history: list[tuple[float, bool]] = []
    began, ended = time.perf_counter(), False
    while not ended:
        with np.errstate(all="ignore"), job.one_thread():
            step, ended = _run_briefly(search, history, job.options.steps or MOST_STEPS)
            if ended or not earlier or len(history) > earlier.state["steps"]:
                x, state = _outcome(job, step, ended)
                values, warm = np.array(history).T
                state |= {"objective": values, "steps": len(values)}
                state |= {"warm_steps": warm.sum()} if warm.any() else {}
                rate = len(history) / (time.perf_counter() - began)
                earlier = _report(state | {"device": choice.words}, x, rate, job.options.steps)
        yield earlier


def _run_briefly(
    search: Search[Any], history: list[tuple[float, bool]], most: int
) -> tuple[Step[Any], bool]:
    """The step reached in `PACE` seconds, and whether it is the last."""
    until = time.perf_counter() + PACE
    while True:
        step, ended = advance(search)
        history.append((step.value, step.warm_start))
        ended |= len(history) >= most
        if ended or time.perf_counter() > until:
            return step, ended


def _check(job: Job) -> None:
    target, method = job.target, job.options.traits
    if target.discrete_size:
        raise ModelError(
            f"The method {method.name} follows gradients, and this model has discrete parameters "
            "that cannot be summed out.",
            "Use the method nuts, which samples them. `fit.model` shows which they are.",
        )
    if target.size > method.most_parameters:
        raise ModelError(
            f"The method {method.name} keeps a whole covariance matrix, for at most "
            f"{method.most_parameters:,} parameters. This model has {target.size:,}.",
            "Use the method advi, flow or nuts.",
        )
    if method.particles and not FEWEST_PARTICLES <= job.options.result_draws <= MOST_PARTICLES:
        raise ModelError(
            f"The draws of {method.name} are its particles, of which it takes "
            f"{FEWEST_PARTICLES} to {MOST_PARTICLES:,}.",
            "Ask for a number in that range, or use the method flow.",
        )
    if job.options.batch and not method.minibatches:
        raise ModelError(
            f"`batch` is for variational methods; {method.name} needs every row at each step.",
            "Choose the method advi, or leave `batch` out.",
        )
    if job.options.batch and target.size and not target.rows:
        raise ModelError(
            "This model's rows cannot be split into batches: they depend on one another, belong "
            "to several tables, or have parameters of their own.",
            "Leave `batch` out.",
        )


def _begin(job: Job, optimiser: Optimiser, device: Any) -> Search[Any]:
    target, options = job.target, job.options
    rng = np.random.default_rng([options.seed or 0, 0])
    program = target.density_as_written() if options.traits.mode else target.density()
    density = BatchedDensity.of(target, program, device, job.each)
    if not target.size:
        return _nothing_to_fit(density)
    if isinstance(options.init, Mapping):
        x, _ = target.locate(dict(options.init), *target.start(rng, options.chains))
        density = replace(density, explores=False)
    else:
        x = density.starts(rng, options.chains)
        if np.isinf(density(x)[0]).all():
            raise target.no_finite_gradient(x[0], x[0, :0], density.centring)
    if options.batch and options.batch < target.rows:
        needed = 1 if options.traits.mean_field or target.size > _MOST_PAIRS else target.size
        pairs = 2 ** math.ceil(math.log2(max(_FEWEST_PAIRS, needed)))
        density = density.in_batches(options.batch, pairs, rng)
    return optimiser(density, x[: density.afford(_STARTS_BUDGET, 1, len(x))], rng)


def _nothing_to_fit(density: BatchedDensity) -> Search[Gaussian]:
    yield from ()
    value = density(np.zeros((1, 0)))[0][0]
    return Step(Gaussian(np.zeros(0), np.zeros(0)), value, density, converged=True)


def _outcome(job: Job, step: Step[Any], ended: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """Draws and figures. Before the end, only enough draws for the views."""
    rng = np.random.default_rng([job.options.seed or 0, 1])
    method, draws = job.options.traits, job.options.result_draws
    state: dict[str, Any] = {}
    if method.mode:
        x, state = step.q.mean[None], {"log_density": step.value}
    elif ended and not method.particles:
        x, state = _draws_and_quality(step.density, step.q, rng, draws)
        if not method.elbo:
            del state["elbo"], state["elbo_se"]
    else:
        preview = int(np.clip(_PREVIEW_VALUES / max(job.target.size, 1), *_PREVIEW_DRAWS))
        x = step.q.draw(rng, draws if ended else min(draws, preview))
    return x, state | {
        "centring": step.density.centring,
        "finished": int(ended),
        "converged": int(step.converged),
        "optima": step.optima,
    }


def _draws_and_quality(
    density: BatchedDensity, q: Any, rng: np.random.Generator, draws: int
) -> tuple[np.ndarray, dict[str, float]]:
    """Draws of `q`, with its ELBO and Pareto k from as many as the density's cost allows.

    Where `q` spills past the end of the posterior, it is cut off there.
    """
    tested = density.afford(_JUDGING_BUDGET, *_JUDGING_DRAWS)
    x, log_q = q.draw_with_density(rng, max(draws, tested))
    weights = density(x[:tested])[0] - log_q[:tested]
    inside = np.isfinite(weights)
    if inside.mean() < _LEAST_INSIDE:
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
    if len(weights) >= _FEWEST_FOR_PARETO_K:
        figures["pareto_k"] = pareto.left_out(-weights[None])[1][0]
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
        figures={name: float(state[name]) for name in state if name not in _NOT_FIGURES},
    )
    return Report(snapshot, state)
