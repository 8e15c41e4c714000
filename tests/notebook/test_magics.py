import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jbayes import Fit, ModelError, formula
from jbayes.runtime.preload import Preloader, before_next_cell

BODY = "mu ~ Normal(0, 10)\ny ~ Normal(mu, 2)\n"
CELL = f"%%model m --data df --draws 50\n{BODY}"
ENDLESS = f"%%model m --data df --draws 10000000 --thin 20\n{BODY}"


@pytest.fixture(scope="module")
def ipython():
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "jbayes")
    # Its imports would go on into other tests.
    shell.magics_manager.registry["ModelMagics"].preloader.pending.clear()
    yield shell
    shell.run_line_magic("unload_ext", "jbayes")
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def shell(ipython):
    columns = {"y": [1.0, 2.5, 0.5, 4.0], "dose": [1, 2, 3, 4], "mg/L": 1.0}
    ipython.user_ns["df"] = pd.DataFrame(columns)
    yield ipython
    for value in list(ipython.user_ns.values()):
        if isinstance(value, Fit):
            value.stop().run.join()
    ipython.reset()


def run(shell, cell):
    result = shell.run_cell(cell)
    result.raise_error()
    return shell.user_ns.get("m") if cell.startswith("%%") else result.result


def test_the_cell_binds_a_fit_and_returns_while_it_runs(shell):
    fit = run(shell, ENDLESS)
    assert isinstance(fit, Fit) and fit.name == "m" and fit.status in ("compiling", "running")
    assert run(shell, "1 + 1") == 2


def test_wait_returns_when_the_run_has_ended(shell):
    assert run(shell, CELL.replace("--draws", "--wait --draws")).status == "done"


def test_an_unchanged_cell_shows_the_same_fit(shell):
    fit = run(shell, CELL)
    run(shell, "df = df.copy(); df['unused'] = 3")
    assert run(shell, CELL) is fit
    assert run(shell, CELL.replace("--draws", "--quiet --wait --draws")) is fit


@pytest.mark.parametrize(
    ("change", "cell"),
    [
        ("", CELL.replace("10", "5")),
        ("", CELL.replace("50", "60")),
        ("", CELL.replace("--draws", "--seed 1 --draws")),
        ("df.loc[0, 'y'] = 9", CELL),
        ("df.index = list('abcd')", CELL),
    ],
)
def test_a_changed_cell_replaces_the_fit(shell, change, cell):
    fit = run(shell, CELL)
    run(shell, change)
    assert run(shell, cell).previous is fit


def test_a_functions_changed_global_is_used_and_the_old_fit_keeps_the_old_value(shell):
    cell = CELL + "moved = move(mu)\n"
    run(shell, "step = 1.0\ndef move(x):\n    return x + step")
    old = run(shell, cell).wait()
    assert run(shell, cell) is old
    run(shell, "step = 5.0")
    new = run(shell, cell)
    np.testing.assert_allclose(new["moved - mu"], 5)
    np.testing.assert_allclose(old["moved - mu"], 1)


@pytest.mark.parametrize("call", ["move(mu)", "mu + move(0)"])
def test_a_change_in_a_file_that_a_function_reads_is_used(shell, tmp_path, call):
    cell, file = f"{CELL}moved = {call}\n", tmp_path / "step.txt"
    file.write_text("1")
    run(shell, f"import numpy as np\nmove = lambda x: x + np.loadtxt({str(file)!r})")
    old = run(shell, cell)
    assert run(shell, cell) is old
    file.write_text("5")
    np.testing.assert_allclose(run(shell, cell)["moved - mu"], 5)


def test_a_change_in_what_a_distribution_computes_is_used(shell):
    cell = CELL.replace("y ~ Normal(mu, 2)", "y ~ Own(mu)")
    run(shell, "from numpyro.distributions import Normal as N; widths = {'a': 1.0, 'b': 2.0}")
    run(shell, "Own = lambda mu: N(mu, next(iter(widths.values())))")
    old = run(shell, cell)
    assert run(shell, cell) is old
    run(shell, "widths = {'b': 2.0, 'a': 1.0}")
    assert run(shell, cell) is not old


