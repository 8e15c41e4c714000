"""Where the chains begin: spread out, at a mode, in an approximation, or at given values."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from jbayes.errors import ModelError
from jbayes.inference import named
from jbayes.inference.centring import in_full
from jbayes.inference.method import Job, Report
from jbayes.inference.nuts.chains import Chains, ChainState
from jbayes.inference.nuts.search import search
from jbayes.inference.nuts.warmup import TARGET_ACCEPTS, initial_log_step, replacements
from jbayes.snapshot import Draws


def initial_state(job: Job, chains: Chains) -> Generator[Report, None, ChainState]:
    """Reports on any search for a start, then returns it with a first guess at the tuning."""
    target, options = job.target, job.options
    generator = np.random.default_rng(options.seed)
    state_at = partial(_state_at, job, chains)
    if job.draws:
        return state_at(job.draws.x[:, -1], job.draws.z[:, -1], job.draws.centring)
    if isinstance(options.init, str) and target.size:
        found = yield from _approximation(job, options.init)
        picks = np.resize(generator.permutation(found.x.shape[1]), options.chains)
        return state_at(found.x[0, picks], found.z[0, picks], found.centring)
    if target.may_be_multimodal and not options.init:
        return (yield from search(job, chains, generator, state_at))
    x, z = target.start(generator, options.chains)
    if options.init and not isinstance(options.init, str):
        x, z = target.locate(dict(options.init), x, z)
    return state_at(x, z)


def _state_at(
    job: Job, chains: Chains, x: np.ndarray, z: np.ndarray, centring: np.ndarray | None = None
) -> ChainState:
    target, options = job.target, job.options
    centring = in_full(target, target.initial_centring if centring is None else centring)
    log_step = np.full(len(x), initial_log_step(target.size))
    accept = options.target_accept or TARGET_ACCEPTS[0]
    no_directions = np.empty((0, target.size + 1))
    state = ChainState(x, z, log_step, np.ones(x.shape), no_directions, centring, accept)
    found = chains.evaluate(state, x[:, None], z[:, None])
    finite = np.isfinite(found["lp"][:, 0]) & np.isfinite(found["gradient"]).all(axis=(1, 2))
    if options.init and not finite.all():
        raise ModelError(
            "The model's density or its slope is not finite where the chains would start.",
            "Leave `init` out, or give other values.",
        )
    if not finite.any():
        raise target.no_finite_gradient(x[0], z[0], centring)
    # On a steep slope, a step of the usual size would overshoot by far.
    scale = np.maximum(np.abs(found["gradient"][:, 0]), 1) ** -0.5
    return replace(state, scale=scale).of(replacements(~finite))


def _approximation(job: Job, name: str) -> Generator[Report, None, Draws]:
    options = replace(job.options, method=name, init=None, draws=None, executor=None)
    found = None
    for report in named(name)(replace(job, options=options, state=None)):
        found = report.snapshot.draws
        # Its draws are no result of this run, and a stopped run searches afresh.
        yield Report(replace(report.snapshot, draws=None, figures={}), {})
    assert found is not None
    return found
