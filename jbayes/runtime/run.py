"""`Run` hosts a method on a background thread, and handles queueing and stopping for it."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

# This imports JAX on the user's thread: a worker's import would race with the user's own.
from jbayes.backend import threads
from jbayes.errors import listing
from jbayes.inference import named, saved
from jbayes.inference.devices import falling_back
from jbayes.inference.method import Job, MethodState, Report
from jbayes.inference.nuts.remote import ClusterLost
from jbayes.options import Options
from jbayes.snapshot import Draws, Snapshot, Status
from jbayes.target import Target

Listener = Callable[[Snapshot], Any]
Review = Callable[[Draws], Callable[[], Target] | None]
"""Judges a target by its draws. If it will not do, the result puts a better one in its place."""

_REVIEWED_DRAWS = 100
"""Of each chain. An early review of these saves the rest of a run on a target that will not do."""

_LOCK = threading.Condition()
"""Guards every run and the queue, and is notified when either changes."""
_QUEUE: dict[threading.Thread, Run] = {}
"""In order of arrival. The first is at work, and may be that of a run that has been stopped."""
_ACTIVE: set[Run] = set()


class Run:
    """One method at work on one target. Every method of it may be called from any thread.

    Runs take turns, but an `urgent` one starts at once. Given the `state` of an earlier run, it
    is that run, stopped or done.
    """

    def __init__(
        self,
        target: Target,
        options: Options,
        state: MethodState | None = None,
        urgent: bool = False,
    ) -> None:
        self._target, self._options, self._urgent = target, options, urgent
        self.name = "fit"
        """What the runs that queue behind it call it."""
        self._report = Report(Snapshot(), {})
        if state:
            self._report, asked = saved.restore(state)
            self._options = replace(options, draws=asked)
        self._worker: threading.Thread | None = None
        """The thread whose reports are kept. After a stop it is None: the thread works on until
        its method's next report, which is dropped."""
        self._latest: threading.Thread | None = None
        """The last worker, even if it was stopped, for `join`."""
        self._extra_draws = 0
        """Draws that `extend` has asked for, to add when the method ends."""
        self._method = options.traits
        self._before: Report | None = None
        """What it had when it last went on, if that had draws. A failure must not lose them."""
        self._listeners: dict[object, Listener] = {}
        self.review: Review | None = None
        """Until the run is first done or extended, it starts again whenever this asks it to."""
        self._extended = bool(state and state.get("extended"))

    @staticmethod
    def steady() -> contextlib.AbstractContextManager[Any]:
        """Within it no run changes, so a snapshot's draws are those of the current target."""
        return _LOCK

    @property
    def snapshot(self) -> Snapshot:
        """What the run has produced so far."""
        return self._report.snapshot

    @property
    def state(self) -> dict[str, Any] | None:
        """A flat mapping of arrays, numbers and text to resume from; None before any work."""
        with _LOCK:
            report, asked = self._report, self._options.draws
        if not (report.state or report.snapshot.draws):
            return None
        return saved.flatten(report, asked) | ({"extended": 1} if self._extended else {})

    @property
    def began_with_draws(self) -> bool:
        """Whether it already had results when it was last resumed or extended."""
        return self._before is not None

    @property
    def has_result(self) -> bool:
        """Whether the snapshot's draws may be read, now that the run has ended."""
        sound = self.snapshot.status != "failed" or self._method.chains or self.began_with_draws
        return sound and self.snapshot.draws is not None

    @property
    def expected_draws(self) -> int:
        """The draws a chain that `extend` would add to: those it has, or will have when it ends."""
        with _LOCK:
            if not self._worker:
                return self._count + self._extra_draws
            return max(self._count, self._options.draws or self._method.draws) + self._extra_draws

    @property
    def _count(self) -> int:
        draws = self.snapshot.draws
        return draws.x.shape[1] if draws else 0

    def start(self, queue: bool = True, place: Mapping[str, Any] | None = None) -> None:
        """Begin, or go on after a stop or a failure, to the end that an unbroken run reaches.

        `place` has the `device` or the `executor` to use whenever it next begins to work.
        """
        with _LOCK:
            self._relocate(place or {})
            if self._worker or self.snapshot.status == "done":
                return
            self._launch(queue)
        self._notify()

    def extend(self, draws: int) -> None:
        """Take this many more draws: after those it has, or if it is at work, after it ends."""
        with _LOCK:
            self._extra_draws += draws
            if not self._worker:
                self._relocate({})
                self._add_extra_draws()
                self._launch(queue=True)
        self._notify()

    def stop(self) -> None:
        """Stop at once. The snapshot keeps its draws."""
        with _LOCK:
            if self._worker or self.snapshot.status == "queued":
                self._extra_draws = 0
                self._end("stopped")
        self._notify()

    def join(self, timeout: float | None = None) -> None:
        """Wait until the run's thread has ended, or for `timeout` seconds."""
        if (thread := self._latest) and thread is not threading.current_thread():
            thread.join(timeout)

    def wait(self, timeout: float | None = None) -> Snapshot:
        """The snapshot at the end, or after `timeout` seconds. An interrupt stops the run."""
        try:
            with _LOCK:
                ended = _LOCK.wait_for(lambda: not self._worker, timeout)
            if ended:
                self.join(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        if error := self.snapshot.error:
            raise error
        return self.snapshot

    def subscribe(self, listener: Listener) -> Callable[[], Any]:
        """Call `listener` with each new snapshot, on any thread, until the result is called."""
        token = object()
        self._listeners[token] = listener
        return lambda: self._listeners.pop(token, None)

    def _relocate(self, place: Mapping[str, Any]) -> None:
        if isinstance(self.snapshot.error, ClusterLost):
            place = {"executor": None, **place}
        self._options = replace(self._options, **place)

    def _launch(self, queue: bool) -> None:
        self._before = self._report if self.has_result else None
        # In a notebook the context says which cell a thread's output belongs to.
        work = contextvars.copy_context().run
        thread = threading.Thread(target=work, args=(self._work,), name="jbayes run")
        thread.start()
        self._worker = self._latest = thread
        if queue and not self._urgent:
            _QUEUE[thread] = self
        _ACTIVE.add(self)
        ahead = _ahead_of(thread)
        self._set(status="queued" if ahead else "compiling", ahead=ahead, error=None)

    def _work(self) -> None:
        me = threading.current_thread()
        try:
            self._wait_for_turn(me)
            while self._worker is me:
                replace_target = self._run_method(me)
                with _LOCK:
                    if self._worker is me and replace_target:
                        self._target, self._before = replace_target(), None
                        self._report = Report(Snapshot("compiling"), {})
                    elif self._worker is me and self._add_extra_draws():
                        self._before = self._report
                    elif self._worker is me:
                        self._end("done")
                if replace_target:
                    self._notify()
        except BaseException as error:
            with _LOCK:
                if self._worker is me:
                    self._fail(error)
        finally:
            with _LOCK:
                _QUEUE.pop(me, None)
                _LOCK.notify_all()
            self._notify()

    def _wait_for_turn(self, me: threading.Thread) -> None:
        while True:
            with _LOCK:
                if self._worker is not me:
                    return
                ahead = _ahead_of(me)
                if ahead and ahead == self.snapshot.ahead:
                    _LOCK.wait()
                    continue
                self._set(status="queued" if ahead else "compiling", ahead=ahead)
            self._notify()
            if not ahead:
                return

    def _run_method(self, me: threading.Thread) -> Callable[[], Target] | None:
        """Runs the method to its end, or until a review asks for another target."""
        options, state, before = self._options, self._report.state or None, self.snapshot
        began = time.perf_counter() - before.seconds
        review = None if self._extended else self.review
        early = review if self._method.chains else None
        with threads.own_settings(), threads.pool(options.chains) as each:
            job = Job(
                self._target,
                options,
                state,
                each,
                before.draws,
                threads.one_blas_thread,
                lambda: self._worker is not me,
            )
            with contextlib.closing(falling_back(named(options.method), job)) as reports:
                for report in reports:
                    with _LOCK:
                        if self._worker is not me:
                            return None
                        seconds = time.perf_counter() - began
                        snapshot = replace(report.snapshot, status="running", seconds=seconds)
                        self._report = Report(snapshot, report.state)
                    self._notify()
                    if early and snapshot.draws and snapshot.draws.x.shape[1] >= _REVIEWED_DRAWS:
                        if found := early(_first(snapshot.draws, _REVIEWED_DRAWS)):
                            return found
                        early = None
        last = self.snapshot.draws
        return review(last) if review and last else None

    def _add_extra_draws(self) -> bool:
        more, self._extra_draws = self._extra_draws, 0
        if more:
            self._extended = True
            self._options = replace(self._options, draws=more + self._count)
        return bool(more)

    def _fail(self, error: BaseException) -> None:
        if self._before and not (self._method.chains and self.snapshot.draws):
            self._report = self._before
        self._end("failed", error)

    def _end(self, status: Status, error: BaseException | None = None) -> None:
        self._set(status=status, error=error, ahead="")
        self._worker = None
        _ACTIVE.discard(self)
        _LOCK.notify_all()

    def _set(self, **changes: Any) -> None:
        self._report = Report(replace(self.snapshot, **changes), self._report.state)

    def _notify(self) -> None:
        for listener in list(self._listeners.values()):
            try:
                listener(self.snapshot)
            except Exception:
                logging.getLogger("jbayes").exception("A view of the run failed; the run goes on.")


def _ahead_of(thread: threading.Thread) -> str:
    """The runs that are before a thread in the queue, in words; "" if there are none."""
    before = list(_QUEUE.items())[: list(_QUEUE).index(thread)] if thread in _QUEUE else []
    names = [f"`{run.name}`" for other, run in before if run._worker is other]
    return listing(names) or ("a stopped run" if before else "")


def _first(draws: Draws, count: int) -> Draws:
    stats = {name: values[:, :count] for name, values in draws.stats.items()}
    return Draws(draws.x[:, :count], draws.z[:, :count], draws.centring, stats)


def _stop_all() -> None:
    for run in list(_ACTIVE):
        run.stop()


# `atexit` would be too late: Python joins threads and closes pools before it.
threading._register_atexit(_stop_all)  # type: ignore[attr-defined]
