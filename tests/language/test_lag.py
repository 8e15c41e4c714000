"""The densities of models with `lag`, against loops written out and against statsmodels."""

import itertools

import numpy as np
import pandas as pd
import pytest
from densities import located, log_density, refusal, traced
from scipy import stats

from jbayes.compiler import compile_model
from jbayes.errors import ModelError
from jbayes.language import build

GAP = np.nan
RNG = np.random.default_rng(0)
Y, X = RNG.normal(size=(2, 12))
PANEL = pd.DataFrame(
    {"who": list("aaaaabbbbbbc"), "day": [*range(5), *range(2, 8), 3], "y": Y, "x": X}
)
SHUFFLED = PANEL.sample(frac=1, random_state=0)
norm = stats.norm.logpdf


def shifted(x, init, k=1):
    return np.concatenate([np.broadcast_to(init, (k, *np.shape(x)[1:])), x[:-k]])


def value(source, data, name="v", **values):
    graph = build(f"{source}; r ~ Flat(); target += r", data)
    compiled = compile_model(graph, mode=True)
    return compiled.fast.state(*located(compiled, values)).full(graph.variables[name].node)[0]


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        ("r * lag(y)", norm(Y[1:], 0.6 * Y[:-1])),
        ("r * lag(y, init=r)", norm(Y, 0.6 * shifted(Y, 0.6))),
        ("lag(y - r) + r * lag(y, 3)", norm(Y[3:], Y[2:-1] - 0.6 + 0.6 * Y[:-3])),
        ("r * lag(lag(y))", norm(Y[2:], 0.6 * Y[:-2])),
        ("r * lag(x, k=2)", norm(Y[2:], 0.6 * X[:-2])),
        ("r * (lag(y) if day > 0 else 1)", norm(Y, 0.6 * shifted(Y, 1))),
    ],
)
def test_an_observed_line_conditions_on_the_rows_that_have_no_past(mean, expected):
    found = log_density(f"r ~ Flat(); y ~ Normal({mean}, 1)", PANEL, {"r": 0.6})
    assert found == pytest.approx(expected.sum())


@pytest.mark.parametrize("init", ["", ", init=a[who]"])
def test_a_panel_starts_afresh_in_each_group(init):
    source = f"a[who] ~ Flat(); y ~ Normal(a[who] + 0.6 * lag(y, by=who, along=day{init}), 1)"
    a = PANEL.who.map({"a": 1, "b": 2, "c": 3})
    past = PANEL.groupby("who").y.shift()
    expected = np.nansum(norm(Y, a + 0.6 * (past.fillna(a) if init else past)))
    assert log_density(source, SHUFFLED, {"a": [1, 2, 3]}) == pytest.approx(expected)


def test_a_gap_has_one_value_and_those_at_the_end_need_no_coordinate():
    source = """r ~ Flat(); y ~ Normal(mu, 1)
        e = y - mu; mu = r * lag(y, init=0) + lag(e, init=0) / 2"""
    data = {"y": np.where(np.isin(np.arange(12), [0, 4, 5, 10, 11]), GAP, Y)}
    mu = [0]
    for y in Y[:9]:
        mu.append(0.6 * y + (y - mu[-1]) / 2)
    assert log_density(source, data, {"r": 0.6, "y": Y}) == pytest.approx(norm(Y[:10], mu).sum())
    assert compile_model(build(source, data)).size == 4


def test_an_arma_has_the_likelihood_of_statsmodels():
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    source = """p[2] ~ Flat(); q[2] ~ Flat(); e = y - mu; y ~ Normal(mu, 0.7)
        mu = (p[0] * lag(y, init=0) + p[1] * lag(y, 2, init=0)
              + q[0] * lag(e, init=0) + q[1] * lag(e, 2, init=0))"""
    model = SARIMAX(Y, order=(2, 0, 2))
    first_shock = np.array([1, 0.4, -0.2])
    model.initialize_known(np.zeros(3), 0.49 * np.outer(first_shock, first_shock))
    expected = model.loglike([0.5, 0.2, 0.4, -0.2, 0.49])
    found = log_density(source, {"y": Y}, {"p": [0.5, 0.2], "q": [0.4, -0.2]})
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "body",
    [
        "0.2 + lag((y - r)^2, init=r{0}) + r * lag(v, init=1{0})",
        "tanh(x * lag(v, init=r{0})) + lag(y * v, 2, init=0{0})",
    ],
)
def test_a_loop_over_a_panel_is_the_same_when_traced(body):
    body = body.format(", by=who, along=day")
    source = f"r ~ Flat(); v = {body}; y ~ Normal(v, 1)"

    def exact(r):
        total = 0
        for _, rows in PANEL.groupby("who"):
            v, y, x = [], rows.y.to_numpy(), rows.x.to_numpy()
            for t in range(len(y)):
                if "tanh" in body:
                    far = y[t - 2] * v[t - 2] if t > 1 else 0
                    v.append(np.tanh(x[t] * (v[-1] if t else r)) + far)
                else:
                    v.append(0.2 + ((y[t - 1] - r) ** 2 + r * v[-1] if t else 2 * r))
            total += norm(y, v).sum()
        return total

    assert log_density(source, SHUFFLED, {"r": 0.6}) == pytest.approx(exact(0.6))
    compiled = compile_model(build(source, SHUFFLED))
    found, slope = traced(compiled, np.array([0.6]), np.zeros(0), compiled.initial_centring)
    assert found == pytest.approx(exact(0.6))
    assert slope[0] == pytest.approx((exact(0.6 + 1e-6) - exact(0.6 - 1e-6)) / 2e-6)


