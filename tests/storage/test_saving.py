import errno
import os
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jbayes
from jbayes import ModelError
from jbayes.compiler import REWRITES, compile_model
from jbayes.storage import loading

FIXTURE = Path(__file__).with_name("format_1.nc")
SOURCE = """
s ~ HalfNormal(width)
a[month] ~ Normal(0, s)
M ~ DiscreteUniform(0, 20)
`mg/L` ~ Normal(0, 1)
effect = a[month] + M / 20 * `mg/L` + standardize(draw)
grade ~ OrderedLogistic(effect, [-1, 1])
"""
NAMES = ["s", "a", "M", "mg/L", "effect", "grade"]


def table():
    """Labels, names and an index that NetCDF has no place for."""
    grades = ["low", "high", None, "mid", "high", "low"]
    return pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=2, freq="M").repeat(3),
            "mg/L": [0.1, np.nan, -1.2, 0.4, 2.0, -0.3],
            "draw": [1, 5, 2, 3, 8, 0],
            "grade": pd.Categorical(grades, ["low", "mid", "high"], ordered=True),
            "private": "never read",
        },
        index=pd.date_range("2020-01-01", periods=6, tz="Europe/Oslo"),
    )


def fitted(**options):
    options = {"seed": 1, "draws": 100, "chains": 2, "quiet": True, **options}
    return jbayes.fit(SOURCE, table(), scope={"width": 1.5}, **options).wait()


@pytest.fixture(scope="module")
def fit():
    return fitted()


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return path


@pytest.fixture
def copy(saved, tmp_path):
    (path := tmp_path / "copy.nc").write_bytes(saved.read_bytes())
    return path


def test_a_loaded_fit_has_the_same_draws_model_and_options(fit, saved):
    loaded = jbayes.load(saved)
    assert loaded.status == "done" and loaded.options.decisive() == fit.options.decisive()
    assert loaded.graph.fingerprint == fit.graph.fingerprint
    for name in NAMES:
        xr.testing.assert_identical(loaded[name], fit[name])
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert loaded.diagnose() == fit.diagnose()


def test_a_loaded_fit_predicts_and_compares(fit, saved):
    loaded, new = jbayes.load(saved), table().iloc[4:].drop(columns="grade")
    xr.testing.assert_identical(loaded.predict(new), fit.predict(new))
    assert jbayes.compare(a=fit, b=loaded, by="waic")["difference"].abs().max() < 1e-9


def test_a_loaded_fit_extends_to_the_draws_of_an_unbroken_run(fit, saved):
    extended = jbayes.load(saved).extend(50)
    xr.testing.assert_identical(extended["a"], fitted(draws=150)["a"])
    xr.testing.assert_identical(extended["grade"][:, :100], fit["grade"])


def test_arviz_opens_the_file(fit, saved):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz
    idata = arviz.from_netcdf(saved)
    np.testing.assert_array_equal(idata["posterior"]["a"], fit["a"])
    assert list(arviz.summary(idata, var_names="a").index) == ["a[2020-01]", "a[2020-02]"]


def test_only_the_columns_that_the_model_read_are_in_the_file(saved):
    assert b"never read" not in saved.read_bytes()


