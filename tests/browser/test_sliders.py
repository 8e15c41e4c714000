"""Each kind of slider in a real JupyterLab, by mouse and by keyboard, against the kernel."""

import time

import numpy as np
import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=window.hacked=1>"
SETUP = f"""
%load_ext jbayes
import threading, time
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
site, (x, w, noise) = np.arange(90) % 3, rng.normal(size=(3, 90))
df = pd.DataFrame(dict(site=np.array([{MARKUP!r}, "east", "west"])[site], x=x, w=w))
df["y"] = site + 2 * x + w + 0.5 * noise
df.loc[5, "w"] = np.nan

def bands(tails, **new):
    draws = fit.predict(pd.DataFrame(new) if new else None)["y"]
    return draws.quantile(tails, ("chain", "draw")).values
"""
MODEL = """%%model fit --data df --seed 1 --draws 1000 --wait --quiet
b ~ Normal(0, 5)
c ~ Normal(0, 5)
s ~ HalfNormal(1)
a[site] ~ Normal(0, 2)
w ~ Normal(0, 1)
y ~ Normal(a[site] + b * x + c * w, s)
"""


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(SETUP, MODEL, "", "") as opened:
        opened.run(0)
        opened.run(1)
        yield opened


def layer(view, chart, legend):
    marks = view.settle().page()["charts"][chart]["marks"]
    (found,) = (mark["columns"] for mark in marks if mark["legend"] == legend)
    return {name: np.array(column) for name, column in found.items()}


def shown(view, key):
    """The number beside a slider."""
    words = view.settle().sheet.locator(f"[data-key='{key}'] [type=text]").input_value()
    return float(words.replace("−", "-").removesuffix(" steps").rstrip("%"))


def moves(view, key, share):
    """A slider's value after a drag, and then after an arrow key."""
    first = shown(view, key)
    dragged = shown(view.drag(key, share), key)
    assert dragged != first
    yield dragged
    view.control(key).press("ArrowRight")
    assert shown(view, key) > dragged
    yield shown(view, key)


def test_the_sliders_of_the_checks(notebook):
    view = notebook.run(2, "fit.ppc(statistic='quantile')").settle()
    view.control("order").select_option("row")
    view.control("residuals").uncheck()
    for mass in moves(view, "mass", 0.3):
        band = layer(view, 2, f"{mass:g}% interval")
        exact = notebook.evaluate(f"bands([0.5 - {mass / 200}, 0.5 + {mass / 200}])")
        assert np.abs(np.subtract([band["y0"], band["y1"]], exact)).mean() < 0.035
    for count in moves(view, "shown", 0.8):
        assert len(layer(view, 0, "replicates")["y"]) == count
    for number in moves(view, "single", 0.2):
        lines, one = layer(view, 0, "replicates")["y"], layer(view, 0, f"draw {number:g}")["y"]
        np.testing.assert_array_equal(one, lines[int(number) - 1])
    for level in moves(view, "quantile", 0.15):
        line = view.page()["charts"][1]["marks"][-1]["columns"]["x0"]
        assert line == [notebook.evaluate(f"np.sort(df.y)[-(-90 * {level:g} // 100) - 1]")]


def test_the_browsers_sliders_answer_while_the_kernel_is_busy(notebook):
    view = notebook.run(2, "fit.explore(along='x')").settle()
    wide = layer(view, 0, "90% predictive")
    notebook.page.evaluate(
        """() => void jupyterapp.shell.currentWidget.sessionContext.session.kernel
            .requestExecute({ code: "time.sleep(600)", silent: true })"""
    )
    narrow = layer(view.drag("mass", 0), 0, "50% predictive")
    notebook.command("notebook:interrupt-kernel")
    ratio = (narrow["high"] - narrow["low"]) / (wide["high"] - wide["low"])
    np.testing.assert_allclose(ratio, 0.6745 / 1.645, atol=0.03)


