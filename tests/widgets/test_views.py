"""The numbers behind each view, against the fit's draws and independent statistics."""

import copy
import json
import shutil
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import jbayes
from jbayes.widgets import dashboard
from jbayes.widgets.formatting import percent
from jbayes.widgets.live.transport import JS, encode
from jbayes.widgets.view import page_or_message
from jbayes.widgets.views.forest import Forest
from jbayes.widgets.views.kruschke import Kruschke
from jbayes.widgets.views.pair import Pairs
from jbayes.widgets.views.process import Clusters
from jbayes.widgets.views.rank import Ranks, rank_counts
from jbayes.widgets.views.text import Diagnosis, Summary
from jbayes.widgets.views.trace import Traces

from .conftest import MARKUP, SOURCE

FUNNEL = "v ~ Normal(0, 3)\nx[3] ~ Cauchy(0, exp(v))\ny ~ Normal(sum(x), 10)"


def titles(page):
    return [chart.title for chart in page.charts if chart.title]


def marks(chart, legend):
    """A mark's columns, and its tooltip's lines under their labels."""
    (found,) = (mark for mark in chart.marks if mark.legend == legend)
    return {label: found.columns[name] for label, name in found.tips.items()} | found.columns


def words(chart):
    return [text for mark in chart.marks if mark.kind == "text" for text in mark.columns["text"]]


@pytest.fixture(scope="module")
def divergent():
    options = {"seed": 2, "draws": 300, "target_accept": 0.3, "quiet": True}
    return jbayes.fit(FUNNEL, {"y": 1.0}, **options).wait()


FIRST = ["mu", "tau", "shifted", "count", f"a[{MARKUP}]", "a[g00]"]
CHART_TITLES = {
    "Traces": FIRST[:5],
    "Posterior": FIRST,
    "Summary": [],
    "Checks": ["Distribution", "Standard deviation", "Row by row"],
    "Explore": ["y along group", "At the point"],
    "Priors": ["Prior predictive", "Mean of each replicate", *FIRST[:4]],
    "Forest": ["a"],
    "Pairs": [],
    "Ranks": FIRST,
    "Diagnosis": [],
    "Model": [],
}


def test_every_tab_shows_its_content_and_no_problem(fit):
    pages = {view.title: view.page({}) for view in dashboard.tabs(fit)}
    assert {title: page.problems for title, page in pages.items() if page.problems} == {}
    assert {title: titles(page) for title, page in pages.items()} == CHART_TITLES
    assert [row[0] for row in pages["Summary"].table.rows[:6]] == FIRST
    assert [row[0] for row in pages["Posterior"].table.rows] == FIRST
    assert [chart.y.label for chart in pages["Pairs"].charts if chart.y.label] == FIRST[1:4]
    assert pages["Priors"].code == SOURCE.strip()
    assert pages["Diagnosis"].notes[0].startswith("No problems found in R-hat")
    assert ("divergences" in pages["Diagnosis"].notes[0]) != ("independence" in fit.snapshot.device)
    assert pages["Model"].html == fit.model._repr_html_()


def test_diagnosis_lists_the_fits_problems_and_counts_them(divergent):
    page = Diagnosis(divergent).page({})
    assert page.problems == divergent.diagnose() != []
    assert page.badge == str(len(page.problems))


