"""What a user waits for in the dashboard, timed in a real JupyterLab: python benchmarks/widgets.py

The model is radon's, on simulated data of its size and on 5,000 groups.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/browser"))

from driver import jupyter

SETUP = """%load_ext jbayes
import time, numpy as np
def simulate(groups, rows):
    rng = np.random.default_rng(0)
    county, floor = np.arange(rows) % groups, rng.integers(2, size=rows)
    y = rng.normal(1.5, 0.4, groups)[county] - 0.7 * floor + rng.normal(0, 0.75, rows)
    return {"county": county, "floor": floor, "y": y}
small, large = simulate(85, 919), simulate(5000, 50_000)"""
MODEL = """%%model m --data {data} --seed {seed} {flags}
mu_a      ~ Normal(0, 10)
sigma_a   ~ HalfNormal(1)
a[county] ~ Normal(mu_a, sigma_a)
b         ~ Normal(0, 10)
sigma     ~ HalfNormal(1)
y ~ Normal(a[county] + b * floor, sigma)"""

# Milliseconds from running the cell to its return, its header, its first plot, its result and
# the static copy of that.
RUN = """async (source) => {
    const cell = jupyterapp.shell.currentWidget.content.activeCell;
    cell.model.sharedModel.setSource(source);
    cell.model.outputs.clear();
    const start = performance.now();
    const when = async (selector) => {
        while (!cell.node.querySelector(selector)) await new Promise((go) => setTimeout(go, 10));
        await new Promise(requestAnimationFrame);
        return performance.now() - start;
    };
    const returned = jupyterapp.commands.execute("notebook:run-cell");
    return Promise.all([
        returned.then(() => performance.now() - start),
        when(".jb-status"),
        when(".jb-plot > *"),
        when(".jb:has(.jb-done) [aria-busy=false]:not([hidden]) .jb-cards .jb-plot > *"),
        when(".jbayes[class*='-done-']"),
    ]);
}"""
# Milliseconds from each of a slider's steps until every plot has been painted again.
DRAG = """async (sheet, key) => {
    const [slider, times] = [sheet.querySelector(`[data-key=${key}] input`), []];
    for (let value = 60; value < 80; value++) {
        const next = ({ view }) => new Promise((go) => view.repainted.connect(go));
        const painted = sheet.figures.map(next);
        const start = performance.now();
        slider.value = value;
        slider.dispatchEvent(new Event("input"));
        await Promise.all(painted);
        times.push(performance.now() - start);
        await new Promise((go) => setTimeout(go, 60));
    }
    return times;
}"""
# Playwright puts no limit on a script's time.
LIMITED = """(...given) => Promise.race([
    ({})(...given),
    new Promise((_, fail) => setTimeout(fail, 180_000, "The page did not finish in time.")),
])"""
WAITS = (
    "The cell returns",
    "The header is painted",
    "The first plot",
    "The finished result",
    "Its static copy is in the notebook",
)


def dashboard(notebook, data, seeds):
    """The first run, which compiles; then the medians of later ones, and of drags."""
    notebook.select(1)
    sources = (MODEL.format(data=data, seed=seed, flags="") for seed in range(seeds + 1))
    first, *later = (notebook.page.evaluate(LIMITED.format(RUN), source) for source in sources)
    rows = {f"{name}, first run": time for name, time in zip(WAITS, first, strict=True)}
    rows |= dict(zip(WAITS, map(statistics.median, zip(*later, strict=True)), strict=True))
    view = notebook.view(1).wait()
    for name, tab in [("in the browser", "Posterior"), ("through the kernel", "Forest")]:
        times = view.tab(tab).sheet.evaluate(LIMITED.format(DRAG), "mass")
        rows[f"Drag to redraw, {name} ({tab})"] = statistics.median(times)
    return rows


def long_run(notebook, source, tab):
    """A run's milliseconds, by the clock and of the kernel's CPU time, with a tab in sight."""
    notebook.evaluate("bool(globals().pop('m'))")  # Or the cell would show the same fit again.
    began = notebook.evaluate("time.process_time()")
    view = notebook.run(1, source)
    if tab:
        view.root.get_by_role("tab", name=tab, exact=True).click()
    seconds, ended = notebook.evaluate("[m.wait().snapshot.seconds, time.process_time()]")
    if tab:
        view.wait()  # What it draws at the end must not fall to the next run.
    return 1000 * seconds, 1000 * (ended - began)


def cost_to_a_run(notebook, data, draws, rounds=3):
    """The very same run of NUTS with no dashboard and with each of some tabs live, in turns."""
    source = MODEL.format(data=data, seed=0, flags=f"--draws {draws} --without independence {{}}")
    long_run(notebook, source.format("--quiet"), None)  # It compiles.
    times = {tab: [] for tab in (None, "Traces", "Posterior", "Checks")}
    for tab in [*times] * rounds:
        times[tab].append(long_run(notebook, source.format("" if tab else "--quiet"), tab))
    medians = {
        tab: [*map(statistics.median, zip(*each, strict=True))] for tab, each in times.items()
    }
    wall, cpu = medians.pop(None)
    rows = {"A long run with --quiet": wall, "The kernel's CPU time in it": cpu}
    for tab, (live_wall, live_cpu) in medians.items():
        rows[f"Added to the run by a live {tab} tab, in %"] = 100 * (live_wall / wall - 1)
        rows[f"Added to the CPU time by a live {tab} tab, in %"] = 100 * (live_cpu / cpu - 1)
    return rows


def main(server):
    columns = []
    for data, seeds, draws in [("small", 5, 500_000), ("large", 1, 10_000)]:
        with server.notebook(SETUP, "") as notebook:
            notebook.run(0)
            notebook.page.wait_for_timeout(5000)  # The user types the model meanwhile.
            columns.append(dashboard(notebook, data, seeds) | cost_to_a_run(notebook, data, draws))
    print("| Milliseconds | 85 groups | 5,000 groups |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:,.0f}' for column in columns)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyter(folder) as running:
        main(running)
