"""The No-U-Turn sampler as a method: warm-up, then draws until they can be trusted."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from jbayes.inference.method import PACE, Job, MethodState, Report
from jbayes.inference.nuts import warmup
from jbayes.inference.nuts.chains import Chains, Position, Stretch, columns
from jbayes.inference.nuts.placement import place
from jbayes.inference.nuts.record import Record, as_draws
from jbayes.inference.nuts.start import first_position
from jbayes.inference.nuts.trajectory import MOST_DEPTH
from jbayes.inference.nuts.warmup import SAMPLING, Window
from jbayes.snapshot import Draws, Progress, Snapshot
from jbayes.statistics import convergence

DRAWS, MOST_DRAWS = 1000, 10_000
ESS, RHAT = 400, 1.01
_PILOT = 120
_MOST_BYTES = 2**31
"""A run does not extend itself past this."""


def nuts(job: Job) -> Iterator[Report]:
    """Sample `job.target`."""
    if not job.target.size + job.target.discrete_size:
        yield _nothing_to_sample(job)
        return
    state = job.state
    with place(job) as (chains, device):
        if not state:
            position = yield from first_position(job, chains)
            state = _first_state(job, position)
        sampler = _Sampler(job, chains, device, state)
        yield sampler.report()
        reported = time.perf_counter()
        while sampler.advance():
            if time.perf_counter() - reported > PACE / 2:
                yield sampler.report()
                reported = time.perf_counter()
        yield sampler.report()


class _Sampler:
    """The chains' progress. Only how far each `advance` goes depends on the clock."""

    def __init__(self, job: Job, chains: Chains, device: str, state: MethodState) -> None:
        self.job, self.chains, self.device = job, chains, device
        self.position: Position = _restore(Position, state)
        self.plan: Window = _restore(Window, state)
        self.at = int(state["at"])
        """Iterations done in this window; sampling is the last window."""
        self.window: np.ndarray = state["window"]
        self.origin: np.ndarray = state["origin"]
        self.wanted = job.options.draws or int(state["wanted"])
        self.record = Record(job.draws, state["pending"])
        self.shown: Draws | None = None
        self.rate = 0.0

    def advance(self) -> bool:
        """Do about `PACE` seconds of work, if any is left."""
        plan, thin = self.plan, self.job.options.thin
        if plan.stage != SAMPLING:
            self.window = np.concatenate([self.window, self._run(plan.length - self.at)], axis=1)
            self.shown = as_draws(self.window, self.position)
            if self.at == plan.length:
                self._adapt()
            return True
        if self.record.count < self.wanted:
            before = self.at % thin
            rows = self._run((self.wanted - self.record.count) * thin - before)
            self.record.add(rows, self.position, thin - 1 - before, thin)
            return True
        if self.job.options.draws is None and self.record.draws:
            with self.job.one_thread():
                self._judge(self.record.draws)
        return self.record.count < self.wanted

    def _judge(self, draws: Draws) -> None:
        """Tune again if the draws diverged, and otherwise ask for as many as are needed."""
        target = self.job.target
        if again := warmup.retune(target, self.chains, self.plan, self.position, draws):
            (self.plan, self.position), self.at, self.wanted = again, 0, DRAWS
            self.record = Record(None, 0 * self.record.pending)
        else:
            needed = _draws_needed(target.monitor(draws.x, draws.z, draws.centring))
            room = _MOST_BYTES // (draws.x[:, 0].nbytes + draws.z[:, 0].nbytes)
            self.wanted = max(self.wanted, min(needed, room))

    def _run(self, left: int) -> np.ndarray:
        plan, pace = self.plan, self.chains.pace + min(100 * _lag(), 1)
        began = time.perf_counter()
        guess = self.rate * pace if self.rate else 1e5 / (1 + self.job.target.cost)
        count = int(max(1, min(guess, left)))
        seed = self.job.options.seed or 0
        stretch = Stretch(seed, plan.window, self.at, self.at + count, plan.depth, plan.patience)
        self.position, rows = self.chains.advance(self.position, stretch)
        self.at, self.rate = stretch.stop, count / (time.perf_counter() - began)
        return rows

    def _adapt(self) -> None:
        job, size = self.job, self.job.target.size
        with job.one_thread():
            self.plan, position = warmup.adapt(
                job.target,
                self.chains,
                self.plan,
                self.position,
                self.window,
                self.record.count > 0,
            )
        if self.plan.stage == SAMPLING and job.options.warmup == 0 and not self.record.count:
            x, z, centring = np.split(self.origin, [size, size + position.z.shape[1]], axis=1)
            if job.target.recentrable.any():
                centred = job.target.to_centred(x, z, centring[0])
                x = job.target.from_centred(centred, position.centring)
            position = replace(position, x=x, z=z)
        self.position, self.at, self.window = position, 0, self.window[:, :0]

    def report(self) -> Report:
        plan, position, draws = self.plan, self.position, self.record.draws
        if plan.stage == SAMPLING:
            rate = self.rate / self.job.options.thin
            counts = draws.stats["diverging"].sum(1) if draws else [0] * len(position.x)
            bars = [
                Progress("sampling", self.record.count, self.wanted, rate, int(n)) for n in counts
            ]
        else:
            phase = "tuning" if self.job.options.warmup == 0 else "warm-up"
            counts = columns(self.window, 0)["diverging"].sum(1)
            done = plan.spent + self.at
            bars = [Progress(phase, done, plan.total, self.rate, int(n)) for n in counts]
        figures = {
            "max_tree_depth": MOST_DEPTH,
            "target_accept": position.target_accept,
            "warmup": plan.spent,
            # With one mode, those that were moved had only been slow to climb.
            "moved_chains": plan.moved if self.job.target.may_be_multimodal else 0,
        }
        shown = None if draws else self.shown
        snapshot = Snapshot("running", self.device, tuple(bars), draws, shown, figures=figures)
        own = {"at": self.at, "window": self.window, "origin": self.origin, "wanted": self.wanted}
        return Report(snapshot, _state(position, plan, pending=self.record.pending, **own))


