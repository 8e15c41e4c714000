"""The chains of independence Metropolis, whose rows and reports are laid out as those of NUTS."""

from __future__ import annotations

import math
import time
from collections.abc import Generator
from dataclasses import asdict, fields

import numpy as np

from jbayes.inference import devices
from jbayes.inference.independence import tuning
from jbayes.inference.independence.density import Density
from jbayes.inference.independence.proposal import Proposal
from jbayes.inference.length import DRAWS, draws_needed
from jbayes.inference.method import PACE, Job, MethodState, Report
from jbayes.inference.record import Record
from jbayes.snapshot import Draws, Progress, Snapshot

_REPEATED, _MOST_STEPS, _WORK_A_DRAW = 0.01, 4, 20_000
"""A draw is kept after enough steps that only this share repeats the one before, if that takes no
more than so many steps and so much of `Density.cost`."""
_WORK_A_PAIR = 12
"""What a proposal itself costs, for each pair of coordinates."""
_MOST_POINTS = 2000
"""In one block: enough to hide its overhead."""
_SURPRISE = 5
"""Draws that find this many times the excess that tuning allows are given up. Fewer than a usual
chain's must find as many such points as it would, since one of a few may be there by chance."""
_NO_TRAJECTORY = {
    "n_steps": np.int32,
    "tree_depth": np.int32,
    "step_size": float,
    "diverging": bool,
}
"""The statistics of NUTS that are 0 here, with their types."""


def has_begun(job: Job) -> bool:
    """Whether the job goes on from a state of this sampler."""
    return "Proposal.shares" in (job.state or ())


def independence(job: Job) -> Generator[Report, None, bool]:
    """Sample `job.target`. False if no proposal suits it, so that NUTS must."""
    density = Density(job)
    if not (state := job.state or (yield from _first_state(job, density))):
        return False
    sampler, reported = _Sampler(job, density, state), 0.0
    while sampler.record.count < sampler.wanted:
        with job.one_thread(), np.errstate(all="ignore"):
            sampler.advance()
            if sampler.record.count == sampler.wanted and not sampler.judge():
                return False
        if time.perf_counter() - reported > PACE / 2:
            yield sampler.report()
            reported = time.perf_counter()
    yield sampler.report()
    return True


def _first_state(job: Job, density: Density) -> Generator[Report, None, MethodState | None]:
    if devices.choose(job.target, job.options).vectorised:
        return None
    rng = np.random.default_rng(job.options.seed)
    work, reported = tuning.tune(density, rng, job.options.chains), time.perf_counter()
    while True:
        try:
            with job.one_thread(), np.errstate(all="ignore"):
                done = next(work)
        except StopIteration as end:
            tuned: tuning.Tuned | None = end.value
            break
        if time.perf_counter() - reported > PACE:
            # A run that is stopped here tunes afresh.
            bar = Progress("tuning", done, max(done, tuning.ROUNDS[0]) + 1)
            yield Report(Snapshot(device="CPU", progress=(bar,)), {})
            reported = time.perf_counter()
    if tuned is None:
        return None
    needed = math.log(_REPEATED) / math.log(max(1 - tuned.acceptance, _REPEATED))
    afforded = _WORK_A_DRAW // (density.cost + _WORK_A_PAIR * job.target.size**2)
    steps = max(1, min(math.ceil(needed), _MOST_STEPS, afforded))
    own = {"log_mass": tuned.log_mass, "steps": steps, "starts": tuned.starts, "wanted": DRAWS}
    return own | {f"Proposal.{key}": value for key, value in asdict(tuned.proposal).items()}


class _Sampler:
    """The draws come in blocks, each with random numbers of its own, so any stop is harmless."""

    def __init__(self, job: Job, density: Density, state: MethodState) -> None:
        self.job, self.density, self.state = job, density, state
        self.proposal = Proposal(*(state[f"Proposal.{field.name}"] for field in fields(Proposal)))
        self.steps = int(state["steps"]) * job.options.thin
        """From one draw to the next."""
        self.block = max(1, min(density.stride, _MOST_POINTS) // (self.steps * job.options.chains))
        """Of a chain's draws whose proposals are made and evaluated together."""
        self.wanted = job.options.draws or int(state["wanted"])
        self.record, self.rate = Record(job.draws), 0.0

    def advance(self) -> None:
        """Draws the rest of the present block."""
        began, draws = time.perf_counter(), self.record.draws
        first = self.record.count - self.record.count % self.block
        start = draws.x[:, first - 1] if draws and first else self.state["starts"]
        seed = np.random.SeedSequence(self.job.options.seed, spawn_key=(first,))
        rng, (chains, size) = np.random.default_rng(seed), start.shape
        proposed = self.proposal.draw(rng, chains * self.block * self.steps)[0]
        x = np.concatenate([start[:, None], proposed.reshape(chains, -1, size)], axis=1)
        lp = self.density(x)
        log_ratios = lp - self.proposal.log_density(x.reshape(-1, size)).reshape(lp.shape)
        at = np.array([_visited(own, rng.exponential(size=len(own))) for own in log_ratios])
        moved = (np.diff(at) > 0).reshape(chains, self.block, self.steps).mean(axis=2)
        new = np.s_[:, self.record.count - first : self.wanted - first]
        kept = np.arange(chains)[:, None], at[:, self.steps :: self.steps][new]
        stats = {"lp": lp[kept], "energy": -lp[kept], "acceptance_rate": moved[new]}
        stats |= {name: np.zeros(lp[kept].shape, kind) for name, kind in _NO_TRAJECTORY.items()}
        centring = self.job.target.initial_centring
        self.record.append(Draws(x[kept], x[kept][..., :0], centring, stats), self.wanted)
        self.rate = self.block / (time.perf_counter() - began)

    def judge(self) -> bool:
        """Asks for as many draws as are needed. False if these found what tuning had missed."""
        draws = self.record.draws
        assert draws
        proposed = self.proposal.log_density(draws.x.reshape(-1, self.proposal.size))
        ratios = np.exp(draws.stats["lp"].ravel() - self.state["log_mass"] - proposed)
        self.wanted = self.job.options.draws or draws_needed(self.job.target, draws)
        return tuning.excess(ratios) * min(len(ratios) / DRAWS, 1) < _SURPRISE

    def report(self) -> Report:
        draws = self.record.draws
        assert draws
        accepted = float(draws.stats["acceptance_rate"].mean())
        bars = (Progress("sampling", self.record.count, self.wanted, self.rate),) * len(draws.x)
        snapshot = Snapshot(
            device="CPU, by independence Metropolis",
            progress=bars,
            draws=draws,
            figures={"accepted": accepted, "proposals_a_draw": self.steps},
        )
        return Report(snapshot, {**self.state, "wanted": self.wanted})


def _visited(log_ratios: np.ndarray, slack: np.ndarray) -> list[int]:
    """Where a chain stands after each proposal, when it starts at the first."""
    ratios, at, path = log_ratios.tolist(), 0, []
    for number, reach in enumerate((log_ratios + slack).tolist()):
        if reach > ratios[at]:
            at = number
        path.append(at)
    return path
