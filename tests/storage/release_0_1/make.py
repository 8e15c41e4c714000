"""Wrote the files in this folder, with commit b4dae12 on the path. Never write them again.

`answers.json` has what that release gave for each fit. The data is simulated.
"""

import datetime
import json
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
from numpyro.distributions import Normal

import jbayes

FOLDER = Path(__file__).parent
LINE = "b ~ Normal(0, 2)\nmu = b * x\ny ~ Normal(mu, 1)"


def doubled(x):
    return 2 * x


def zoned(zone):
    """Four noons, across the start of summer time in Europe."""
    return pd.date_range("2024-03-29 12:00", periods=4).tz_localize(zone)


def models():
    """For each file: the model's text, its data, and options."""
    rng = np.random.default_rng(0)
    line = {"x": [-1.0, 0.5, 1, 2], "y": rng.normal([-1.0, 0.5, 1, 2]).round(2)}
    groups = pd.DataFrame({"g": list("pqrs") * 3, "y": rng.normal([-2, 0, 1, 3] * 3).round(2)})
    yield (
        "groups",
        "s ~ HalfNormal(2)\na[g] ~ Normal(0, s)\nmu = a[g]\ny ~ Normal(mu, 1)",
        groups,
        {},
    )
    gaps = {"x": [-1.0, np.nan, 1, 2, 0.5], "y": [-1.2, 1.5, np.nan, 2.4, 0.1]}
    yield "gaps", f"x ~ Normal(0, 1)\n{LINE}", gaps, {}
    yield (
        "switch",
        "k ~ DiscreteUniform(1, 11)\nearly ~ Gamma(2, 1)\nlate ~ Gamma(2, 1)\n"
        "mu = early if t < k else late\ny ~ Poisson(mu)",
        {"t": np.arange(12), "y": rng.poisson([5] * 5 + [1] * 7)},
        {},
    )
    yield (
        "process",
        "a[g] ~ DP(1, Normal(0, 2), K=12)\nmu = a[g]\ny ~ Normal(mu, 1)",
        {"g": list("pqrs"), "y": rng.normal([-2, -2, 2, 2]).round(2)},
        {},
    )
    yield (
        "walk",
        "s ~ HalfNormal(1)\nw[t] ~ GaussianRandomWalk(sigma=s)\nmu = w[t]\ny ~ Normal(mu, 1)",
        {"t": np.arange(8), "y": rng.normal(rng.normal(size=8).cumsum()).round(2)},
        {},
    )
    angles = {"y": rng.vonmises(2.9, 4, 6).round(2)}
    yield "angle", "m ~ VonMises(0, 0.5)\nmu = cos(m)\ny ~ VonMises(m, 4)", angles, {}
    for method in ("map", "laplace", "advi", "fullrank", "flow", "svgd"):
        yield method, LINE, line, {"method": method, "draws": None if method == "map" else 100}
    zones = {
        "zone_dateutil": dateutil.tz.gettz("Europe/Oslo"),
        "zone_dateutil_offset": dateutil.tz.tzoffset(None, -12600),
        "zone_named_offset": datetime.timezone(datetime.timedelta(hours=2), "summer"),
        "zone_misnamed_offset": datetime.timezone(datetime.timedelta(hours=1), "CET"),
    }
    for name, zone in zones.items():
        table = pd.DataFrame({"day": zoned(zone), "y": line["y"]}, index=zoned(zone))
        source = "b ~ Normal(0, 2)\nmu = b * (day < '2024-03-31 12:30')\ny ~ Normal(mu, 1)"
        yield name, source, table, {}
    options = {"scope": {"doubled": doubled}, "cache": FOLDER / "cache.nc"}
    yield "cache", LINE.replace("* x", "* doubled(x)"), line, options


def main():
    answers = {}
    for name, source, data, options in models():
        fit = jbayes.fit(source, data, **{"seed": 1, "chains": 2, "draws": 50, **options}).wait()
        if "cache" not in options:
            fit.save(FOLDER / f"{name}.nc")
        answers[name] = {
            "means": fit.summary()["mean"].to_dict(),
            "predicted": fit.predict()["mu"].mean(["chain", "draw"]).values.tolist(),
            "loo": None if name == "map" else fit.loo().elpd,
        }
    source, data = "b ~ AR(0, 2)\ny ~ Normal(lag(b) * x, 1)", {"x": [1.0, 2, 3], "y": [2.0, 3, 7]}
    scope = {"lag": doubled, "AR": Normal}
    jbayes.fit(source, data, scope=scope, chains=2, draws=20, seed=1).save(FOLDER / "own_names.nc")
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in answers.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
