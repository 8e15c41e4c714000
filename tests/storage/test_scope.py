"""What the text of a file may call. Whatever must not run would at most touch a marker file."""

import functools
import importlib
import os
import sys

import numpy as np
import pytest

import jbayes
from jbayes import ModelError
from jbayes.data import to_column
from jbayes.language import build
from jbayes.storage import netcdf, pure
from jbayes.storage.scope import FileScope

SOURCE = "m ~ Bernoulli(0.5)\ny ~ Normal(m, 1)"
DATA = {"x": [0.2, 0.7], "y": [0.5, 1.0]}
NOTEBOOK = """
import dataclasses, functools, io, math, os, pathlib, types
from os import remove
import jax, jax.numpy as jnp, jax.scipy.special, jax.scipy.stats
import numpy as np, numpyro, numpyro.distributions as dist, pandas as pd, scipy
import scipy.interpolate
from numpy import savetxt
from scipy.special import expit
from scipy.stats import norm
import jbayes, own_module

table, array, place = pd.DataFrame({"a": [1]}), np.ones(2), pathlib.Path(marker)
def twice(x): return 2 * x
def apply(f, x): return f(x)
def shifted(m): return dist.Normal(m + 1, 1)
class Curve:
    def __call__(self, x): return x
    def at(self, x): return x
    @staticmethod
    def flat(x): return x
    @property
    def inner(self): return self
class Log(io.FileIO): pass
class Frame(pd.DataFrame): pass
class Wide(dist.Normal): pass
@dataclasses.dataclass(slots=True)
class Settings: link: object
curve, frame, settings = Curve(), Frame({"a": [1]}), Settings(twice)
space = types.SimpleNamespace(f=twice, write=np.savetxt)
jitted, mapped, each = jax.jit(twice), jax.vmap(twice), np.vectorize(twice)
clipped, writer = functools.partial(np.clip, a_min=0, a_max=1), functools.partial(np.savetxt)
each_removed, as_ufunc = np.vectorize(remove), np.frompyfunc(remove, 1, 1)
frozen, spline = norm(1, 2), scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "own_module.py").write_text("import os\ndef half(x): return x / 2\n")
    names = {"__name__": "__main__", "marker": str(folder / "marker.npy")}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        exec(compile(NOTEBOOK, "<ipython-input-1>", "exec"), names)
    names["fit"] = jbayes.fit(SOURCE, DATA, draws=4, quiet=True)
    names["fit"].save(folder / "fit.nc")
    yield names, netcdf.read(folder / "fit.nc")
    del sys.modules["own_module"]


@pytest.fixture
def load(notebook, monkeypatch):
    """Loads a file that has one more line, and lists these functions."""
    names, (record, tree) = notebook

    def run(line, functions, scope=names, **values):
        source = f"{SOURCE}\n{line}".replace("MARKER", repr(names["marker"]))
        edits = {"source": source, "functions": dict.fromkeys(functions, ""), "notebook": values}
        monkeypatch.setattr(netcdf, "read", lambda _: (record | edits, tree))
        return jbayes.load("fit.nc", scope)

    return run


@pytest.fixture
def marker(notebook):
    path = notebook[0]["place"]
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "call",
    [
        "np.savetxt(MARKER, y)",
        "`np.savetxt`(MARKER, y)",
        "savetxt(MARKER, y)",
        "jnp.save(MARKER, y)",
        "np.lib.npyio.DataSource(MARKER)",
        "np.memmap(MARKER, 'uint8', 'w+', 0, 1)",
        "own_module.os.mkdir(MARKER)",
        "twice.__globals__.clear()",
        "table.to_csv(MARKER)",
        "frame.to_csv(MARKER)",
        "table.values.tofile(MARKER)",
        "array.tofile(MARKER)",
        "place.touch()",
        "Log(MARKER, 'w')",
        "space.write(MARKER, y)",
        "writer(MARKER, y)",
        "fit.save(MARKER)",
        "jbayes.load(MARKER)",
        "frozen.rvs()",
        "scipy.stats.rv_continuous()",
        "numpyro.set_host_device_count(1)",
    ],
)
@pytest.mark.parametrize("line", ["k = {}", "k ~ {}"])
def test_a_function_with_effects_is_not_called(load, marker, line, call):
    loaded = load(line.format(call), [call.partition("(")[0].strip("`")])
    assert not marker.exists() and loaded["m"].shape == (4, 4)
    with pytest.raises(ModelError, match="pass its functions by name"):
        loaded.predict()


@pytest.mark.parametrize("name", ["remove", "each_removed", "as_ufunc"])
@pytest.mark.parametrize("line", ["k = {}(MARKER)", "k = apply({}, MARKER)"])
def test_nor_is_one_that_was_imported_wrapped_or_handed_to_another(load, marker, line, name):
    marker.touch()
    loaded = load(line.format(name), ["apply", name])
    assert marker.exists() and f'"{name}": {name}' in loaded.diagnose()[0]


@pytest.mark.parametrize(
    "line",
    [
        "k = np.savetxt(MARKER, y)",
        "k = savetxt(MARKER, y)",
        "k = w.values.tofile(MARKER)",
        "k = w.values.T.tofile(MARKER)",
        "k = curve.inner.at(y)",
        "k = twice.__code__.co_argcount",
        "k = fit.idata",
    ],
)
def test_a_name_that_the_file_does_not_list_is_out_of_reach(load, marker, line):
    loaded = load(line, ["np.exp", "twice", "curve"], w=to_column("w", [1.0]))
    assert not marker.exists() and "only its saved draws" in loaded.diagnose()[0]


def test_a_value_in_the_file_is_no_object_to_call(load, marker):
    loaded = load("k = p.touch()", [], p=marker)
    assert not marker.exists() and "only its saved draws" in loaded.diagnose()[0]


def test_a_property_of_a_library_is_not_read(load, marker):
    class Lazy:
        result = property(functools.partial(lambda _: marker.touch()))

    for line, listed in (("k = lazy.result", []), ("k = lazy.result.f(y)", ["lazy.result.f"])):
        assert "only its saved draws" in load(line, listed, {"lazy": Lazy()}).diagnose()[0]
    assert not marker.exists()


@pytest.mark.parametrize("name", ["np.savetxt", "savetxt"])
def test_the_remedy_allows_it(load, notebook, marker, name):
    line, listed = f"k = twice(y) + 0 * {name}(MARKER, y)", ["twice", name]
    remedy = load(line, listed).diagnose()[0].partition("`scope=")[2].partition("`")[0]
    load(line, listed, eval(remedy, notebook[0]))
    np.testing.assert_array_equal(np.loadtxt(marker), DATA["y"])


@pytest.mark.parametrize(
    "line",
    [
        *(f"k = {name}(x)" for name in (
            "np.exp", "np.sort", "np.asarray", "np.linalg.norm", "np.maximum.accumulate",
            "jnp.tanh", "jnp.linalg.norm", "jnp.float64", "jax.nn.relu", "jax.nn.softplus",
            "jax.lax.cummax", "jax.scipy.special.gammaln", "jax.scipy.stats.norm.logcdf",
            "scipy.special.erf", "scipy.special.logsumexp", "scipy.stats.norm.cdf",
            "scipy.stats.rankdata", "expit", "norm.ppf", "frozen.logpdf", "spline",
            "twice", "own_module.half", "curve", "curve.at", "Curve.flat", "curve.inner.at",
            "space.f", "settings.link", "jitted", "mapped", "each", "clipped",
        )),
        "k = math.erf(1)",
        "k = apply(expit, x)",
        "x ~ dist.Gumbel(m, 1)",
        "x ~ numpyro.distributions.TruncatedNormal(m, 1, low=0)",
        "x ~ Wide(m, 1)",
        "x ~ shifted(m)",
    ],
)  # fmt: skip
def test_pure_functions_and_the_users_own_are_within_reach(notebook, line):
    names, _ = notebook
    called = [line.split()[2].partition("(")[0], *(["expit"] if "apply" in line else [])]
    scope = FileScope({}, called, names)
    assert all(scope[name] == eval(name, names) for name in called)
    if line.startswith("k = ") and "j" not in line and "mapped" not in line:  # No compile.
        assert set(build(f"{SOURCE}\n{line}", DATA, scope).notebook) == set(called)


def test_a_saved_model_with_such_functions_loads_whole(notebook, tmp_path):
    source = "m ~ Bernoulli(0.5)\nk = own_module.half(norm.cdf(x))\ny ~ Normal(m + np.sqrt(k), 1)"
    fit = jbayes.fit(source, DATA, scope=notebook[0], draws=4, quiet=True)
    fit.save(tmp_path / "fit.nc")
    loaded = jbayes.load(tmp_path / "fit.nc", notebook[0])
    assert loaded.predict({"x": [0.1]})["y"].equals(fit.predict({"x": [0.1]})["y"])


def test_no_listed_module_lets_in_a_function_that_takes_a_file():
    for module in map(importlib.import_module, pure.MODULES):
        for name, member in list(vars(module).items()):
            code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
            if code and {"file", "fname", "filename"} & {*code.co_varnames[: code.co_argcount]}:
                assert not pure.is_pure(member), name
    assert not any(map(pure.is_pure, [os.remove, eval, np.load, np.fromfile, np.random.seed]))
