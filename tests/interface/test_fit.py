import _thread
import asyncio
import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jbayes
from jbayes import ModelError

SOURCE = "mu ~ Normal(0, 10)\nshift = mu + 1\ny ~ Normal(mu, 2)"
Y = np.array([1.0, 2.5, 0.5, 4.0])
ENDLESS = {"draws": 10**7, "thin": 20}


def start(source=SOURCE, data=None, **options):
    return jbayes.fit(source, data or {"y": Y}, **{"seed": 1, "quiet": True, **options})


def exact(y, prior_sd=10):
    precision = 1 / prior_sd**2 + len(y) / 4
    return y.sum() / 4 / precision, precision**-0.5


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def fit():
    return start().wait()


@pytest.fixture
def running(fit):
    fit = start(**ENDLESS)
    until(lambda: fit.snapshot.draws is not None)
    yield fit
    fit.stop().run.join()


def test_reading_waits_and_gives_the_exact_posterior():
    mu = start()["mu"]
    assert mu.dims == ("chain", "draw") and mu.shape == (4, 1000)
    assert [mu.mean(), mu.std()] == pytest.approx(exact(Y), abs=0.07)


def test_an_expression_follows_each_draw(fit):
    np.testing.assert_allclose(fit["exp(shift) - 1"], np.exp(fit["mu"] + 1) - 1)
    assert "shift" in fit and "sigma" not in fit


def test_a_slip_in_a_name_is_refused_without_waiting(running):
    with pytest.raises(ModelError, match="Did you mean `shift`"):
        running["shfit"]


def test_a_run_without_a_seed_records_the_one_it_drew():
    first = start(seed=None, draws=50)
    assert first["mu"].equals(start(seed=first.seed, draws=50)["mu"])
    assert not first["mu"].equals(start(seed=None, draws=50)["mu"])


def test_extending_continues_the_same_chains():
    extended = start(draws=40).extend(60)
    assert extended["mu"].equals(start(draws=100)["mu"])
    assert extended.idata["posterior"].sizes["draw"] == 100
    assert extended.extend(10).idata["posterior"].sizes["draw"] == 110
    with pytest.raises(ModelError, match="whole number"):
        extended.extend(0)


def test_stopping_keeps_the_draws_so_far(running):
    assert running.stop().status == "stopped"
    count = running["mu"].sizes["draw"]
    assert running["mu"].equals(start(draws=count, thin=20)["mu"])
    assert "stopped early" in running.diagnose()[0]


def test_warm_up_is_never_passed_off_as_a_result(fit):
    stopped = start(warmup=10**7)
    until(lambda: stopped.snapshot.progress and stopped.snapshot.progress[0].done)
    stopped.stop()
    for read in (lambda: stopped["mu"], stopped.summary, lambda: stopped.idata):
        with pytest.raises(ModelError, match="before its first draw"):
            read()
    assert "before its first draw" in stopped.diagnose()[0]


def test_an_interrupt_ends_the_wait_and_stops_the_run(running):
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        running.summary()
    assert running.status == "stopped" and running["mu"].size


def test_a_timeout_leaves_the_run_going(running):
    with pytest.raises(TimeoutError):
        running.wait(timeout=0.01)
    assert running.status == "running"


def test_await_lets_the_loop_run_and_returns_the_fit(running):
    async def main():
        asyncio.get_running_loop().call_later(0.05, running.stop)
        return await running

    # The browser tests leave Playwright's loop running on the main thread.
    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, main()).result() is running


def test_views_and_repr_do_not_wait(running):
    assert "running" in repr(running) and "mu" in repr(running.model)
    assert list(running.summary_so_far().index) == ["mu", "shift"]
    assert running.diagnose_so_far() == [] and running.status == "running"


def test_a_failed_run_raises_its_error_wherever_it_is_read():
    failed = start("mu ~ HalfNormal(1)\ny ~ Normal(0, -mu)")
    for read in (failed.wait, failed.summary, lambda: failed["mu"]):
        with pytest.raises(ModelError, match="line 2"):
            read()
    assert failed.status == "failed"


