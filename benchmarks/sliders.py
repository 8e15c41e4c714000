"""From a slider's step to the repainted plots, in a real JupyterLab: python benchmarks/sliders.py

The models are the bioassay, radon's on simulated data of its size and of 100,000 rows, and a step
in a skewed outcome over two years of dates.
At 100,000 rows the targets are twice as long.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/browser"))

from driver import jupyter

SETUP = '''%load_ext jbayes
import jbayes, numpy as np
BIOASSAY = """
alpha ~ Normal(0, 100)
beta  ~ Normal(0, 100)
deaths ~ Binomial(n, invlogit(alpha + beta * x))"""
RADON = """
b         ~ Normal(0, 10)
mu_a      ~ Normal(0, 10)
sigma_a   ~ HalfNormal(1)
a[county] ~ Normal(mu_a, sigma_a)
sigma     ~ HalfNormal(1)
y ~ Normal(a[county] + b * x, sigma)"""
def radon(rows):
    rng = np.random.default_rng(0)
    county, x = rng.integers(85, size=rows), rng.random(rows)
    y = rng.normal(1.5, 0.35, 85)[county] - 0.7 * x + rng.normal(0, 0.75, rows)
    return RADON, {"county": county, "x": x, "y": y}
def daily(rows):
    rng = np.random.default_rng(0)
    day = np.datetime64("2020-01-01") + (np.arange(rows) % 730).astype("timedelta64[D]")
    y = np.exp(rng.normal(-0.7 * (day >= np.datetime64("2021-03-01")), 1.5))
    line = 'y ~ LogNormal(b * (x >= "2021-03-01"), sigma)'
    return f"b ~ Normal(0, 10); sigma ~ HalfNormal(1); {line}", {"x": day, "y": y}
bioassay = BIOASSAY, {"x": [-0.86, -0.3, -0.05, 0.73], "n": [5] * 4, "deaths": [0, 1, 3, 5]}'''
MODELS = {"bioassay": "bioassay", "919 rows": "radon(919)", "100,000 rows": "radon(100_000)"}
MODELS["730 dates"] = "daily(730)"

# Milliseconds from each step of a control until the page that answers it has been painted.
STEPS = """async (sheet, [key, words]) => {
    const [input, times] = [sheet.querySelector(`[data-key="${key}"] :is(input, select)`), []];
    const pause = (ms) => new Promise((go) => setTimeout(go, ms));
    const drawn = () => new Promise((go) => {
        const watcher = new MutationObserver(() => go(watcher.disconnect()));
        watcher.observe(sheet, { attributeFilter: ["aria-busy"] });
    });
    for (let step = 0; step < 9; step++) {
        const [before, start] = [sheet.page, performance.now()];
        if (input.type === "range") input.stepUp();
        else input.selectedIndex = (input.selectedIndex + 1) % input.length;
        input.dispatchEvent(new Event(input.type === "range" ? "input" : "change"));
        const answered = () => sheet.page !== before && sheet.ariaBusy === "false";
        while (!(answered() && sheet.page.notes.join().includes(words))) await drawn();
        // Bokeh paints in the next frame, and a timer that is set there runs after it.
        await new Promise(requestAnimationFrame);
        await pause(0);
        times.push(performance.now() - start);
        await pause(400);
    }
    return times;
}"""
# What is moved: its view, its key, the words that say that it is done, and the target in ms.
DRAGS = {
    "Checks: interval (browser)": ("ppc()", "mass", "", 50),
    "Checks: replicates (browser)": ("ppc()", "shown", "", 50),
    "Checks: single draw (browser)": ("ppc()", "single", "", 50),
    "Explore: interval (browser)": ("explore()", "mass", "", 50),
    "Explore: a predictor": ("explore()", "at:x", "", 150),
    "Explore: a pinned parameter": ("explore(pin=pin)", "pin:", "", 150),
    "Checks: prior or posterior": ("ppc()", "source", "", 150),
    "Priors: the prior predictive": ("priors()", "prior:1", "", 150),
    "Priors: the finished refit": ("priors()", "prior:1", "Refitted in", 500),
}


def column(notebook, model):
    notebook.run(1, f"fit = jbayes.fit(*{model}, seed=1, quiet=True).wait()")
    name, value = ("beta", 10) if model == "bioassay" else ("b", -0.7)
    for call, key, words, _ in DRAGS.values():
        if words and "100_000" in model:
            yield "as long as the fit"
            continue
        view = notebook.run(1, f"pin = {{{name!r}: {value}}}; view = fit.{call}; view").settle()
        key += name * (key == "pin:")
        yield f"{statistics.median(view.sheet.evaluate(STEPS, [key, words])):,.0f}"
        notebook.run(1, "view.close()")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyter(folder) as server,
        server.notebook(SETUP, "") as opened,
    ):
        opened.run(0)
        columns = [list(column(opened, model)) for model in MODELS.values()]
    print(f"| Median of 9 steps, in ms | Target | {' | '.join(MODELS)} |")
    print(f"|---|{'--:|' * (1 + len(MODELS))}")
    for (label, (*_, target)), *times in zip(DRAGS.items(), *columns, strict=True):
        print(f"| {label} | {target} | {' | '.join(times)} |")