def test_traces_are_the_draws_and_are_thinned_for_saving(fit):
    trace, marginal = Traces(fit, "tau").page({}).charts
    for chain in range(4):
        line = marks(trace, f"chain {chain}")
        np.testing.assert_array_equal(line["y"], fit["tau"].values[chain])
        saved = marks(Traces(fit, "tau").static_page().charts[0], f"chain {chain}")
        np.testing.assert_array_equal(saved["y"], fit["tau"].values[chain, ::4])
        np.testing.assert_array_equal(saved["x"], range(0, 1000, 4))
        curve = marks(marginal, f"chain {chain}")
        assert np.trapezoid(curve["y"], curve["x"]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("warm", [False, True])
def test_traces_stream_during_a_run_and_name_its_warm_up(fit, warm):
    draws, running = fit.snapshot.draws, copy.copy(fit)
    phase = {"draws": None, "warmup": draws} if warm else {}
    running.run = SimpleNamespace(
        snapshot=replace(fit.snapshot, status="running", **phase),
        steady=nullcontext,
        has_result=True,
    )
    page = Traces(running, "tau").page({})
    np.testing.assert_allclose(marks(page.charts[0], "chain 1")["y"], fit["tau"].values[1, ::4])
    assert any("Warm-up" in note for note in page.notes) == warm
    assert bool(page_or_message(Kruschke(running).static_page).charts) != warm


def test_divergences_are_marked_where_they_happened(divergent):
    where = divergent.snapshot.draws.stats["diverging"].astype(bool)
    assert 0 < where.sum() <= 500
    trace = Traces(divergent, "v").page({}).charts[0]
    assert sorted(marks(trace, "divergence")["x"]) == sorted(np.nonzero(where)[1])
    (pair,) = Pairs(divergent, ["v", "x[0]"]).page({}).charts
    np.testing.assert_array_equal(marks(pair, "divergence")["x"], divergent["v"].values[where])
    np.testing.assert_array_equal(
        marks(pair, "divergence")["y"], divergent["x"].values[where][:, 0]
    )


def test_kruschke_plot_states_the_interval_and_the_masses(fit):
    draws = fit["mu"].values.ravel()
    view = Kruschke(fit, "mu", ref=0.9, rope=(0.8, 1.1), hdi_prob=0.8, point="median")
    (chart,) = view.page({}).charts
    low, high = array_stats.hdi(draws, prob=0.8)
    assert words(chart) == [
        f"80% HDI  {low:.3f} to {high:.3f}",
        f"{percent(np.mean(draws < 0.9))} < 0.9 < {percent(np.mean(draws > 0.9))}",
        f"{percent(np.mean((draws >= 0.8) & (draws <= 1.1)))} in ROPE",
    ]
    assert chart.subtitle == f"median {np.median(draws):.3f}"


@pytest.mark.skipif(not shutil.which("node"), reason="It runs js/ in Node.")
@pytest.mark.parametrize(
    "asked", [{}, {"ref": -0.5}, {"rope": (0.8, 1.1)}, {"ref": 90.0, "rope": (1.0, 3.0)}]
)
def test_the_browser_annotates_a_posterior_as_the_saved_picture_does(fit, asked):
    def as_json(page):
        buffers = []
        text = json.dumps(encode(page, buffers))

        def array(part):
            if "$buffer" not in part:
                return part
            return np.frombuffer(buffers[part["$buffer"]]).reshape(part["shape"]).tolist()

        return json.dumps(json.loads(text, object_hook=array)).replace("NaN", "null")

    names, (low, high) = ["mu", "count", "shifted"], asked.get("rope", (None, None))
    state = {"mass": 80, "point": "mode", "rope_low": low, "rope_high": high, "ref": None} | asked
    script = f"""
        import {{ draw }} from "{(JS / "views/kruschke.js").as_uri()}";
        const page = {as_json(Kruschke(fit, names).page({}))};
        console.log(JSON.stringify(draw(page, {json.dumps(state)}).charts));
    """
    command = ["node", "--input-type=module"]
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
    saved = as_json(Kruschke(fit, names, hdi_prob=0.8, point="mode", **asked).page({}).charts)

    def rounded(text):
        return json.loads(text, parse_float=lambda number: round(float(number), 9))

    assert rounded(done.stdout) == rounded(saved)


def test_an_angle_is_drawn_as_the_summary_has_it():
    fit = jbayes.fit("turn ~ VonMises(3.1, 8)", seed=1, draws=200, prior=True, quiet=True).wait()
    mean, _, low, high = fit.summary().iloc[0, :4]
    assert np.ptp(fit["turn"].values) > 6 and high - low < 2
    interval = marks(Forest(fit).page({}).charts[0], "95% HDI")
    np.testing.assert_allclose(
        np.ravel([interval[k] for k in ("mean", "x0", "x1")]), [mean, low, high]
    )
    (card,) = Kruschke(fit).page({}).data
    assert card.points["mean"] == pytest.approx(mean)
    trace = Traces(fit).page({}).charts[0]
    assert np.mean([m.columns["y"] for m in trace.marks if m.kind == "line"]) == pytest.approx(mean)


def test_reference_values_go_by_name(fit):
    page = Kruschke(fit, ["mu", "tau", "a[g00]"], ref={"tau": 1.0, "a": 0.0}).page({})
    assert [card.ref for card in page.data] == [None, 1.0, 0.0]


def test_discrete_parameters_have_a_bar_for_each_value(fit):
    count, shifted = Kruschke(fit, ["count", "shifted"]).page({}).charts
    bars = count.marks[0].columns
    assert np.all(bars["value"] % 1 == 0)
    np.testing.assert_allclose(bars["share"], stats.poisson(4).pmf(bars["value"]), atol=0.03)
    share = float(fit["shifted"].mean())
    assert words(shifted) == [f"{percent(1 - share)}", f"{percent(share)}"]


def test_imputed_entries_go_under_their_row_labels(fit):
    assert titles(Kruschke(fit).page({"names": ["y"]})) == ["y[row3]", "y[row50]"]
    (chart,) = Forest(fit, "y").page({}).charts
    assert [label for _, label in chart.y.ticks] == ["row3", "row50"]


def test_the_picker_pages_through_every_entry_once(fit):
    pages = [titles(Kruschke(fit).page({"page": page})) for page in range(8)]
    assert pages[0][:2] == ["mu", "tau"]
    assert sorted(name for page in pages for name in page) == sorted(fit.summary().index)
    assert titles(Kruschke(fit).page({"page": 99})) == pages[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("G07", ["a[g07]"]),
        ("a[g07", ["a[g07]"]),
        ("a[g07]", ["a[g07]"]),
        ("<img", [f"a[{MARKUP}]"]),
        ("row5", ["y[row50]"]),
        ("tau", ["tau"]),
        ("exp(mu) - 1", ["exp(mu) - 1"]),
        ("exp(", []),
        ("nowhere", []),
    ],
)
def test_the_search_finds_labels_and_expressions(fit, text, expected):
    page = Kruschke(fit).page({"search": text})
    assert titles(page) == expected
    assert bool(page.notes) == (not expected)
    assert "search" in [control.key for control in page.controls]


