"""The No-U-Turn sampler as a method: warm-up, then draws until they can be trusted."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from jbayes.inference.length import DRAWS, draws_needed
from jbayes.inference.method import PACE, Job, MethodState, Report
from jbayes.inference.nuts import warmup
from jbayes.inference.nuts.chains import Chains, ChainState, Segment, columns
from jbayes.inference.nuts.placement import place
from jbayes.inference.nuts.record import RowRecord, as_draws
from jbayes.inference.nuts.start import initial_state
from jbayes.inference.nuts.trajectory import MAX_TREE_DEPTH
from jbayes.inference.nuts.windows import SAMPLING, Window, first_window
from jbayes.snapshot import Draws, Progress, Snapshot

_PILOT = 120
"""Iterations that tune the sampler when no warm-up is asked for: the least that fit a metric."""
_FIRST_SEGMENT_COST = 1e5
"""Iterations times `Target.cost` before the rate is known: soon enough for a first report."""
_LAGS_A_SEGMENT, _MOST_LAG = 100, 1
"""A segment is lengthened by so many waits for the interpreter, up to so many seconds."""


def nuts(job: Job) -> Iterator[Report]:
    """Sample `job.target`."""
    saved = job.state
    with place(job) as (chains, device):
        if not saved:
            state = yield from initial_state(job, chains)
            saved = _first_saved(job, state)
        sampler = _Sampler(job, chains, device, saved)
        yield sampler.report()
        reported = time.perf_counter()
        while sampler.advance():
            if time.perf_counter() - reported > PACE / 2:
                yield sampler.report()
                reported = time.perf_counter()
        yield sampler.report()


class _Sampler:
    """The chains' progress. Only how far each `advance` goes depends on the clock."""

    def __init__(self, job: Job, chains: Chains, device: str, saved: MethodState) -> None:
        self.job, self.chains, self.device = job, chains, device
        self.state: ChainState = _restore(ChainState, saved)
        self.window: Window = _restore(Window, saved)
        self.at = int(saved["at"])
        """Iterations done in this window; sampling is the last window."""
        self.rows: np.ndarray = saved["window"]
        """The kernel's rows so far in this window of warm-up."""
        self.origin: np.ndarray = saved["origin"]
        """Each chain's first x, z and centring, to which it goes back after a pilot run."""
        self.wanted = job.options.draws or int(saved["wanted"])
        self.record = RowRecord(job.draws, saved["pending"])
        self.shown: Draws | None = None
        self.rate = 0.0

    def advance(self) -> bool:
        """Do about `PACE` seconds of work, if any is left."""
        window, thin = self.window, self.job.options.thin
        if window.stage != SAMPLING:
            self.rows = np.concatenate([self.rows, self._run(window.length - self.at)], axis=1)
            self.shown = as_draws(self.rows, self.state)
            if self.at == window.length:
                self._adapt()
            return True
        if self.record.count < self.wanted:
            before = self.at % thin
            rows = self._run((self.wanted - self.record.count) * thin - before)
            self.record.add(rows, self.state, thin - 1 - before, thin, self.wanted)
            return True
        if self.job.options.draws is None and self.record.draws:
            with self.job.one_thread():
                self._judge(self.record.draws)
        return self.record.count < self.wanted

    def _judge(self, draws: Draws) -> None:
        """Tune again if the draws diverged, and otherwise ask for as many as are needed."""
        target = self.job.target
        if again := warmup.retune(target, self.chains, self.window, self.state, draws):
            (self.window, self.state), self.at, self.wanted = again, 0, DRAWS
            self.record = RowRecord(None, 0 * self.record.pending)
        else:
            self.wanted = draws_needed(target, draws)

    def _run(self, left: int) -> np.ndarray:
        window, pace = self.window, self.chains.pace + min(_LAGS_A_SEGMENT * _lag(), _MOST_LAG)
        began = time.perf_counter()
        guess = self.rate * pace if self.rate else _FIRST_SEGMENT_COST / (1 + self.job.target.cost)
        count = int(max(1, min(guess, left)))
        seed = self.job.options.seed or 0
        segment = Segment(
            seed, window.number, self.at, self.at + count, window.depth, window.iteration_offset
        )
        self.state, rows = self.chains.advance(self.state, segment)
        self.at, self.rate = segment.stop, count / (time.perf_counter() - began)
        return rows

    def _adapt(self) -> None:
        job, size = self.job, self.job.target.size
        with job.one_thread():
            self.window, state = warmup.adapt(
                job.target,
                self.chains,
                self.window,
                self.state,
                self.rows,
                self.record.count > 0,
            )
        if self.window.stage == SAMPLING and job.options.warmup == 0 and not self.record.count:
            x, z, centring = np.split(self.origin, [size, size + state.z.shape[1]], axis=1)
            if job.target.recentrable.any():
                centred = job.target.to_centred(x, z, centring[0])
                x = job.target.from_centred(centred, state.centring)
            state = replace(state, x=x, z=z)
        self.state, self.at, self.rows = state, 0, self.rows[:, :0]

    def report(self) -> Report:
        window, state, draws = self.window, self.state, self.record.draws
        if window.stage == SAMPLING:
            rate = self.rate / self.job.options.thin
            counts = draws.stats["diverging"].sum(1) if draws else [0] * len(state.x)
            bars = [
                Progress("sampling", self.record.count, self.wanted, rate, int(n)) for n in counts
            ]
        else:
            phase = "tuning" if self.job.options.warmup == 0 else "warm-up"
            counts = columns(self.rows, 0)["diverging"].sum(1)
            done = window.spent + self.at
            bars = [Progress(phase, done, window.total, self.rate, int(n)) for n in counts]
        figures = {
            "max_tree_depth": MAX_TREE_DEPTH,
            "target_accept": state.target_accept,
            "warmup": window.spent,
            # With one mode, those that were moved had only been slow to climb.
            "moved_chains": window.moved if self.job.target.may_be_multimodal else 0,
        }
        figures |= {"duration": state.duration} if state.duration else {}
        shown = None if draws else self.shown
        snapshot = Snapshot("running", self.device, tuple(bars), draws, shown, figures=figures)
        own = {"at": self.at, "window": self.rows, "origin": self.origin, "wanted": self.wanted}
        return Report(snapshot, _saved(state, window, pending=self.record.pending, **own))


