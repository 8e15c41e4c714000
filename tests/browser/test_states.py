"""What the screen says and the file holds when the kernel is busy or gone, or the page reloaded.

The tests share one notebook, whose kernel the last of them ends.
"""

import json

import nbformat
import pytest
from playwright.sync_api import expect

from .driver import WIDGET

SETUP = """%load_ext jbayes
import os, threading, time, numpy as np
from jbayes.runtime import comms
y = np.random.default_rng(0).normal(size=20)
def slow_down(fit):
    at_work = lambda: threading.current_thread().name == "jbayes run"
    fit.run.subscribe(lambda now: now.active and at_work() and time.sleep(0.3))
"""
BODY = "\nmu ~ Normal(0, 5)\nsigma ~ HalfNormal(2)\ny ~ Normal(mu, sigma)"
ENDLESS = "%%model long --data y --seed 1 --draws 1000000 --thin 200 --without independence" + BODY
SHORT = "%%model short --data y --seed {}" + BODY
STOP = {"role": "button", "name": "Stop"}


@pytest.fixture(scope="module")
def notebook(jupyter):
    with jupyter.notebook(SETUP, "", "", "", height=2400) as opened:
        opened.run(0)
        yield opened


def endless(notebook):
    """The dashboard, in cell 1, of a run that has draws and takes little of the processor."""
    notebook.evaluate("bool(globals().pop('long').stop()) if 'long' in globals() else 0")
    view = notebook.run(1, ENDLESS)
    notebook.evaluate("slow_down(long)")
    expect(view.root.locator(".jb-bars")).to_contain_text("sampling")
    notebook.until(lambda: notebook.evaluate("long.snapshot.draws is not None"))
    return view


def outputs(document, number):
    return document.cells[number].outputs


def is_whole(saved):
    """Whether a cell's outputs are a widget, a picture and the words of a finished run."""
    return "image/png" in saved[1].data and "Partial" not in json.dumps(saved)


def test_stop_and_the_tabs_work_while_a_cell_waits(notebook):
    view = endless(notebook)
    notebook.start(2, "print('rows:', len(long.summary()))")
    expect(notebook.cell(2).locator(".jp-InputPrompt")).to_contain_text("*")
    assert view.tab("Posterior").page()["charts"][0]["title"] == "mu"
    view.root.get_by_role(**STOP).click()
    view.wait("stopped")
    expect(notebook.cell(2).locator(".jp-OutputArea")).to_contain_text("rows: 2")
    # Each message is delivered in its turn too, and must not be obeyed twice.
    notebook.run(2, "long.resume(); slow_down(long)")
    notebook.start(2, "long.wait(); long.resume(); print('again')")
    view.wait("running").root.get_by_role(**STOP).click()
    expect(notebook.cell(2).locator(".jp-OutputArea")).to_contain_text("again")
    assert notebook.evaluate("long.snapshot.active")


def test_a_kernel_that_cannot_hear_is_said_to_be_awaited(notebook):
    view = endless(notebook)
    notebook.evaluate("comms._LISTENERS.clear()")  # As before ipykernel 7.
    notebook.start(2, "long.summary()")
    view.root.get_by_role("tab", name="Pairs").click()
    expect(view.notice).to_contain_text("Waiting for the kernel")
    expect(view.notice).to_contain_text("Interrupting it")
    notebook.command("notebook:interrupt-kernel")
    assert view.wait("stopped").page()["charts"]
    expect(view.notice).to_be_hidden()


def test_a_typo_leaves_the_dashboard_of_the_run_that_goes_on(notebook):
    endless(notebook)
    view = notebook.start(1, "\n" + ENDLESS.replace("HalfNormal", "HalfNorml"))
    expect(notebook.cell(1)).to_contain_text("line 4:  sigma ~ HalfNorml(2)")
    expect(notebook.cell(1)).to_contain_text("the earlier run of long")
    view.wait("running").root.get_by_role(**STOP).click()
    view.wait("stopped")


def test_a_queued_run_says_what_it_waits_for_and_is_saved_after_a_reload(notebook):
    endless(notebook)
    view = notebook.run(2, SHORT.format(1)).wait("queued")
    expect(view.root.locator(".jb-facts")).to_have_text("waits for long to end")
    notebook.run(3, "short.plot_trace()")
    notebook.reload()
    view.wait("queued")
    notebook.evaluate("long.stop().status")
    view.wait("done")
    expect(notebook.view(3).root.locator(".jb-header")).to_be_hidden()
    notebook.view(1).wait("stopped")
    saved = notebook.save()
    assert is_whole(outputs(saved, 2)) and is_whole(outputs(saved, 3))
    assert "the run was stopped" in json.dumps(outputs(saved, 1))


