"""A live chart's tools and labels, and the figures that are taken out of a notebook."""

import re

import nbconvert
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

SETUP = """%load_ext jbayes
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
words = ["Very satisfied", "Very dissatisfied", "Quite satisfied", "Quite dissatisfied"]
answers = [f"{each} with the service received" for each in words]
df = pd.DataFrame({"answer": answers * 30, "day": pd.date_range("2020", periods=120, freq="W")})
df["people"] = np.exp(rng.uniform(7, 20, 120)).round()
df["y"] = np.log(df.people) + rng.normal(size=120)
"""
MODEL = """%%model m --data df --seed 1 --quiet --wait
a[answer] ~ Normal(0, 5)
b ~ Normal(0, 5)
y ~ Normal(a[answer] + b * log(people) + 0.1 * (day >= "2021-01-01"), 1)
"""
TOOLS = ["BoxZoomTool", "ResetTool", "SaveTool", "HoverTool"]


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(SETUP, MODEL, "") as opened:
        opened.run(0)
        opened.run(1)
        yield opened


def of_plot(view, expression):
    """The value of an expression in `plot`, the Bokeh view of the first chart."""
    return view.sheet.evaluate(f"({{ figures: [{{ view: plot }}] }}) => {expression}")


def x_ends(view):
    return of_plot(view, "[plot.model.x_range.start, plot.model.x_range.end]")


def painted(view, side):
    """The labels that an axis of the first chart paints."""
    script = f"""{{
        const axis = plot.axis_views.find(({{ panel }}) => panel.side === "{side}");
        const [pen, lines] = [plot.canvas_view.primary.ctx, []];
        const fillText = (text) => lines.push(text);
        const spy = new Proxy(pen, {{
            get: (_, key) => key === "fillText" ? fillText : pen[key].bind?.(pen) ?? pen[key],
            set: () => true,
        }});
        const labels = axis.compute_labels(axis.tick_coords.major[axis.dimension]).items;
        axis._draw_major_labels(spy, axis.extents, axis.tick_coords);
        const isPainted = (text) => text.split("\\n").every((line) => lines.includes(line));
        return labels.map(({{ text }}) => text).filter(isPainted);
    }}"""
    return of_plot(view, script)


def zoom(view, start, end):
    """Drag across the first chart, between two shares of its width."""
    box, mouse = view.sheet.locator(".jb-plot").first.bounding_box(), view.root.page.mouse
    mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=4)
    mouse.up()
    return x_ends(view.settle())


def test_a_zoom_lasts_until_it_is_reset_or_the_chart_shows_something_else(notebook):
    view = notebook.run(2, "m.plot_posterior(['b', 'a'])").settle()
    assert of_plot(view, "plot.model.toolbar.tools.map(({ type }) => type)") == TOOLS
    tools, whole = view.sheet.locator(".jb-tools").first, x_ends(view)
    expect(tools).to_have_css("opacity", "0")
    part = zoom(view, 0.4, 0.7)
    assert whole[0] < part[0] < part[1] < whole[1]
    plot = of_plot(view, "plot.model.id")
    view.control("mass").press("ArrowLeft")
    assert of_plot(view.settle(), "plot.model.id") == plot, "A drag must not build the plot anew."
    view.control("ref").fill(str(np.mean(part)))
    notebook.page.mouse.move(0, 0)
    assert x_ends(view.settle()) == part
    expect(tools).to_have_css("opacity", "1")
    tools.get_by_title("Reset").click()
    assert x_ends(view.settle()) == pytest.approx(whole)

    zoom(view, 0.4, 0.7)
    view.control("ref").fill("")
    view.control("names").get_by_role("button", name="a", exact=True).click()
    axis = view.settle().page()["charts"][0]["x"]
    assert x_ends(view) == [axis["low"], axis["high"]]


def test_the_notebooks_keys_work_after_a_zoom(notebook):
    view = notebook.run(2, "runs = globals().get('runs', 0) + 1; m.plot_trace('b')").settle()
    zoom(view, 0.4, 0.7)
    notebook.page.keyboard.press("Control+Enter")
    expect(view.root.locator(".jb-zoomed")).to_have_count(0)
    assert notebook.evaluate("runs") == 2


