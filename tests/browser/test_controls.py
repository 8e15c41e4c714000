"""Typed values, dates, log axes and the picker in a real JupyterLab."""

import numpy as np
import pytest
from playwright.sync_api import expect

from .test_sliders import layer

SETUP = '''
import jbayes, numpy as np, pandas as pd
rng = np.random.default_rng(0)
df = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=730), "y": rng.normal(size=730)})
df["pop"] = np.exp(rng.normal(15.5, 1.6, 730)).round()
df["place"] = rng.choice(["Hennepin", "Aitkin", "St Louis"], 730)
source = """
big      ~ Normal(1e6, 1e5)
step     ~ Normal(5, 1e-9)
a[place] ~ Normal(0, 1)
y ~ Normal(a[place] + step * (day >= "2021-03-01") + log(pop), 1)"""
fit = jbayes.fit(source, df, seed=1, prior=True, draws=6000, quiet=True).wait()
'''


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(SETUP, "") as opened:
        opened.run(0)
        yield opened


def box(view, key):
    return view.sheet.locator(f"[data-key='{key}'] [type=text]")


def typed(view, key, text):
    box(view, key).fill(text)
    box(view, key).press("Enter")
    return view.settle()


def words(view):
    marks = view.settle().page()["charts"][0]["marks"]
    return [text for mark in marks if mark["kind"] == "text" for text in mark["columns"]["text"]]


def test_dates_and_skewed_numbers_are_dragged_and_typed(notebook):
    view = notebook.run(1, "fit.explore(along='day', pin={'a[Aitkin]': 0}, at={'place': 'Aitkin'})")
    expect(box(view.settle().drag("at:day", 1), "at:day")).to_have_value("2021-12-30")
    view.control("at:day").press("ArrowLeft")
    expect(box(view, "at:day")).to_have_value("2021-12-29")
    typed(view, "at:pop", "5,000,000,000")
    expect(box(view, "at:pop")).to_have_value("5,000,000,000")
    for date, step in [("2021-02-28", 0), ("2023-06-01", 5)]:
        point = layer(typed(view, "at:day", date), 0, "chosen point")
        assert np.datetime64(int(point["x"][0]), "D") == np.datetime64(date)
        assert point["y"] == pytest.approx(step + np.log(5e9))
        expect(box(view, "at:day")).to_have_value(date)
    expect(typed(view, "at:day", "soon").sheet).to_contain_text("takes a date")
    view.control("along").select_option("pop")
    middle = layer(view.settle().drag("at:pop", 0.5), 0, "chosen point")["x"][0]
    assert 0.35 < notebook.evaluate(f"np.mean(df['pop'] < {middle})") < 0.65
    assert view.page()["charts"][0]["x"]["scale"] == "log"


def test_the_reference_and_the_rope_are_shown_whole_and_can_be_cleared(notebook):
    view = notebook.run(1, "fit.plot_posterior('big', ref=1e6, rope=(9e5, 1_250_000.5))").settle()
    before = words(view)
    for key, text in [("ref", "1,000,000"), ("rope_high", "1,250,000.5")]:
        box(view, key).click()
        notebook.page.mouse.wheel(0, 40)
        expect(box(view, key)).to_have_value(text)
        assert box(view, key).evaluate("box => box.scrollWidth <= box.clientWidth")
    assert words(view) == before and "< 1,000,000 <" in before[1]
    assert words(typed(view, "ref", "")) == [before[0], before[2]]
    assert words(typed(view, "rope_low", "")) == before[:1]
    assert "< 1,100,000 <" in words(typed(view, "ref", "1.1e6"))[1]
    assert words(typed(view, "ref", "1,5")) == before[:1]
    assert "Write a number" in box(view, "ref").get_attribute("title")


def test_the_table_follows_the_hdi_slider_and_the_search_outlives_a_reload(notebook):
    view = notebook.run(1, "fit").settle().tab("Posterior")
    page = typed(view, "mass", "80").page()
    ends = notebook.evaluate("fit.summary('big', hdi_prob=0.8).iloc[0, 2:4].values")
    text = [f"{end:,.0f}" for end in ends]
    assert page["table"]["head"][3] == "80% HDI from" and page["table"]["rows"][0][3:5] == text
    assert words(view)[0] == "80% HDI  {} to {}".format(*text)
    expect(typed(view, "search", "a[Henepin] - 1").sheet).to_contain_text("no label 'Henepin'")
    search = "a[Hennepin] - a[St Louis]"
    assert typed(view, "search", search).page()["charts"][0]["title"] == search
    notebook.reload()
    for title in ("Summary", "Forest", "Posterior"):
        expect(notebook.view(1).tab(title).control("search")).to_have_value(search)
    assert [row[0] for row in notebook.view(1).tab("Summary").page()["table"]["rows"]] == [search]
