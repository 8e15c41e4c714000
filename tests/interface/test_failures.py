"""A failure loses no finished draws, and a run that is too large never starts."""

import pytest

import jbayes
from jbayes import ModelError, limits
from jbayes.methods import METHODS
from jbayes.runtime import run

SOURCE = "mu ~ Normal(0, 10)\nshift = mu + 1\ny ~ Normal(mu, 2)"
DATA = {"y": [1.0, 2.5, 0.5, 4.0]}
IMPOSSIBLE = "mu ~ HalfNormal(1)\ny ~ Normal(0, -mu)"


def start(source=SOURCE, data=DATA, **options):
    return jbayes.fit(source, data, **{"seed": 1, "quiet": True, **options})


def failed(fit):
    with pytest.raises((ModelError, OSError)):
        fit.wait()
    assert fit.status == "failed"
    return fit


def break_methods(patch, reports=0):
    """Every method fails after this many reports."""
    named = run.named

    def breaking(name):
        def method(job):
            yield from (report for _, report in zip(range(reports), named(name)(job), strict=False))
            raise OSError("The power went.")

        return method

    patch.setattr(run, "named", breaking)


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_a_failed_extension_keeps_the_draws_and_can_go_on(method, monkeypatch, tmp_path):
    fit = start(method=method, draws=30)
    finished = fit["mu"]
    with monkeypatch.context() as patch:
        break_methods(patch)
        failed(failed(fit.extend(20)).resume())
    with pytest.warns(UserWarning, match="(?s)the 30 draws.*The power went"):
        assert fit["mu"].equals(finished)
        assert "The power went" in fit.diagnose()[0]
        fit.save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc")
    assert loaded["mu"].equals(finished)
    unbroken = start(method=method, draws=50)["mu"]
    assert fit.resume()["mu"].equals(unbroken) and loaded.resume()["mu"].equals(unbroken)


def test_what_a_failed_search_showed_on_its_way_is_no_result(monkeypatch):
    break_methods(monkeypatch, reports=1)
    fit = failed(start(method="laplace"))
    assert fit.snapshot.draws is not None
    with pytest.raises(OSError, match="power"):
        fit.summary()


def test_only_the_place_of_a_run_can_change_as_it_goes_on():
    fit = failed(start(device="tpu", draws=20))
    with pytest.raises(ModelError, match="but not `thin`"):
        fit.resume(thin=2)
    assert fit.resume(device="cpu")["mu"].equals(start(draws=20)["mu"])


def test_refits_that_come_to_nothing_leave_the_last_good_fit_in_previous():
    good = start(draws=20).wait()
    latest = failed(good.refit(source=IMPOSSIBLE))
    latest = latest.refit(source=SOURCE, warmup=10**7).stop()
    latest = failed(latest.refit(device="tpu"))
    assert latest.previous is good


def test_a_fit_whose_extension_failed_is_still_a_good_one(monkeypatch):
    fit = start(draws=20).wait().refit().wait()
    break_methods(monkeypatch)
    assert failed(failed(fit.extend(5)).refit()).previous is fit


def test_a_new_module_replaces_what_a_fit_took_from_the_old_one():
    def lab(k):
        return {"lab": type("Lab", (), {"k": k})}

    fit = start(SOURCE.replace("+ 1", "+ lab.k"), scope=lab(1), draws=20)
    assert float(fit.refit(scope=lab(7))["shift - mu"].mean()) == pytest.approx(7)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "map"])
@pytest.mark.parametrize(("mean", "prior"), [("sum(a)", False), ("a[0]", False), ("a[0]", True)])
def test_a_result_past_the_limit_is_refused_at_once(method, mean, prior):
    source = f"a[500] ~ Normal(0, 1)\ny ~ Normal({mean}, 1)"
    with pytest.raises(ModelError, match=r"(?s)× 500\. The limit.*line 1"):
        start(source, method=method, prior=prior, draws=3 * 10**6)


def test_the_limit_holds_for_refits_and_extensions_and_its_remedy_works(monkeypatch):
    monkeypatch.setattr(limits, "RESULT_ENTRIES", 400)
    fit = start(draws=60).extend(30)
    for ask in (lambda: fit.extend(11), lambda: fit.wait().extend(11), start):
        with pytest.raises(ModelError, match="at most 100 draws"):
            ask()
    with pytest.raises(ModelError, match="at most 50 draws"):
        fit.refit(chains=8)
    assert fit.status == "done" and fit.extend(10)["mu"].shape == (4, 100)


def test_what_has_a_value_for_each_row_and_is_not_stored_does_not_count(monkeypatch):
    monkeypatch.setattr(limits, "RESULT_ENTRIES", 100)
    source = "p ~ Beta(1, 1)\nz[len(y)] ~ Bernoulli(p)\nmu = 3 * z\ny ~ Normal(mu, 1)"
    assert start(source, draws=25).stop().status == "stopped"


@pytest.mark.parametrize("method", METHODS)
def test_the_size_that_is_checked_is_the_size_that_a_method_gives(method):
    assert start(method=method)["mu"].shape == METHODS[method].shape(4, None)