@pytest.mark.parametrize(
    "body",
    [
        "odeint(lambda y, t: -x * y, 1.0, jnp.arange(2.0))[1]",
        "x + jax.pure_callback(np.sin, x, jax.lax.stop_gradient(x), vmap_method='sequential')",
        "x + jax.random.normal(key) + rng.normal()",
        "x + first['mu'].values.mean()",
    ],
)
def test_an_unchanged_function_shows_the_same_fit(shell, body):
    run(shell, CELL.replace("model m", "model first"))
    run(shell, "import jax, jax.numpy as jnp, numpy as np; from jax.experimental.ode import odeint")
    run(shell, f"key, rng = jax.random.key(0), np.random.default_rng(0); move = lambda x: {body}")
    assert run(shell, f"{CELL}moved = move(mu)") is run(shell, f"{CELL}moved = move(mu)")


def test_a_function_that_reads_what_cannot_be_compared_is_always_fitted_again(shell):
    run(shell, "import sqlite3; db = sqlite3.connect(':memory:')")
    run(shell, "look_up = lambda x: db.execute('select 2').fetchone()[0]")
    old = run(shell, f"{CELL}k = look_up(0)")
    assert run(shell, f"{CELL}k = look_up(0)") is not old
    run(shell, "db.close()")


def test_runs_that_come_to_nothing_leave_the_last_good_fit_in_previous(shell):
    good = run(shell, CELL).wait()
    for _ in range(2):
        with pytest.raises(ModelError, match="no TPU"):
            run(shell, CELL.replace("--draws", "--device tpu --wait --draws"))
    run(shell, CELL.replace("--draws", "--warmup 10000000 --draws"))
    assert run(shell, CELL.replace("50", "60")).previous is good


def test_a_result_past_the_limit_leaves_the_fit_as_it_is(shell):
    fit = run(shell, CELL)
    with pytest.raises(ModelError, match="The limit is"):
        run(shell, CELL.replace("50", "900000000"))
    assert shell.user_ns["m"] is fit


def test_the_old_run_stops_only_once_the_new_model_has_passed_its_checks(shell):
    old = run(shell, ENDLESS)
    for broken in (ENDLESS.replace("Normal", "Norml"), ENDLESS.replace("--thin 20", "--without x")):
        with pytest.raises(ModelError):
            run(shell, broken)
    assert shell.user_ns["m"] is old and old.snapshot.active
    assert run(shell, CELL).wait().previous is old and old.status == "stopped"


def test_runs_from_several_cells_queue_and_models_lists_them(shell):
    first = run(shell, ENDLESS)
    run(shell, CELL.replace("model m", "model second"))
    assert run(shell, "%models").loc["second", "status"] == "queued"
    first.stop()
    run(shell, "second.wait()")
    table = run(shell, "%models")
    assert table["status"].to_dict() == {"m": "stopped", "second": "done"}
    assert table.loc["second", "draws"] == 50


def test_a_cell_that_was_stopped_before_any_draw_goes_on_when_run_again(shell):
    fit = run(shell, CELL).stop()
    assert run(shell, CELL) is fit and fit["mu"].shape == (4, 50)


@pytest.mark.parametrize(
    "cell",
    [
        f"%%model df --data df\n{BODY}",
        "%%model scale --data df\nmu ~ Normal(0, scale)\ny ~ Normal(mu, 2)",
        "%%model other --data df\nmu ~ Normal(0, 1)\ny ~ Normal(mu, other.dose)",
    ],
)
def test_the_fit_may_not_replace_what_the_cell_reads(shell, cell):
    run(shell, "scale = 3; other = df")
    with pytest.raises(ModelError, match="which this cell reads"):
        run(shell, cell)
    assert not any(isinstance(value, Fit) for value in shell.user_ns.values())


def test_a_mistake_shows_its_line_and_no_traceback(shell, capsys):
    assert not shell.run_cell(CELL.replace("(mu, 2)", "(mu, dos)")).success
    shown = capsys.readouterr().out
    assert "y ~ Normal(mu, dos)" in shown and "^^^" in shown and "Did you mean `dose`" in shown
    assert "Traceback" not in shown and ".py" not in shown


def test_an_array_and_a_number_are_data_under_their_own_names(shell):
    run(shell, "import numpy as np; y = np.array([1.0, 2.5, 0.5, 4.0]); s = 2")
    fit = run(shell, "%%model m --data y s\nmu ~ Normal(0, 10)\ny ~ Normal(mu, s)")
    assert fit.model.roles["role"].to_dict() == {"mu": "parameter", "y": "observed", "s": "data"}


