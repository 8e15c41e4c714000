"""The Stan programs in CmdStan, through CmdStanPy. An edit reuses the executable."""

import logging
import os
import tempfile
import time
from pathlib import Path

import cmdstanpy
from programs import prepared, program
from suite import MODELS

PACKAGES = ("cmdstanpy",)
logging.getLogger("cmdstanpy").disabled = True


def fitter(name, data, parameters, seed, draws, centred, dense):
    data, file = prepared(name, data, centred), Path(tempfile.mkdtemp()) / "program.stan"
    file.write_text(program(name, data, centred))
    model = None

    def fit(scale):
        nonlocal model
        model = model or cmdstanpy.CmdStanModel(stan_file=file, stanc_options={"O1": True})
        started, metric = time.perf_counter(), "dense_e" if dense else "diag_e"
        sizes = {"iter_warmup": draws, "iter_sampling": draws, "parallel_chains": os.cpu_count()}
        settings = {"seed": seed, "metric": metric, "inits": float(MODELS[name].radius), **sizes}
        result = model.sample(data | {"scale": scale}, chains=4, show_progress=False, **settings)
        sampling = time.perf_counter() - started
        pooled = {parameter: result.stan_variable(parameter) for parameter in parameters}
        values = {name: array.reshape(4, draws or 1000, -1) for name, array in pooled.items()}
        return values, result.divergences.sum(), sampling

    return fit
