"""Where the chains begin: spread out, at a mode, in an approximation, or at given values."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from jbayes.errors import ModelError
from jbayes.inference import named
from jbayes.inference.centring import in_full
from jbayes.inference.chains import Chains, Position
from jbayes.inference.method import Job, Report
from jbayes.inference.warmup import TARGETS, first_step
from jbayes.snapshot import Draws


def first_position(job: Job, chains: Chains) -> Generator[Report, None, Position]:
    """Reports on any search for a start, then returns it with a first guess at the tuning."""
    target, options = job.target, job.options
    generator = np.random.default_rng(options.seed)
    if job.draws:
        x, z, centring = job.draws.x[:, -1], job.draws.z[:, -1], job.draws.centring
    elif isinstance(options.init, str) and target.size:
        found = yield from _search(job, options.init)
        picks = np.resize(generator.permutation(found.x.shape[1]), options.chains)
        x, z, centring = found.x[0, picks], found.z[0, picks], found.centring
    else:
        (x, z), centring = target.start(generator, options.chains), target.initial_centring
        if options.init and not isinstance(options.init, str):
            x, z = target.locate(dict(options.init), x, z)

    centring = in_full(target, centring)
    log_step = np.full(len(x), first_step(target.size))
    accept = options.target_accept or TARGETS[0]
    no_directions = np.empty((0, target.size + 1))
    position = Position(x, z, log_step, np.ones(x.shape), no_directions, centring, accept)
    there = chains.evaluate(position, x[:, None], z[:, None])
    if not (np.isfinite(there["lp"]).all() and np.isfinite(there["gradient"]).all()):
        raise ModelError(
            "The model's density or its slope is not finite where the chains would start.",
            "Leave `init` out, or give other values."
            if options.init
            else "Look for a root, power or logarithm of 0, or give starting values with `init`.",
        )
    # On a steep slope, a step of the usual size would overshoot by far.
    return replace(position, scale=np.maximum(np.abs(there["gradient"][:, 0]), 1) ** -0.5)


def _search(job: Job, name: str) -> Generator[Report, None, Draws]:
    options = replace(job.options, method=name, init=None, draws=None, executor=None)
    found = None
    for report in named(name)(replace(job, options=options, state=None)):
        found = report.snapshot.draws
        # Its draws are no result of this run, and a stopped run searches afresh.
        yield Report(replace(report.snapshot, draws=None, figures={}), {})
    assert found is not None
    return found
