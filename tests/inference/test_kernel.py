import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from jax import lax

from jbayes.backend import cache, kernel, native, threads
from jbayes.backend.kernel import Kernel
from jbayes.backend.releases import enable_x64
from jbayes.backend.threads import one_blas_thread
from jbayes.target import Program


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JBAYES_CACHE_DIR", str(tmp_path))
    return tmp_path / "executables"


@pytest.fixture
def builds(monkeypatch):
    keys, build = [], Kernel._build

    def counted(self, key, arguments):
        keys.append(key)
        return build(self, key, arguments)

    monkeypatch.setattr(Kernel, "_build", counted)
    return keys


def scaled(program, x, *, by=1):
    return by * program(x)


def shift(key, constant):
    return Program(key, lambda constants, x: x + constants[0], [np.asarray(constant, float)])


def restart():
    kernel._slot.cache_clear()


def test_one_compile_serves_any_constants_and_the_next_kernel(folder, builds):
    key = uuid.uuid4().hex
    assert [Kernel(scaled, shift(key, c))(1e-12) for c in (1, 2)] == [1 + 1e-12, 2 + 1e-12]
    restart()
    assert Kernel(scaled, shift(key, 5))(1.0) == 6
    assert len(builds) == 1
    assert os.name != "posix" or folder.stat().st_mode & 0o077 == 0


def test_whatever_changes_the_function_changes_the_key(folder, builds, monkeypatch):
    key = uuid.uuid4().hex
    assert Kernel(scaled, shift(key, 1))(1.0) == 2
    assert Kernel(scaled, shift(key, 1), by=3)(1.0) == 6
    assert Kernel(scaled, shift(key, [1, 2]))(1.0).tolist() == [2, 3]
    assert Kernel(scaled, shift(key, 1))(np.ones(1)).tolist() == [2]
    assert Kernel(scaled, Program(key + "!", lambda c, x: x - c[0], [np.array(1.0)]))(1.0) == 0
    restart()
    monkeypatch.setattr(cache, "_installation", lambda: "another release or processor")
    assert Kernel(scaled, shift(key, 1))(1.0) == 2
    assert len(builds) == 6


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:999] + b[:998:-1]]
)
def test_a_damaged_entry_is_replaced(folder, builds, damage):
    program = shift(uuid.uuid4().hex, 1)
    Kernel(scaled, program)(1.0)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        restart()
        assert Kernel(scaled, program)(1.0) == 2
    assert len(builds) == 2


def test_xla_logs_nothing_while_an_entry_loads_and_as_before_afterwards(
    folder, builds, monkeypatch, capfd
):
    from jax.experimental import serialize_executable
    from jaxlib import utils

    levels, load, set_level = (
        [],
        serialize_executable.deserialize_and_load,
        utils.absl_set_min_log_level,
    )
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.setattr(utils, "absl_set_min_log_level", lambda n: levels.append(n) or set_level(n))
    monkeypatch.setattr(
        serialize_executable, "deserialize_and_load", lambda *a: levels.append("load") or load(*a)
    )
    program = shift(uuid.uuid4().hex, 1)
    Kernel(scaled, program)(1.0)
    restart()
    assert Kernel(scaled, program)(1.0) == 2
    assert len(builds) == 1 and capfd.readouterr().err == ""
    assert levels == [3, "load", 1]


def test_the_oldest_entries_make_room(folder, monkeypatch):
    Kernel(scaled, shift(uuid.uuid4().hex, 1))(1.0)
    (oldest,) = folder.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * oldest.stat().st_size)
    for _ in range(2):
        Kernel(scaled, shift(uuid.uuid4().hex, 1))(1.0)
    assert len(list(folder.iterdir())) == 2
    assert not oldest.exists()


@pytest.mark.parametrize("kind", ["off", "a file", "open to others"])
def test_without_a_private_folder_nothing_is_kept(folder, monkeypatch, kind):
    monkeypatch.chdir(folder.parent)
    if kind == "off":
        monkeypatch.setenv("JBAYES_CACHE_DIR", "off")
    elif kind == "a file":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    assert Kernel(scaled, shift(uuid.uuid4().hex, 1))(1.0) == 2
    assert not list(folder.parent.rglob("*.xla"))


def test_a_fresh_process_loads_an_executable_that_needs_lapack(folder):
    script = """if True:
        import functools, sys, jax, jax.numpy as jnp, numpy as np
        from jbayes.backend.kernel import Kernel
        def factor(a): return jnp.linalg.cholesky(a)
        if sys.argv[1] == "load":
            Kernel._build = None
            # As where the default backend is an accelerator.
            lower = functools.partialmethod(jax.stages.Traced.lower, lowering_platforms=("tpu",))
            jax.stages.Traced.lower = lower
        print(Kernel(factor)(4 * np.eye(2))[0, 0])
    """
    for step in "build", "load":
        assert subprocess.check_output([sys.executable, "-c", script, step], text=True) == "2.0\n"


