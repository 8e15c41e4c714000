import os
import signal
import threading

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster

import jbayes
from jbayes.errors import ModelError
from jbayes.options import Options
from jbayes.runtime.run import Run


def local(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def client():
    with local(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_a_cluster_gives_the_same_draws_though_a_worker_dies(client, sample, walk):
    run, killed, counts = Run(walk, Options(seed=1, draws=300, executor=client)), [], []
    victim = min(client.run(os.getpid).values())

    def watch(snapshot):
        counts.append(snapshot.progress[0].done if snapshot.progress else 0)
        if snapshot.warmup and not killed:
            killed.append(victim)
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))

    run.subscribe(watch)
    run.start()
    snapshot = run.wait()
    assert killed
    assert len(set(counts)) > 2, "views follow it as it goes"
    assert snapshot.device == "Dask cluster of 2 workers"
    np.testing.assert_equal(vars(snapshot.draws), vars(sample(walk, draws=300).draws))


def test_a_discrete_step_and_many_logarithms_travel(client, sample, handmade):
    def lp(x, z):
        return -jax.numpy.log1p((x - z - np.linspace(0, 1, 50)) ** 2).sum() / 5

    target = handmade(lp, 1, lambda key, x, z: jax.random.uniform(key, (1,)).round())
    there, here = (sample(target, draws=50, warmup=50, executor=e).draws for e in (client, None))
    np.testing.assert_equal(vars(there), vars(here))


def test_a_model_that_calls_back_into_python_is_refused(client, sample, handmade):
    def lp(x):
        return -(x[0] ** 2) + jax.pure_callback(np.sum, x[0], jax.lax.stop_gradient(x))

    with pytest.raises(ModelError, match="cannot be sent to the cluster"):
        sample(handmade(lp, 1), executor=client)


def test_a_fit_outlives_its_client(client):
    source, data = "mu ~ Normal(0, 10)\ny ~ Normal(mu, 2)", {"y": [1.0, 2.5, 0.5, 4.0]}
    options = {"seed": 1, "quiet": True, "warmup": 20, "chains": 2}
    with Client(client.scheduler.address, set_as_default=False) as own:
        fit = jbayes.fit(source, data, draws=10, executor=own, **options).wait()
    with pytest.raises(ModelError, match="goes on in this kernel"):
        fit.extend(10).wait()
    with pytest.warns(UserWarning, match="client is closed"):
        assert fit["mu"].shape == (2, 10)
    assert fit.resume().wait().snapshot.device == "CPU"
    assert fit.resume(executor=client).extend(10).wait().snapshot.device.startswith("Dask")
    assert fit["mu"].equals(jbayes.fit(source, data, draws=30, **options)["mu"])


def test_a_client_that_closes_in_mid_run_is_left_behind(client, sample, walk):
    own = Client(client.scheduler.address, set_as_default=False)
    run = Run(walk, Options(seed=1, draws=300, executor=own))
    run.subscribe(lambda snapshot: snapshot.warmup and own.close())
    run.start()
    with pytest.raises(ModelError, match="client is closed"):
        run.wait()
    run.start()
    np.testing.assert_equal(vars(run.wait().draws), vars(sample(walk, draws=300).draws))


def test_a_run_that_waits_for_workers_can_be_stopped(walk):
    with local(0) as cluster, Client(cluster, set_as_default=False) as client:
        run = Run(walk, Options(seed=1, executor=client))
        run.start()
        while not cluster.scheduler.tasks:
            assert run.wait(0.05).status == "compiling"
        run.stop()
        run.join(30)
    assert not [thread for thread in threading.enumerate() if thread.name == "jbayes run"]