def _lag() -> float:
    """The wait for the interpreter while the user's code runs, which a stretch pays many times."""
    began = time.perf_counter()
    time.sleep(0)
    return time.perf_counter() - began


def _draws_needed(values: np.ndarray) -> int:
    """As many as there are if they suffice, or if the chains are clearly not mixing."""
    have, values = values.shape[1], values[..., convergence.suspects(values)]
    ess = np.fmin(convergence.ess_bulk(values), convergence.ess_tail(values))
    # R-hat's excess over 1 falls as 1 / draws.
    short = np.fmax(ESS / ess, (convergence.rhat(values) - 1) / (RHAT - 1))
    factor = np.fmax.reduce(short, initial=0)
    if factor <= 1 or (have > DRAWS and have * factor > 4 * MOST_DRAWS):
        return have
    return max(have, min(MOST_DRAWS, 250 * int(np.ceil(have * min(1.25 * factor, 2.5) / 250))))


def _first_state(job: Job, position: Position) -> MethodState:
    options, x = job.options, position.x
    # With no warm-up the sampler is tuned on a pilot run, after which the chains go back.
    budget = _PILOT if options.warmup == 0 else options.warmup or 0
    plan = warmup.first_plan(budget, repair=options.target_accept is None)
    origin = np.hstack([x, position.z, np.tile(position.centring, (len(x), 1))])
    window = np.empty((len(x), 0, x.shape[1] + position.z.shape[1] + Record.EXTRA))
    pending = np.zeros(len(x))
    return _state(position, plan, at=0, window=window, origin=origin, wanted=DRAWS, pending=pending)


def _state(*parts: Any, **own: Any) -> MethodState:
    named = ((type(part).__name__, vars(part)) for part in parts)
    return own | {f"{kind}.{key}": value for kind, part in named for key, value in part.items()}


def _restore(kind: Any, state: MethodState) -> Any:
    return kind(*(state[f"{kind.__name__}.{field.name}"] for field in fields(kind)))


def _nothing_to_sample(job: Job) -> Report:
    """Every unknown is summed out or drawn afterwards, so the positions are empty."""
    shape = job.options.chains, job.options.draws or DRAWS
    job.target.start(np.random.default_rng(job.options.seed), 1)
    empty = np.empty((*shape, 0))
    draws = Draws(empty, empty, np.empty(0), {"diverging": np.zeros(shape, bool)})
    bars = (Progress("sampling", shape[1], shape[1]),) * shape[0]
    return Report(Snapshot(device="CPU: the draws are exact", progress=bars, draws=draws), {})
