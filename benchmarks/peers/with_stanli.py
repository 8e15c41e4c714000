"""The Stan programs in stanli, in its fast mode. An edit reuses the translated program."""

import time

import stanli
from programs import prepared, program
from suite import MODELS

PACKAGES = ("stanli",)


def fitter(name, data, parameters, seed, draws, centred, dense):
    data = prepared(name, data, centred)
    text, translated = program(name, data, centred), None
    radius = MODELS[name].radius

    def fit(scale):
        nonlocal translated
        translated = translated or stanli.stan_to_mir(text, fast_math=True)
        model = stanli.Model(mir=translated, data=data | {"scale": scale}, fast_math=True)
        started, metric = time.perf_counter(), "dense_e" if dense else "diag_e"
        sizes = {"warmup": draws or 1000, "samples": draws or 1000, "chains": 4}
        result = model.sample(seed=seed, metric=metric, init_radius=radius, refresh=0, **sizes)
        sampling = time.perf_counter() - started
        values = {parameter: result.draws(parameter) for parameter in parameters}
        return values, result.divergences.sum(), sampling

    return fit
