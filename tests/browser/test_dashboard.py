"""The dashboard in a real JupyterLab and Notebook 7. Every notebook must also stay offline."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from jbayes.widgets.formatting import percent

MARKUP = "<img src=x onerror=document.title='run'>$$x$$"
SETUP = f"""%load_ext jbayes
import threading, time, ipywidgets, numpy as np, pandas as pd
rng = np.random.default_rng(0)
df = pd.DataFrame({{"group": np.repeat([{MARKUP!r}, *"bcdefghijk"], 300)}})
df["y"] = np.repeat(rng.normal(size=11), 300) + rng.standard_t(5, size=len(df))
opened = getattr(ipywidgets.widgets.widget, "_instances", vars(ipywidgets.Widget).get("widgets"))
def leftovers(fit):
    threads = [thread.name for thread in threading.enumerate() if "jbayes-view" in thread.name]
    return [threads, len(fit.run._listeners), len(opened)]
"""
MODEL = """%%model m --data df --seed 1 {}
mu       ~ Normal(0, 5)
tau      ~ HalfNormal(2)
a[group] ~ Normal(mu, tau)
y ~ StudentT(5, a[group], 1)
"""
ENDLESS, SHORT = MODEL.format("--draws 100000 --thin 100"), MODEL.format("")


def first_trace(view):
    return view.page()["charts"][0]["marks"][0]["columns"]


def labels(chart):
    return [mark["columns"]["text"][0] for mark in chart["marks"] if mark["kind"] == "text"]


@pytest.mark.parametrize("app", ["lab", "tree"])
def test_a_run_is_live_and_survives_stop_reload_and_continue(jupyter, app):
    with jupyter.notebook(SETUP, ENDLESS, "6 * 7", app=app) as notebook:
        notebook.run(0)
        view = notebook.run(1).wait("running")
        expect(view.root.get_by_role("progressbar")).to_have_count(4)
        expect(view.root.locator(".jb-bars")).to_contain_text("sampling")
        expect(view.root.locator(".jb-bars")).to_contain_text("left")
        expect(view.root.locator(".jb-facts")).to_contain_text("CPU")
        expect(view.sheet).to_contain_text("density")
        canvas = view.sheet.locator(".jb-plot").first
        before, picture = first_trace(view), canvas.screenshot()
        notebook.until(lambda: first_trace(view) != before and canvas.screenshot() != picture)

        notebook.run(2)
        expect(notebook.cell(2).locator(".jp-OutputArea-output")).to_have_text("42")
        assert notebook.evaluate("m.status") == "running"

        view.root.get_by_role("button", name="Stop").click()
        view.wait("stopped")
        kept = np.array(notebook.evaluate("m['mu'].values[0]"))
        assert len(kept) > 0
        static = notebook.cell(1).locator(".jbayes")
        expect(static).to_contain_text("Partial: the run was stopped")
        expect(static).to_be_hidden()
        shown = first_trace(view.settle())
        np.testing.assert_array_equal(shown["y"], kept[shown["x"]])

        notebook.reload()
        assert first_trace(view.wait("stopped")) == shown
        view.root.get_by_role("button", name="Continue").click()
        view.wait("running")
        notebook.until(lambda: first_trace(view) != shown)
        np.testing.assert_array_equal(
            notebook.evaluate(f"m.stop()['mu'].values[0, :{len(kept)}]"), kept
        )


def test_run_all_draws_while_the_kernel_is_busy_and_the_result_is_saved(jupyter):
    release = jupyter.folder / "release"
    block = f"import os\nwhile not os.path.exists({str(release)!r}):\n    time.sleep(0.05)"
    cells = SETUP, SHORT, "print(len(m.summary()))", block, "m.plot_forest('a')"
    with jupyter.notebook(*cells, height=1800) as notebook:
        notebook.command("notebook:run-all-cells")
        view = notebook.view(1).wait()
        expect(notebook.cell(2)).to_contain_text("13")
        expect(view.root.get_by_role("tab", selected=True)).to_have_text("Posterior")
        view.control("mass").press("ArrowLeft")
        assert labels(view.settle().page()["charts"][0])[0].startswith("94% HDI")
        assert len(view.tab("Summary").page()["table"]["rows"]) == 13
        expect(view.tab("Diagnosis").sheet).to_contain_text("No problems found")
        release.touch()
        assert len(notebook.view(4).settle().page()["charts"][0]["y"]["ticks"]) == 11
        for number in (1, 4):
            expect(notebook.cell(number).locator("img").first).to_be_attached()
        saved = json.dumps(notebook.save())
        assert len(saved) < 40_000
        assert "Partial" not in saved

        # Widgets die with their kernel; and once edited elsewhere, the file is no longer trusted.
        notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        for trusted in (True, False):
            if not trusted:
                notebook.path.write_text(saved.replace("print(", "print( "))
            notebook.page.reload()
            notebook.wait_for_kernel()
            cell = notebook.cell(1)
            expect(cell.locator("img")).to_have_count(1)
            expect(cell.locator("img").first).to_be_visible()
            assert cell.locator("img").evaluate_all("all => all.every((i) => i.naturalWidth > 0)")
            expect(cell.locator("td:first-child").nth(3)).to_have_text(f"a[{MARKUP}]")
            expect(cell.get_by_text("model not found")).to_have_count(int(trusted))
            expect(cell.get_by_text("model not found")).to_be_hidden()


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(SETUP, MODEL.format("--quiet --wait"), "") as opened:
        opened.run(0)
        opened.run(1)
        yield opened


def test_kruschke_controls_recompute_in_the_browser(notebook):
    view = notebook.run(2, "m.plot_posterior(['mu', 'tau'])").settle()
    mass = int(view.drag("mass", 0.4).control("mass").input_value()) + 1
    view.control("mass").press("ArrowRight")
    view.control("point").select_option("median")
    for key, value in {"ref": "-0.1", "rope_low": "-0.2", "rope_high": "0.3"}.items():
        view.control(key).fill(value)
    assert 60 < mass < 80
    shown = view.settle().page()["charts"]
    same = f"m.plot_posterior(['mu', 'tau'], ref=-0.1, rope=(-0.2, 0.3), hdi_prob={mass / 100}, "
    same += "point='median').views[0].static_page().charts"
    saved = notebook.evaluate(f"[[c.subtitle, [dict(m.columns) for m in c.marks]] for c in {same}]")
    for chart, (subtitle, columns) in zip(shown, saved, strict=True):
        assert chart["subtitle"] == subtitle
        assert labels(chart) == [mark["text"][0] for mark in columns if "text" in mark]
        assert chart["marks"][2]["columns"]["x0"] == [columns[2]["x0"]]
    draws = np.ravel(notebook.evaluate("m['mu'].values"))
    assert labels(shown[0])[1].startswith(f"{percent(np.mean(draws < -0.1))} < −0.1")


def test_the_picker_holds_across_tabs(notebook):
    view = notebook.run(2, "m").wait()
    view.control("names").get_by_role("button", name="a", exact=True).click()
    view.settle().control("page").get_by_label("Next page").click()
    assert view.settle().page()["charts"][0]["title"] == "a[g]"
    view.control("search").press_sequentially("a[k]")
    assert [row[0] for row in view.tab("Summary").page()["table"]["rows"]] == ["a[k]"]


def test_markup_stays_text_in_every_tab_and_in_tooltips(notebook):
    view = notebook.run(2, "m").wait()
    for title in view.tabs():
        assert not view.tab(title).page()["problems"], title
        assert view.root.locator("img").count() == 0
    plot = view.tab("Forest").sheet.locator(".jb-plot")
    mean = view.page()["charts"][0]["marks"][-1]["columns"]["x"][0]
    pixel = """({ figures: [{ view: { frame } }] }, x) =>
        ({ x: frame.x_scale.compute(x), y: frame.y_scale.compute(0) })"""
    plot.hover(position=view.sheet.evaluate(pixel, mean))
    expect(view.sheet.locator(".jb-tip b").first).to_have_text(f"a[{MARKUP}]")
    assert notebook.page.title() != "run"


def test_it_follows_the_theme_and_fits_a_narrow_page(notebook):
    view = notebook.run(2, "m").wait()
    notebook.theme("Dark")
    expect(view.root).to_have_attribute("data-theme", "dark")
    notebook.page.set_viewport_size({"width": 480, "height": 1100})
    for title in ("Traces", "Posterior", "Summary", "Forest"):
        view.tab(title)
        notebook.until(lambda: view.root.evaluate("root => root.scrollWidth <= root.clientWidth"))
    notebook.page.set_viewport_size({"width": 1200, "height": 1100})


@pytest.mark.parametrize("how", ["close", "clear"])
def test_closing_a_view_leaves_nothing_behind(notebook, how):
    notebook.run(2, "[w.close() for w in list(opened.values())];")
    view = notebook.run(2, "view = m.plot_trace(); view").settle()
    assert notebook.figures_alive() > 0
    assert notebook.evaluate("leftovers(m)")[1:] == [1, 2]
    if how == "close":
        notebook.evaluate("view.close()")
        expect(notebook.cell(2).locator(".jbayes")).to_be_visible()
    else:
        notebook.command("notebook:clear-cell-output")
    notebook.until(lambda: notebook.evaluate("leftovers(m)") == [[], 0, 0])
    assert notebook.figures_alive() == 0
    assert notebook.page.evaluate("window.Bokeh") is None
    notebook.run(2, "view")
    assert view.settle().page()["charts"][0]["title"] == "mu"


def test_a_view_works_inside_other_widgets(notebook):
    view = notebook.run(2, "ipywidgets.VBox([m.plot_pair(['mu', 'tau'])])").settle()
    assert view.page()["charts"][0]["y"]["label"] == "tau"