def test_a_run_that_ends_while_the_notebook_is_closed_is_saved_on_reopening(notebook):
    endless(notebook)
    notebook.run(2, SHORT.format(2)).wait("queued")
    assert not is_whole(outputs(notebook.save(), 2))
    release = notebook.path.with_suffix(".release")
    wait = f"while not os.path.exists({str(release)!r}): time.sleep(0.05)\nlong.stop()"
    notebook.evaluate(f"threading.Thread(target=exec, args=({wait!r}, globals())).start()")
    notebook.page.evaluate(f"{WIDGET}.close()")
    release.touch()
    notebook.command("docmanager:open", path=notebook.path.name)
    notebook.wait_for_kernel()
    notebook.view(2).wait("done")
    assert is_whole(outputs(notebook.save(), 2))


def test_a_save_before_the_picture_is_drawn_is_repeated(notebook):
    notebook.run(2, SHORT.format(3).replace("--seed", "--quiet --wait --seed"))
    held = """from jbayes.widgets.live.panel import Panel
drawn, shown = threading.Event(), short.plot_trace().views
Panel(shown, short, static_page=lambda: drawn.wait(90) and shown[0].static_page())"""
    expect(notebook.run(3, held).status).to_have_text("saving")
    assert not is_whole(outputs(notebook.save(), 3))
    notebook.evaluate("drawn.set()")
    notebook.until(lambda: "no result yet" not in json.dumps(outputs(on_disk(notebook), 3)))
    assert is_whole(outputs(on_disk(notebook), 3))


def on_disk(notebook):
    notebook.page.wait_for_function(f"!{WIDGET}.context.model.dirty")
    return nbformat.read(notebook.path, 4)


def test_a_closed_view_leaves_its_final_result(notebook):
    closed = "view = short.plot_trace(); display(view); view.close()"
    notebook.run(3, closed)
    assert is_whole(outputs(notebook.save(), 3))
    endless(notebook)
    notebook.run(2, SHORT.format(4))
    notebook.run(3, closed)
    expect(notebook.cell(3).locator(".jbayes")).to_contain_text("Partial")
    notebook.evaluate("long.stop().status")
    expect(notebook.cell(3).locator("img")).to_be_visible()
    expect(notebook.cell(3).locator(".jbayes")).not_to_contain_text("Partial")
    assert is_whole(outputs(notebook.save(), 3))


def test_an_output_that_cannot_be_updated_is_said_to_be_out_of_date(notebook):
    view = endless(notebook)
    frozen = f"{WIDGET}.content.widgets[1].model.outputs"
    notebook.page.evaluate(f"void ({frozen}.set = () => {{}})")
    view.root.get_by_role(**STOP).click()
    expect(view.notice).to_contain_text("would keep an earlier state")
    notebook.page.evaluate(f"delete {frozen}.set")


def test_the_notebooks_keys_work_after_a_click_and_a_controls_own_stay_with_it(notebook):
    view = notebook.run(2, SHORT.format(5)).wait()
    keyboard, prompt = notebook.page.keyboard, notebook.cell(2).locator(".jp-InputPrompt")
    view.tab("Summary")
    keyboard.press("Control+s")
    saved = on_disk(notebook).cells[2]
    assert "--seed 5" in saved.source and is_whole(saved.outputs)
    view.tab("Posterior").control("mass").press("ArrowDown")
    expect(view.control("mass")).to_have_value("94")
    view.control("point").press("a")
    view.root.get_by_role("tab", name="Summary").press("Enter")
    expect(view.root.get_by_role("tab", selected=True)).to_have_text("Summary")
    assert notebook.page.evaluate(f"{WIDGET}.content.widgets.length") == 4
    for click in (lambda: view.tab("Model"), lambda: view.control("search").click()):
        before = prompt.inner_text()
        click()
        keyboard.press("Shift+Enter")
        expect(prompt).not_to_have_text(before)
        notebook.evaluate("0")
        view.wait()


def test_it_paints_its_background_under_light_text(notebook):
    view = notebook.run(2, SHORT.format(5)).wait()
    # So VS Code shows a widget in a dark theme.
    view.root.evaluate("""({ parentElement }) => {
        parentElement.style.cssText = "background: white; color: #ccc";
        document.body.dataset.vscodeThemeKind = "vscode-dark";
    }""")
    expect(view.root).to_have_css("color", "rgb(226, 230, 234)")
    expect(view.root).to_have_css("background-color", "rgb(27, 30, 34)")


@pytest.mark.parametrize("end", ["restartKernel", "shutdown"])
def test_a_kernel_that_is_gone_is_said_to_be_and_its_pages_stay(notebook, end):
    notebook.run(0)
    view = endless(notebook)
    for tab in "Traces", "Posterior":
        view.tab(tab)
        notebook.until(lambda: view.settle().page()["charts"])
    notebook.page.evaluate(f"{WIDGET}.sessionContext.{end}()")
    expect(view.status).to_have_text("kernel gone")
    expect(view.notice).to_contain_text("Run the notebook's cells again")
    expect(view.root.get_by_role(**STOP)).to_be_hidden()
    expect(view.root.locator(".jb-bars")).not_to_contain_text("left")
    view.control("mass").press("ArrowLeft")
    assert "94% HDI" in json.dumps(view.settle().page())
    assert view.tab("Traces").page()["charts"]
    expect(view.tab("Pairs").notice).to_contain_text("had not drawn this tab")
