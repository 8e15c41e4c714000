"""Whatever a notebook function reads is copied with it, and shows in its digest."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from jbayes.data.frozen import digest, freeze, is_opaque

IMPORTS = """
import abc, collections, dataclasses, enum, functools, logging, pathlib, random, re, threading
import types, typing
import jax, jax.numpy as jnp, numpy as np, pandas as pd, polars as pl, xarray as xr
from scipy import interpolate, sparse, stats
K = 2.0
def g(x): return K * x
"""
NEW_K = "K = 3.0"
# A definition of `f` with f(1) = 2, and a change after which f(1) = 3.
CASES = {
    "vectorize": ("f = np.vectorize(g)", NEW_K),
    "typed vectorize": ("f = np.vectorize(g, otypes=[float])", NEW_K),
    "frompyfunc": ("f = np.frompyfunc(g, 1, 1)", NEW_K),
    "lru_cache": ("f = functools.lru_cache(g)", NEW_K),
    "recursive cache": ("@functools.cache\ndef f(x): return K if x < 0 else f(x - 1)", NEW_K),
    "wraps": ("f = functools.wraps(np.exp)(lambda x: g(x))", NEW_K),
    "singledispatch": ("f = functools.singledispatch(abs); f.register(float, g)", NEW_K),
    "jit of vmap": ("h = jax.jit(jax.vmap(g))\ndef f(x): return h(np.array([x]))[0]", NEW_K),
    "grad": ("f = jax.grad(g)", NEW_K),
    "checkpoint": ("f = jax.checkpoint(g)", NEW_K),
    "jnp.vectorize": ("f = jnp.vectorize(g)", NEW_K),
    "Partial": ("f = jax.tree_util.Partial(g)", NEW_K),
    "custom_vjp": (
        "h = jax.custom_vjp(lambda x: x); h.defvjp(lambda x: (x, None), lambda _, t: (g(t),))\n"
        "f = jax.grad(h)",
        NEW_K,
    ),
    "custom_jvp": (
        "h = jax.custom_jvp(abs); h.defjvps(lambda t, *_: g(t)); f = jax.grad(h)",
        NEW_K,
    ),
    "attribute": ("def f(x): return f.k\nf.k = 2", "f.k = 3"),
    "default": ("def f(x, *, k=[2]): return k[0]", "f.__kwdefaults__['k'][0] = 3"),
    "eval": ("def f(x): return eval('K * x')", NEW_K),
    "globals": ("def f(x): return globals()['K']", NEW_K),
    "sparse": ("A = 2 * sparse.eye_array(999, format='csr')\nf = lambda x: A[5, 5]", "A[5, 5] = 3"),
    "lil": ("A = sparse.lil_matrix([[2.0]])\nf = lambda x: A[0, 0]", "A[0, 0] = 3"),
    "interp1d": ("f = interpolate.interp1d([0, 2], [0.0, 4])", "f.y[1] = 6"),
    "spline": ("f = interpolate.CubicSpline([0, 2], [0, 4])", "f.c[:] *= 1.5"),
    "fitpack": (
        "s = interpolate.UnivariateSpline([0, 2], [0, 4], k=1)\nf = lambda x: s(x)",
        "s = interpolate.UnivariateSpline([0, 2], [0, 6], k=1)",
    ),
    "grid": (
        "s = interpolate.RegularGridInterpolator([[0, 2]], [0.0, 4])\nf = lambda x: s([x])[0]",
        "s.values[1] = 6",
    ),
    "frozen norm": ("d = stats.norm(loc=2)\nf = lambda x: d.mean()", "d.kwds['loc'] = 3"),
    "its method": ("h = stats.gamma(2).mean\nf = lambda x: h()", "h = stats.gamma(3).mean"),
    "norm": ("norm = stats.norm\nf = lambda x: norm.mean(K)", NEW_K),
    "multivariate": (
        "d = stats.multivariate_normal([2.0])\nf = lambda x: d.mean[0]",
        "d.mean[0] = 3",
    ),
    "kde": (
        "d = stats.gaussian_kde([2.0, 5])\nf = lambda x: d.dataset[0, 0]",
        "d.dataset[0, 0] = 3",
    ),
    "polynomial": ("f = np.polynomial.Polynomial([1, 1])", "f.coef[0] = 2"),
    "poly1d": ("f = np.poly1d([1, 1])", "f[0] = 2"),
    "set": ("S = {'a', 'b'}\nf = lambda x: len(S)", "S.add('c')"),
    "literal set": ("f = lambda x: K + (x in {'a', 'b', 'c', 'd'})", NEW_K),
    "deque": ("Q = collections.deque([np.full(9999, 2)])\nf = lambda x: Q[0][50]", "Q[0][50] = 3"),
    "defaultdict": (
        "D = collections.defaultdict(lambda: K)\nf = lambda x: D.pop(D[0] and 0)",
        NEW_K,
    ),
    "Counter": ("D = collections.Counter('aa')\nf = lambda x: D['a']", "D.update('a')"),
    "dict's method": ("D = {1: 2}; f = D.get", "D[1] = 3"),
    "namedtuple": ("P = collections.namedtuple('P', 'k')([2])\nf = lambda x: P.k[0]", "P.k[0] = 3"),
    "NamedTuple": (
        "class P(typing.NamedTuple):\n  k: int\n  def g(self): return K\nf = lambda x: P(0).g()",
        NEW_K,
    ),
    "slots": (
        "class F:\n  __slots__ = ('k',)\n  def __call__(self, x): return self.k\nf = F(); f.k = 2",
        "f.k = 3",
    ),
    "dataclass": (
        "@dataclasses.dataclass(frozen=True, slots=True)\nclass P:\n  k: list[int]\n"
        "p = P([2])\nf = lambda x: dataclasses.replace(p).k[0]",
        "p.k[0] = 3",
    ),
    "constants": ("class C:\n  _k = 2\nf = lambda x: C._k", "C._k = 3"),
    "super": (
        "class A(abc.ABC):\n  def g(self): return K / 4\n"
        "class B(A):\n  def g(self): return 2 * super().g()\n"
        "class C(B):\n  def g(self): return 2 * super(C, self).g()\n"
        "c = C()\nf = lambda x: c.g() * isinstance(c, A)",
        NEW_K,
    ),
    "metaclass": (
        "class M(type):\n  def __new__(m, *a): return super().__new__(m, *a)\n"
        "class A(metaclass=M):\n  def g(self): return K**0.5\n"
        "class C(A):\n  def g(self): return K**0.5 * super().g()\nf = lambda x: C().g()",
        NEW_K,
    ),
    "pytree": (
        "@jax.tree_util.register_pytree_node_class\nclass T:\n"
        "  def tree_flatten(self): return (), None\n"
        "  tree_unflatten = classmethod(lambda cls, *_: cls())\n"
        "  k = property(lambda self: K)\nf = lambda x: jax.jit(lambda t: t.k)(T())",
        NEW_K,
    ),
    "registered dataclass": (
        "@jax.tree_util.register_dataclass\n@dataclasses.dataclass\nclass T:\n  a: float\n"
        "  def g(self): return K * self.a\nf = lambda x: jax.jit(lambda t: t.g())(T(x))",
        NEW_K,
    ),
    "NumPyro class": (
        "import numpyro.distributions as dist\nclass D(dist.Normal):\n"
        "  def __init__(self, x): super().__init__(K * x)\nf = lambda x: D(x).mean",
        NEW_K,
    ),
    "NumPyro constraint": (
        "import numpyro.distributions as dist\nclass C(dist.constraints.Constraint):\n"
        "  low = property(lambda self: K)\n"
        "dist.biject_to.register(C, lambda c: dist.transforms.IdentityTransform())\n"
        "f = lambda x: dist.biject_to(C())(C().low)",
        NEW_K,
    ),
    "generic": (
        "class G(typing.Generic[typing.AnyStr]):\n  k = functools.cached_property(lambda _: K)\n"
        "f = lambda x: G[str]().k",
        NEW_K,
    ),
    "attribute dict": (
        "class D(dict):\n  __getattr__ = dict.__getitem__\nd = D(k=2)\nf = lambda x: d.k",
        "d['k'] = 3",
    ),
    "enum": (
        "E = enum.Enum('E', {'A': 2})\nf = lambda x: E.A.value",
        "E = enum.Enum('E', {'A': 3})",
    ),
    "cycle": ("N = types.SimpleNamespace(k=2); N.me = N\nf = lambda x: N.me.me.k", "N.k = 3"),
    "mask": ("A = np.ma.array([2, 1], mask=[0, 1])\nf = lambda x: A.sum()", "A.mask[1] = False"),
    "object array": ("A = np.array([{0: 2}])\nf = lambda x: A[0][0]", "A[0][0] = 3"),
    "object column": ("T = pd.DataFrame({'a': [[2]]})\nf = lambda x: T.a[0][0]", "T.a[0][0] = 3"),
    "categories": (
        "S = pd.Series(pd.Categorical(['c'], list('abcd')))\nf = lambda x: S.cat.codes[0]",
        "S = S.cat.reorder_categories(list('abdc'))",
    ),
    "coordinates": (
        "A = xr.DataArray([2, 3], {'t': [1, 0]})\nf = lambda x: A.sel(t=1)",
        "A['t'] = [0, 1]",
    ),
    "Dataset": ("D = xr.Dataset({'a': ('t', [2] * 999)})\nf = lambda x: D.a[500]", "D.a[500] = 3"),
    "Polars": (
        "T = pl.DataFrame({'a': [2] * 99, 'b': 'u'})\nf = lambda x: T[50, 0]",
        "T[50, 0] = 3",
    ),
    "generator": (
        "R = np.random.default_rng(0)\nf = lambda x: R.bit_generator.state['has_uint32'] + 2",
        "R.random(dtype='float32')",
    ),
    "key": (
        "key = jax.random.key(2)\nf = lambda x: jax.random.key_data(key)[1]",
        "key = jax.random.key(3)",
    ),
    "fixtures": (
        "log, lock, word = logging.getLogger('f'), threading.Lock(), re.compile('a')\n"
        "path = pathlib.Path('a')\nf = lambda x: log and lock and word and path and K",
        NEW_K,
    ),
}


def defined(code):
    scope = {"__name__": "__main__"}
    exec(IMPORTS + code, scope)
    return scope


def assert_follows(scope, change):
    old = freeze(scope["f"])
    assert not is_opaque(old)
    assert float(scope["f"](1.0)) == pytest.approx(2)
    assert digest(freeze(scope["f"])) == digest(old), "a call is no change"
    before = digest(old)
    change()
    new = freeze(scope["f"])
    assert [float(old(1.0)), float(new(1.0))] == pytest.approx([2, 3])
    assert digest(old) == digest(freeze(old)) == before != digest(new)


@pytest.mark.parametrize("case", CASES)
def test_a_change_reaches_the_new_copy_and_not_the_old(case):
    code, change = CASES[case]
    scope = defined(code)
    assert_follows(scope, lambda: exec(change, scope))


def test_digests_are_the_same_in_another_process():
    script = """if True:
        import runpy, sys
        own = runpy.run_path(sys.argv[1])
        print(*own["digests"](), sep="\\n")
    """
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script, __file__], env=env, text=True)
    assert printed.splitlines() == digests()


def digests():
    return [f"{name} {digest(freeze(defined(code)['f']))}" for name, (code, _) in CASES.items()]


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "lab"
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    (folder / "rates.py").write_text("K = 2\nUNREAD = 0\ndef g(x): return K * x\n")
    (folder / "late.py").write_text("def g(x):\n  from .rates import K\n  return K * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    for name in ("lab", "lab.rates", "lab.late"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "import lab.rates\nf = lambda x: lab.rates.K * x",
        "from lab import rates\nf = lambda x: rates.g(x)",
        "from lab import rates\nread = lambda module: module.K\nf = lambda x: read(rates)",
        "from lab import rates\nname = 'K'\nf = lambda x: getattr(rates, name)",
        "def f(x):\n  import lab.rates\n  return lab.rates.K",
        "from lab.late import g as f",
    ],
)
def test_the_users_own_modules_are_copied(package, code, reload):
    def change():
        rates = sys.modules["lab.rates"]
        if reload:
            (package / "rates.py").write_text("K = 3\nUNREAD = 0\ndef g(x): return x * K\n")
            importlib.reload(rates)
        else:
            rates.K = 3

    assert_follows(defined(code), change)


def test_what_a_function_does_not_read_is_no_change(package):
    scope = defined("from lab import rates\nreal = 0\nf = lambda x: rates.K * x.real")
    before = digest(freeze(scope["f"]))
    exec("rates.UNREAD = real = 1\n\n# A remark.\nf = lambda x: rates.K * x.real", scope)
    assert digest(freeze(scope["f"])) == before


def test_the_methods_of_a_shared_class_count():
    scope = defined("class E(enum.Enum):\n  A = 1\n  def g(self): return K\nf = lambda x: E.A.g()")
    before = digest(freeze(scope["f"]))
    scope["K"] = 3.0
    assert digest(freeze(scope["f"])) != before


def test_functions_that_shared_a_global_still_do():
    code = "def load():\n  global TABLE\n  TABLE = [K]\ndef f(x):\n  load()\n  return TABLE[0]"
    assert freeze(defined(code)["f"])(1) == 2


def test_each_copy_of_a_copy_draws_the_same_random_numbers():
    scope = defined("rng = np.random.default_rng(4)\nf = lambda x: rng.normal()")
    frozen, first = freeze(scope["f"]), np.random.default_rng(4).normal()
    assert [frozen(0), freeze(frozen)(0), scope["f"](0)] == [first] * 3


def test_a_cached_function_keeps_no_tracer():
    scope = defined("h = functools.cache(lambda: jnp.arange(3.0))\nf = lambda x: x * h().sum()")
    frozen, jit = freeze(scope["f"]), scope["jax"].jit
    assert [jit(frozen)(1.0), jit(lambda x: -frozen(x))(1.0)] == [3, -3]


def test_a_resource_is_shared_and_left_open(tmp_path):
    (tmp_path / "k.txt").write_text("2")
    with open(tmp_path / "k.txt") as file:
        code = (
            "class F:\n  def __call__(self, x): return float(self.file.read())\n"
            "  def __del__(self): self.file.close()\nf = F()"
        )
        function = defined(code)["f"]
        function.file = file
        assert is_opaque(freeze(function))
        assert freeze(function)(0) == 2 and not file.closed
