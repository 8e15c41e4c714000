"""The default method: NUTS, unless the draws can be had for less."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jbayes.inference.independence.sampler import has_begun, independence
from jbayes.inference.length import DRAWS
from jbayes.inference.method import Job, Report
from jbayes.inference.nuts.sampler import nuts
from jbayes.snapshot import Draws, Progress, Snapshot


def mcmc(job: Job) -> Iterator[Report]:
    """Sample `job.target`."""
    if not job.target.size + job.target.discrete_size:
        yield nothing_to_sample(job)
    elif not (has_begun(job) or (job.target.few_dimensions and not (job.state or job.draws))):
        yield from nuts(job)
    elif not (yield from independence(job)):
        yield from nuts(replace(job, state=None, draws=None))


def nothing_to_sample(job: Job) -> Report:
    """Every unknown is summed out or drawn afterwards, so the positions are empty."""
    shape = job.options.chains, job.options.draws or DRAWS
    job.target.start(np.random.default_rng(job.options.seed), 1)
    empty = np.empty((*shape, 0))
    draws = Draws(empty, empty, np.empty(0), {"diverging": np.zeros(shape, bool)})
    bars = (Progress("sampling", shape[1], shape[1]),) * shape[0]
    return Report(Snapshot(device="CPU: the draws are exact", progress=bars, draws=draws), {})