def test_an_approximate_fit_keeps_its_figures(tmp_path):
    fit = jbayes.fit("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"y": 1}, method="advi", quiet=True)
    fit.save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc")
    assert (loaded.elbo, loaded.seed, loaded.diagnose()) == (fit.elbo, fit.seed, fit.diagnose())
    xr.testing.assert_identical(loaded["m"], fit["m"])


def test_a_fit_that_was_stopped_before_any_draw_loads_and_resumes(fit, tmp_path):
    fit.refit().stop().save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc")
    assert loaded.status == "stopped"
    xr.testing.assert_identical(loaded.resume()["a"], fit["a"])


@pytest.mark.parametrize("coordinates", ["the same", "centred", "unsummed"])
def test_a_release_with_another_sampler_gives_the_saved_draws_and_extends(
    fit, saved, monkeypatch, coordinates
):
    monkeypatch.setattr("jbayes.inference.saved.STATE_VERSION", -1)
    if coordinates == "centred":
        monkeypatch.setattr(
            loading, "compile_model", lambda g, *_, **__: compile_model(g, REWRITES)
        )
    if coordinates == "unsummed":
        monkeypatch.setattr("jbayes.limits.ENUMERATION", 0)
    loaded = jbayes.load(saved)
    assert (loaded.compiled.treatment["M"] == "Metropolis") == (coordinates == "unsummed")
    assert np.array_equal(loaded.snapshot.draws.x, fit.snapshot.draws.x) == (
        coordinates == "the same"
    )
    if coordinates == "the same":
        assert loaded.extend(20)["s"].shape == (2, 120)
    for name in NAMES:
        xr.testing.assert_allclose(loaded[name][:, :100], fit[name], rtol=1e-9)


def test_recovered_positions_have_their_own_log_density(monkeypatch):
    path = FIXTURE.with_name("release_0_1") / "groups.nc"
    before = jbayes.load(path).idata["sample_stats"]["lp"]
    monkeypatch.setattr(loading, "compile_model", lambda g, *_, **__: compile_model(g, REWRITES))
    loaded = jbayes.load(path)
    s, a, mu = (loaded[name].values for name in ("s", "a", "mu"))
    wanted = stats.halfnorm.logpdf(s, 0, 2) + np.log(s)
    wanted += stats.norm.logpdf(a, 0, s[..., None]).sum(-1)
    wanted += stats.norm.logpdf(loaded.graph.columns["y"].values, mu).sum(-1)
    assert not np.allclose(before, wanted)
    np.testing.assert_allclose(loaded.idata["sample_stats"]["lp"], wanted)


def test_values_that_rounded_onto_a_bound_are_recovered_too(tmp_path, monkeypatch):
    source = "c ~ Gamma(1, 50)\nv[3] ~ Beta(1, c)\ny ~ Normal(stick_breaking(v)[0], 1)"
    fit = jbayes.fit(source, {"y": 1.0}, seed=1, draws=50, quiet=True)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(loading, "compile_model", lambda g, *_, **__: compile_model(g, REWRITES))
    loaded = jbayes.load(tmp_path / "fit.nc")
    assert (fit["v"] == 1).any() and not np.allclose(loaded.snapshot.draws.x, fit.snapshot.draws.x)
    xr.testing.assert_allclose(loaded["v"], fit["v"], rtol=1e-12)


def test_a_file_of_format_1_opens_whole():
    """`FIXTURE` was written by `fitted(draws=20).save(FIXTURE)`. Never write it again."""
    loaded, plain = jbayes.load(FIXTURE), xr.open_datatree(FIXTURE, engine="h5netcdf")
    assert plain.attrs["jbayes_format"] == 1 and loaded.graph.source == SOURCE
    for name in ("s", "a", "M", "effect"):
        np.testing.assert_allclose(loaded[name], plain["posterior"][name], rtol=1e-9)
    assert loaded["a"].indexes["month"].equals(pd.period_range("2020-01", periods=2, freq="M"))
    assert loaded.predict(table()[:2])["grade"].shape == (2, 20, 2)
    assert loaded.extend(5)["s"].shape == (2, 25)


class TestNotebookFunctions:
    @pytest.fixture(scope="class")
    @staticmethod
    def pair(tmp_path_factory):
        source = "b[2] ~ Normal(0, 1)\nhalf = shrink(b)\ny ~ Normal(bend(b[0]) + spread(x), 1)"
        scope = {"bend": lambda b: 2 * b, "spread": np.sqrt, "shrink": lambda b: b / 2}
        fit = jbayes.fit(source, {"x": [1, 4], "y": [1, 2]}, scope=scope, draws=50, quiet=True)
        fit.save(path := tmp_path_factory.mktemp("functions") / "fit.nc")
        return fit, path, scope

    def test_any_functions_that_give_the_same_density_serve(self, pair):
        fit, path, scope = pair
        loaded = jbayes.load(path, scope | {"bend": lambda b: b + b, "x": "not the saved x"})
        xr.testing.assert_allclose(loaded["bend(b[0])"], fit["bend(b[0])"])

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (None, "calls `shrink`, `bend` and `spread`|holds no code"),
            ({"bend": lambda b: 2.001 * b}, "`y` no longer gives"),
            ({"spread": lambda x: x}, "`y` no longer gives"),
            ({"shrink": lambda b: b[::-1] / 2}, "`half` no longer gives"),
            ({"shrink": lambda b: b.sum()}, "`half` no longer gives"),
            ({"bend": lambda: 1}, "`bend` failed"),
        ],
    )
    def test_otherwise_the_draws_load_and_nothing_is_recomputed(self, pair, change, words):
        fit, path, scope = pair
        loaded = jbayes.load(path, change and scope | change)
        np.testing.assert_array_equal(loaded["half"], fit["half"])
        pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
        assert loaded.idata["posterior"]["b"].shape == (4, 50, 2) and "done" in repr(loaded)
        assert "only its saved draws" in loaded.diagnose()[0]
        computing = [loaded.predict, loaded.loo, loaded.refit, loaded.prior, loaded.plot_trace]
        for call in (*computing, lambda: loaded.extend(1), lambda: loaded["b + 1"]):
            with pytest.raises(ModelError, match=words):
                call()
        assert {name for name in dir(fit) if name[0] != "_"} <= set(dir(loaded))


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.6, 0.95])
def test_a_truncated_file_is_refused(copy, share):
    copy.write_bytes(copy.read_bytes()[: int(share * copy.stat().st_size)])
    with pytest.raises(ModelError, match="damaged"):
        jbayes.load(copy)


