"""Long work after a fit: its progress, its bar, and what an interrupt leaves."""

import threading
from unittest.mock import Mock

import numpy as np
import pytest

import jbayes
from jbayes import progress
from jbayes.assessment import criteria, summary
from jbayes.posterior import likelihood
from jbayes.progress import in_parallel, stages, walk
from jbayes.runtime import waiting
from jbayes.snapshot import Progress, Snapshot

SOURCE = "a[3] ~ Normal(0, 1)\ny ~ Normal(sum(a), 1)"


def start(**options):
    return jbayes.fit(SOURCE, {"y": np.arange(6.0)}, seed=1, draws=50, warmup=50, **options).wait()


def test_a_walk_divides_the_step_that_it_is_in():
    with progress.watching() as share:
        with stages([3, 1]) as then:
            seen = [share.done for _ in walk("ab") for _ in walk("xyz", [1, 1, 2])]
            then()
            seen += [share.done for _ in walk("ab")]
        assert np.array(seen) * 32 == pytest.approx([0, 3, 6, 12, 15, 18, 24, 28])
        assert in_parallel(abs, [-1, -2, -3]) == [1, 2, 3] and share.done == pytest.approx(1)


def test_a_failure_on_one_thread_ends_the_others():
    def interrupted(item):
        calls.append(item)
        if item == 0:
            raise KeyboardInterrupt
        threading.Event().wait(0.001)

    calls, before = [], threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        in_parallel(interrupted, range(2000))
    assert len(calls) < 2000 and threading.active_count() <= before


@pytest.mark.parametrize("quiet", [False, True])
def test_only_long_work_shows_a_bar(quiet, capsys, monkeypatch):
    fit, shown, text_bar = start(quiet=quiet), threading.Event(), waiting._text_bar
    capsys.readouterr()
    monkeypatch.setattr(waiting, "_PATIENT_SECONDS", 600)
    fit.waic()
    assert capsys.readouterr().err == ""

    def slow(values):
        assert quiet or shown.wait(60)
        return [values.mean(axis=1)] * 3

    monkeypatch.setattr(waiting, "_PATIENT_SECONDS", 0)
    monkeypatch.setattr(waiting, "_text_bar", lambda *a, **k: (text_bar(*a, **k), shown.set())[0])
    monkeypatch.setattr(criteria, "_loo", slow)
    fit.loo()
    assert ("fit: loo" in capsys.readouterr().err) != quiet


@pytest.mark.parametrize(
    ("call", "module", "part"),
    [
        (lambda fit: fit.summary(), summary, "statistics"),
        (lambda fit: fit.loo().pointwise, likelihood, "by_entry"),
        (lambda fit: fit.kfold(3).pointwise, criteria, "_density_at_draws"),
    ],
)
def test_interrupted_work_goes_on_where_it_was(call, module, part, monkeypatch):
    def second_fails(*arguments):
        if counted.call_count == 2:
            raise KeyboardInterrupt
        return real(*arguments)

    whole, fit, real = call(start(quiet=True)), start(), getattr(module, part)
    monkeypatch.setattr(summary, "_VALUES_AT_ONCE", 200)
    monkeypatch.setattr(likelihood, "_FETCHED", 400)
    monkeypatch.setattr(module, part, counted := Mock(side_effect=second_fails))
    with pytest.raises(KeyboardInterrupt):
        call(fit)
    np.testing.assert_allclose(call(fit), whole)
    assert counted.call_count == 3 + 1 and fit.status == "done"


def test_the_bar_does_not_keep_the_divergences_of_warm_up():
    bar = waiting._text_bar("m", "{desc}{postfix}")
    for phase, count, text in (
        ("warm-up", 40, "m: warm-up, 40 divergent"),
        ("sampling", 0, "m: sampling"),
    ):
        chain = Progress(phase, 1, 2, divergences=count)
        waiting._show(bar, "m", Snapshot("running", progress=(chain,)))
        assert str(bar) == text
    bar.close()