def test_forest_sorts_by_mean_across_its_pages(fit):
    (chart,) = Forest(fit, "a").page({"order": "by mean", "mass": 90}).charts
    draws = fit["a"].stack(sample=("chain", "draw"))
    best = draws.mean("sample").to_series().nlargest(30)
    intervals = marks(chart, "90% HDI")
    assert intervals["entry"] == [f"a[{label}]" for label in best.index]
    expected = array_stats.hdi(draws.sel(group=list(best.index)).values, prob=0.9)
    np.testing.assert_allclose(np.c_[intervals["x0"], intervals["x1"]], expected)


def test_rank_counts_agree_with_scipy_and_show_a_stray_chain(fit):
    values = np.random.default_rng(0).normal(size=(4, 500)) + np.c_[[0, 0, 0, 3]]
    ranks = stats.rankdata(values).reshape(values.shape) - 0.5
    expected = [np.histogram(chain, 20, (0, 2000))[0] for chain in ranks]
    np.testing.assert_array_equal(rank_counts(values, 20), expected)
    (chart,) = Ranks(fit, "shifted").page({}).charts
    assert stats.chisquare(marks(chart, "chain 0")["count"]).pvalue > 0.001


def test_summary_is_the_fits_and_flags_what_falls_short(fit, divergent):
    (row,) = Summary(fit, "tau").page({}).table.rows
    shown = [float(cell.replace(",", "")) for cell in row[1:]]
    np.testing.assert_allclose(shown, fit.summary("tau").iloc[0], rtol=0.002, atol=0.0006)
    table, truth = Summary(divergent).page({}).table, divergent.summary()
    flagged = {table.rows[row][0] for row, at in table.flagged if table.head[at] == "bulk ESS"}
    assert flagged == set(truth.index[truth.ess_bulk < 400]) != set()


def test_the_tails_of_a_discrete_value_are_not_flagged_as_diagnose_does_not_judge_them():
    source = "k ~ Poisson(5); z ~ Normal(0, 1)"
    fit = jbayes.fit(source, {}, prior=True, draws=50, seed=1, quiet=True).wait()
    table = Summary(fit).page({}).table
    flagged = {(table.rows[row][0], table.head[at]) for row, at in table.flagged}
    assert {("k", "bulk ESS"), ("z", "tail ESS")} <= flagged and ("k", "tail ESS") not in flagged