def test_a_fit_loaded_without_its_model_is_listed_refused_and_replaced(shell, tmp_path):
    run(shell, "import jbayes; move = lambda x: x + 1")
    run(shell, f"{CELL}moved = move(mu)").save(tmp_path / "m.nc")
    loaded = run(shell, f"other, m = m, jbayes.load({str(tmp_path / 'm.nc')!r}); m")
    assert run(shell, "%models").loc["m", "draws"] == 50
    with pytest.raises(ModelError, match="only its saved draws"):
        run(shell, "%compare m other")
    assert run(shell, CELL).previous is loaded


def test_compare_ranks_the_named_fits(shell):
    run(shell, CELL.replace("50", "500"))
    run(
        shell,
        CELL.replace("50", "500").replace("model m", "model prior").replace("(0, 10)", "(30, 1)"),
    )
    assert list(run(shell, "%compare prior m --by waic").index) == ["m", "prior"]
    with pytest.raises(ModelError, match="`df` is not a fit"):
        run(shell, "%compare m df")


def test_a_formula_cell_fits_the_model_that_it_writes(shell):
    cell = "%%formula m --family gamma --data df --draws 50 --seed=3\ny ~ dose"
    fit = run(shell, cell)
    assert fit.graph.source == formula("y ~ dose", shell.user_ns["df"], "gamma")
    assert (fit.options.draws, fit.seed) == (50, 3)
    assert run(shell, cell) is fit
    assert run(shell, cell.replace("gamma", "lognormal")).previous is fit


def test_edit_puts_the_model_in_a_new_cell_and_fits_nothing(shell):
    line = "%%formula m --edit --data df --family Gamma(link = 'log') --draws 50"
    assert run(shell, f"{line}\ny ~ dose") is None
    cell = shell.rl_next_input
    assert cell.startswith("%%model m --data df --draws 50\n# y ~ dose\n")
    assert "b_dose" in run(shell, cell).summary().index


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%%formula m --data df --family\ny ~ dose", "needs a name"),
        ("%%formula m --data df --famly gamma\ny ~ dose", "Did you mean `--family`"),
        ("%%formula --edit m --data df\ny ~ dose", "takes no value"),
        ("%%formula --data df\ny ~ dose", "%%formula radon"),
        ("%%formula m\ny ~ dose", "add `--data df`"),
        ("%%formula m --data df --family poisson\ny ~ dose", "(?s)whole number.*formula writes"),
    ],
)
def test_a_mistake_in_a_formula_cell(shell, cell, words):
    with pytest.raises(ModelError, match=words):
        run(shell, cell)


def test_compare_leaves_out_what_has_no_score_and_gives_a_verdict(shell, capsys):
    run(shell, CELL.replace("model m", "model point").replace("--draws 50", "--method map"))
    run(shell, CELL)
    with pytest.raises(ModelError, match="`point` is left out: it is a single point"):
        run(shell, "%compare")
    run(shell, CELL.replace("model m", "model twin").replace("(0, 10)", "(0, 11)"))
    run(shell, CELL.replace("model m", "model broken").replace("--draws", "--device tpu --draws"))
    assert sorted(run(shell, "%compare").index) == ["m", "twin"]
    said = capsys.readouterr().out
    assert "The data cannot tell" in said and "`broken` is left out: its run failed" in said
    with pytest.raises(ModelError, match="`point`: Criteria average over"):
        run(shell, "%compare m point")


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (CELL.replace("(mu, 2)", "(mu, dos)"), 3),
        (f"\n\n{CELL}\n# A comment.\nk = dos", 8),
        (CELL + "mu ~ Normal(1, 1)", 4),
        ("%%formula m --data df\n\ny ~ dos", 3),
    ],
)
def test_a_mistakes_line_is_numbered_as_in_the_cell(shell, cell, line):
    with pytest.raises(ModelError) as caught:
        run(shell, cell)
    assert caught.value.span.line == line
    assert caught.value.span.text == cell.splitlines()[line - 1]
    assert "twice" not in caught.value.cause or "on line 2" in caught.value.cause


