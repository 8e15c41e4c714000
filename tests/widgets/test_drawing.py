"""Pages as Matplotlib draws them: marks, axes and labels."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jbayes.widgets.page import MOST_CHAINS, PALETTE, Chart, ChartAxis, Page, chain_style, mark
from jbayes.widgets.render.figure import draw
from jbayes.widgets.render.labels import distinct
from jbayes.widgets.times import places

from .conftest import drawn_texts, words_of

ANSWERS = [
    f"{degree} {feeling} with the service received"
    for degree in ("Very", "Somewhat")
    for feeling in ("satisfied", "dissatisfied")
] + [
    f"Annual household income before tax, {side} $20,000 or $30,000" for side in ("below", "above")
]


def ticks(axis):
    figure = draw(Page([Chart([], axis)]))
    return [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_marks_land_on_their_ticks():
    dots = mark(
        "points", x=np.array([100.0, np.nan]), y=np.array([30.0, 10]), size=7, colour="alert"
    )
    axes = ChartAxis("\0x", 1, 1e4, scale="log"), ChartAxis("y", 0, 50)
    figure = draw(Page([Chart([dots], *axes)]))
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1].astype(int)
    up, across = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    boxes = {text.get_text(): text.get_window_extent() for text in drawn_texts(figure)}
    assert across.mean() == pytest.approx(boxes["100"].intervalx.mean(), abs=1.5)
    assert up.mean() == pytest.approx(boxes["30"].intervaly.mean(), abs=2.5)


@pytest.mark.parametrize(
    ("axis", "some"),
    [
        (ChartAxis("", -2e5, 1.2e6), {"−200,000", "0", "1,000,000"}),
        (ChartAxis("", 1948, 2012), {"1950", "2000"}),
        (ChartAxis("", 0, 4e-4), {"0.00005", "0.0001"}),
        (ChartAxis("", 1e9, 1e9 + 1e-3), {"1,000,000,000", "1,000,000,000.001"}),
        (ChartAxis("", 1e-200, 1e200, scale="log"), {"1"}),
        (ChartAxis("", 0, 2, whole=True), {"0", "1", "2"}),
        (ChartAxis("", 2e5, 2e9, scale="log"), {"1,000,000", "1,000,000,000"}),
        (ChartAxis("", 40, 80, scale="log"), {"40", "60", "80"}),
        (ChartAxis("", *places(pd.to_datetime(["1659", "2024"])), scale="time"), {"1700", "2000"}),
        (ChartAxis("", 19_700, 20_000, scale="time"), {"Jan 2024", "Jul 2024"}),
    ],
)
def test_ticks_are_round_and_readable(axis, some):
    assert some <= set(ticks(axis))


def test_ticks_follow_the_ends_that_the_user_sets():
    figure = draw(Page([Chart([], ChartAxis("", 0, 1))]))
    figure.axes[0].set_xlim(0, 50_000)
    assert "40,000" in words_of(figure)


@pytest.mark.parametrize("width", [2.5, 3.4, 6.5, 14])
def test_labels_are_distinct_and_within_the_figure_at_any_width(width):
    named = ChartAxis(ANSWERS[-1], -0.5, 5.5, list(enumerate(ANSWERS)))
    dots = [mark("points", x=n, y=n, legend=answer) for n, answer in enumerate(ANSWERS)]
    charts = [Chart(dots, named, title=ANSWERS[0]), Chart([], y=named, subtitle=ANSWERS[1])]
    figure = draw(Page(charts), width)
    texts = drawn_texts(figure)
    for labels in figure.axes[0].get_xticklabels(), figure.axes[1].get_yticklabels():
        assert len({label.get_text() for label in labels}) == len(ANSWERS)
    for text in texts:
        assert all(figure.bbox.padded(1).contains(*at) for at in text.get_window_extent().corners())
    level = [text for text in texts if text.get_rotation() % 90 == 0]
    for a, b in combinations(level, 2):
        assert not a.get_window_extent().padded(-1).overlaps(b.get_window_extent()), (a, b)


def test_fifty_short_names_are_all_shown():
    names = [a + b for a in "ABCDE" for b in "KLMNOPQRST"]
    assert ticks(ChartAxis("", -0.5, 49.5, list(enumerate(names)))) == names


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.text("ab …", max_size=30), max_size=8), st.integers(0, 20))
def test_shortened_labels_differ_where_the_labels_do(labels, most):
    short = distinct(labels, most)
    assert len(set(zip(labels, short, strict=True))) == len(set(short)) == len(set(labels))


def test_text_is_not_read_as_mathematics_and_any_alphabet_is_drawn():
    words = [r"$\frac$ to $5", "<b>_x", "Δ Жук ß", "_first"]
    marks = [mark("points", x=0, y=0, legend=words[3]), mark("text", x=0, y=0, text=words[:1])]
    named = ChartAxis(words[0], 0, 3, list(enumerate(words)))
    figure = draw(Page([Chart(marks, named, named, words[0] + "!", words[0])]))
    shown = words_of(figure)
    assert shown.count(words[0]) == 6 and shown.count(words[3]) == 3 and not figure.missing


def test_no_two_chains_share_a_colour():
    assert len({PALETTE[chain_style(n)["colour"]] for n in range(MOST_CHAINS)}) == MOST_CHAINS == 8