def test_lines_of_a_loop_read_each_other():
    source = """new = r * lag(S, init=0.9) * lag(I, init=0.1)
        S[len(y)] = lag(S, init=0.9) - new; I = lag(I, init=0.1) * 0.8 + new; v = stack([S, I])"""
    states = [(0.9, 0.1)]
    for _ in Y:
        s, i = states[-1]
        states.append((s - 0.6 * s * i, 0.8 * i + 0.6 * s * i))
    np.testing.assert_allclose(value(source, PANEL, r=0.6).T, states[1:])


def test_a_loop_of_vectors_and_a_loop_of_data():
    source = "v = softmax(lag(v, init=[1, 0]) @ [[r, 1], [2, 0]]) + x[:, None]"
    v = [np.array([1, 0])]
    for x in X:
        weights = np.exp(v[-1] @ [[0.6, 1], [2, 0]])
        v.append(weights / weights.sum() + x)
    np.testing.assert_allclose(value(source, PANEL, r=0.6), v[1:])
    graph = build("v = x + lag(v, init=0); b ~ Flat(); y ~ Normal(b * v, 1)", PANEL)
    np.testing.assert_allclose(graph.variables["v"].node.value, X.cumsum())


def test_a_vector_autoregression_with_part_of_a_row_missing():
    A, both = np.array([[0.5, 0.1], [-0.3, 0.2]]), np.c_[Y, X]
    source = """A[2, 2] ~ Flat(); both = stack([y, x], axis=1)
        both ~ MvNormal(lag(both) @ A.T, cov=[[1, 0.5], [0.5, 2]])"""
    data = PANEL.assign(y=PANEL.y.mask(PANEL.index == 4))
    expected = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 2]]).logpdf(
        both[1:] - both[:-1] @ A.T
    )
    assert log_density(source, data, {"A": A, "both": both}) == pytest.approx(expected.sum())


def test_a_latent_line_over_two_axes_reads_a_column_for_each_level():
    source = """n0[site] ~ Flat(); s ~ HalfNormal(1); y ~ Normal(n[site, year], 1)
        n[site, year] ~ Normal(lag(n, init=n0) - exp(lag(n, 2, init=0)) + lag(rain, init=0), s)"""
    site, year = np.indices((3, 4)).reshape(2, -1)
    data = {"site": np.array(list("abc"))[site], "year": 2000 + year, "rain": year**2, "y": Y}
    n, n0 = X.reshape(3, 4), np.array([1, 2, 3])
    mean = shifted(n.T, n0) - np.exp(shifted(n.T, 0, 2)) + np.array([0, 0, 1, 4])[:, None]
    expected = norm(n.T, mean, 0.5).sum() + norm(Y, X).sum() + stats.halfnorm.logpdf(0.5)
    assert log_density(source, data, {"n0": n0, "n": n, "s": 0.5}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("chances", "first"),
    [("P[lag(z, init=1)]", [0.4, 0.6]), ("lag(P[z], init=[0.1, 0.9])", [0.1, 0.9])],
)
def test_a_chain_of_states_is_summed_over_its_paths(chances, first):
    P, total = np.array([[0.8, 0.2], [0.4, 0.6]]), 0
    for z in map(np.array, itertools.product([0, 1], repeat=5)):
        total += first[z[0]] * P[z[:-1], z[1:]].prod() * stats.norm.pdf(Y[:5], 0.6 * z).prod()
    source = f"r ~ Flat(); z[len(y)] ~ Categorical({chances}); y ~ Normal(r * z, 1)"
    assert log_density(source, {"y": Y[:5]}, {"r": 0.6}, {"P": P}) == pytest.approx(np.log(total))