def test_refit_takes_new_data_and_leaves_the_fit_alone(fit):
    again = fit.refit({"y": Y + 5}, draws=500)
    assert again["mu"].mean() == pytest.approx(exact(Y + 5)[0], abs=0.1)
    assert again.previous is fit and again.seed == fit.seed and fit["mu"].shape == (4, 1000)


def test_refit_of_edited_text_uses_the_frozen_data_and_can_skip_the_queue(fit):
    y = Y.copy()
    ahead = start(data={"y": y}, **ENDLESS)
    y[:] = 100
    edited = ahead.refit(source=SOURCE.replace("10", "0.5"), draws=500, thin=1, urgent=True)
    waiting = ahead.refit()
    assert edited["mu"].mean() == pytest.approx(exact(Y, 0.5)[0], abs=0.05)
    assert waiting.status == "queued"
    waiting.stop(), ahead.stop()


def test_a_chain_of_refits_holds_only_the_last_two(fit):
    latest, runs = fit, []
    for _ in range(4):
        latest = latest.refit(draws=10).wait()
        latest.run.join()
        runs.append(weakref.ref(latest.run))
    gc.collect()
    assert [run() is not None for run in runs] == [False, False, True, True]
    assert latest.previous["mu"].shape == (4, 10) and latest.previous.previous is None


def test_chains_can_start_from_values_or_from_an_earlier_fit(fit):
    assert start(init={"mu": 3}, draws=10).wait().options.init == {"mu": 3.0}
    starts = start(init=fit, draws=10).wait().options.init["mu"]
    assert len(set(starts)) == 4 and np.isin(starts, fit["mu"]).all()


def test_starting_values_go_by_label():
    source = "a[g] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)"
    data = {"g": ["b", "a", "b", "a"], "y": Y}
    started = start(source, data, init={"a": pd.Series({"b": 2.0, "a": 1.0})}).stop()
    assert list(started.options.init["a"]) == [1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"init": {"mo": 1}}, "not a parameter"),
        ({"init": {"shift": 1}}, "not a parameter"),
        ({"init": {"mu": [1, 2]}}, "does not fit"),
        ({"init": {"mu": "one"}}, "does not fit"),
        ({"init": {"mu": np.nan}}, "does not fit"),
        ({"without": ["centering"]}, "Did you mean `centring`"),
    ],
)
def test_an_option_that_does_not_suit_the_model_is_refused_at_once(options, words):
    with pytest.raises(ModelError, match=words):
        start(**options)


def test_a_wait_shows_a_text_bar_unless_quiet(fit, capsys):
    start(draws=2000).wait()
    assert capsys.readouterr().err == ""
    start(draws=2000, quiet=False).wait()
    assert "done 100%" in (bar := capsys.readouterr().err) and "8000/8000" in bar


def test_the_users_own_jax_and_numpyro_run_beside_the_sampler(fit):
    import jax
    import jax.numpy as jnp
    import numpyro

    def own():
        numpyro.sample("own", numpyro.distributions.Normal())

    source = SOURCE.replace("Normal(mu, 2)", "Logistic(mu, 2)")
    beside = start(source, draws=3000)
    while True:
        sites = numpyro.handlers.trace(numpyro.handlers.seed(own, 0)).get_trace()
        assert list(sites) == ["own"] and sites["own"]["value"].dtype == jnp.float32
        if beside.status == "done":
            break
    assert not jax.config.jax_enable_x64
    assert beside["mu"].dtype == np.float64
    assert beside["mu"].equals(start(source, draws=3000)["mu"])


def test_importing_the_package_loads_no_heavy_library():
    code = "import jbayes, sys; jbayes.fit.__call__; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "jbayes.fit" in loaded.split()
    assert not {"jax", "scipy", "pandas", "xarray", "arviz", "bokeh", "optax"} & set(loaded.split())