def _lag() -> float:
    """The wait for the interpreter while the user's code runs, which a segment pays many times."""
    began = time.perf_counter()
    time.sleep(0)
    return time.perf_counter() - began


def _first_saved(job: Job, state: ChainState) -> MethodState:
    options, x = job.options, state.x
    # With no warm-up the sampler is tuned on a pilot run, after which the chains go back.
    budget = _PILOT if options.warmup == 0 else options.warmup or 0
    window = first_window(budget, repair=options.target_accept is None)
    origin = np.hstack([x, state.z, np.tile(state.centring, (len(x), 1))])
    rows = np.empty((len(x), 0, x.shape[1] + state.z.shape[1] + RowRecord.EXTRA))
    pending = np.zeros(len(x))
    return _saved(state, window, at=0, window=rows, origin=origin, wanted=DRAWS, pending=pending)


def _saved(*parts: Any, **own: Any) -> MethodState:
    named = ((type(part).__name__, vars(part)) for part in parts)
    saved = own | {f"{kind}.{key}": value for kind, part in named for key, value in part.items()}
    # Only a run with a set duration has that entry.
    return {key: value for key, value in saved.items() if key != "ChainState.duration" or value}


def _restore(kind: Any, saved: MethodState) -> Any:
    keys = {field.name: f"{kind.__name__}.{field.name}" for field in fields(kind)}
    return kind(**{name: saved[key] for name, key in keys.items() if key in saved})
