import enum
import errno
import os
import subprocess
import sys
import time

import pandas as pd
import pytest
import xarray as xr
from IPython.core.interactiveshell import InteractiveShell

import jbayes
from jbayes import ModelError
from jbayes.storage import cache

SOURCE = "mu ~ Normal(0, width)\ny ~ Normal(mu, 2)"
DATA = {"y": [1.0, 2.5, 0.5, 4.0]}
LONG = {"warmup": 10_000, "draws": 1000, "thin": 20}
# It writes at every report of the given phase, and is killed in the middle of its second write.
CHILD = f"""
import os, sys, jbayes
from jbayes.inference.nuts import sampler
from jbayes.storage import cache
sampler.PACE = 0  # A report after each window, however quick the machine.
cache.LEAST_SECONDS, cache.SHARE, save, writes = 0, 1e9, cache.save, []

def save_in_phase(*args):
    if fit.snapshot.progress[0].phase == sys.argv[2]:
        save(*args)

def fsync(file):
    writes.append(file)
    if len(writes) == 2:
        os.ftruncate(file, 1000)
        os.kill(os.getpid(), 9)

cache.save, os.fsync = save_in_phase, fsync
fit = jbayes.fit({SOURCE!r}, {DATA}, scope={{"width": 10}}, cache=sys.argv[1], **{LONG})
fit.wait()
"""


def start(path, source=SOURCE, data=DATA, width=10, **options):
    options = {"draws": 100, "quiet": True, **options}
    return jbayes.fit(source, data, scope={"width": width}, cache=path, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


def test_the_same_call_loads_the_finished_run_and_its_seed(path):
    first = start(path).wait()
    written = path.stat().st_mtime_ns
    again = start(path)
    assert again.status == "done" and again.seed == first.seed
    xr.testing.assert_identical(again["mu"], first["mu"])
    assert path.stat().st_mtime_ns == written


def test_extending_is_kept_too(path):
    start(path).extend(50).wait()
    assert start(path)["mu"].shape == jbayes.load(path)["mu"].shape == (4, 150)


def test_after_kills_the_run_ends_with_the_draws_of_an_unbroken_one(path):
    for phase in ("warm-up", "sampling"):
        assert subprocess.run([sys.executable, "-c", CHILD, path, phase]).returncode == -9
        snapshot = jbayes.load(path).snapshot
        assert (snapshot.status, snapshot.progress[0].phase) == ("stopped", phase)
    resumed = start(path, **LONG)
    unbroken = start(None, seed=resumed.seed, **LONG)
    xr.testing.assert_identical(resumed["mu"], unbroken["mu"])
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"source": SOURCE.replace("2", "3")}, "the model's text"),
        ({"data": {"y": [1.0, 2.5, 0.5, 4.5]}}, "the data `y`"),
        ({"width": 5}, "the value `width`"),
        ({"draws": 200}, "the option `draws`"),
        ({"seed": 2}, "the option `seed`"),
    ],
)
def test_a_changed_run_neither_reuses_nor_destroys_the_file(path, change, words):
    start(path, seed=1).wait()
    before = path.read_bytes()
    with pytest.raises(ModelError, match=f"differs in {words}"):
        start(path, **change)
    assert path.read_bytes() == before


def test_comments_and_spacing_are_no_change(path):
    first = start(path).wait()
    again = start(
        path, source="# The mean.\n\nmu~Normal( 0,width )  # Vague.\ny ~ Normal((mu),\n 2)"
    )
    assert again.status == "done" and again["mu"].equals(first["mu"])
    for other in ("Normal(2, mu)", "Normal(mu, sigma=2)", "Normal(-mu, 2)", "Laplace(mu, 2)"):
        with pytest.raises(ModelError, match="the model's text"):
            start(path, source=SOURCE.replace("Normal(mu, 2)", other))


def test_labels_that_a_file_holds_as_stand_ins_are_no_change(path):
    data = {"y": pd.Series(DATA["y"], list(enum.Enum("Site", "A B C D")))}
    start(path, data=data).wait()
    assert start(path, data=data).status == "done"


