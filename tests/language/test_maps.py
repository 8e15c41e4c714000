"""ICAR, against dense linear algebra."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from densities import log_density, refusal
from numpy.testing import assert_allclose
from scipy import sparse, stats

import jbayes
from jbayes.language import build
from jbayes.library.areas import AreaMap
from jbayes.library.distributions import DISTRIBUTIONS

MODEL = "phi[area] ~ ICAR(W, 2)\ny ~ Normal(phi[area], 1)"
NAMES = np.array(["Angus", "Bute", "Fife", "Lewis", "Moray", "Orkney", "Perth", "Skye"])
# A part of five areas, a part of two, and Orkney.
PAIRS = np.array([[0, 2], [0, 4], [0, 6], [2, 6], [1, 6], [3, 7]])
TABLE = pd.DataFrame({"area": NAMES, "y": np.linspace(-2, 3, 8)})
SHUFFLED = TABLE.sample(frac=1, random_state=0)


def adjacency(pairs, size):
    W = np.zeros((size, size))
    W[tuple(pairs.T)] = W[tuple(pairs.T[::-1])] = 1
    return W


def covariance(W):
    K = np.linalg.pinv(np.diag(W.sum(1)) - W, rcond=1e-10)
    parts = sparse.csgraph.connected_components(W)[1]
    for part in set(parts):
        own = np.ix_(parts == part, parts == part)
        K[own] = K[own] / stats.gmean(np.diag(K[own])) if K[own].size > 1 else 1
    return K


def table_of(pairs):
    return pd.DataFrame(pairs, columns=["area", "next to"])


W = adjacency(PAIRS, 8)
LABELLED = pd.DataFrame(W, NAMES, NAMES)
PHI = covariance(W) @ np.arange(8.0)


def expected(table):
    prior = stats.multivariate_normal(cov=4 * covariance(W), allow_singular=True).logpdf(PHI)
    return prior + stats.norm.logpdf(table.y, PHI[table.index]).sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_field_on_a_random_map(seed):
    rng = np.random.default_rng(seed)
    pairs = np.r_[rng.integers(60, size=(70, 2)), [[60, hub] for hub in range(61, 70)]]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    K = 9 * covariance(adjacency(pairs, 72))
    d = DISTRIBUTIONS["ICAR"](72, neighbours=AreaMap.of(72, pairs), sigma=3.0)
    x = d.sample(rng, (20_000, 72))
    assert abs((np.cov(x.T) - K) / np.sqrt(np.outer(np.diag(K), np.diag(K)))).max() < 0.045
    exact = stats.multivariate_normal(cov=K, allow_singular=True).logpdf(x[:3])
    assert_allclose(d.logpdf(x[:3]), exact)
    assert d.logpdf(x[0] + 0.1) == -np.inf
    basis = d.from_free(np.eye(*d.free_shape()))[0]
    assert_allclose(basis.T @ basis, K @ np.linalg.pinv(K, rcond=1e-10), atol=1e-9)
    value, density, _ = d.from_free(d.to_free(x[:3]))
    assert_allclose(value, x[:3], atol=1e-12)
    assert_allclose(density, exact)


FORMS = {
    "pandas": table_of(NAMES[PAIRS]),
    "both ways": table_of(NAMES[np.argwhere(W)]),
    "Polars": pl.DataFrame({"a": NAMES[PAIRS[:, 0]], "b": NAMES[PAIRS[:, 1]]}),
    "list": [*map(tuple, NAMES[PAIRS]), ("Orkney", None)],
    "dict": {name: list(NAMES[row > 0]) for name, row in zip(NAMES, W, strict=True)},
    "Series": pd.Series([list(NAMES[row > 0]) for row in W], NAMES),
    "columns": {"a": [*NAMES[PAIRS[:, 0]], "Orkney"], "b": [*NAMES[PAIRS[:, 1]], None]},
    "labelled": LABELLED.iloc[::-1, [3, 1, 2, 0, 4, 5, 7, 6]],
}


@pytest.mark.parametrize("form", FORMS)
def test_neighbours_by_label(form):
    scope = {"W": FORMS[form]}
    assert log_density(MODEL, SHUFFLED, {"phi": PHI}, scope) == pytest.approx(expected(TABLE))
    some = SHUFFLED.query("area != 'Perth'")
    if form in ("pandas", "both ways", "Polars"):
        assert "no area 'Orkney'" in refusal(MODEL, some, scope).cause
    else:
        assert log_density(MODEL, some, {"phi": PHI}, scope) == pytest.approx(expected(some))


def test_a_header_of_numerals_names_numbered_areas():
    scope = {"W": pl.DataFrame(W[::-1, ::-1], [str(10 * i) for i in range(8)][::-1])}
    numbered = SHUFFLED.assign(area=10 * SHUFFLED.index)
    assert log_density(MODEL, numbered, {"phi": PHI}, scope) == pytest.approx(expected(TABLE))


@pytest.mark.parametrize(
    "matrix", [W, W > 0, sparse.csr_matrix(W), sparse.coo_array(W > 0), pl.DataFrame(W)]
)
def test_a_matrix_without_labels_follows_the_axis(matrix):
    numbered = SHUFFLED.assign(area=SHUFFLED.index + 1)
    for source, data in (
        (MODEL, TABLE),
        (MODEL, numbered),
        (MODEL.replace("phi[area] ~", "phi[names] ~"), SHUFFLED),
        ("phi[len(y)] ~ ICAR(W, 2)\ny ~ Normal(phi, 1)", TABLE),
    ):
        found = log_density(source, [data, {"W": matrix}], {"phi": PHI}, {"names": list(NAMES)})
        assert found == pytest.approx(expected(TABLE))
    assert "no labels" in refusal(MODEL, SHUFFLED, {"W": matrix}).cause


def test_positions_that_could_count_from_0_or_from_1_are_refused():
    source, from_1 = "phi[len(y)] ~ ICAR(W, 2)\ny ~ Normal(phi, 1)", np.array([[1, 2], [2, 3]])
    data = {"y": np.zeros(4)}
    assert "from 1 with the last an island" in refusal(source, data, {"W": from_1}).cause
    for pairs, meant in ((from_1 - 1, from_1 - 1), ([*map(tuple, from_1), (0, None)], from_1)):
        K = 4 * covariance(adjacency(meant, 4))
        phi = K @ np.arange(4.0)
        exact = stats.multivariate_normal(cov=K, allow_singular=True).logpdf(phi)
        found = log_density(source, data, {"phi": phi}, {"W": pairs})
        assert found == pytest.approx(exact + stats.norm.logpdf(phi).sum())


def test_an_island_that_is_only_implied_is_remarked_on():
    (remark,) = build(MODEL, TABLE, {"W": FORMS["pandas"]}).remarks
    assert "is an island: 'Orkney'" in remark
    assert not build(MODEL, TABLE, {"W": FORMS["list"]}).remarks


@pytest.mark.parametrize(
    ("neighbours", "data", "words"),
    [
        (LABELLED, TABLE.replace("Fife", "Fyfe"), ["'Fyfe', which is in row 2", "mean `Fife`"]),
        (FORMS["list"], pd.concat([TABLE, TABLE.replace("Fife", "fife")], ignore_index=True),
         ["'fife', which is in row 10", "mean `Fife`"]),
        ([*FORMS["list"], ("Fife", "Atlantis")], TABLE, ["unknown area 'Atlantis' in row 7"]),
        ([*FORMS["list"], ("Fife", "Fife")], TABLE, ["'Fife' is its own neighbour, in row 7"]),
        (PAIRS + 1, TABLE.assign(area=range(8)), ["no area 0", "subtract 1"]),
        (W + np.eye(8), TABLE, ["own neighbour", "diagonal"]),
        (np.triu(W), TABLE, ["not symmetric: row 0 has 2"]),
        (W / 2, TABLE, ["holds 0.5"]),
        (W[1:, 1:], TABLE, ["matrix of 7 areas", "8 levels"]),
        (sparse.csr_array(W[1:]), TABLE, ["shape (7, 8)"]),
        (LABELLED.rename(columns={"Fife": "Fyfe"}), TABLE, ["the same areas"]),
        (FORMS["pandas"].assign(length=1), TABLE, ["two columns"]),
    ],
)  # fmt: skip
def test_a_bad_map_is_refused(neighbours, data, words):
    error = refusal(MODEL, data, {"W": neighbours})
    assert error.span.line == 1
    assert all(word in str(error) for word in words), str(error)


def test_an_area_without_rows_is_fitted_predicted_and_saved(tmp_path):
    # As many pairs as rows, with a column of the same name, are still no part of the table.
    some, pairs = SHUFFLED.query("area != 'Perth'"), table_of(FORMS["list"])
    fit = jbayes.fit(MODEL, some, scope={"W": pairs}, seed=1, draws=500)
    K, seen = 4 * covariance(W), some.index
    joint = K[np.ix_(seen, seen)] + np.eye(7)
    gain = np.linalg.solve(joint, K[seen]).T
    exact = stats.multivariate_normal(cov=joint).logpdf(some.y)
    assert fit.evidence().log_z == pytest.approx(exact, abs=0.05)
    fit.save(tmp_path / "map.nc")
    y = jbayes.load(tmp_path / "map.nc").predict({"area": NAMES})["y"]
    assert_allclose(y.mean(["chain", "draw"]), gain @ some.y, atol=0.15)
    assert_allclose(y.var(["chain", "draw"]), np.diag(K - gain @ K[seen]) + 1, rtol=0.15)
    with pytest.raises(jbayes.ModelError, match=r"(?s)no area 'Pert'.*mean `Perth`"):
        fit.predict({"area": ["Pert"]})