def test_a_flipped_bit_anywhere_is_noticed(copy):
    whole = copy.read_bytes()
    for place in np.random.default_rng(0).integers(len(whole) - 20, size=30):
        copy.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(ModelError, match="damaged"):
            jbayes.load(copy)


def test_a_later_format_a_foreign_file_and_a_missing_one_are_each_explained(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["jbayes_format"] = 2
    with pytest.raises(ModelError, match="has format 2"):
        jbayes.load(copy)
    xr.Dataset({"a": 1}).to_netcdf(copy, engine="h5netcdf")
    with pytest.raises(ModelError, match="jbayes did not write it"):
        jbayes.load(copy)
    with pytest.raises(ModelError, match="No such file"):
        jbayes.load(copy.with_name("absent.nc"))


def test_a_full_disk_leaves_the_earlier_file_and_no_other(fit, copy, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = copy.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelError, match="No space left"):
        fit.save(copy)
    assert copy.read_bytes() == earlier and list(copy.parent.iterdir()) == [copy]


def test_saving_again_keeps_the_files_permissions_and_links(fit, copy):
    copy.chmod(0o600)
    (link := copy.with_name("link.nc")).symlink_to(copy)
    fit.save(link)
    assert link.is_symlink() and copy.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("kind", ["text", "NetCDF", "link", "folder", "pipe"])
def test_saving_spares_what_is_no_fit(fit, tmp_path, kind):
    path, table = tmp_path / "target", tmp_path / "table.csv"
    table.write_text("y\n1\n")
    make = {
        "text": lambda: path.write_text("x"),
        "NetCDF": lambda: xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf"),
        "link": lambda: path.symlink_to(table),
        "folder": path.mkdir,
        "pipe": lambda: os.mkfifo(path),
    }
    make[kind]()
    before = path.stat()
    with pytest.raises(ModelError, match="exists, and is not a saved fit"):
        fit.save(path)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert sorted(tmp_path.iterdir()) == [table, path]


def test_saving_replaces_an_empty_file_and_a_fit_that_another_program_edited(fit, saved, copy):
    with h5py.File(copy, "r+") as file:
        file["notes"] = np.arange(1000)
    (empty := copy.with_name("empty")).touch()
    for path in (copy, empty):
        fit.save(path)
        assert path.stat().st_size == saved.stat().st_size
