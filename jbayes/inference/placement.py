"""Puts the chains where they run best: on threads, on accelerators or on a Dask cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jbayes.inference.chains import Chains
from jbayes.inference.kernel import Kernel
from jbayes.inference.method import Job
from jbayes.inference.transitions import transitions


@contextlib.contextmanager
def place(job: Job) -> Iterator[tuple[Chains, str]]:
    """The chains, and where they run in words."""
    target, count = job.target, job.options.chains
    programs = [target.density(), *([target.discrete_step()] if target.discrete_size else [])]
    kernel = Kernel(_one_chain, *programs, native=target.cost < 10**6)
    singly = [range(chain, chain + 1) for chain in range(count)]
    yield Chains(singly, lambda tasks: job.each(lambda task: task(kernel), tasks)), "CPU"


def _one_chain(density: Callable[..., Any], *rest: Any) -> np.ndarray:
    *step, setting, start, noise, metric = rest
    arrays = setting[0], start[0], noise[0], metric[0]
    return transitions(density, step[0] if step else None, *arrays, vectorised=False)[None]