def test_a_function_is_judged_by_its_hash_or_else_by_the_density(path, monkeypatch):
    def run(shift):
        source = "m ~ Bernoulli(0.5)\ny ~ Normal(m + shift(1), 2)"
        return jbayes.fit(source, DATA, scope={"shift": shift}, cache=path, draws=10, quiet=True)

    run(lambda x: x).wait()
    with pytest.raises(ModelError, match="differs in the function `shift`"):
        run(lambda x: 1 * x)
    monkeypatch.setattr("jbayes.storage.saving.__version__", "later")
    assert run(lambda x: 1 * x).status == "done"
    with pytest.raises(ModelError, match="differs in the function `shift`"):
        run(lambda x: 2 * x)


def test_a_deleted_file_is_written_again(path):
    fit = start(path).wait()
    path.unlink()
    fit.wait()
    xr.testing.assert_identical(jbayes.load(path)["mu"], fit["mu"])


def test_a_file_deleted_to_make_room_goes_to_the_new_run(path, request):
    earlier = start(path, draws=10**7)
    request.addfinalizer(earlier.stop)
    while not path.exists() and earlier.status != "failed":
        time.sleep(0.01)
    with pytest.raises(ModelError, match="delete the file"):
        start(path, width=5)
    with earlier._cache._lock:  # Not in the middle of a write.
        path.unlink()
    earlier.stop().wait()
    assert not path.exists() and "was deleted" in earlier.diagnose_so_far()[0]
    later = start(path, width=5).wait()
    assert jbayes.load(path).seed == later.seed


def test_a_cell_that_is_run_again_writes_its_deleted_file(path):
    shell = InteractiveShell.instance()
    shell.run_cell(f"%load_ext jbayes\ny, width = {DATA['y']}, 10", silent=True)
    cell = f"%%model kept --data y --draws 100 --quiet --cache {path}\n{SOURCE}"
    shell.run_cell(cell, silent=True).raise_error()
    fit = shell.user_ns["kept"].wait()
    path.unlink()
    shell.run_cell(cell, silent=True).raise_error()
    assert shell.user_ns.pop("kept") is fit and jbayes.load(path).seed == fit.seed


def test_a_file_that_another_run_wrote_meanwhile_is_not_destroyed(path):
    ahead = start(None, draws=10**7)
    first, second = start(path), start(path, width=5)
    with pytest.warns(UserWarning, match="holds another run"):
        ahead.stop(), first.wait(), second.wait()
    assert jbayes.load(path).seed == first.seed and "cache" in second.diagnose()[0]


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n"])
def test_a_damaged_or_foreign_file_is_refused_and_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(ModelError, match="damaged, or is not a saved fit"):
        start(path)
    assert path.read_bytes() == content


def test_a_missing_folder_is_refused_before_sampling(path):
    with pytest.raises(ModelError, match="folder is missing"):
        start(path / "inner.nc")


def test_a_full_disk_is_reported_and_the_run_is_intact_and_written_later(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(cache, "LEAST_SECONDS", 0)
    monkeypatch.setattr(cache, "SHARE", 1e9)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left"):
        patch.setattr(os, "fsync", full)
        fit = start(path, draws=1000, seed=1).wait()
        assert fit["mu"].shape == (4, 1000) and not path.exists()
        assert "No space left" in fit.diagnose()[0]
    assert fit.wait().diagnose() == [] and jbayes.load(path).status == "done"


def test_slow_writes_are_rare(path, monkeypatch):
    writes, save = [], cache.save

    def slow(*args):
        writes.append(time.sleep(0.2))
        save(*args)

    monkeypatch.setattr(cache, "save", slow)
    monkeypatch.setattr(cache, "LEAST_SECONDS", 0)
    fit = start(path, **LONG).wait()
    assert len(writes) <= 2 + fit.snapshot.seconds * cache.SHARE / 0.2