def test_labels_keep_their_meaning():
    source = 'p[sky] ~ Beta(1, 1); sky ~ Bernoulli(p[lag(sky, init="wet")])'
    data = {"sky": ["dry", None, "wet", None]}
    expected = np.log(0.3 * (0.8 * 0.2 + 0.2 * 0.7))
    assert log_density(source, data, {"p": [0.2, 0.7]}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("y ~ Normal(r * y + lag(y), 1)", "`y` depends on itself"),
        ("a = b + lag(a, init=0); b = r * a; y ~ Normal(a, 1)", "own earlier values with `lag`"),
        ("mu = r * lag(y); y ~ Normal(mu, 1)", "needs `init=`"),
        ("h[len(y)] ~ Normal(lag(h), 1); y ~ Normal(h, 1)", "needs `init=`"),
        ("h ~ Normal(lag(h, init=0), 1); y ~ Normal(h, 1)", "level[len(y)]"),
        ("y ~ Normal(r * lag(y, 0), 1)", "at least 1"),
        ("y ~ Normal(r * lag(y, r), 1)", "known before sampling"),
        ("y ~ Normal(r * lag(y, 12), 1)", "Every entry"),
        ("y ~ Normal(r * lag(y, init=[1, 2]), 1)", "12 rows"),
        ("w = y if day > 0 else gap; w ~ Normal(r * lag(w), 1)", "missing in row 0"),
        ("y ~ Normal(r * lag(gap), 1)", "`gap` has 12 missing"),
        ("h[who] ~ Normal(lag(h, init=0), 1); y ~ Normal(h[who], 1)", "Order matters"),
        ("h[day, x] ~ Normal(lag(h, init=0), 1); y ~ Normal(h[day, x], 1)", "along=x"),
        ("h[len(y)] ~ Normal(sum(lag(h, init=0)), 1); y ~ Normal(h, 1)", "as a whole"),
        ("h[len(y)] ~ Normal(lag(h[::-1], init=0), 1); y ~ Normal(h, 1)", "does not define"),
        ("h[len(y)] ~ Uniform(lag(h, init=0), 9); y ~ Normal(h, 1)", "bounds"),
        ("v = x + r * lag(v, init=0) + lag(v, init=0, along=x); y ~ Normal(v, 1)", "same `by=`"),
    ],
)
def test_what_defines_no_series_is_refused(lines, words):
    assert words in str(refusal(f"r ~ Flat(); {lines}", PANEL.assign(gap=GAP)))


@pytest.mark.parametrize(
    "line",
    [
        "h[len(y)] ~ LogNormal(log(lag(h, init=1, by=who, along=day)) / 2, s); m = h",
        "h[len(y), 2] ~ MvNormal(tanh(lag(h, init=s)) @ A, cov=s * A @ A.T); m = h[:, 0]",
    ],
)
def test_a_latent_series_is_the_same_however_far_it_is_centred(line):
    source = f"s ~ HalfNormal(1); {line}; y ~ Normal(m, 1)"
    graph = build(source, SHUFFLED, {"A": np.array([[1, 0.5], [0.2, 1]])})
    compiled, plain = compile_model(graph), compile_model(graph, ["centring"])
    rng, size, z = np.random.default_rng(0), compiled.size, np.zeros((1, 0))
    centring = np.r_[rng.uniform(size=2 * size), rng.normal(size=size)]
    x = rng.normal(size=size) / 2 + 1e-6 * np.vstack([np.zeros(size), np.eye(size)])
    state = compiled.fast.state(x, z, centring)
    values = {random.name: state.full(random) for random in graph.randoms[:2]}
    image = plain.locate(values, np.zeros(x.shape), np.zeros((len(x), 0)))[0]
    volume = np.linalg.slogdet((image[1:] - image[0]) / 1e-6)[1]
    expected = plain.fast(plain.fast.state(image[:1], z, plain.initial_centring))[0] + volume
    assert abs(volume) > 0.1 and compiled.fast(state)[0] == pytest.approx(expected, abs=1e-3)
    assert traced(compiled, x[0], z[0], centring)[0] == pytest.approx(expected, abs=1e-3)
    centred = compiled.to_centred(x[:1], z, centring)
    np.testing.assert_allclose(compiled.from_centred(centred, centring), x[:1], atol=1e-9)


def test_a_notebook_function_is_a_step_if_it_works_entry_by_entry():
    import jax.numpy as jnp

    scope = {"step": lambda x, rate: jnp.where(x > 0, rate * x, jnp.tanh(x)), "flip": jnp.flip}
    source = "r ~ Flat(); h[len(y)] ~ Normal({}, 1); y ~ Normal(h, 1)"
    past = shifted(X, 1)
    expected = norm(X, np.where(past > 0, 0.6 * past, np.tanh(past))).sum() + norm(Y, X).sum()
    model = source.format("step(lag(h, init=1), rate=r)")
    assert log_density(model, PANEL, {"r": 0.6, "h": X}, scope) == pytest.approx(expected)
    assert "as a whole" in refusal(source.format("r * flip(lag(h, init=1))"), PANEL, scope).cause


