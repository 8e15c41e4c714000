"""A smoke test of the dashboard in Firefox."""

import nbformat
import pytest

from .driver import WIDGET
from .firefox import executable, firefox

MODEL = """%%model m --data y --seed 1
mu    ~ Normal(0, 5)
sigma ~ HalfNormal(2)
y ~ Normal(mu, sigma)"""
SHEET = "document.querySelector('.jb-sheet[aria-busy=false]:not([hidden])')"
PAINTED = f"""{SHEET}?.figures?.[0]?.view?.canvas_view.primary
    .ctx.getImageData(0, 0, 200, 150).data.filter(Boolean).length > 1000"""


@pytest.mark.skipif(not executable(), reason="It needs Firefox on PATH, or in JBAYES_FIREFOX.")
def test_a_dashboard_is_drawn_answers_and_is_saved(jupyter, tmp_path):
    path, address = jupyter.write(["%load_ext jbayes\ny = [1.0, 2.5, 0.5, 4.0]", MODEL])
    with firefox(tmp_path) as tab:
        tab.open(address)
        tab.wait_for("window.jupyterapp?.restored.then(() => true)")
        tab.wait_for(f"{WIDGET}?.sessionContext?.session?.kernel?.status === 'idle'")
        tab.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        tab.wait_for("document.querySelector('.jb-status')?.textContent === 'done'")
        tab.wait_for(f"{SHEET}?.page?.layout === 'cards' && {PAINTED}")

        # The browser answers the slider, and the kernel the tab.
        slider = f"{SHEET}.querySelector('[data-key=mass] [type=range]')"
        tab.click(slider)
        mass = tab.evaluate(f"{slider}.value")
        assert int(mass) < 90
        tab.wait_for(f"JSON.stringify({SHEET}?.page.charts ?? 0).includes('{mass}% HDI')")
        tab.click(
            "[...document.querySelectorAll('.jb-tabs *')].find((t) => t.innerText == 'Pairs')"
        )
        tab.wait_for(f"{SHEET}?.page?.layout === 'triangle' && {PAINTED}")

        static = "[...document.querySelectorAll('.jbayes, .jp-OutputArea img')]"
        assert tab.evaluate(f"{static}.map((each) => each.checkVisibility())") == [False, False]
        tab.evaluate(f"{WIDGET}.context.save()")
        tab.evaluate(f"{WIDGET}.sessionContext.shutdown()")
        assert tab.errors == []
    _, picture, words = nbformat.read(path, 4).cells[1].outputs
    assert "image/png" in picture.data and "Partial" not in words.data["text/html"]