def test_values_that_are_not_finite_are_counted_and_break_nothing(fit):
    names = ["log(mu - 1)", "log(-tau)", "1 / shifted", "0 * mu"]
    for view in (Traces, Kruschke, Forest, Pairs, Ranks, Summary):
        assert not page_or_message(view(fit, names).static_page).problems, view
    share = float((fit["mu"] < 1).mean())
    assert f"in {percent(share)} of the draws" in Kruschke(fit, names).page({}).notes[0]


def test_an_optimiser_shows_its_objective_and_no_chains(table):
    source = "mu ~ Normal(0, 5)\ny ~ Normal(mu, 1)"
    fit = jbayes.fit(source, table, method="advi", seed=1, quiet=True).wait()
    views = {view.title: view for view in dashboard.tabs(fit)}
    assert not {"Traces", "Ranks"} & set(views)
    chart = views["Objective"].page({}).charts[0]
    assert chart.y.label == "ELBO"
    line = chart.marks[0].columns
    assert [line["x"][-1], line["y"][-1]] == list(fit.snapshot.objective[-1])
    assert "R-hat" not in views["Summary"].page({}).table.head


def test_a_run_without_draws_says_so(table):
    fit = jbayes.fit(SOURCE, table, seed=1, warmup=1_000_000, quiet=True).stop()
    for view in (Traces, Kruschke, Summary, Forest):
        assert page_or_message(view(fit).static_page).notes == [
            "The run was stopped before its first draw."
        ]


def test_dirichlet_process_picture(table):
    source = "a[group] ~ DP(1, Normal(1, 2), K=12)\ny ~ Normal(a[group], 1)"
    fit = jbayes.fit(source, table, seed=1, draws=100, chains=2, quiet=True).wait()
    atoms_table, effects_table = (Summary(fit, name).page({}) for name in ("a_atoms", "a"))
    assert not atoms_table.table.flagged and "not judged for `a_atoms`" in atoms_table.notes[-1]
    assert effects_table.table.flagged and "not judged" not in " ".join(effects_table.notes)
    measure, sticks, counts = Clusters(fit).page({"draw": 8}).charts
    weights, atoms = (fit[name].values.reshape(200, 12) for name in ("a_weights", "a_atoms"))
    mean = marks(measure, "mean")
    below = [(weights * (atoms <= at)).sum(axis=1).mean() for at in mean["x"]]
    np.testing.assert_allclose(mean["y"], below, atol=1e-9)
    np.testing.assert_allclose(sticks.marks[1].columns["x"], atoms[7, weights[7] > 1e-3])
    sizes = pd.Series([len(set(row)) for row in fit["a_cluster"].values.reshape(200, -1)])
    bars = marks(counts, "")
    expected = sizes.value_counts(normalize=True).reindex(bars["occupied clusters"], fill_value=0)
    np.testing.assert_allclose(bars["top"], expected)
    assert not any("a_atoms" in title for title in titles(Traces(fit, size=99).page({})))


def test_comparison_draws_the_table():
    columns = {"elpd": [-10, -14], "se": [2, 3], "difference_se": [0, 1], "weight": [0.9, 0.1]}
    table = pd.DataFrame(columns | {"warning": ["", "High k."]}, index=["pooled", "flat"])
    page = jbayes.widgets.comparison(table).views[0].page({})
    scores, weights = page.charts
    assert list(marks(scores, "± standard error")["x0"]) == [-12, -17]
    assert marks(scores, "± error of the difference")["x1"][1] == -13
    assert list(weights.marks[0].columns["right"]) == [0.9, 0.1]
    assert page.problems == ["`flat`: High k."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"var_names": "taus"}, "Did you mean `tau`"),
        ({"ref": "zero"}, "no reference value"),
        ({"ref": {"muu": 0}}, "Did you mean `mu`"),
        ({"rope": 0.1}, "two ends"),
        ({"rope": (1, -1)}, "in order"),
        ({"hdi_prob": 95}, "between 0 and 1"),
        ({"point": "middle"}, "mean, median or mode"),
    ],
)
def test_bad_arguments_are_refused_at_once(fit, arguments, message):
    with pytest.raises(jbayes.ModelError, match=message):
        fit.plot_posterior(**arguments)
