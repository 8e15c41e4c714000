import contextvars
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
import threadpoolctl

from jbayes.inference import saved
from jbayes.inference.method import Report
from jbayes.inference.nuts import sampler
from jbayes.options import Options
from jbayes.runtime.run import Run
from jbayes.snapshot import Snapshot

ENDLESS = Options(seed=1, draws=10**9)


@pytest.fixture(autouse=True)
def no_stray_threads():
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("jbayes"):
            thread.join(10)
            assert not thread.is_alive()


@pytest.fixture
def short_chunks(monkeypatch):
    """A report after every 37 iterations at most."""
    run = sampler._Sampler._run
    monkeypatch.setattr(sampler, "PACE", 0)
    monkeypatch.setattr(sampler._Sampler, "_run", lambda self, left: run(self, min(left, 37)))


def until(run, condition):
    """Start the run, and return when a snapshot meets the condition."""
    met = threading.Event()
    cancel = run.subscribe(lambda snapshot: condition(snapshot) and met.set())
    run.start()
    assert condition(run.snapshot) or met.wait(60)
    cancel()
    return run


def assert_same(a, b):
    np.testing.assert_equal(vars(a), vars(b))


@pytest.mark.parametrize("extra", [{}, {"thin": 3, "draws": 200}, {"warmup": 0, "draws": 99}])
def test_every_saved_state_resumes_to_the_same_draws(request, sample, walk, extra):
    unbroken, options = sample(walk, **extra).draws, Options(seed=1, **extra)
    request.getfixturevalue("short_chunks")
    run, states = Run(walk, options), []
    run.subscribe(lambda _: states.append(run.state))
    run.start()
    assert_same(run.wait().draws, unbroken)
    states = [state for state in states if state]
    assert len(states) > 10
    for state in states[:: len(states) // 10]:
        assert all(isinstance(v, np.ndarray | int | float | str) for v in state.values())
        resumed = Run(walk, options, state)
        resumed.start()
        assert_same(resumed.wait().draws, unbroken)


def test_a_run_that_goes_back_to_warm_up_resumes_to_the_same_draws(handmade, short_chunks):
    target = handmade(lambda x: jax.numpy.where(x[0] > -3.6, -0.5 * x[0] ** 2, -np.inf), 1)
    run, phases, states = Run(target, Options(seed=1)), [], []

    def note(snapshot):
        if snapshot.progress and phases[-1:] != [snapshot.progress[0].phase]:
            phases.append(snapshot.progress[0].phase)
            states.append(run.state)

    run.subscribe(note)
    run.start()
    draws = run.wait().draws
    assert phases[:4] == ["warm-up", "sampling"] * 2
    for state in states[1:3]:
        resumed = Run(target, Options(seed=1), state)
        resumed.start()
        assert_same(resumed.wait().draws, draws)


def test_stopping_at_every_chunk_changes_nothing(sample, walk, short_chunks):
    run, stops = Run(walk, Options(seed=1, draws=150)), 0
    seen = []

    def stop_on_progress(snapshot):
        mark = [(bar.phase, bar.done) for bar in snapshot.progress]
        if snapshot.status == "running" and mark not in seen:
            seen.append(mark)
            run.stop()

    run.subscribe(stop_on_progress)
    while run.snapshot.status != "done":
        run.start()
        snapshot, stops = run.wait(), stops + 1
        if snapshot.progress[0].phase == "warm-up":
            assert snapshot.draws is None
    assert stops > 10
    assert_same(run.snapshot.draws, sample(walk, draws=150).draws)


def test_extending_continues_the_same_chains(sample, walk):
    run = Run(walk, Options(seed=1, draws=100))
    run.start()
    run.extend(50)
    first = run.wait().draws
    kept = first.x.copy()
    loaded = Run(walk, Options(seed=1, draws=100), run.state)
    assert loaded.snapshot.status == "done"
    assert_same(loaded.snapshot.draws, first)
    for each in run, loaded:
        each.extend(2000)
        assert_same(each.wait().draws, sample(walk, draws=2150).draws)
    np.testing.assert_array_equal(first.x, kept)


def test_draws_without_a_state_can_be_extended(sample, walk):
    draws = sample(walk, draws=60, chains=2).draws
    state = saved.flatten(Report(Snapshot("done", draws=draws), {}), None)
    run = Run(walk, Options(seed=2, chains=2), state)
    run.extend(40)
    x = run.wait().draws.x
    assert x.shape == (2, 100, 5)
    np.testing.assert_array_equal(x[:, :60], draws.x)


def test_runs_queue_and_urgent_ones_do_not(walk):
    first = until(Run(walk, ENDLESS), lambda snapshot: snapshot.draws)
    second, dropped = Run(walk, Options(seed=1, draws=9)), Run(walk, ENDLESS)
    urgent = Run(walk, Options(seed=1, draws=9), urgent=True)
    for run in dropped, second, urgent:
        run.start()
    assert urgent.wait().status == "done"
    assert [run.snapshot.status for run in (first, second)] == ["running", "queued"]
    dropped.stop()
    assert (dropped.wait().status, dropped.state) == ("stopped", None)
    first.stop()
    assert second.wait().status == "done"
    assert first.wait().draws.x.shape[1] > 0


def test_an_interrupted_wait_stops_the_run_and_keeps_its_draws(walk, monkeypatch):
    run = until(Run(walk, ENDLESS), lambda snapshot: snapshot.draws)

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Condition, "wait_for", interrupted)
        run.wait()
    assert run.snapshot.status == "stopped"
    assert run.snapshot.draws is not None