def complete(shell, text):
    before, _, after = text.rpartition("|")
    with provisionalcompleter():
        found = shell.Completer.completions(before + after, len(before))
        return [before[: each.start].split("\n")[-1] + each.text for each in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%%model m --dr|", "%%model m --draws"),
        ("%%model m --target-a|", "%%model m --target-accept"),
        ("%%model m --data d|", "%%model m --data df"),
        ("%%model m --data df --method fu|", "%%model m --data df --method fullrank"),
        ("%%model m --data df\na ~ HalfN|", "a ~ HalfNormal"),
        ("%%model m --data df\na = invl|", "a = invlogit"),
        ("%%model m --data df\na = 2*dos|", "a = 2*dose"),
        ("%%model m --data df\na = df.do|", "a = df.dose"),
        ("%%model m --data df\na = mg|", "a = `mg/L`"),
        ("%%model m --data df\na = `mg/|", "a = `mg/L`"),
        ("%%model m --data df\na = slo|\nslope[g] ~ Normal(0, 1)", "a = slope"),
        ("%%model m --data df\na ~ Bernoulli(logit_|", "a ~ Bernoulli(logit_p="),
        ("%%model m --data df\na[g] ~ DP|", "a[g] ~ DP"),
        ("%%formula m --fam|", "%%formula m --family"),
        ("%%formula m --dr|", "%%formula m --draws"),
        ("%%formula m --family negb|", "%%formula m --family negbinomial"),
        ("%%formula m --data df\ny ~ pol|", "y ~ poly"),
        ("%%formula m --data df\ny ~ (1 | dos|", "y ~ (1 | dose"),
        ("%%formula m --data df\ny | tri|", "y | trials"),
    ],
)
def test_tab_completes_inside_a_model(shell, text, expected):
    assert complete(shell, text) == [expected]


def test_tab_offers_nothing_of_the_language_in_other_cells(shell):
    assert complete(shell, "HalfN|") == []


@pytest.mark.parametrize("jedi", [True, False])
def test_tab_on_a_running_fit_does_not_wait(shell, jedi, monkeypatch):
    monkeypatch.setattr(shell.Completer, "use_jedi", jedi)
    fit = run(shell, ENDLESS)
    rescue = threading.Timer(60, fit.stop)
    rescue.start()
    assert "m.idata" in complete(shell, "m.ida|")
    assert any("mu" in each for each in complete(shell, "m['m|"))
    for text in ("m.idata.x|", "m.posterior.x|"):
        complete(shell, text)
    shell.object_inspect("m.idata")
    rescue.cancel()
    assert fit.status in ("compiling", "running")


def test_reloading_the_extension_registers_everything_once(shell):
    before = shell.Completer.completions.args, len(shell.events.callbacks["pre_run_cell"])
    shell.run_line_magic("reload_ext", "jbayes")
    shell.magics_manager.registry["ModelMagics"].preloader.pending.clear()
    assert before == (
        shell.Completer.completions.args,
        len(shell.events.callbacks["pre_run_cell"]),
    )
    assert isinstance(run(shell, CELL), Fit)


def test_what_a_view_needs_loads_before_a_cell_that_is_already_waiting(tmp_path, monkeypatch):
    for name in ("needed_soon", "needed_later"):
        (tmp_path / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    loader = Preloader(["needed_later"])
    before_next_cell("needed_soon")
    loader.resume(), loader.pause()
    assert "needed_soon" in sys.modules


def test_libraries_load_between_cells_and_never_during_one(tmp_path, monkeypatch):
    loader = Preloader(["slow_first", "slow_second"])
    # The first import is under way when the cell begins, and cannot end before that.
    gate = SimpleNamespace(importing=threading.Event(), cell_began=loader._halt)
    monkeypatch.setitem(sys.modules, "gate", gate)
    slow = "import gate\ngate.importing.set()\nwhole = gate.cell_began.wait(60)"
    (tmp_path / "slow_first.py").write_text(slow)
    (tmp_path / "slow_second.py").write_text("whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    loader.resume()
    assert gate.importing.wait(60)
    loader.pause()
    assert sys.modules["slow_first"].whole
    loader.pause(), loader.resume()  # A cell inside the cell.
    loader._thread.join()
    assert "slow_second" not in sys.modules
    loader.resume()
    loader._thread.join()
    assert sys.modules["slow_second"].whole
