"""Puts the chains where they run best: on threads, on accelerators or on a Dask cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from jbayes.backend.kernel import Kernel
from jbayes.inference import devices
from jbayes.inference.centring import in_full
from jbayes.inference.method import Job
from jbayes.inference.nuts import remote
from jbayes.inference.nuts.chains import Chains, argument_shapes
from jbayes.inference.nuts.transitions import many_chains, one_chain

_MOST_NATIVE = 10**7
"""Past this cost, XLA's runtime gains more by sharing out each operation than it loses."""


@contextlib.contextmanager
def place(job: Job) -> Iterator[tuple[Chains, str]]:
    """The chains, and where they run in words."""
    target, count = job.target, job.options.chains
    programs = list(filter(None, [target.density(), target.metropolis_step()]))
    singly = [range(chain, chain + 1) for chain in range(count)]
    native = target.cost < _MOST_NATIVE
    if job.options.executor is not None:
        shapes = argument_shapes(
            target.size, target.discrete_size, len(in_full(target, target.initial_centring))
        )
        with remote.Cluster(
            job, remote.SerialisedKernel.of(one_chain, programs, shapes, native)
        ) as cluster:
            yield Chains(singly, cluster.perform, cluster.pace), cluster.words
        return

    choice = devices.choose(target, job.options)
    if choice.vectorised:
        used = max(n for n in range(1, len(choice.devices) + 1) if count % n == 0)
        kernel = Kernel(many_chains, *programs, device=choice.devices[:used])
        words = choice.words if used == 1 else f"{used} × {choice.words}"
        yield Chains([range(count)], lambda tasks: [tasks[0](kernel)]), words
    else:
        kernel = Kernel(one_chain, *programs, native=native)
        yield Chains(singly, lambda tasks: job.each(lambda task: task(kernel), tasks)), choice.words
