"""The cost of jbayes's NUTS loop beside BlackJAX's, on the same densities with the same tuning.

python benchmarks/transition.py
"""

import os
import time

import blackjax
import jax
import numpy as np

from jbayes.backend.kernel import Kernel
from jbayes.inference.nuts.chains import ChainState, Sample, Segment, columns
from jbayes.inference.nuts.transitions import one_chain
from jbayes.target import Program

DRAWS, STEP = 2000, 0.3


def logistic(constants, x, *_):
    return -jax.numpy.logaddexp(0, x @ constants[0]).sum() - 0.5 * x @ x


def ours(program, size):
    kernel, zeros = Kernel(one_chain, program, native=True), np.zeros((1, size))
    tuning = np.log([STEP]), zeros + 1, np.empty((0, size + 1)), np.ones(size), 0.8
    task = Sample(range(1), ChainState(zeros, zeros[:, :0], *tuning), Segment(1, 0, 0, DRAWS))
    return lambda: columns(task(kernel), size)["n_steps"].sum()


def blackjax_loop(density, x):
    sampler = blackjax.nuts(density, STEP, np.ones(len(x)))

    def step(state, key):
        state, info = sampler.step(key, state)
        return state, (state.position, info.num_integration_steps)

    return jax.lax.scan(step, sampler.init(x), jax.random.split(jax.random.key(1), DRAWS))[1]


def theirs(program, size):
    kernel = Kernel(blackjax_loop, program)
    return lambda: kernel(np.zeros(size))[1].sum()


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def main():
    os.environ["JBAYES_CACHE_DIR"] = "off"
    print(f"JAX {jax.__version__}, BlackJAX {blackjax.__version__}.\n")
    print("| Parameters | Rows | Sampler | Compile (s) | A gradient (µs) | Gradients a draw |")
    print("|---:|---:|---|---:|---:|---:|")
    for size, rows in (2, 4), (100, 10), (5, 3000):
        design = np.random.default_rng(0).normal(size=(size, rows)) / np.sqrt(rows * size)
        for name, make in ("jbayes", ours), ("BlackJAX", theirs):
            sample = make(Program("logistic", logistic, [design]), size)
            steps, first = timed(sample)
            best = min(timed(sample)[1] for _ in range(3))
            figures = f"{first - best:.2f} | {best / steps * 1e6:.2f} | {steps / DRAWS:.1f}"
            print(f"| {size} | {rows:,} | {name} | {figures} |")


if __name__ == "__main__":
    main()