def test_save_gives_a_picture_with_its_heading_on_paper(notebook):
    view = notebook.run(2, "m.plot_forest('a')").settle()
    plot = view.sheet.locator(".jb-plot")
    plot.hover()
    with notebook.page.expect_download() as download:
        view.sheet.locator(".jb-tools").get_by_title("Save").click()
    assert download.value.suggested_filename == "a.png"
    pixels = np.array(Image.open(download.value.path()).convert("RGBA"))
    heading = pixels[: -round(plot.bounding_box()["height"])]
    assert pixels[..., 3].min() == 255 and heading[..., 0].min() < 100


def test_log_and_time_axes_and_their_tooltips(notebook):
    view = notebook.run(2, "m.explore(along='people')").settle()
    assert {"10,000", "1,000,000", "100,000,000"} <= set(painted(view, "below"))
    (point,) = (m for m in view.page()["charts"][0]["marks"] if m["legend"] == "chosen point")
    (x,), (y,) = point["columns"]["x"], point["columns"]["y"]
    at = f"({{ x: plot.frame.x_scale.compute({x}), y: plot.frame.y_scale.compute({y}) }})"
    plot, tip = view.sheet.locator(".jb-plot").first, view.sheet.locator(".jb-tip").first
    plot.hover(position=of_plot(view, at))
    expect(tip).to_contain_text(f"people{x:,.0f}")
    view.sheet.locator(".jb-tools").first.get_by_title("Hover").click()
    plot.hover(position=of_plot(view, at))
    expect(tip).to_be_empty()

    view.control("along").select_option("day")
    assert any(label.endswith("2021") for label in painted(view.settle(), "below"))
    zoom(view, 0.5, 0.54)
    assert all(re.fullmatch(r"\d+ \w+ 202\d", label) for label in painted(view, "below"))


@pytest.mark.parametrize(
    ("call", "side"), [("m.plot_forest('a')", "left"), ("m.explore(along='answer')", "below")]
)
def test_long_labels_are_whole_on_a_wide_page_and_distinct_on_a_narrow_one(notebook, call, side):
    view = notebook.run(2, call).settle()
    whole = [" ".join(label.split()) for label in painted(view, side)]
    assert sorted(whole) == sorted(notebook.evaluate("answers"))
    notebook.page.set_viewport_size({"width": 420, "height": 1100})
    try:
        view.sheet.page.wait_for_function(
            "({ figures: [first] }) => first.width < 420 && first.drawing.then(() => true)",
            arg=view.sheet.element_handle(),
        )
        assert len(set(painted(view.settle(), side))) == 4
        assert of_plot(view, "plot.frame.bbox.width") > 60
    finally:
        notebook.page.set_viewport_size({"width": 1200, "height": 1100})


def test_figures_follow_the_browsers_controls_and_exports_keep_the_image(notebook):
    view = notebook.run(2, "view = m.plot_posterior('b'); view").settle()
    view.control("mass").press("ArrowLeft")
    view.control("point").select_option("median")
    view.control("ref").fill("1")
    marks = view.settle().page()["charts"][0]["marks"]
    on_screen = [mark["columns"]["text"][0] for mark in marks if mark["kind"] == "text"]
    assert on_screen[0].startswith("94% HDI") and "< 1 <" in on_screen[1]
    in_figure = "[text.get_text() for text in view.figure().axes[0].texts]"
    assert notebook.evaluate(in_figure)[:2] == on_screen
    assert "median" in notebook.evaluate("list(view.data.layer)")

    image = notebook.cell(2).locator("img")
    expect(image).to_be_attached()
    expect(image).to_be_hidden()
    saved = notebook.save()
    html, _ = nbconvert.HTMLExporter(sanitize_html=True).from_notebook_node(saved)
    with notebook.page.context.browser.new_context(offline=True) as context:
        exported = context.new_page()
        exported.route("**/*", lambda route: route.abort())
        exported.set_content(html)
        outputs = exported.locator(".jp-OutputArea").last
        assert outputs.locator("img").evaluate("image => image.naturalWidth") > 300
        assert not outputs.inner_text().strip()
    for exporter in (nbconvert.LatexExporter, nbconvert.MarkdownExporter):
        text, resources = exporter().from_notebook_node(saved)
        (name,) = resources["outputs"]
        assert name in text and "jbayes view" not in text

    notebook.reload()
    expect(view.settle().control("ref")).to_have_value("1")
    assert notebook.evaluate(in_figure)[:2] == on_screen