@pytest.fixture
def jax_cache(tmp_path):
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    settings = {
        "jax_compilation_cache_dir": str(tmp_path / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: getattr(jax.config, name) for name in settings}
    for each in settings, before:
        for name, value in each.items():
            jax.config.update(name, value)
        reset_cache()
        if each is settings:
            yield


def squashed(a):
    return jnp.tanh(a).sum() * a


@pytest.mark.parametrize("noticed", [True, False])
def test_an_executable_from_the_cache_of_jax_breaks_no_later_kernel(
    folder, jax_cache, monkeypatch, noticed
):
    if not noticed:
        monkeypatch.setattr(cache, "_JAX_CACHE_HIT", "renamed")
    restart()
    Kernel(squashed)(np.ones(3))
    (entry,) = folder.iterdir()
    entry.unlink()
    for _ in range(3):
        restart()
        assert Kernel(squashed)(np.ones(3)) == pytest.approx(3 * np.tanh(1))
        assert entry.exists() != noticed


@pytest.mark.parametrize("whole", [False, True])
def test_a_flag_that_xla_does_not_know_is_left_out(folder, monkeypatch, whole):
    for options in native.PLAIN_OPTIONS, native.OPTIONS:
        monkeypatch.setitem(options, "xla_cpu_flag_of_yesteryear", True)
    monkeypatch.setitem(native.PLAIN_OPTIONS, "xla_cpu_prefer_vector_width", "wide")
    assert Kernel(scaled, shift(uuid.uuid4().hex, 1), native=whole)(np.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("module", ["xla_metadata", "serialize_executable"])
def test_no_experimental_module_of_jax_is_needed(folder, monkeypatch, module):
    monkeypatch.setitem(sys.modules, f"jax.experimental.{module}", None)
    monkeypatch.delattr(jax.experimental, module, raising=False)
    assert Kernel(scaled, shift(uuid.uuid4().hex, 1), native=True)(np.ones(2)).tolist() == [2, 2]


def blas_threads(a):
    def count(_):
        return np.float64(
            max(
                each["num_threads"]
                for each in threadpoolctl.threadpool_info()
                if each["user_api"] == "blas"
            )
        )

    return jax.pure_callback(count, a[0, 0], jnp.linalg.cholesky(a))


def test_lapack_gets_one_thread_while_a_kernel_runs():
    Kernel(blas_threads)(np.eye(2))
    with threadpoolctl.threadpool_limits(2):
        assert Kernel(blas_threads)(np.eye(2)) == 1
        assert {
            each["num_threads"]
            for each in threadpoolctl.threadpool_info()
            if each["user_api"] == "blas"
        } == {2}


INDEX = np.array([3, 0, 0, 2, 1, 3])
OPERATIONS = {
    "gather": lambda x: (x[INDEX] ** 3).sum(),
    "scatter": lambda x: (jnp.zeros(4).at[INDEX].add(x[:6] ** 2) ** 2).sum(),
    "products": lambda x: jnp.tanh(jnp.outer(x, x) @ jnp.outer(x, x) @ x / 99).sum(),
    "scans": lambda x: lax.scan(lambda c, a: (c * a + 1, c), 0.0, jnp.cumsum(x))[1].sum(),
    "logs": lambda x: jax.nn.logsumexp(jnp.log1p(x) * jnp.log(x)),
    "gamma": lambda x: lax.lgamma(x).sum(),
    "sort": lambda x: jnp.sort(x)[3],
    "top": lambda x: lax.top_k(x, 3)[0].sum(),
    "lapack": lambda x: jnp.linalg.cholesky(jnp.outer(x, x) + jnp.eye(40)).sum(),
    "callback": lambda x: x[0] * jax.pure_callback(np.sum, x[0], lax.stop_gradient(x)),
}


def descend(x, unused, empty, steps, *, name):
    return lax.fori_loop(0, steps, lambda _, x: x - 1e-6 * jax.grad(OPERATIONS[name])(x), x)


@pytest.mark.parametrize("name", OPERATIONS)
def test_one_machine_function_computes_what_plain_jax_does(folder, name, capfd):
    arguments = np.random.default_rng(0).uniform(0.1, 0.9, 40), np.ones(3), np.ones(0), 3
    whole = Kernel(descend, native=True, name=name)
    with enable_x64(True):
        expected = jax.jit(descend, static_argnames="name")(*arguments, name=name)
    np.testing.assert_allclose(
        whole(*arguments) - arguments[0], np.asarray(expected) - arguments[0], rtol=1e-7
    )
    assert "LLVM" not in capfd.readouterr().err
    entry = whole._executable(arguments).compiled.as_text().partition("\nENTRY")[2]
    if name not in ("gamma", "sort", "top", "lapack", "callback"):
        assert "xla_cpu_small_call" in entry
        assert " while(" not in entry


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists libraries in /proc.")
def test_blas_is_found_without_the_c_loaders_lock(monkeypatch):
    """Python that runs under it deadlocks with an import on another thread."""
    expected = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    monkeypatch.setattr(threads._Controller, "_get_libc", None)
    found = threads._Controller._from_controllers([])
    found._find_libraries_with_dl_iterate_phdr()
    paths = {each["filepath"] for each in found.select(user_api="blas").info()}
    assert paths == {each["filepath"] for each in expected} != set()


def test_blas_is_limited_from_a_thread_after_another_has_limited_it():
    def counts():
        with one_blas_thread():
            found = threadpoolctl.threadpool_info()
            return {each["num_threads"] for each in found if each["user_api"] == "blas"}

    with ThreadPoolExecutor(1) as other:
        assert counts() == other.submit(counts).result() == counts() == {1}