@pytest.mark.parametrize(
    "line",
    [
        "Normal(r * lag(flow), 1)",
        "Normal(r * lag(flow, init=0), 1)",
        "AR(r, 1)",
        "Markov([[r, 1 - r], [r, 1 - r]])",
    ],
)
def test_a_misspelt_series_is_named(line):
    with pytest.raises(ModelError, match=r"(?s)No column is named `flow`.*Did you mean `flows`"):
        build(f"r ~ Beta(1, 1); flow ~ {line}", {"flows": [0, 1, 1]})


def test_a_numpy_function_of_a_lag_asks_for_a_start():
    data, scope = {"y": [0, 1, 1]}, {"f": lambda x: np.tanh(x)}
    with pytest.raises(ModelError, match="Give that `lag` an `init=`"):
        build("r ~ Beta(1, 1); y ~ Normal(r * f(lag(y)), 1)", data, scope)
    graph = build("r ~ Beta(1, 1); y ~ Normal(r * lag(f(y)), 1)", data, scope)
    assert graph.variables["y"].node.unscored.tolist() == [True, False, False]


def test_a_level_that_the_data_skips_is_remarked_on():
    source = "n[year] ~ Normal(lag(n, init=0), 1); y ~ Normal(n[year], 1)"
    (remark,) = build(source, {"year": [2000, 2001, 2003], "y": [0, 0, 0]}).remarks
    assert "`n` takes one step from 2001 to 2003" in remark
    assert not build(source, {"year": [2000, 2001, 2002], "y": [0, 0, 0]}).remarks


DAYS = pd.date_range("2011-05-01", periods=14)


@pytest.mark.parametrize(
    ("dates", "remark"),
    [
        (DAYS[:12], None),
        (pd.bdate_range("2011-05-02", periods=12), None),
        (pd.date_range("2011-01-31", periods=12, freq="ME"), None),
        (DAYS.delete([3, 4]), "goes from 2011-05-03 to 2011-05-06. If steps are missing"),
        (pd.period_range("2011-01", periods=13, freq="M").delete(1), "from 2011-01 to 2011-03"),
    ],
)
def test_rows_that_skip_dates_are_remarked_on(dates, remark):
    table = pd.DataFrame({"y": Y, "day": dates})
    for left, data, name in ("y", table.set_index("day"), "the index"), ("y[day]", table, "`day`"):
        found = build(f"r ~ Normal(0, 1); {left} ~ Normal(r * lag(y) + lag(y, 2), 1)", data).remarks
        assert [remark in each and name in each for each in found] == [True] * bool(remark)


def test_rows_whose_dates_go_backwards_are_remarked_on_unless_they_begin_a_series():
    source = "r ~ Normal(0, 1); y ~ Normal(r * lag(y{}) + (day > '2011-05-03'), 1)"
    table = pd.DataFrame({"y": Y, "day": [*DAYS[6:12], *DAYS[:6]], "who": list("aaaaaabbbbbb")})
    (remark,) = build(source.format(""), table).remarks
    assert "`day` goes from 2011-05-12 to 2011-05-01. Sort the table by `day`" in remark
    assert build(source.format(", by=who"), table).remarks == []
    assert build(source.format(", along=day"), table).remarks == []


@pytest.mark.parametrize("y", [Y[:4], [0, GAP, 1, 2]])
def test_an_observed_series_over_years_that_skip_one_has_one_remark(y):
    table = pd.DataFrame({"y": y, "year": [2001, 2002, 2003, 2005]})
    (remark,) = build("r ~ Normal(0, 1); y[year] ~ Normal(r * lag(y), 1)", table).remarks
    assert "from 2003 to 2005" in remark


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (DAYS.delete([3, 4]), "from 2011-05-03 to 2011-05-06, though"),
        (pd.period_range("2011-01", periods=13, freq="M").delete(1), "from 2011-01 to 2011-03,"),
        (pd.bdate_range("2011-05-02", periods=12), None),
    ],
)
def test_a_walk_over_dates_is_remarked_on_if_it_skips_more_than_weekends(times, step):
    source = "f[t] ~ GaussianRandomWalk(sigma=1); y ~ Normal(f[t], 1)"
    found = build(source, pd.DataFrame({"t": times, "y": Y})).remarks
    assert [step in each for each in found] == [True] * bool(step)