def test_a_queued_run_says_what_is_ahead_of_it(walk):
    runs = first, second, third = [Run(walk, ENDLESS) for _ in range(3)]
    for run, name in zip(runs, "abc", strict=True):
        run.name = name
        run.start()
    assert [run.snapshot.ahead for run in runs] == ["", "`a`", "`a` and `b`"]
    second.stop()
    until(third, lambda snapshot: snapshot.ahead == "`a`")
    first.stop()
    until(third, lambda snapshot: snapshot.status == "running")
    assert second.snapshot.ahead == third.snapshot.ahead == ""
    third.stop()


def test_a_failure_is_raised_by_wait_and_frees_the_queue(sample, handmade, walk):
    run = Run(handmade(lambda x: 1 / 0, 1), Options(seed=1))
    run.start()
    assert sample(walk, draws=5).status == "done"
    assert run.snapshot.status == "failed"
    with pytest.raises(ZeroDivisionError):
        run.wait()


def test_a_broken_listener_does_not_end_the_run(walk, caplog):
    run = Run(walk, Options(seed=1, draws=5))
    run.subscribe(lambda _: 1 / 0)
    run.start()
    assert run.wait().status == "done"
    assert "ZeroDivisionError" in caplog.text


def test_tracing_is_on_a_worker_in_the_callers_context(sample, handmade):
    cell, seen = contextvars.ContextVar("cell"), set()
    cell.set(7)

    def lp(x):
        seen.add((cell.get(), threading.current_thread() is threading.main_thread(), x.dtype.name))
        return -(x**2).sum()

    sample(handmade(lp, 1), draws=5)
    assert seen == {(7, False, "float64")}


def test_the_users_settings_are_left_alone(walk):
    def threads():
        return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

    before = threads()
    run = until(Run(walk, ENDLESS), lambda snapshot: snapshot.draws)
    during = jax.numpy.ones(2).dtype, threads()
    run.stop()
    assert during == (np.float32, before)


def test_python_exits_cleanly_in_mid_run():
    script = """if True:
        import time, jbayes
        fits = [jbayes.fit("a ~ Normal(0, 1); y ~ Cauchy(a, 1)".replace("; ", "\\n"), {"y": 1.0},
                           draws=10**8, quiet=True) for _ in range(2)]
        while fits[0].snapshot.draws is None and fits[0].status != "failed":
            time.sleep(0.01)
        print(fits[0].status, fits[1].status)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stdout) == (0, "running queued\n")
    assert "Traceback" not in done.stderr