def test_the_explorers_sliders(notebook):
    view = notebook.run(2, "fit.explore(along='x')").settle()
    view.control("at:site").select_option("west")

    def width(w, site="west"):
        band = layer(view, 0, "90% predictive")
        new = f"x={band['x'].tolist()}, w={w}, site={site!r}"
        exact = notebook.evaluate(f"bands([0.05, 0.95], {new})")
        width = np.mean(band["high"] - band["low"])
        np.testing.assert_allclose([band["low"], band["high"]], exact, atol=0.07 * width)
        return width

    known = max(width(w) for w in moves(view, "at:w", 0.8))
    for x in moves(view, "at:x", 0.2):
        centre = notebook.evaluate(
            f"""fit['a["west"] + b * {x} + c * {shown(view, "at:w")}'].values.mean()"""
        )
        assert layer(view, 0, "chosen point")["y"] == pytest.approx(centre, abs=0.02)
    view.control("unknown:w").check()
    assert width("np.nan") > 1.7 * known
    view.control("at:site").select_option("a new group")
    assert width("np.nan", "elsewhere") > 3 * known
    view.control("at:site").select_option("west")
    view.control("unknown:w").uncheck()
    view.control("pins").get_by_role("button", name="b", exact=True).click()
    for slope in moves(view, "pin:b", 0.2):
        line = layer(view, 0, "expected")
        assert np.polyfit(line["x"], line["y"], 1)[0] == pytest.approx(slope)


def test_a_priors_slider_refits_a_copy(notebook):
    view = notebook.run(2, "fit.priors()").settle()
    before = notebook.evaluate("fit['b'].values.mean()")
    for scale in moves(view, "prior:1", 0.1):
        expect(view.sheet).to_contain_text("Refitted in")
        text = view.sheet.locator("pre").inner_text()
        assert text.startswith(f"{MODEL.splitlines()[0]}\nb ~ Normal(0, {scale:g})\n")
        curve = layer(view, 2, "new posterior")
        again = notebook.evaluate(f"fit.refit(source={text!r})['b'].values.mean()")
        assert np.average(curve["x"], weights=curve["y"]) == pytest.approx(again, abs=0.01)
        assert again < before - 0.1
    assert notebook.evaluate("fit['b'].values.mean()") == before
    view.sheet.get_by_role("button", name="Reset").click()
    assert shown(view, "prior:1") == 5 and "Drag a slider" in view.page()["notes"][-1]


def test_markup_in_a_label_stays_text(notebook):
    view = notebook.run(2, "fit.explore(along='site')").settle()
    assert MARKUP in view.control("at:site").locator("option").all_inner_texts()
    plot = view.sheet.locator(".jb-plot").first
    box = plot.bounding_box()
    plot.hover(position={"x": 0.25 * box["width"], "y": 0.55 * box["height"]})
    expect(view.sheet.locator(".jb-tip").first).to_contain_text(MARKUP)
    assert notebook.page.evaluate("window.hacked") is None
    assert view.root.locator("img").count() == 0


def test_the_tabs_fill_while_sampling_runs(notebook):
    view = notebook.run(2, "long = fit.refit(draws=50_000, thin=1000); long")
    for title in ("Checks", "Explore", "Priors"):
        view.tab(title)
        expect(view.sheet.locator(".jb-chart").last).to_be_visible()
        expect(view.sheet).not_to_contain_text("Waiting")
    assert notebook.evaluate("[long.status, long.stop().status]") == ["running", "stopped"]


def test_closing_a_view_leaves_nothing_behind(notebook):
    left = (
        "[len(fit.run._listeners), [t.name for t in threading.enumerate() if 'jbayes' in t.name]]"
    )
    for call in ("ppc", "explore", "priors"):
        view = notebook.run(2, f"view = fit.{call}(); view").settle()
        view.drag("prior:1" if call == "priors" else "mass", 0.2)
        assert notebook.figures_alive() > 0
        notebook.run(3, "view.close()")
        deadline = time.monotonic() + 30
        while (notebook.figures_alive(), notebook.evaluate(left)) != (0, [0, []]):
            assert time.monotonic() < deadline, (notebook.figures_alive(), notebook.evaluate(left))
            time.sleep(0.1)


def test_the_horizon_moves_the_end_of_a_dated_axis(notebook):
    source = """
days = df.set_index(pd.date_range("2024-01-01", periods=90))
walk = "r ~ Normal(0, 1); y ~ Normal(r * lag(y), 1)"
__import__("jbayes").fit(walk, days, method="laplace", quiet=True).wait().explore()
"""
    view = notebook.run(2, source).settle()
    for steps in moves(view, "horizon", 0.8):
        (chart,) = view.page()["charts"]
        assert chart["x"]["high"] == layer(view, 0, "median forecast")["x"][int(steps)]
        end = view.sheet.evaluate("({ figures }) => figures[0].view.model.x_range.end")
        assert np.datetime64(int(end), "D") == np.datetime64("2024-03-30") + int(steps)
    assert chart["x"]["scale"] == "time"
