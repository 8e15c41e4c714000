"""The arguments and controls of the posterior's views: references, the picker and the forest."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats

import jbayes
from jbayes.widgets.formatting import format_number, plain
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import Kruschke

from .test_views import marks, titles, words

PLACES = ["Hennepin", "Aitkin", "ST LOUIS", "O'Brien, [east]", "b"]
SOURCE = """
b ~ Normal(2e6, 1e5)
a[place] ~ Normal(0, 1)
c[year] ~ Normal(0, 1)
d[place, year] ~ Normal(0, 1)
y ~ Normal(b + a[place] + c[year] + d[place, year], 1)
"""


@pytest.fixture(scope="module")
def long():
    """More draws than the browser is sent."""
    table = {"place": PLACES, "year": [2020, 2021, 2020, 2021, 2020], "y": np.zeros(5)}
    return jbayes.fit(SOURCE, table, seed=1, prior=True, draws=6000, quiet=True).wait()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a[Hennepin] - a[Aitkin]", 'a["Hennepin"] - a["Aitkin"]'),
        ("exp(a[ST LOUIS]) / b", 'exp(a["ST LOUIS"]) / b'),
        ("a[O'Brien, [east]] * c[2021]", 'a["O\'Brien, [east]"] * c[2021]'),
        ("d[Aitkin, 2020] + a[b]", 'd["Aitkin", 2020] + a["b"]'),
        ('a["Aitkin"] - a[Hennepin]', 'a["Aitkin"] - a["Hennepin"]'),
    ],
)
def test_the_picker_reads_expressions_of_labelled_entries(long, typed, meant):
    page = Kruschke(long).page({"search": typed})
    assert titles(page) == [typed]
    assert page.data[0].points["mean"] == pytest.approx(long[meant].values.mean())


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("a[Henepin] - a[Aitkin]", "`a` has no label 'Henepin'"),
        ("bb + 1", "`bb` is not defined"),
        ("exp(b, 2)", "`exp`"),
    ],
)
def test_the_picker_says_why_an_expression_fails(long, typed, reason):
    (note,) = Kruschke(long).page({"search": typed}).notes
    assert reason in note


def test_the_picker_reads_rows_by_the_labels_that_it_shows():
    table = pd.DataFrame({"x": [1.0, 20, 300], "y": 0.0}, index=[2, 0, 1])
    source = "b ~ Normal(1, 1e-9)\nmu = b * x\ny ~ Normal(mu, 1)"
    fit = jbayes.fit(source, table, prior=True, quiet=True).wait()
    (card,) = Kruschke(fit).page({"search": "mu[1] - mu[2]"}).data
    assert card.points["mean"] == pytest.approx(300 - 1)


@pytest.mark.parametrize("mass", [50, 80, 95, 99])
def test_the_table_and_the_plot_have_the_hdi_of_all_the_draws(long, mass):
    page = Kruschke(long, "b").page({"mass": mass})
    ends = [f"{end:,.0f}" for end in array_stats.hdi(long["b"].values.ravel(), prob=mass / 100)]
    assert page.table.head[3] == f"{mass}% HDI from" and page.table.rows[0][3:5] == ends
    assert words(page.charts[0]) == ["{}% HDI  {} to {}".format(mass, *ends)]


def test_an_emptied_box_takes_its_mark_away(long):
    view = Kruschke(long, "b", ref=2e6, rope=(1e6, 2e6))
    _, reference, rope = words(view.page({}).charts[0])
    assert "< 2,000,000 <" in reference and rope.endswith("in ROPE")
    assert words(view.page({"ref": None}).charts[0])[1:] == [rope]
    assert words(view.page({"rope_high": None}).charts[0])[1:] == [reference]


@pytest.mark.parametrize(
    ("names", "key", "expected"),
    [
        ("a", "a[Aitkin]", ["a[Aitkin]"]),
        ("a", 'a["Aitkin"]', ["a[Aitkin]"]),
        (["a[Aitkin]", "b"], "a", ["a[Aitkin]"]),
        ("c", "c[2021]", ["c[2021]"]),
        (["b", "2 * b"], "2 * b", ["2 * b"]),
    ],
)
def test_a_reference_finds_its_plot(long, names, key, expected):
    page = long.plot_posterior(names, ref={key: 0}).views[0].page({})
    assert [
        c.title for c, card in zip(page.charts, page.data, strict=True) if card.ref == 0
    ] == expected


@pytest.mark.parametrize(
    ("names", "key"),
    [
        (None, "a[Henepin]"),
        ("a", "b"),
        ("a[Aitkin]", "a[Hennepin]"),
        (None, "y"),
        ("c", "c[1999]"),
        (None, 0),
    ],
)
def test_a_reference_that_matches_no_plot_is_refused(long, names, key):
    for plot, argument in [("posterior", "ref"), ("posterior", "rope"), ("trace", "ref")]:
        with pytest.raises(jbayes.ModelError, match="is not among the plots"):
            getattr(long, f"plot_{plot}")(names, **{argument: {key: 0}})


PLOTS = [name for name in dir(jbayes.Fit) if name.startswith("plot_")] + [
    "ppc",
    "explore",
    "priors",
]


@pytest.mark.parametrize("plot", PLOTS)
def test_an_unknown_keyword_is_named(long, plot):
    with pytest.raises(jbayes.ModelError, match=f"`{plot}` has no argument `figsize`"):
        getattr(long, plot)(figsize=(3, 3))


def test_another_librarys_keyword_is_translated(long):
    with pytest.raises(jbayes.ModelError, match="Here it is `ref`"):
        long.plot_posterior(ref_val=0)


def test_chosen_entries_share_a_forests_axis(long):
    names = ["a[Hennepin]", "c[2020]", "a[Aitkin]", "a[Hennepin] - a[Aitkin]"]
    (chart,) = Forest(long, names).page({}).charts
    assert marks(chart, "95% HDI")["entry"] == names
    (chart,) = Forest(long, names[::2]).page({}).charts
    assert (chart.title, [text for _, text in chart.y.ticks]) == ("a", ["Hennepin", "Aitkin"])
    assert titles(Forest(long, ["a", "c"]).page({})) == ["a", "c"]


def test_large_numbers_have_separators_and_years_have_none():
    assert [format_number(n, 100) for n in (2024, -12345.6)] == ["2024", "−12,346"]
    assert [plain(n) for n in (1e6, 1999.5)] == ["1,000,000", "1999.5"]


def test_the_model_tab_writes_large_data_in_full():
    data = {"x": [1_318_683_096, 2.5], "y": [0.0, 1]}
    fit = jbayes.fit("b ~ Normal(0, 1)\ny ~ Normal(b * x, 1)", data, prior=True, quiet=True)
    assert "[1_318_683_096, 2.5]" in fit.wait().model._repr_html_()
