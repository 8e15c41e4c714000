import os
import signal
import threading

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster

from jbayes.errors import ModelError
from jbayes.options import Options
from jbayes.runner import Run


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


def test_a_run_that_waits_for_workers_can_be_stopped(walk):
    with local(0) as cluster, Client(cluster, set_as_default=False) as client:
        run = Run(walk, Options(seed=1, executor=client))
        run.start()
        while not cluster.scheduler.tasks:
            assert run.wait(0.05).status == "compiling"
        run.stop()
        run.join(30)
    assert not [thread for thread in threading.enumerate() if thread.name == "jbayes run"]
